import itertools

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model.job import Metric
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet, judged, not_passed
from tests.support.scenarios import (
    SLOW,
    blamed,
    each,
    findings_of,
    forgiven,
    imported,
    number,
    rejudged,
    run,
    sick,
    trials_of,
    verdicts,
)


def test_a_cluster_job_leaves_out_who_has_failed():
    machines = fleet()
    machines.slow_gpus[N1, 0] = 0.5
    view = judged(machines, job(), job("all", "cluster", FLOOR))
    assert view.report.measurements[-1].nodes == machines.names[1:]
    assert not_passed(view) == {N1: "fail"}


@pytest.mark.parametrize("size", [2, 6])
def test_a_total_sized_for_the_whole_fleet_does_not_fail_those_who_are_left(size):
    machines = fleet(size)
    machines.slow_gpus[N1, 0] = 0.5
    total = job("all", "cluster", {"min": 680 * size}, metrics={"speed": Metric(better="higher", combine="sum")})
    assert judged(machines, job(), total).named("fail") == [N1]
    plan, present = machines.plan([total], nodes=machines.names), machines.nodes()[1:]
    for short in (plan, plan.model_copy(update={"selected": machines.names[1:]})):
        assert View(fleet(size).run(short, nodes=present)).named("fail") == []


def test_a_cluster_job_without_a_failed_node_keeps_each_ranks_batch():
    machines = fleet(4)
    machines.slow_gpus[N2, 0] = 0.5
    view = judged(machines, job(), job("all", "cluster", FLOOR, workload="train", params={"global_batch_size": 16}))
    assert not_passed(view) == {N2: "fail"}
    assert [trial.params for trial in machines.trials[-1]] == [{"global_batch_size": None, "batch_size": 2}]


TOTAL = {"speed": Metric(better="higher", combine="sum")}


def test_a_healthy_cluster_runs_once():
    evidence = run(6, {}, "cluster", FLOOR)
    assert (blamed(evidence), [trial.purpose for trial in trials_of(evidence)]) == ({}, ["first"])


@pytest.mark.parametrize("size", [5, 6])
def test_a_bad_group_is_split_into_neighbours_and_then_runs_without_the_culprit(size):
    trials = [tuple(map(number, trial.nodes)) for trial in trials_of(run(size, {2: "slow"}, "cluster", FLOOR))]
    assert trials[:2] == [tuple(range(1, size + 1))] * 2
    assert set(trials[2 : 2 + size]) == {*itertools.pairwise(range(1, size + 1)), (1, size)}
    assert trials[-1] == (1, *range(3, size + 1))


@pytest.mark.parametrize("times", [1, 2])
def test_slow_runs_of_a_group_that_is_then_good_are_forgiven(times):
    machines, slow = fleet(4), iter(range(times * 8))
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": SLOW}} if len(trial.nodes) == 4 and next(slow, None) is not None else None
    )
    assert forgiven(machines.run([job("job", "cluster", FLOOR)])) == {1, 2, 3, 4}


def test_a_group_that_is_always_slow_for_no_cause_that_is_found_is_a_finding_of_the_run():
    evidence = run(4, {"group": "slow"}, "cluster", FLOOR)
    assert (blamed(evidence), View(evidence).report.verdict) == ({"run": "inconclusive limit"}, "inconclusive")
    assert sum(len(trial.nodes) == 4 for trial in trials_of(evidence)) == 5


def test_a_wrong_value_that_is_not_traced_clears_nobody():
    assert verdicts(8, {"group": "wrong"}, "cluster", FLOOR) == each(8, "inconclusive wrong")


def test_without_retests_a_bad_group_is_neither_split_nor_run_again():
    evidence = run(4, {2: "died"}, "cluster", FLOOR, retests=0)
    assert (blamed(evidence), len(trials_of(evidence))) == (each(4, "inconclusive crash"), 1)


def test_a_group_of_two_is_not_split():
    assert len(trials_of(run(2, {2: "slow"}, "cluster", FLOOR))) == 2


def test_a_wrong_value_in_the_group_once_clears_nobody():
    assert verdicts(4, {2: ["wrong"]}, "cluster", FLOOR) == each(4, "inconclusive wrong")


@pytest.mark.parametrize(("smallest", "verdict"), [(3, "fail crash"), (4, "inconclusive crash")])
def test_a_node_on_which_the_groups_crash_begins_is_convicted_by_halving_or_else_set_aside(smallest, verdict):
    machines = fleet(4)
    machines.override = lambda trial, slot: (
        {"status": "died"} if slot.node == N2 and len(trial.nodes) >= smallest else None
    )
    assert blamed(machines.run([job("job", "cluster", FLOOR)])) == {2: verdict}


def test_a_crash_that_begins_on_every_node_sets_none_aside():
    evidence = run(4, {"group": "died"}, "cluster", FLOOR)
    assert blamed(evidence) == {"run": "inconclusive crash"}
    assert "gpu[0001-0004]" in View(evidence).report.findings[0].message


def test_the_group_runs_again_without_a_node_that_cannot_take_part():
    assert verdicts(4, {2: "busy"}, "cluster", FLOOR) == {2: "inconclusive busy"}
    assert View(run(4, {2: "not_applicable"}, "cluster", FLOOR)).named("pass") == [N1, N3, N4]


def test_a_group_that_gives_no_evidence_is_tried_three_times():
    assert verdicts(4, {"group": ["void"] * 2}, "cluster", FLOOR) == {}
    evidence = run(4, {"group": "void"}, "cluster", FLOOR)
    assert (blamed(evidence), len(trials_of(evidence))) == (each(4, "inconclusive not_run"), 3)
    assert "planted" in findings_of(evidence, 1)[0].message


def test_a_group_has_no_peers():
    assert verdicts(4, {}, "cluster") == each(4, "inconclusive few_peers")


def test_a_bad_uplink_explains_a_slow_group_and_its_nodes_pass():
    assert verdicts(12, {"r1": "slow"}, "cluster", FLOOR, rack_size=4) == {"r1": "fail limit"}


def test_a_bad_link_does_not_clear_pairs_that_miss_the_limit_too():
    found = verdicts(6, {(2, 3): 100}, "cluster", {"min": 400})
    assert found == each(6, "inconclusive limit") | {(2, 3): "fail limit"}


def test_pairs_need_not_meet_a_total_that_is_meant_for_the_group():
    found = verdicts(6, {(2, 3): 10}, "cluster", {"min": 4000}, metrics=TOTAL)
    assert found == {(2, 3): "fail limit"}


def test_pairs_are_compared_at_the_rules_own_tolerance_and_halving_finds_what_they_miss():
    by_pairs, by_halving = (run(6, {2: 290}, "cluster", rule) for rule in (FLOOR, {"min": 300, "peers": "30%"}))
    assert "when paired with" in findings_of(by_pairs, 2)[0].message
    assert "halving" in findings_of(by_halving, 2)[0].message


def test_a_pair_within_the_suites_max_is_never_blamed_for_being_above_its_peers():
    jitter = {"speed": Metric(better="lower", shared=True)}
    assert verdicts(6, {2: 390, "group": 500}, "cluster", {"max": 400}, metrics=jitter) == {"run": "inconclusive limit"}


def test_a_cluster_of_one_node_is_judged_as_on_its_own():
    assert verdicts(1, {}, "cluster", FLOOR) == {}
    assert verdicts(1, {1: "slow"}, "cluster", FLOOR) == {1: "fail limit"}
    assert verdicts(1, {}, "cluster", {"min": 9000}, metrics=TOTAL) == {1: "fail limit"}


def test_the_nodes_that_are_left_keep_their_share_of_the_batch():
    training = job("all", "cluster", FLOOR, workload="train", params={"global_batch_size": 24})
    evidence = sick(3, {1: "wrong"}).run([job("first", "node", FLOOR), training])
    assert trials_of(evidence)[-1].params == {"global_batch_size": None, "batch_size": 4}


def test_a_total_is_meant_for_the_nodes_that_were_left_out_too():
    machines = fleet(4)
    plan = machines.plan([job("all", "cluster", {"min": 2500}, metrics=TOTAL)])
    plan = plan.model_copy(update={"selected": [N1, N2, N3]})
    record = []
    machines.run(plan, record.append, machines.nodes()[:3])
    assert blamed(Evidence.replay(record)) == each(3, "fail limit")
    record[1] = record[1].model_copy(update={"bystanders": [N4]})
    assert blamed(Evidence.replay(record)) == each(3, "inconclusive limit")
    assert "all nodes" in findings_of(Evidence.replay(record), 1)[0].remedy


def test_by_other_rules_a_group_can_miss_the_limit_without_being_split():
    assert blamed(rejudged(run(4, {}, "cluster", FLOOR), {"min": 9000})) == each(4, "fail limit")


def test_without_retests_a_group_that_misses_the_limit_is_inconclusive():
    assert verdicts(4, {}, "cluster", {"min": 9000}, retests=0) == each(4, "inconclusive limit")


def test_an_imported_group_that_is_slower_than_its_peers_convicts_none_of_its_nodes():
    groups = [((1, 2, 3), 350), ((4, 5, 6), 350), ((7, 8, 9), 350), ((10, 11, 12), SLOW)]
    assert blamed(imported(groups)) == each((10, 11, 12), "inconclusive limit")
    assert blamed(imported([*groups[:3], ((1, 4, 7), SLOW)])) == each((1, 4, 7), "inconclusive limit")


def test_a_link_that_crashes_beside_a_slow_node_is_named_too():
    assert verdicts(6, {2: "slow", (4, 5): "died"}, "cluster", FLOOR) == {2: "fail limit", (4, 5): "fail crash"}


def test_one_crash_does_not_hide_a_slow_node():
    assert verdicts(6, {4: "slow", 5: ["died"]}, "cluster", FLOOR)[4] == "fail limit"


def test_a_node_whose_only_partner_crashes_does_not_pass_without_its_network():
    assert verdicts(2, {1: "died"}, "cluster", FLOOR) == each(2, "inconclusive crash")


def test_a_group_that_lacks_a_node_in_doubt_does_not_fail_for_missing_the_limit():
    assert verdicts(6, {2: "busy"}, "cluster", {"min": 400}) == each(6, "inconclusive limit") | {2: "inconclusive busy"}


def test_a_node_that_cannot_be_told_from_its_uplink_is_left_out_and_the_group_passes_without_it():
    assert verdicts(4, {"r1": "slow"}, "cluster", FLOOR, rack_size=3) == {4: "inconclusive limit"}


def test_running_without_the_culprit_takes_one_of_the_retests():
    assert verdicts(6, {1: "slow"}, "cluster", FLOOR, retests=1) == each(6, "inconclusive limit") | {1: "fail limit"}
    assert verdicts(6, {1: "slow"}, "cluster", FLOOR, retests=2) == {1: "fail limit"}


def test_two_nodes_are_too_few_to_fail_for_a_limit_that_they_miss_together():
    assert blamed(rejudged(run(2, {}, "cluster", FLOOR), {"min": 9000})) == each(2, "inconclusive limit")


def test_only_a_missed_total_in_a_smaller_group_is_put_down_to_its_size():
    def blames_the_size(*arguments, **options):
        return "limit is on a total" in findings_of(run(*arguments, **options), 1)[0].message

    assert blames_the_size(4, {2: "busy"}, "cluster", {"min": 9000}, metrics=TOTAL)
    assert not blames_the_size(4, {2: "busy"}, "cluster", {"min": 9000})
    assert not blames_the_size(2, {}, "cluster", {"min": 9000}, metrics=TOTAL)


@pytest.mark.parametrize(("size", "rounds"), [(5, 3), (6, 2)])
def test_neighbours_meet_in_the_fewest_rounds_that_use_no_node_twice(size, rounds):
    neighbours = trials_of(run(size, {2: "slow"}, "cluster", FLOOR))[2 : 2 + size]
    assert len({(trial.round, node) for trial in neighbours for node in trial.nodes}) == 2 * size
    assert len({trial.round for trial in neighbours}) == rounds


def test_a_link_that_crashes_the_group_does_not_clear_a_node_whose_pairs_miss_the_floor():
    assert N2 not in View(run(3, {2: "slow", (1, 2): "error"}, "cluster", FLOOR)).named("pass")

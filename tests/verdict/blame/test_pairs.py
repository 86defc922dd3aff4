"""Whom a bad reading across nodes is blamed on: a node, a link, a rack, or nobody."""

import itertools

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.model.job import Metric
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet, judged, not_passed, scripted
from tests.support.scenarios import (
    SHORT_RETESTS,
    SLOW,
    TIMED_RANKS,
    blamed,
    each,
    every_pair,
    forgiven,
    imported,
    rejudged,
    run,
    sick,
    trials_of,
    verdicts,
)


@pytest.mark.parametrize("size", [3, 4, 5, 8, 17])
@pytest.mark.parametrize("fault", [0.5, "died", "hung", "wrong", "lost"])
@pytest.mark.parametrize("scope", ["pair", "rail", "cluster"])
def test_the_fault_follows_its_node_and_spares_the_partners(size, fault, scope):
    machines = fleet(size)
    (machines.broken if isinstance(fault, str) else machines.slow_nics)[N2] = fault
    view = judged(machines, job(scope=scope, accept=FLOOR))
    assert not_passed(view) == {N2: "fail"}
    assert view.report.links == []


@pytest.mark.parametrize("size", [3, 4, 5, 6])
def test_small_fleets_find_a_slow_node_by_peers_alone(size):
    machines = fleet(size)
    machines.slow_nics[N1] = 0.5
    assert not_passed(judged(machines, job(scope="pair"))) == {N1: "fail"}


@pytest.mark.parametrize("scope", ["pair", "cluster"])
def test_two_nodes_cannot_be_told_apart(scope):
    machines = fleet(2)
    machines.slow_nics[N1] = 0.5
    view = judged(machines, job(scope=scope, accept=FLOOR))
    assert not_passed(view) == {N1: "inconclusive", N2: "inconclusive"}
    assert "Run the job" in view.nodes[N2].findings[0].remedy


@pytest.mark.parametrize("scope", ["node", "pair", "cluster"])
def test_a_straggler_is_named_by_its_own_compute_time(scope):
    machines = fleet(2)
    machines.override = lambda trial, slot: {
        "metrics": {"speed": 200 if N2 in trial.nodes else 400, "compute_time_ms": 90 if slot == (N2, 1) else 50}
    }
    metrics = {"speed": Metric(better="higher", shared=True), "compute_time_ms": Metric(better="lower")}
    view = judged(machines, job(scope=scope, accept=FLOOR, metrics=metrics))
    assert view.named("fail") == [N2]
    assert view.nodes[N2].findings[0].device == 1


@pytest.mark.parametrize("options", [{"scope": "pair", "rounds": "all"}, {"scope": "cluster"}])
def test_a_bad_link_fails_the_run_and_neither_node(options):
    machines = fleet()
    machines.slow_links[N2, N3] = 0.5
    view = judged(machines, job(accept=FLOOR, **options))
    assert (view.report.verdict, not_passed(view)) == ("fail", {})
    assert [link.nodes for link in view.report.links] == [[N2, N3]]


def test_a_node_that_passed_one_pair_by_luck_is_not_taken_for_bad_links():
    machines = fleet(8)
    lucky = []

    def override(trial, slot):
        lucky[:] = lucky or [trial.nodes] * (N1 in trial.nodes)
        return {"metrics": {"speed": 200}} if N1 in trial.nodes and trial.nodes not in lucky else None

    machines.override = override
    view = judged(machines, job(scope="pair"))
    assert (list(not_passed(view)), view.report.links) == ([N1], [])


def test_a_link_to_a_node_that_failed_is_that_nodes_warning():
    machines = fleet()
    machines.slow_links[N2, N3] = machines.slow_gpus[N3, 0] = 0.5
    view = judged(machines, job("fabric", "pair", rounds="all"), job())
    assert (not_passed(view), view.report.links) == ({N3: "fail"}, [])
    assert view.nodes[N3].warnings[0].message.startswith(f"with {N2}: ")


def test_a_bad_rail_names_the_device():
    machines = fleet()
    machines.slow_rails[N3, 1] = 0.5
    view = judged(machines, job(scope="rail"))
    assert not_passed(view) == {N3: "fail"}
    assert [finding.device for finding in view.nodes[N3].findings] == [1]


@pytest.mark.parametrize("size", [12, 16, 64])
def test_a_bad_rack_is_named_and_its_nodes_pass(size):
    machines = fleet(size, rack_size=4)
    machines.slow_racks["r1"] = 0.5
    machines.slow_nics[N1] = 0.5
    view = judged(machines, job(scope="pair"))
    assert not_passed(view) == {N1: "fail"}
    assert [(rack.rack, rack.nodes) for rack in view.report.racks] == [("r1", machines.names[4:8])]
    assert view.report.links == []


@pytest.mark.parametrize("scope", ["pair", "cluster"])
def test_one_crash_leaves_in_doubt_only_the_node_that_it_began_on(scope):
    assert not_passed(judged(scripted(fleet(), N2, "died"), job(scope=scope, accept=FLOOR))) == {N2: "inconclusive"}


def test_a_wrong_value_between_two_nodes_once_clears_neither():
    assert list(not_passed(judged(scripted(fleet(), N2, "wrong"), job(scope="pair"))).values()) == ["inconclusive"] * 2


def test_rails_between_nodes_of_unequal_size_end():
    machines = fleet(3)
    machines.broken[N2] = "died"
    nodes = machines.nodes()
    nodes[0] = nodes[0].model_copy(update={"gpus": None, "devices": nodes[0].devices[:1]})
    assert N2 in not_passed(judged(machines, job(scope="rail", accept=FLOOR), nodes=nodes, device="cpu"))


@pytest.mark.parametrize("slow", list(itertools.combinations(range(5), 2)))
@pytest.mark.parametrize(("scope", "accept"), [("pair", None), ("cluster", FLOOR)])
def test_two_slow_nodes_of_five_wherever_they_stand(slow, scope, accept):
    machines = fleet(5)
    machines.slow_nics = {machines.names[index]: 0.5 for index in slow}
    assert not_passed(judged(machines, job(scope=scope, accept=accept))) == dict.fromkeys(machines.slow_nics, "fail")


def test_one_node_picked_from_a_rack_is_not_blamed_for_its_uplink():
    machines = fleet(12, rack_size=4)
    machines.slow_racks["r2"] = 0.5
    view = judged(machines, job(scope="pair", accept=FLOOR), nodes=machines.nodes()[::4])
    assert not_passed(view) == {"gpu0009": "inconclusive"}
    assert "in its own rack" in view.nodes["gpu0009"].findings[0].remedy


def test_a_partners_slowness_does_not_explain_a_wrong_value():
    machines = scripted(fleet(), N3, "wrong")
    machines.slow_nics[N4] = 0.5
    view = judged(machines, job(scope="pair"))
    assert [m.nodes for m in view.report.measurements if m.status == "wrong"] == [[N3, N4]]
    assert not_passed(view) == {N3: "inconclusive", N4: "fail"}
    assert all("wrong" in [finding.kind for finding in view.nodes[name].findings] for name in (N3, N4))


def test_a_node_is_convicted_by_three_bad_readings_one_of_them_a_retest():
    evidence = run(8, {2: "slow"}, "pair")
    assert blamed(evidence) == {2: "fail limit"}
    assert [t.purpose for t in trials_of(evidence) if N2 in t.nodes] == ["first", "first", "retest"]


def test_two_slow_readings_and_a_good_one_are_hiccups():
    assert 2 in forgiven(run(8, {2: ["slow", "slow"]}, "pair", rounds=1))


def test_three_slow_readings_convict_nobody_until_a_retest_confirms_them():
    assert 2 in forgiven(run(4, {2: ["slow"] * 3}, "pair", FLOOR, rounds="all"))


def test_two_bad_readings_convict_where_retests_run_out():
    assert verdicts(8, {2: "slow"}, "pair", rounds=1, retests=1) == {2: "fail limit"}


def test_without_retests_two_crashes_convict_and_two_slow_readings_do_not():
    assert verdicts(8, {2: "died"}, "pair", retests=0) == {2: "fail crash"}
    assert verdicts(8, {2: "slow"}, "pair", retests=0) == {2: "inconclusive limit"}


def test_one_partner_never_convicts_however_often_the_pair_is_bad():
    assert 2 not in {
        n for n, what in verdicts(4, {(2, 1): "slow", 3: "setup", 4: "setup"}, "pair", FLOOR).items() if "fail" in what
    }


def test_a_good_shortened_retest_is_followed_by_full_ones():
    evidence = run(8, {2: ["slow", "slow", None, *["slow"] * 9]}, "pair", **SHORT_RETESTS)
    assert blamed(evidence) == {2: "fail limit"}
    assert [t.shortened for t in trials_of(evidence) if t.suspect == N2] == [True, False]


def test_a_node_that_is_mostly_slow_fails_for_that_and_one_that_mostly_crashes_for_crashing():
    assert verdicts(8, {2: ["died", *["slow"] * 9]}, "pair") == {2: "fail limit"}
    assert verdicts(8, {2: ["wrong", *["wrong"] * 9]}, "pair") == {2: "fail wrong"}


def test_a_node_that_cannot_run_the_job_costs_its_partners_nothing():
    evidence = run(6, {2: "setup", 3: "not_applicable"}, "pair")
    assert blamed(evidence) == {2: "inconclusive setup", 3: "inconclusive not_run"}
    assert View(evidence).nodes[N3].jobs == {"job": "not_applicable"}
    assert max(trial.round for trial in trials_of(evidence) if {N2, N3} & {*trial.nodes}) <= 2


def test_a_node_must_be_cleared_on_every_rail():
    assert verdicts(4, {"2:1": "void"}, "rail") == {2: "inconclusive not_run"}


def test_a_crash_that_began_on_a_cleared_node_stays_with_it_while_the_partner_is_in_doubt():
    found = verdicts(4, {(1, 2): "died", (2, 3): "void", (2, 4): "void"}, "pair", FLOOR, rounds="all")
    assert found == {1: "inconclusive crash", 2: "inconclusive crash"}


def test_a_crash_that_began_on_the_suspect_leaves_its_cleared_partner_alone():
    found = verdicts(4, {(2, 1): "died", (2, 3): "void", (2, 4): "void"}, "pair", FLOOR, rounds="all")
    assert found == {2: "inconclusive crash"}


def test_a_convicted_node_explains_a_crash_that_began_on_its_partner():
    assert verdicts(4, {(1, 2): "died", (2, 3): "died", (2, 4): "died"}, "pair", FLOOR, rounds="all") == {
        2: "fail crash"
    }


def test_two_bad_links_of_three_are_links_while_their_node_is_good_with_the_third():
    links = each([(1, 2), (1, 3)], "slow")
    assert verdicts(4, links, "pair", FLOOR, rounds="all") == each(links, "fail limit")


def test_where_chance_could_give_a_node_its_bad_links_it_is_not_blamed():
    links = each([(1, 2), (1, 3), (1, 4), (5, 6), (2, 5), (3, 6)], "slow")
    assert verdicts(6, links, "pair", FLOOR, rounds="all") == each(links, "fail limit")


def test_two_bad_links_at_a_node_that_is_mostly_good_are_links():
    links = {(1, 2): "slow", (1, 3): "slow"}
    assert verdicts(6, links, "pair", FLOOR, rounds="all") == each(links, "fail limit")


def test_a_node_with_mostly_bad_links_in_a_clean_fleet_fails():
    assert verdicts(12, each([(1, n) for n in range(2, 9)], "slow"), "pair", FLOOR, rounds="all") == {1: "fail limit"}


def test_many_bad_links_at_a_node_that_is_mostly_good_are_still_links():
    links = [(1, n) for n in range(2, 9)]
    assert blamed(imported(every_pair(16, links))) == each(links, "fail limit")


def test_mostly_bad_links_convict_no_node_where_bad_links_are_common():
    links = [(1, 2), (1, 3), (1, 4), (1, 5), (2, 6), (3, 7), (4, 8), (5, 6), (7, 8)]
    assert blamed(imported(every_pair(8, links))) == each(links, "fail limit")


def test_a_slow_link_that_passes_its_retest_is_forgiven():
    assert forgiven(run(6, {(2, 3): ["slow"]}, "pair", FLOOR, rounds="all")) == {2, 3}


def test_a_link_that_is_slow_twice_runs_until_it_is_good_as_often():
    assert forgiven(run(6, {(2, 3): ["slow"] * 2}, "pair", FLOOR, rounds="all")) == {2, 3}
    mostly_slow = {(2, 3): ["slow", "slow", None, *["slow"] * 99]}
    assert verdicts(6, mostly_slow, "pair", FLOOR, rounds="all") == {(2, 3): "fail limit"}


def test_a_bad_link_between_two_sound_racks_is_a_link():
    assert verdicts(6, {(1, 4): "slow"}, "pair", FLOOR, rounds="all", rack_size=3) == {(1, 4): "fail limit"}


def test_a_slow_node_that_has_a_rack_to_itself_answers_for_its_uplink():
    assert verdicts(6, {2: "slow"}, "pair", rack_size=1) == {2: "fail limit"}


def test_racks_that_all_fail_to_reach_each_other_are_a_finding_of_the_run():
    evidence = run(8, {"r0": "slow"}, "pair", FLOOR, rack_size=4)
    assert blamed(evidence) == {"run": "inconclusive limit"}
    assert "between groups of nodes" in View(evidence).report.findings[0].message


def test_without_a_retest_a_bad_uplink_leaves_only_its_own_racks_nodes_in_doubt():
    assert verdicts(12, {"r1": "slow"}, "pair", FLOOR, rack_size=4, retests=0) == each(
        (5, 6, 7, 8), "inconclusive limit"
    )


def test_an_uplink_that_was_slow_by_chance_is_cleared_by_one_good_pair():
    found = verdicts(6, {3: [None, "slow"], 4: [None, "slow"]}, "pair", FLOOR, rack_size=2)
    assert not any(what.startswith("fail") for what in found.values())


RACKS = {"a": (1, 2, 3), "b": (4, 5, 6), "c": (7, 8, 9)}
SOUND = [(pair, 350) for nodes in RACKS.values() for pair in itertools.combinations(nodes, 2)] + [((4, 7), 350)]


def test_an_uplink_is_blamed_only_if_two_of_its_nodes_were_slow_across_it():
    assert blamed(imported([*SOUND, ((1, 4), SLOW), ((2, 7), SLOW)], RACKS)) == {"a": "fail limit"}
    assert blamed(imported([*SOUND, ((1, 4), SLOW), ((1, 7), SLOW)], RACKS)) == {1: "inconclusive limit"}


def test_partners_behind_an_untried_uplink_convict_nobody():
    speeds = [*SOUND[3:], ((1, 2), 350), ((10, 1), SLOW), ((10, 2), SLOW)]
    assert blamed(imported(speeds, RACKS | {"b": (4, 5, 6, 10)})) == {10: "inconclusive limit"}


def test_partners_in_other_racks_convict_where_both_uplinks_are_sound():
    speeds = [*SOUND, ((10, 7), SLOW), ((10, 8), SLOW)]
    assert blamed(imported(speeds, RACKS | {"b": (4, 5, 6, 10)})) == {10: "fail limit"}


def test_without_retests_a_conviction_needs_two_cleared_partners():
    assert blamed(imported([*every_pair(5), ((6, 1), SLOW)])) == {6: "inconclusive limit"}
    assert blamed(imported([*every_pair(5), ((6, 1), SLOW), ((6, 2), SLOW)])) == {6: "fail limit"}


def test_without_retests_two_bad_pairs_convict_nobody_where_bad_links_are_common():
    speeds = [*every_pair(6, [(1, 2), (3, 4)]), ((7, 1), SLOW), ((7, 3), SLOW)]
    assert blamed(imported(speeds)) == {7: "inconclusive limit", (1, 2): "fail limit", (3, 4): "fail limit"}


def test_by_other_rules_every_pair_can_miss_the_limit_without_a_retest():
    assert blamed(rejudged(run(4, {}, "pair"), {"min": 9000})) == each(4, "fail limit")


def test_a_limit_that_every_pair_misses_needs_retests_too():
    assert verdicts(4, {}, "pair", {"min": 9000}, retests=0) == each(4, "inconclusive limit")


def test_every_pair_that_gave_evidence_must_have_missed_the_limit():
    assert verdicts(4, {2: ["void"]}, "pair", {"min": 9000}) == each(4, "fail limit")
    assert "fail limit" not in verdicts(4, {2: ["died"]}, "pair", {"min": 9000}).values()


def lagging(speed=SLOW, own_ms=90):
    return {"metrics": {"speed": speed, "compute_time_ms": own_ms}}


def test_a_straggler_must_be_ten_percent_behind_in_every_slow_reading_and_a_retest():
    def second_node(script, **options):
        return verdicts(2, {1: lagging(own_ms=50), 2: script}, "pair", FLOOR, metrics=TIMED_RANKS, **options)[2]

    assert second_node(lagging(own_ms=56)) == "fail limit"
    assert second_node(lagging(own_ms=54)) == "inconclusive limit"
    assert second_node([lagging(own_ms=50), *[lagging()] * 9]) == "inconclusive limit"
    assert second_node([lagging(own_ms=20), *[lagging()] * 9]) == "inconclusive limit"
    assert second_node(lagging(), retests=0) == "inconclusive limit"


def test_an_older_gpu_is_no_straggler():
    found = verdicts(2, {1: lagging(own_ms=50), 2: lagging()}, "pair", FLOOR, metrics=TIMED_RANKS, older=1)
    assert found == each(2, "inconclusive limit")


def test_on_cpus_a_slow_pair_alternates_with_a_good_one():
    evidence = run(6, {2: "slow"}, "pair", on_cpu=True)
    references = [trial for trial in trials_of(evidence) if trial.purpose == "reference"]
    assert blamed(evidence) == {2: "fail limit"}
    assert references
    assert not any(N2 in trial.nodes for trial in references)
    assert "reference" not in {trial.purpose for trial in trials_of(run(6, {2: "died"}, "pair", on_cpu=True))}


def test_a_wrong_value_between_two_faulty_nodes_is_held_against_the_one_that_repeats_it():
    assert verdicts(5, {2: "wrong", 4: "slow"}, "rail", rack_size=4) == {2: "fail wrong", 4: "fail limit"}


def test_where_all_pairs_are_tried_crashes_convict_without_a_retest():
    assert verdicts(4, {2: "died"}, "pair", FLOOR, retests=0, rounds="all") == {2: "fail crash"}


def test_slow_nodes_are_convicted_where_they_must_queue_for_a_cleared_partner():
    assert verdicts(6, {1: "slow"}, "pair", FLOOR, older=3) == each((1, 4, 5, 6), "fail limit")


@pytest.mark.parametrize(("size", "older"), [(4, 2), (9, 3)])
def test_a_crash_is_followed_to_partners_of_other_hardware(size, older):
    assert verdicts(size, {size - 1: "died"}, "pair", {"min": 100}, older=older) == {size - 1: "fail crash"}


def test_an_uplink_is_retested_against_a_sound_rack():
    assert verdicts(12, {"r1": "slow"}, "pair", rack_size=2, retests=3) == {"r1": "fail limit"}


def test_a_node_behind_a_slow_uplink_is_told_from_it_by_its_own_rack():
    found = verdicts(12, {"r0": "slow", 2: "slow", 8: "died"}, "pair", FLOOR, rack_size=3)
    assert found == {"r0": "fail limit", 2: "fail limit", 8: "fail crash"}


def test_nodes_that_are_left_without_peers_do_not_pass():
    found = verdicts(4, {2: "died", 4: "busy"}, "pair")
    assert found == each((1, 3), "inconclusive few_peers") | {2: "fail crash", 4: "inconclusive busy"}


def test_a_link_is_not_retested_when_one_end_can_no_longer_run():
    found = verdicts(4, {3: ["slow", None, "not_applicable"]}, "pair", FLOOR, rack_size=4, retests=3)
    assert found == each((3, 4), "inconclusive limit")


def test_on_cpus_the_reference_for_a_slow_pair_was_never_slow_itself():
    assert not_passed(View(run(4, {1: "slow"}, "rail", FLOOR, rounds="all", on_cpu=True))) == {N1: "fail"}


def test_a_node_whose_trials_give_no_evidence_is_not_offered_every_partner():
    evidence = run(16, {5: "void"}, "pair", FLOOR)
    assert blamed(evidence) == {5: "inconclusive not_run"}
    assert sum("gpu0005" in trial.nodes for trial in trials_of(evidence)) == 5


def test_without_retests_two_nodes_that_are_slow_across_an_uplink_convict_it():
    racks = {"r0": (1, 2), "r1": (3, 4), "r2": (5, 6)}
    good = [(pair, 350) for pair in ((1, 2), (3, 4), (5, 6), (1, 3), (2, 4))]
    assert blamed(imported([*good, ((1, 5), SLOW), ((3, 6), SLOW)], racks)) == {"r2": "fail limit"}


def test_pairs_do_not_all_miss_one_limit_where_one_of_them_crashed():
    found = verdicts(4, {(1, 2): "died"}, "pair", {"min": 9000}, rounds="all")
    assert found == each(4, "inconclusive limit") | {(1, 2): "fail crash"}


def test_among_three_nodes_a_bad_link_and_a_hiccup_fail_no_node():
    assert verdicts(3, {(1, 2): "slow", (2, 3): ["slow"]}, "pair", FLOOR)[1, 2] == "fail limit"
    assert verdicts(3, {(2, 3): "slow", (1, 2): ["slow"]}, "pair", FLOOR)[2, 3] == "fail limit"


def test_a_finished_run_whose_link_had_only_two_retests_keeps_that_failure():
    record = []
    sick(8, {(1, 2): "slow"}).run([job(scope="pair")], record.append)
    retests = [e.trial for e in record if isinstance(e, events.TrialStarted) and e.trial.purpose == "retest"]
    later = {trial.id for trial in retests} - {trial.id for trial in [t for t in retests if t.nodes == (N1, N2)][:2]}
    kept = [e for e in record if not hasattr(e, "trial") or getattr(e.trial, "id", e.trial) not in later]
    assert later
    assert blamed(Evidence.replay(kept)) == {(1, 2): "fail limit"}


def test_a_floor_that_every_pair_misses_by_its_own_amount_fails_all_with_one_round_and_one_retest():
    speeds = {(1, 2): 100, (3, 4): 250, (2, 3): 170, (1, 4): 60, (1, 3): 210, (2, 4): 135}
    assert verdicts(4, speeds, "pair", {"min": 330}, rounds=1, retests=1, on_cpu=True) == each(4, "fail limit")

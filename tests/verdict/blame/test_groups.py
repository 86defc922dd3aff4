"""Scope `group`, and the halving of groups whose pairs are all fine."""

import pytest

from benchmarks.simulator import job
from orchestrator.model.job import Metric
from orchestrator.model.plan import Plan
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, fleet
from tests.support.scenarios import SLOW, blamed, each, name, number, resumed, run, sick, trials_of, verdicts


def groups(evidence, job_name="job"):
    return [tuple(map(number, t.nodes)) for t in trials_of(evidence) if t.job == job_name and t.purpose == "first"]


def spoiling(machines, culprits, smallest):
    """These nodes slow every group of this size or more."""
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": SLOW}} if number(slot.node) in culprits and len(trial.nodes) >= smallest else None
    )
    return machines


def in_domains(machines, size):
    return [node.model_copy(update={"nvlink_domain": f"d{n // size}"}) for n, node in enumerate(machines.nodes())]


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        (7, {"rack_size": 3}, [(1, 2, 3), (4, 5, 6, 7)]),
        (5, {}, [(1, 2, 3, 4, 5)]),
        (7, {}, [(1, 2), (3, 4), (5, 6, 7)]),
        (7, {"group": 3}, [(1, 2, 3), (4, 5, 6), (5, 6, 7)]),
        (2, {"group": 3}, [(1, 2)]),
        (5, {"older": 2}, [(1, 2, 3), (4, 5)]),
        (1, {}, []),
    ],
)
def test_which_nodes_run_together(size, options, expected):
    assert groups(run(size, {}, "group", {"min": 100}, **options)) == expected


@pytest.mark.parametrize("fault", ["slow", "died", "wrong"])
def test_a_bad_node_is_found_and_its_group_passes_without_it(fault):
    assert list(verdicts(16, {6: fault}, "group", rack_size=4).items()) == [
        (6, {"slow": "fail limit", "died": "fail crash", "wrong": "fail wrong"}[fault])
    ]


def test_a_rack_that_has_lost_a_node_is_still_a_peer_even_for_a_total():
    total = job("job", "group", metrics={"speed": Metric(better="higher", combine="sum")})
    evidence = sick(12, {1: ["wrong"]}, rack_size=4).run([job("first", "node"), total])
    assert (blamed(evidence), groups(evidence)[0]) == ({1: "fail wrong"}, (2, 3, 4))


@pytest.mark.parametrize("smallest", [3, 4, 6, 8])
@pytest.mark.parametrize("culprit", [9, 12, 16])
def test_a_node_that_slows_only_large_groups_alone_fails(culprit, smallest):
    machines = spoiling(fleet(32, rack_size=8), {culprit}, smallest)
    assert blamed(machines.run([job(scope="group")])) == {culprit: "fail limit"}


@pytest.mark.parametrize("smallest", [3, 8, 17, 24])
@pytest.mark.parametrize("culprits", [{1}, {19}, {32}])
def test_a_cluster_is_halved_to_the_node_that_slows_it(culprits, smallest):
    evidence = spoiling(fleet(32), culprits, smallest).run([job(scope="cluster", accept=FLOOR)])
    assert blamed(evidence) == each(culprits, "fail limit")
    assert sum(len(trial.nodes) > 2 for trial in trials_of(evidence)) < 32


def test_two_nodes_that_slow_a_cluster_are_found_in_turn():
    evidence = spoiling(fleet(32), {3, 20}, 4).run([job(scope="cluster", accept=FLOOR)])
    assert blamed(evidence) == each((3, 20), "fail limit")


def test_a_cluster_that_is_slow_whenever_it_is_large_blames_no_node():
    evidence = spoiling(fleet(32), range(33), 12).run([job(scope="cluster", accept=FLOOR)])
    assert blamed(evidence) == {"run": "inconclusive limit"}


def test_a_rack_that_is_slow_only_as_a_whole_is_named_if_declared():
    machines = spoiling(fleet(32, rack_size=8), range(9, 17), 3)
    assert blamed(machines.run([job(scope="group")])) == {"r1": "fail limit"}
    assert blamed(machines.run(Plan(suite="simulated", jobs=[job(scope="group")]))) == {"run": "inconclusive limit"}


def test_a_slow_nvlink_domain_is_named_and_its_nodes_are_inconclusive():
    machines = sick(12, each(range(5, 9), "slow"))
    evidence = machines.run([job(scope="group", group="nvlink-domain", accept=FLOOR)], nodes=in_domains(machines, 4))
    assert blamed(evidence) == {"d1": "fail limit"} | each(range(5, 9), "inconclusive limit")


def test_a_job_on_domains_does_not_apply_to_nodes_in_none():
    machines = fleet(4)
    nodes = [*in_domains(machines, 2)[:3], machines.nodes()[3]]
    view = View(machines.run([job("first"), job("job", "group", FLOOR, group="nvlink-domain")], nodes=nodes))
    assert [node.jobs["job"] for node in view.report.nodes] == ["pass", "pass", "not_applicable", "not_applicable"]
    assert view.report.verdict == "pass"


def test_pairs_over_nvlink_are_no_peers_of_pairs_over_nics():
    machines = fleet(12, rack_size=4)
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": 1600}} if len({machines.rack[node] for node in trial.nodes}) == 1 else None
    )
    assert blamed(machines.run([job(scope="pair")], nodes=in_domains(machines, 4))) == {}


def test_a_node_that_joins_at_a_resume_runs_with_its_rack():
    machines = fleet(12, rack_size=4)
    evidence = machines.run(machines.plan([job("job", "group")], nodes=machines.names), nodes=machines.nodes()[:-1])
    assert blamed(evidence) == {12: "inconclusive absent"}
    assert blamed(resumed(evidence, machines)) == {}
    assert name(12) in trials_of(evidence)[-1].nodes


@pytest.mark.parametrize("slow", range(1, 10))
def test_groups_that_overlap_each_run_again(slow):
    assert verdicts(9, {slow: "slow"}, "group", FLOOR, group=4) == {slow: "fail limit"}


@pytest.mark.parametrize(("size", "slow"), [(24, (1, 9)), (80, range(1, 48, 8))])
def test_slow_nodes_fail_although_they_make_most_groups_slow(size, slow):
    assert verdicts(size, each(slow, "slow"), "group", rack_size=8) == each(slow, "fail limit")


def test_a_group_that_runs_without_its_crashing_node_is_a_peer_of_the_others():
    assert verdicts(24, {5: "died"}, "group", rack_size=8) == {5: "fail crash"}


@pytest.mark.parametrize(("status", "kind"), [("wrong", "wrong"), ("died", "crash")])
def test_a_hard_failure_in_one_piece_is_not_forgotten(status, kind):
    machines, once = spoiling(fleet(16), {1}, 3), iter([{"status": status}])
    slowing = machines.override
    machines.override = lambda trial, slot: (
        next(once, None) if slot.node == name(12) and trial.split and len(trial.nodes) > 2 else slowing(trial, slot)
    )
    found = blamed(machines.run([job(scope="cluster", accept=FLOOR)]))
    assert found == {1: "fail limit"} | each(range(9, 17) if kind == "wrong" else [12], f"inconclusive {kind}")


def test_a_slow_node_does_not_explain_its_groups_wrong_value():
    found = verdicts(6, {2: "slow", 5: ["wrong"]}, "cluster", FLOOR)
    assert all("inconclusive wrong" in found[node] for node in (1, 3, 4, 5, 6))


@pytest.mark.parametrize("link", [(9, 14), (10, 12), (11, 16)])
def test_a_link_that_only_an_all_to_all_uses_is_named_and_neither_end(link):
    machines = fleet(32, rack_size=8)
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": SLOW}} if {*map(name, link)} <= {*trial.nodes} else None
    )
    assert blamed(machines.run([job(scope="group")])) == {link: "fail limit"}


def test_in_a_smaller_group_each_rank_keeps_its_share_of_the_batch():
    evidence = run(12, {2: "slow"}, "group", rack_size=4, workload="train", params={"global_batch_size": 16})
    assert {(len(trial.nodes), trial.params.get("batch_size")) for trial in trials_of(evidence)} == {
        (4, None),
        (3, 2),
        (2, 2),
    }


@pytest.mark.parametrize("size", [8, 16])
def test_nodes_that_each_slow_their_rack_fail_and_no_switch_does(size):
    machines = spoiling(fleet(size, rack_size=4), {2, 6}, 3)
    assert blamed(machines.run([job(scope="group", accept=FLOOR)])) == each((2, 6), "fail limit")

"""Whom a bad reading across nodes is blamed on: a node, a link, a rack, or nobody."""

import itertools

import pytest

from benchmarks.simulator import job
from orchestrator.core.plan import Metric
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet, judged, not_passed, scripted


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
    view = judged(machines, job(), job("fabric", "pair", rounds="all"))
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
    assert view.report.measurements[0].nodes == [N3, N4]
    assert not_passed(view) == {N3: "inconclusive", N4: "fail"}
    assert all("wrong" in [finding.kind for finding in view.nodes[name].findings] for name in (N3, N4))

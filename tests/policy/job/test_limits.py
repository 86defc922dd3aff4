import pytest

from benchmarks.simulator import job
from tests.support.fleets import N1, N3, fleet, judged, not_passed


def test_peers_are_like_hardware():
    assert not_passed(judged(fleet(10, older=4), job(), job("fabric", "pair"))) == {}


def test_too_few_peers_is_inconclusive_unless_another_rule_judges():
    assert set(not_passed(judged(fleet(2), job(scope="node"))).values()) == {"inconclusive"}
    view = judged(fleet(2), job(scope="node", accept={"peers": "10%", "min": 1}))
    assert (view.report.verdict, view.nodes[N1].warnings[0].kind) == ("pass", "few_peers")


def test_of_peak_uses_the_models_own_figure_or_none():
    machines = fleet(3)
    nodes = machines.nodes()
    stranger = [
        device.model_copy(update={"name": "NVIDIA H800", "model": None, "peaks": {}}) for device in nodes[2].devices
    ]
    nodes[2] = nodes[2].model_copy(update={"devices": stranger})
    machines.slow_gpus[N1, 0] = 0.8
    view = judged(machines, job(accept={"of_peak": "60%"}), nodes=nodes)
    assert not_passed(view) == {N1: "fail", N3: "inconclusive"}
    assert view.nodes[N1].findings[0].limit == pytest.approx(593.4)


@pytest.mark.parametrize("scope", ["device", "pair"])
def test_a_slow_majority_does_not_pass_on_its_own_median(scope):
    machines = fleet(12)
    slow = machines.names[:8]
    machines.slow_nics = dict.fromkeys(slow, 0.7)
    machines.slow_gpus = {(name, index): 0.7 for name in slow for index in range(2)}
    if scope == "pair":  # So that each fast node's median is fast.
        machines.rack = {name: str(name in slow) for name in machines.names}
    view = judged(machines, job(scope=scope, rounds=1))
    assert set(not_passed(view)) >= set(slow)
    assert view.named("fail") == []
    assert "is suspect" in view.report.notes[0]


@pytest.mark.parametrize("scope", ["pair", "rail"])
def test_the_only_node_of_its_kind_is_not_its_own_peer(scope):
    machines = fleet(8, older=1)
    machines.slow_nics["gpu0008"] = 0.1
    view = judged(machines, job(scope=scope))
    assert not_passed(view) == {"gpu0008": "inconclusive"}
    assert {finding.kind for finding in view.nodes["gpu0008"].findings} == {"few_peers"}

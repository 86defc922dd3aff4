import pytest

from benchmarks.simulator import job
from orchestrator.core.fleet import NodeInfo
from orchestrator.report import machine
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, N4, SCOPES, fleet, judged, not_passed


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("status", ["died", "hung", "oom", "lost"])
def test_when_all_break_alike_none_is_blamed(scope, status):
    machines = fleet(4)
    machines.broken = dict.fromkeys(machines.names, status)
    assert set(not_passed(judged(machines, job(scope=scope, accept=FLOOR))).items()) == {
        (n, "inconclusive") for n in machines.names
    }


@pytest.mark.parametrize("scope", SCOPES)
def test_when_all_miss_one_limit_they_fail_but_are_not_drained(scope):
    machines = fleet(4)
    machines.slow_gpus[N3, 0] = 0.5
    view = judged(machines, job("typo", scope, {"min": 10**6}), job("real"))
    assert view.named("fail") == machines.names
    assert "Suspect the set-up or the limit first" in view.report.notes[0]
    assert machine.failed_nodes(view) == f"{N3}\n"
    assert machine.spared_nodes(view) == [N1, N2, N4]


@pytest.mark.parametrize("status", ["busy", "died", "void"])
def test_one_disturbed_node_does_not_let_a_typo_drain_the_rest(status):
    machines = fleet()
    machines.override = lambda trial, slot: {"status": status} if slot.node == N2 and trial.round > 1 else None
    assert machine.failed_nodes(judged(machines, job(accept={"min": 7000}))).split() in ([], [N2])


def test_one_corrupting_gpu_on_every_node_is_no_typo():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"status": "wrong"} if slot.device else None
    assert judged(machines).named("fail") == machines.names


def test_a_node_that_was_never_looked_at_does_not_let_a_wrong_model_drain_the_rest():
    machines = fleet()
    nodes = [NodeInfo(name=N1, gpus=2), *machines.nodes()[1:]]
    view = View(machines.run(machines.plan([job()], gpu="h200-sxm"), nodes=nodes))
    assert len(view.named("fail")) == 5
    assert machine.failed_nodes(view).split() == []


@pytest.mark.parametrize("odd", ["hung", "oom"])
def test_a_job_that_breaks_everywhere_in_different_ways_blames_nobody(odd):
    machines = fleet()
    machines.broken = dict.fromkeys(machines.names, "error") | {N2: odd}
    assert set(not_passed(judged(machines, job(scope="node"))).values()) == {"inconclusive"}

import pytest

from benchmarks.simulator import job
from orchestrator.history.baseline import with_baseline
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.machine import Port
from orchestrator.report import lists, machine
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, SCOPES, fleet, judged, not_passed, with_health
from tests.support.scenarios import blamed, each, findings_of, number, run, sick, trials_of, verdicts


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("status", ["died", "hung", "oom", "lost"])
def test_when_all_break_alike_none_is_blamed(scope, status):
    machines = fleet(4)
    machines.broken, machines.between_losses = dict.fromkeys(machines.names, status), 0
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
    assert next(lists.notes(view, "failed-nodes")).startswith("gpu[0001-0002,0004]: not listed")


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


def drained(evidence):
    return [number(node) for node in machine.failed_nodes(View(evidence)).split()]


@pytest.mark.parametrize("scope", ["device", "node", "rail", "pair", "cluster"])
@pytest.mark.parametrize(("status", "kind"), [("died", "crash"), ("hung", "hang"), ("oom", "oom"), ("wrong", "wrong")])
def test_a_job_that_breaks_alike_everywhere_points_at_the_suite(scope, status, kind):
    evidence = run(4, each(4, status), scope, FLOOR)
    assert blamed(evidence) == each(4, f"inconclusive {kind}")
    assert any("Suspect the suite" in str(finding.remedy) for finding in findings_of(evidence, 1))
    assert "fail alike" in View(evidence).report.notes[0]


def test_two_nodes_are_too_few_to_excuse_each_other():
    assert verdicts(2, each(2, "wrong"), "node") == each(2, "fail wrong")
    assert drained(run(2, {}, "node", {"min": 9000})) == [1, 2]


def test_one_crashing_gpu_on_every_node_points_at_the_suite_too():
    assert verdicts(3, each(("1:0", "2:0", "3:0"), "died"), "device") == each(3, "inconclusive crash")


def test_gpus_that_break_in_different_ways_are_not_excused_where_others_ran_the_job():
    found = verdicts(3, {"1:0": "died", "2:0": "died", "3:0": "hung"}, "device")
    assert found == {1: "fail crash", 2: "fail crash", 3: "fail hang"}


def test_pairs_that_all_break_get_second_partners_before_the_suite_is_suspected():
    evidence = run(4, each(4, ["died"]), "pair", FLOOR, rounds=1)
    assert "retest" in {trial.purpose for trial in trials_of(evidence)}
    assert len(trials_of(run(8, each(8, "died"), "pair", FLOOR))) <= 12


def test_one_node_that_meets_the_limit_shows_that_it_is_no_typo():
    assert drained(run(4, each(3, "slow"), "node", FLOOR)) == [1, 2, 3]


def test_a_few_failures_among_unconfirmed_misses_are_drained():
    assert drained(run(4, each(3, [None, "busy"]), "node", {"min": 9000})) == [4]


def test_nodes_on_opposite_sides_of_a_range_do_not_miss_the_same_limit():
    assert drained(run(4, {1: 100, 2: 100, 3: 900, 4: 900}, "node", {"min": 300, "max": 800})) == [1, 2, 3, 4]


def test_a_median_is_no_typo_but_a_baseline_may_be():
    one_slow_gpu_each = each([f"{node}:0" for node in (1, 2, 3)], "slow")
    assert drained(run(3, one_slow_gpu_each, "device", gpus=4)) == [1, 2, 3]
    slow = sick(4, each(4, "slow"))
    evidence = slow.run(with_baseline(slow.plan([job("job", "node")]), run(4, {}, "node"), "old"))
    assert (blamed(evidence), drained(evidence)) == (each(4, "fail limit"), [])


def test_a_port_that_is_down_on_every_node_is_a_typo_and_different_ports_are_not():
    def down(which):
        def snapshot(node, _):
            return Health(ports=[Port(name=f"mlx5_{n}/1", active=n != which(node), state="DOWN") for n in range(4)])

        return drained(with_health(3, snapshot, infiniband={"ports": [f"mlx5_{n}" for n in range(4)]}))

    assert down(lambda node: 0) == []
    assert down(lambda node: number(node.name)) == [1, 2, 3]


def test_a_wrong_gpu_count_is_a_typo_unless_some_node_has_them_all():
    machines = fleet(4)
    plan, nodes = machines.plan([job()], gpus_per_node=3), machines.nodes()
    assert drained(machines.run(plan)) == []
    assert drained(machines.run(plan, nodes=[*nodes[:3], nodes[3].model_copy(update={"gpus": 3})])) == [1, 2, 3]

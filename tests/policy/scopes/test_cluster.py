import pytest

from benchmarks.simulator import job
from orchestrator.core.plan import Metric
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, fleet, judged, not_passed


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

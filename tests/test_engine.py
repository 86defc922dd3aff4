from benchmarks.simulator import job
from tests.support.fleets import fleet, judged


def test_nodes_go_through_local_jobs_without_waiting_for_each_other():
    machines = fleet(3)
    judged(machines, job("a"), job("b", "node"), job("c", "pair"))
    assert [{trial.job for trial in trials} for trials in machines.trials[:2]] == [{"a", "b"}, {"c"}]

from benchmarks.simulator import job
from tests.support.fleets import N3, fleet, judged


def test_the_advice_after_a_failure_across_nodes_includes_partners():
    machines = fleet()
    machines.slow_nics[N3] = 0.5
    assert "--nodes gpu0003,gpu[0001-0002] " in judged(machines, job(scope="pair")).next_steps[-1]
    racked = fleet(8, rack_size=4)
    racked.slow_nics["gpu0006"] = 0.5
    assert "--nodes gpu0006,gpu[0005,0007] " in judged(racked, job(scope="pair")).next_steps[-1]

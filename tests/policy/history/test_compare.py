from benchmarks.simulator import job
from orchestrator.policy.history.compare import compare
from tests.support.fleets import N1, N2, fleet


def test_compare_sees_regressions_swaps_and_versions_and_spares_partners():
    jobs = [job(), job("fabric", "pair")]
    later = fleet()
    later.slow_nics[N1] = 0.7
    nodes = later.nodes()
    swapped = [nodes[1].devices[0].model_copy(update={"uuid": "GPU-new"}), nodes[1].devices[1]]
    nodes[1] = nodes[1].model_copy(update={"devices": swapped, "versions": {"driver": "590.1"}})
    changes = compare(fleet().run(jobs), later.run(jobs, nodes=nodes), 10).changes
    assert [(change.node, change.direction, change.subject) for change in changes] == [
        (N1, "worse", "verdict"),
        (N1, "worse", "fabric speed"),
        (N2, "changed", "GPU swapped"),
        (N2, "changed", "driver"),
    ]

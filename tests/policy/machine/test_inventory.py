from benchmarks.simulator import job
from orchestrator.report.view import View
from tests.support.fleets import N2, N3, fleet, judged, not_passed


def test_gpu_counts_and_versions():
    machines = fleet(5)
    nodes = machines.nodes()
    nodes[1] = nodes[1].model_copy(update={"gpus": 1, "devices": nodes[1].devices[:1]})
    nodes[2] = nodes[2].model_copy(update={"versions": {"torch": "2.11.0"}})
    view = judged(machines, nodes=nodes)
    assert not_passed(view) == {N2: "inconclusive"}
    assert view.nodes[N3].warnings[0].message == "torch is 2.11.0, where 4 of 5 nodes have 2.13.0"
    assert not_passed(View(machines.run(machines.plan([job()], gpus_per_node=2), nodes=nodes))) == {N2: "fail"}
    assert len(View(machines.run(machines.plan([job()], gpu="b200"))).named("fail")) == 5

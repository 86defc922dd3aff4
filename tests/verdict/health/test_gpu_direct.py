from benchmarks.simulator import job
from orchestrator.report import node_page, terminal
from tests.support.fleets import N2, fleet, judged


def test_gpu_direct_off_is_one_warning_for_its_node_with_the_remedy():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"network": f"IB (mlx5_{slot.device})", "gpu_direct": slot != (N2, 1)}
    view = judged(machines, job("rails", "rail"), job("fabric", "pair"))
    assert view.report.verdict == "pass"
    assert [(node.name, found.kind) for node in view.report.nodes for found in node.warnings] == [(N2, "gpu_direct")]
    assert view.nodes[N2].warnings[0].message.endswith("device 1, over IB (mlx5_1)")
    assert "nvidia-peermem" in terminal.render(view, verbose=True)
    assert "device 1: NCCL used IB (mlx5_1), without GPUDirect" in node_page.render(view, N2, verbose=True)


def test_a_cluster_without_rdma_is_not_told_to_mend_gpu_direct():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"network": "Socket (eth0)", "gpu_direct": False}
    assert [node.warnings for node in judged(machines, job(scope="pair")).report.nodes] == [[]] * 3

from benchmarks.simulator import job
from tests.support.fleets import fleet, judged


def test_sockets_in_spite_of_rdma_ports_is_a_set_up_error():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"network": "Socket (eth0)"}
    nodes = [node.model_copy(update={"rdma_ports": ["mlx5_0/1"]}) for node in machines.nodes()]
    view = judged(machines, job(scope="pair"), nodes=nodes)
    assert {(node.verdict, node.findings[0].kind) for node in view.nodes.values()} == {("inconclusive", "setup")}
    assert judged(machines, job(scope="pair", env={"NCCL_NET": "Socket"}), nodes=nodes).report.verdict == "pass"

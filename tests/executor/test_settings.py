import pytest

from orchestrator.executor import settings
from orchestrator.model.fleet import NodeInfo


@pytest.mark.parametrize(
    ("address", "interface", "kind", "given"),
    [
        ("10.0.0.7", "eth1", "cuda", "=eth1"),
        ("127.0.1.1", None, "cuda", "=lo"),
        ("10.0.0.7", None, "cuda", None),
        ("10.0.0.7", "eth1", "cpu", None),
    ],
)
def test_nccl_gets_exactly_the_interface_that_preflight_proved(address, interface, kind, given):
    node = NodeInfo(name="n1", address=address, interface=interface)
    assert settings.default_settings(node, kind).get("NCCL_SOCKET_IFNAME") == given


def test_nccls_files_are_read_as_nccl_reads_them(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("#NCCL_ALGO=Tree\n\nNCCL_SOCKET_IFNAME==ib0\nNCCL_DEBUG=WARN\n")
    (tmp_path / "system").write_text("NCCL_SOCKET_IFNAME=^docker0\nNCCL_IB_HCA=mlx5")
    monkeypatch.setattr(settings, "NCCL_SYSTEM_FILE", tmp_path / "system")
    for own, interface in (("own", "=ib0"), ("missing", "^docker0")):
        found = settings.nccl_file_settings({"NCCL_CONF_FILE": str(tmp_path / own)})
        assert found == {"NCCL_SOCKET_IFNAME": interface, "NCCL_IB_HCA": "mlx5"}


@pytest.mark.parametrize(
    ("nccl", "policy"), [("2.27.5", None), ("2.28.3", "MAX:1"), ("2.29.7", "MAX:1"), ("2.30.7", None), ("", None)]
)
def test_a_rail_is_kept_to_one_nic_only_by_an_nccl_that_then_gives_each_gpu_its_own(nccl, policy):
    node = NodeInfo(name="n1", versions={"nccl": nccl})
    assert settings.default_settings(node, "cuda", one_nic_each=True).get("NCCL_NETDEVS_POLICY") == policy
    assert "NCCL_NETDEVS_POLICY" not in settings.default_settings(node, "cuda")

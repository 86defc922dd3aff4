"""Which nodes NVLink joins, by NVML's fabric information."""

import pynvml
import pytest

from orchestrator.hardware.inventory import shared_domain
from orchestrator.hardware.nvml import Nvml
from orchestrator.model.fleet import DeviceInfo
from tests.support import fake_nvml


def in_fabric(cluster, clique=1, state=pynvml.NVML_GPU_FABRIC_STATE_COMPLETED):
    return fake_nvml.gpu(GetGpuFabricInfoV=(cluster, clique, state))


@pytest.fixture
def domain_of(monkeypatch):
    def read(*gpus, tested=None):
        fake_nvml.install(monkeypatch, gpus)
        devices = [DeviceInfo(index=n, name="GPU", uuid=f"GPU-{n}") for n in range(tested or len(gpus))]
        return shared_domain(devices, Nvml().gpus())

    return read


def test_nodes_share_a_domain_only_if_both_cluster_and_clique_match(domain_of):
    ours = domain_of(in_fabric(7), in_fabric(7))
    assert ours == domain_of(in_fabric(7))
    others = domain_of(in_fabric(7, clique=2)), domain_of(in_fabric(8)), domain_of(in_fabric(7 << 120))
    assert len({ours, *others} - {None}) == 4


@pytest.mark.parametrize(
    "gpu",
    [
        pytest.param(in_fabric(0, clique=0), id="an HGX board, whose fabric is complete and its own"),
        pytest.param(in_fabric(7, state=pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS), id="not yet registered"),
        pytest.param(fake_nvml.gpu(GetGpuFabricInfoV=None), id="no fabric"),
        pytest.param(fake_nvml.gpu(lost=True), id="lost"),
    ],
)
def test_a_gpu_that_nccl_would_not_join_is_in_no_domain(domain_of, gpu):
    assert domain_of(gpu) is None


def test_a_node_is_in_a_domain_only_with_all_its_tested_gpus(domain_of):
    assert domain_of(in_fabric(7), in_fabric(7, clique=2)) is None
    assert domain_of(in_fabric(7), in_fabric(0)) is None
    assert domain_of(in_fabric(7), in_fabric(0), tested=1).startswith("nvlink-")

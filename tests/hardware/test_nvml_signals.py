"""NVML's less common answers, and the verdicts on them."""

import pytest

from orchestrator.core.health import Health
from orchestrator.hardware.nvml import Nvml
from tests.support import fake_nvml
from tests.support.fake_nvml import gpu


@pytest.fixture
def read_gpus(monkeypatch):
    def read(*gpus):
        fake_nvml.install(monkeypatch, gpus)
        return Health(gpus=Nvml().gpus())

    return read


def test_a_gpu_has_the_address_and_id_that_sysfs_gives_it(read_gpus):
    (read,) = read_gpus(gpu(pci="0008:06:00.0", pci_id="10de:20b2")).gpus
    assert (read.pci, read.pci_id) == ("0008:06:00.0", "10de:20b2")


@pytest.mark.parametrize(
    ("state", "peers"),
    [
        ({}, 0),
        ({"nvlink_ends": ["0000:21:00.0", "0000:22:00.0", "0001:21:00.0"] * 6}, 3),
        ({"nvlink_ends": [fake_nvml.HIDDEN] * 18}, None),
        ({"GetNvLinkRemoteDeviceType": None}, None),
        ({"GetNvLinkState": [0] * 18}, None),
    ],
)
def test_the_gpus_at_the_far_ends_of_nvlinks_are_counted(read_gpus, state, peers):
    assert read_gpus(gpu(**state)).gpus[0].nvlink_peers == peers

import pytest

from orchestrator.hardware import visible
from orchestrator.hardware.amdgpu import Amdgpu
from tests.support import fake_amdsmi, fake_nvml


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    for maker in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{maker}_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, "012"),
        ({"CUDA": ""}, ""),
        ({"HIP": "2", "CUDA": "1"}, "2"),
        ({"ROCR": "1,3"}, "01"),
        ({"ROCR": "1,3", "HIP": "1"}, "1"),
    ],
)
def test_amds_gpus_are_those_that_kfd_shows_and_the_variables_choose(tmp_path, monkeypatch, env, expected):
    fake_amdsmi.write(tmp_path, [fake_amdsmi.gpu(pci=f"0000:1{n}:00.0") for n in range(4)])
    nodes = tmp_path / "sys/class/kfd/kfd/topology/nodes"
    (nodes / "2/gpu_id").unlink()  # Another container's cannot be read.
    (nodes / "0").mkdir()
    (nodes / "0/gpu_id").write_text("0\n")  # A CPU.
    monkeypatch.setattr(visible, "gpu_library", lambda: Amdgpu(tmp_path))
    for maker, value in env.items():
        monkeypatch.setenv(f"{maker}_VISIBLE_DEVICES", value)
    assert visible.visible_gpus() == list(expected)


def test_nvidias_gpus_heed_only_cudas_variable(monkeypatch):
    fake_nvml.install(monkeypatch, [fake_nvml.gpu()] * 2)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    assert visible.visible_gpus() == ["0", "1"]

import ctypes
import types

import pytest
import torch

from orchestrator.compute.device import Cuda
from orchestrator.compute.gemm import Gemm
from orchestrator.compute.hashed_training import HashedTraining
from orchestrator.util.errors import NotApplicable, SetupError
from tests.support import fake_amdsmi


def rocm_gpu(monkeypatch, version="7.0.51831-a3e329ad8", **changes):
    """ROCm's answers, over tensors that stay on the CPU."""
    properties = fake_amdsmi.torch_properties(fake_amdsmi.gpu(**changes))
    monkeypatch.setattr("torch.version.hip", version)
    monkeypatch.setattr("torch.cuda.init", lambda: None)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: properties)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda _: properties.name)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (9, 4))
    monkeypatch.setattr("orchestrator.compute.device.loaded_nccl_version", lambda: "2.26.6")
    device = Cuda(0)
    device.torch = torch.device("cpu", 0)
    return device, properties


@pytest.mark.parametrize(("arch", "dtype"), [("gfx942", torch.float8_e4m3fnuz), ("gfx950", torch.float8_e4m3fn)])
def test_fp8_is_multiplied_in_the_chips_own_type(monkeypatch, arch, dtype):
    device, seen = rocm_gpu(monkeypatch, arch=arch)[0], set()

    def scaled_mm(left, right, *_, out_dtype, out=None):
        seen.update((left.dtype, right.dtype))
        product = (left.float() @ right.float()).to(out_dtype)
        assert product.isfinite().all()
        return product if out is None else out.copy_(product)

    monkeypatch.setattr("torch._scaled_mm", scaled_mm)
    gemm = Gemm(64, "fp8", 0, device)
    gemm.multiply()
    training = HashedTraining(64, 1, 16, 0, device)
    training.restart()
    training.step(training.types.index("fp8"))
    assert (seen, gemm.count_wrong()) == ({dtype}, 0)


@pytest.mark.parametrize("arch", ["gfx908", "gfx90a", "gfx1100"])
def test_fp8_is_not_applicable_on_a_chip_without_it(monkeypatch, arch):
    device = rocm_gpu(monkeypatch, arch=arch)[0]
    with pytest.raises(NotApplicable, match="has no fp8 units"):
        Gemm(64, "fp8", 0, device)
    assert {"fp8", "int8"}.isdisjoint(HashedTraining(64, 1, 16, 0, device).types)


@pytest.mark.parametrize(
    ("arch", "version", "remedy"), [("gfx950", "6.4.43482", "for ROCm 6.5 or later"), ("gfx1300", "9.0", "Upgrade")]
)
def test_fp8_that_only_the_software_lacks_is_a_set_up_error(monkeypatch, arch, version, remedy):
    device = rocm_gpu(monkeypatch, version, arch=arch)[0]
    with pytest.raises(SetupError, match=remedy):
        Gemm(64, "fp8", 0, device)
    with pytest.raises(SetupError, match=remedy):
        HashedTraining(64, 1, 16, 0, device)


def test_a_gpu_is_known_by_its_address_and_not_by_torchs_uuid(monkeypatch):
    device, properties = rocm_gpu(monkeypatch, pci="0021:c5:00.0")
    assert (device.describe().pci, device.describe().uuid) == ("0021:c5:00.0", None)

    def ask_hip(address, _length, _index):
        address.value = b"0000:0c:00.3"
        return 0

    del properties.pci_bus_id
    monkeypatch.setattr(ctypes, "CDLL", lambda _: types.SimpleNamespace(hipDeviceGetPCIBusId=ask_hip))
    assert device.describe().pci == "0000:0c:00.0"

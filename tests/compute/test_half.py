import pytest

from orchestrator.compute.device import Cuda


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), "fp16"), ((8, 0), "bf16")])
def test_half_is_a_type_that_the_gpu_has_units_for(monkeypatch, capability, dtype):
    monkeypatch.setattr("torch.cuda.init", lambda: None)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: capability)
    device = Cuda(0)
    assert device.half_precision() == dtype
    device.require(dtype)

import pytest

from benchmarks.simulator import job
from orchestrator.compute.device import Cuda
from orchestrator.history.work import differences


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), "fp16"), ((8, 0), "bf16")])
def test_half_is_a_type_that_the_gpu_has_units_for(monkeypatch, capability, dtype):
    monkeypatch.setattr("torch.cuda.init", lambda: None)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: capability)
    device = Cuda(0)
    assert device.half_precision() == dtype
    device.require(dtype)


@pytest.mark.parametrize(("dtype", "differs"), [("bf16", []), ("fp32", ["dtype"])])
def test_runs_in_half_can_be_compared_with_those_in_bf16(dtype, differs):
    assert differences(job(params={"dtype": "half"}), job(params={"dtype": dtype})) == differs

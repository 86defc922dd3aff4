import os
import shutil
import subprocess
import sys

import pytest

from orchestrator.util.errors import SetupError
from tests.support.commands import ROOT

NOT_READY = "Error 802: system not yet initialized"
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)"


@pytest.mark.parametrize(
    ("error", "quoted", "cause"),
    [
        (
            f"Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions? {NOT_READY}",
            NOT_READY,
            "Fabric Manager",
        ),
        (f"{TOO_OLD}. Please update your GPU driver", TOO_OLD, "driver is too old for this torch build"),
        ("CUDA unknown error", "CUDA unknown error", "kernel log"),
    ],
)
def test_cuda_that_does_not_start_is_quoted_with_its_likely_cause(monkeypatch, error, quoted, cause):
    from orchestrator.compute.device import open_device

    def fail():
        raise RuntimeError(error)

    monkeypatch.setattr("torch.cuda.init", fail)
    with pytest.raises(SetupError) as caught:
        open_device("cuda", 0)
    assert f'"{quoted}"' in str(caught.value)
    assert cause in str(caught.value)


def test_the_nccl_that_is_loaded_is_recorded_and_not_torchs_own(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("a library that stands in for NCCL needs a C compiler")
    source = "int ncclGetVersion(int *code) { *code = 23107; return 0; }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nccl.so"], input=source, text=True, check=True
    )
    ask = "from orchestrator.compute.device import loaded_nccl_version; print(loaded_nccl_version())"
    env = os.environ | {"LD_PRELOAD": str(tmp_path / "nccl.so")}
    assert subprocess.check_output([sys.executable, "-c", ask], env=env, cwd=ROOT, text=True) == "2.31.7\n"

import errno
import os

import pytest

from orchestrator.rank.failures import failure_of
from orchestrator.util.errors import CommandFailed

NCCL_FAILED = (
    "NCCL error in: NCCLUtils.cpp:93, unhandled cuda error\nncclUnhandledCudaError: Call to CUDA function failed.\n"
)
NO_BIND = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 2 'out of memory'"
BAD_ECC = "Cuda failure 214 'uncorrectable ECC error encountered'"
NO_MEMORY = "Cuda failure 2 'out of memory'"


@pytest.mark.parametrize(
    ("error", "log", "status", "words"),
    [
        (
            f"{NCCL_FAILED}{NO_BIND}.\nThis is usually caused by",
            "",
            "setup",
            f'"{NO_BIND}". Likely cause: NVLink SHARP',
        ),
        (
            NCCL_FAILED + NO_MEMORY,
            f"n1:7:9 [3] transport/nvls.cc:254 NCCL WARN {NO_MEMORY}\n",
            "setup",
            "NCCL_NVLS_ENABLE=0",
        ),
        (NCCL_FAILED + NO_MEMORY, f"n1:7:9 [3] include/alloc.h:228 NCCL WARN {NO_MEMORY}\n", "oom", NO_MEMORY),
        (f"{NCCL_FAILED}Cuda failure 802 'system not yet initialized'", "", "setup", "Fabric Manager is down"),
        ("CUDA error: no kernel image is available for execution on the device", "", "setup", "GPU model"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "", "oom", "2.00 GiB"),
        ("CUDA error: uncorrectable ECC error encountered", "", "error", "ECC"),
        ("CUDA error: uncorrectable ECC error", f"transport/nvls.cc:254 NCCL WARN {NO_MEMORY}\n", "error", "ECC"),
        (NCCL_FAILED + BAD_ECC, f"transport/nvls.cc:254 NCCL WARN {BAD_ECC}\n", "error", "ECC"),
        (NCCL_FAILED + "remote process exited", "", "link_error", "remote"),
    ],
)
def test_errors_of_the_set_up_are_told_from_those_of_the_job_and_the_hardware(error, log, status, words):
    found, message, *_ = failure_of(RuntimeError(error), log)
    assert (found, words in message) == (status, True), message


def test_a_full_disk_is_a_set_up_error_with_its_path_and_a_remedy():
    named = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/scratch/weights")
    in_torch = RuntimeError("[enforce fail] unexpected pos 704 vs 598")
    in_torch.__context__ = named
    printed = "cp: error writing '/scratch/weights': No space left on device\n"
    for error, log in ((named, ""), (in_torch, ""), (CommandFailed("exited with status 1"), printed)):
        status, message, *_ = failure_of(error, log)
        assert (status, "/scratch/weights" in message, "orchestrator resume" in message) == ("setup", True, True)
    assert failure_of(RuntimeError("CUDA error: uncorrectable ECC error"), printed)[0] == "error"

"""The words and codes by which `endings.py` sorts an ending. In each table the first match counts.

DCGM's follow dcgmlib/dcgm_errors.h of NVIDIA/DCGM, nccl-tests' its src/common.h and src/util.cu, and SuperBench's its
superbench/benchmarks/return_code.py. A pattern also meets any program's output, so it quotes a whole message, and
its repeats are bounded.
"""

import errno
import os
import re
from typing import Literal, NamedTuple

EndingKind = Literal["hardware", "setup", "unknown"]
Tool = Literal["dcgm", "superbench", "shell"]


class Sign(NamedTuple):
    """Words that tell whose fault an ending is."""

    pattern: re.Pattern[str]
    cause: str


def _sign(*messages: str, cause: str = "") -> Sign:
    return Sign(re.compile("|".join(messages), re.MULTILINE), cause)


HARDWARE = (
    # CUDA's own errors, which torch, nccl-tests and DCGM all quote.
    _sign(r"uncorrectable ECC error encountered", r"uncorrectable NVLink error detected"),
    # DCGM's. Its older versions give no code.
    _sign(
        r"Found [1-9]\d{0,19} (faulty|NaN-value) memory elements",
        r"A memory mismatch was detected",
        r"Detected a miscompare failure",
        r"Detected [1-9]\d{0,19} volatile double-bit ECC error",
        r"a double-bit ECC error has occur+ed",
        r"had (uncorrectable )?memory errors and",
        r"A pending retired page",
        r"Pending page retirements together with a DBE",
        r"or more retired pages have been detected",
        r"A corrupt InfoROM has been detected",
        r"GPU had an uncontained error",
        r"Detected fatal (errors on NvSwitch|NvSwitch SXID)",
        r"GPU \d{1,4} has fallen off the bus",
        r"NvLink link \d{1,4} is currently down",
        r"is running at PCI link (width|generation) \w{1,4}, which is below",
        r"[Tt]hermal violations totaling",
        r"unsuccessfully (written to|wrote data)",
    ),
)

# The kernel's own lines are left to the health source `kernel_log`, which knows whether they are of this run.
XID = re.compile(r"Detected XID (?P<code>\d{1,9})")
XID_IS_NOT_FATAL = "this Xid comes from an application, or needs no repair. Run the test again on idle GPUs."
XID_NEEDS_ITS_LINE = "only the kernel's log says whether this Xid is fatal. Read it there, and run the test again."

DEVICE_FAULTS = (
    # A bug in the program causes these as readily as a bad GPU does.
    _sign(r"unspecified launch failure", r"illegal (memory access|instruction)", r"misaligned address"),
)

NVLS = (
    "NVLink SHARP could not be set up, which is usually the fault of Fabric Manager or the NVSwitches and not of "
    "the job's size. Read Fabric Manager's log and restart it; NCCL_NVLS_ENABLE=0 in `env` tests without it."
)
# Older NCCL raises a bare "out of memory" or the like, and only its log shows that this came from NVLink SHARP.
NVLS_IN_LOG = re.compile(r"transport/nvls\.cc:\d+.{0,200} NCCL WARN (Cuda failure (?:1|2|401) '.{0,200}?')")

PROGRAM_DID_NOT_START = _sign(
    # Of dash, bash, env, the loader and Python. The one group of each is the program.
    r"^\S{1,200}: (?:line )?\d{1,9}: (?:exec: )?(\S{1,200}): (?:not found|Permission denied)$",
    r"^\S{1,200}: (?:line \d{1,9}: )?(\S{1,200}): (?:command not found|cannot execute|\S{1,200}: bad interpreter)",
    r"^\S{0,200}bash: (?:line \d{1,9}: )?(\S{1,200}): No such file or directory$",
    r"^\S{0,200}env: \W(\S{1,200})\W: (?:No such file or directory|Permission denied)$",
    r"^(\S{1,200}): error while loading shared libraries: [^\s:]{1,200}",
    r"^\S{0,200}python[\d.]{0,6}: can't open file '(.{1,300})'",
    r"^\S{0,200}python[\d.]{0,6}: No module named (\S{1,200})",
    cause="a program, or a file that it needs, is missing or not executable. "
    "Install it on the node, or ship it with --working-dir.",
)
OUT_OF_MEMORY = _sign(
    r"out of memory",
    r"can't allocate memory",
    r"(Couldn't|Cannot) allocate (at least|\d)",
    r"of memory is free",
    cause="the test is too large for the GPU, or another process holds its memory. Make it smaller, or end that one.",
)
ABORTED = _sign(r"aborted early due to user signal", cause="someone stopped the test. Run it again, to its end.")
PORT_TAKEN = _sign(r"[Aa]ddress already in use", cause="another process has the port. Run the test again.")
FULL_DISK = _sign(
    os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), cause="a disk is full. Make room, and run the test again."
)

SET_UP = (
    _sign(
        r"(Error 802: |Cuda failure (802 )?')?system not yet initialized'?",
        cause="Fabric Manager is down, or has not finished training the NVLinks. "
        "Check `systemctl status nvidia-fabricmanager`, and that its version is the driver's.",
    ),
    _sign(r"Failed to bind NVLink SHARP.{0,200}?'.{0,200}?'", cause=NVLS),
    _sign(
        r"The NVIDIA driver on your system is too old \(.{0,80}?\)",
        r"CUDA driver version is insufficient[\w ]{0,80}",
        cause="the driver is too old for this torch build or program. "
        "Upgrade it, or install a build for the CUDA version that nvidia-smi shows.",
    ),
    _sign(
        r"Error 80[34]: [\w /]{1,80}",
        r"system has unsupported display driver / cuda driver combination",
        r"forward compatibility was attempted on non supported HW",
        r"Driver/library version mismatch",
        cause="the CUDA driver library does not match the kernel's driver. "
        "Reboot after a driver upgrade; in a container, check its cuda-compat package.",
    ),
    _sign(
        r"no kernel image is available[\w ]{0,80}",
        r"PTX was compiled with an unsupported toolchain",
        cause="this build does not know this GPU model. Install one that does.",
    ),
    _sign(r"Torch not compiled with CUDA enabled", cause="this is a CPU build of torch. Install a CUDA build."),
    _sign(
        r"Found no NVIDIA driver on your system",
        r"no (CUDA|ROCm)-capable device is detected",
        r"No CUDA GPUs are available",
        cause="the driver is not installed, or this container or job was given no GPU.",
    ),
    _sign(
        r"No HIP GPUs are available",
        cause="this user or container may not open /dev/kfd and /dev/dri, or HIP_VISIBLE_DEVICES names a GPU that is "
        "not there. It counts from 0 within ROCR_VISIBLE_DEVICES.",
    ),
    PROGRAM_DID_NOT_START,
    _sign(
        r"^(\[rank\d{1,9}\]: )?(ModuleNotFoundError|ImportError): .{1,200}",
        r"^(\[rank\d{1,9}\]: )?OSError: \S{1,200}: cannot open shared object file",
        r"^(\[rank\d{1,9}\]: )?FileNotFoundError: .{1,300}",
        r"^\S{1,200}: \d{1,9}: ([Cc]annot|[Cc]an't) open .{1,300}",
        r"^\S{1,200}: .{0,200}version `\w{1,20}_[\d.]{1,12}' not found",
        r"^\S{1,200}: symbol lookup error: .{1,200}",
        cause="a module, a library or a file is missing. Install it on the node, or ship it with --working-dir.",
    ),
    _sign(
        r"invalid device ordinal",
        r"Invalid number of GPUs: \d{1,9} requested but only \d{1,9} were found",
        r"Duplicate GPU detected",
        cause="more ranks were started on the node than it shows GPUs. Check the launch, and count the node's GPUs.",
    ),
    _sign(
        r"(is/are|are) busy or unavailable",
        r"failed: 'busy'",
        r"memory copy utilization .{0,80}(is greater than|did not reach idle)",
        r"processes with graphics contexts open",
        cause="another process was using the GPU. Run the test again on idle GPUs.",
    ),
    _sign(
        r"ncclInvalid(Usage|Argument)",
        r"Test (NCCL|CUDA|HIP) failure \S{1,200} 'invalid (usage|argument)",
        r"Incompatible NCCL versions",
        r"no socket interface",
        r"Unable to find address for",
        r"shared memory.{0,200}/dev/shm|/dev/shm/(nccl|torch)",
        r"ibv_reg_mr.{0,200}Cannot allocate",
        cause="a setting of NCCL or of the launch does not fit this node. NCCL_DEBUG=WARN shows which.",
    ),
    OUT_OF_MEMORY,
    PORT_TAKEN,
    FULL_DISK,
    ABORTED,
    _sign(
        r"single-bit ECC error\(s\) detected",
        r"GPU had a contained error",
        cause="the GPU corrected or contained an error, which needs no repair. Run the test again on idle GPUs.",
    ),
    # DCGM's own trouble, and the settings that it checks.
    _sign(
        r"Error (using DCGM|calling NVML) API",
        r"internal error during the test",
        r"Could not (query field|connect to the host engine)",
        r"Bad parameter to function",
        r"Cannot open library",
        r"does not have permissions",
        r"corresponding CUDA device",
        r"Enforced power limit on GPU",
        r"ECC is not enabled",
        r"Persistence mode for GPU \d{1,4} is (currently )?disabled",
        r"Unable to (generate / collect stat|add field watches|get field information)",
        r"No valid GPUs passed",
    ),
)

# Any other code is unknown. So are DCGM's limits on speed, power, temperature and error rates, which may not suit a
# machine. Its categories are no guide, since a busy GPU counts as faulty memory.
CODES: dict[Tool, dict[EndingKind, set[int]]] = {
    "dcgm": {
        "hardware": {
            *(4, 6, 7, 8, 52, 57, 58, 79, 80, 81, 83, 84, 85, 103, 106, 111, 118, 132),  # Memory.
            *(14, 15, 17, 71, 88, 109),  # NVLink and NVSwitch.
            *(45, 46, 86, 87, 113, 114, 115, 116, 120),  # PCIe, and copies between GPUs.
            *(9, 10, 40, 41, 95, 125, 126, 128),  # The InfoROM, heat, the EUD's verdict, and a need of a reset.
        },
        "setup": {
            *(18, 19, 20, 22, 23, 24, 25, 28, 29, 59, 89, 90, 91, 96, 124),  # Software, and permissions.
            *(21, 26, 27, 32, 37, 44, 47, 49, 53, 67, 77, 82, 97, 130),  # DCGM itself.
            *(48, 55, 56, 60, 61, 68, 72, 73, 74, 75, 76, 78, 117),  # Settings under which a test cannot run.
            *(108, 112, 122, 123),  # Fabric Manager and IMEX.
            *(5, 16, 102, 105, 131),  # Corrected and contained errors, of which a live run only warns.
        },
    },
    # Code 1 is left unknown. It is named for an invalid argument, but SuperBench's own results use it for any failure.
    "superbench": {"setup": {2, 3, 10, 13, 14, 15, 16, 17, 18, 30, 31, 33, 34, 35, 36, 50, 51, 52, 54}},
    "shell": {"setup": {126, 127}},
}

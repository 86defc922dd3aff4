"""Errors of CUDA, ROCm and NCCL that come from a node's software, each with its likely cause."""

import re

_NVLS = (
    "NVLink SHARP could not be set up, which is usually the fault of Fabric Manager or the NVSwitches and not of "
    "the job's size. Read Fabric Manager's log and restart it; NCCL_NVLS_ENABLE=0 in `env` tests without it."
)
_CAUSES = {
    r"(Error 802: |Cuda failure (802 )?')?system not yet initialized'?": (
        "Fabric Manager is down, or has not finished training the NVLinks. "
        "Check `systemctl status nvidia-fabricmanager`, and that its version is the driver's."
    ),
    r"Failed to bind NVLink SHARP.*?'.*?'": _NVLS,
    r"The NVIDIA driver on your system is too old \(.*?\)|CUDA driver version is insufficient[\w ]*": (
        "the driver is too old for this torch build. "
        "Upgrade it, or install a torch for the CUDA version that nvidia-smi shows."
    ),
    r"Error 80[34]: [\w /]+": (
        "the CUDA driver library does not match the kernel's driver. "
        "Reboot after a driver upgrade; in a container, check its cuda-compat package."
    ),
    r"no kernel image is available[\w ]*": "this torch build does not know this GPU model. Install one that does.",
    r"Torch not compiled with CUDA enabled": "this is a CPU build of torch. Install a CUDA build.",
    r"Found no NVIDIA driver on your system": "the driver is not installed, or this container was not given it.",
    r"No HIP GPUs are available": (
        "this user or container may not open /dev/kfd and /dev/dri, or HIP_VISIBLE_DEVICES names a GPU that is not "
        "there. It counts from 0 within ROCR_VISIBLE_DEVICES."
    ),
}
# Older NCCL raises a bare "out of memory" or the like, and only its log shows that this came from NVLink SHARP.
_NVLS_IN_LOG = re.compile(r"transport/nvls\.cc:\d+.* NCCL WARN (Cuda failure (?:1|2|401) '.*?')")


def explained(error: str, log: str = "") -> str | None:
    """CUDA's own words and their likely cause, or None for an error that is not known to be the set-up's."""
    found = [(said[0], cause) for pattern, cause in _CAUSES.items() if (said := re.search(pattern, error))]
    # A failure that NCCL logged and then got past must not excuse a later one.
    found += [(said, _NVLS) for said in _NVLS_IN_LOG.findall(log) if said in error]
    return next((f'"{said.strip()}". Likely cause: {cause}' for said, cause in found), None)

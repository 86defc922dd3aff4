"""What differs where torch was built for ROCm, under which `torch.cuda` drives AMD's GPUs."""

import ctypes
import re
from typing import Any

import torch

from orchestrator.util.errors import NotApplicable, SetupError

# The chips that `torch._scaled_mm` accepts, each with the ROCm that it needs and with its own kind of fp8.
_FP8 = {
    "gfx942": ((6, 0), torch.float8_e4m3fnuz),
    "gfx950": ((6, 5), torch.float8_e4m3fn),
    "gfx1200": ((6, 3), torch.float8_e4m3fn),
    "gfx1201": ((6, 3), torch.float8_e4m3fn),
}
# Vega, the MI100 and MI200, and RDNA 1 to 3.
_WITHOUT_FP8 = re.compile(r"gfx(90\w|1[01]\w\w)")


def fp8_type(properties: Any) -> torch.dtype:
    """Returns the chip's fp8 type. Raises NotApplicable if it has none, and SetupError if the software lacks it."""
    chip = properties.gcnArchName.partition(":")[0]
    if _WITHOUT_FP8.fullmatch(chip):
        raise NotApplicable(f"{properties.name} has no fp8 units")
    if chip not in _FP8:
        raise SetupError(f"this release does not know the fp8 of {chip}. Upgrade orchestrator, or --skip the job.")
    least, dtype = _FP8[chip]
    if tuple(map(int, re.findall(r"\d+", str(torch.version.hip))[:2])) < least:
        raise SetupError(
            f"torch for ROCm {torch.version.hip} has no fp8 on {properties.name}. "
            f"Install one for ROCm {least[0]}.{least[1]} or later."
        )
    return dtype


def pci_address(properties: Any, index: int) -> str:
    """Returns a GPU's PCI address. For a partition it is the whole GPU's."""
    if hasattr(properties, "pci_bus_id"):
        return f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
    # Older torch does not pass it on, so ask the HIP that it has loaded.
    address = ctypes.create_string_buffer(32)
    if status := ctypes.CDLL(torch._C.__file__).hipDeviceGetPCIBusId(address, len(address), index):
        raise SetupError(f"HIP does not say where GPU {index} is: error {status}. Look at amd-smi and the kernel log.")
    return f"{address.value.decode().partition('.')[0]}.0"

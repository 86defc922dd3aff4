"""What differs where torch was built for ROCm, under which `torch.cuda` drives AMD's GPUs."""

import ctypes
import re
from typing import Any

import torch

from orchestrator.core.errors import SetupError

# The chips that `torch._scaled_mm` accepts, each with the ROCm that it needs and with its own kind of fp8.
_FP8 = {
    "gfx942": ((6, 0), torch.float8_e4m3fnuz),
    "gfx950": ((6, 5), torch.float8_e4m3fn),
    "gfx1200": ((6, 3), torch.float8_e4m3fn),
    "gfx1201": ((6, 3), torch.float8_e4m3fn),
}


def fp8_type(properties: Any) -> torch.dtype | None:
    """None where this build of torch cannot multiply fp8 on this chip."""
    least, dtype = _FP8.get(properties.gcnArchName.partition(":")[0], ((), None))
    return dtype if tuple(map(int, re.findall(r"\d+", str(torch.version.hip))[:2])) >= least else None


def pci_address(properties: Any, index: int) -> str:
    """That of the whole GPU, also for one of its partitions."""
    if hasattr(properties, "pci_bus_id"):
        return f"{properties.pci_domain_id:04x}:{properties.pci_bus_id:02x}:{properties.pci_device_id:02x}.0"
    # Older torch does not pass it on, so ask the HIP that it has loaded.
    address = ctypes.create_string_buffer(32)
    if status := ctypes.CDLL(torch._C.__file__).hipDeviceGetPCIBusId(address, len(address), index):
        raise SetupError(f"HIP does not say where GPU {index} is: error {status}. Look at amd-smi and the kernel log.")
    return f"{address.value.decode().partition('.')[0]}.0"

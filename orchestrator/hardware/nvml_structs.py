"""NVML's structures that nvidia-ml-py 12.550 lacks or has wrong, and what their fields mean. All are from nvml.h."""

import ctypes
import hashlib
from typing import Any, ClassVar

# Each takes two bits of the fabric's health mask, in which 1 means yes.
_FABRIC_FAULTS = ("degraded bandwidth", "a route in recovery", "an unhealthy route", "a recovery from a timeout")
_CONFIGURATION_SHIFT, _PARTITION_SHIFT, _NO_PARTITION = 8, 12, 2
_SUMMARIES = {2: "bad health in its summary", 3: "limited capacity"}
_FABRIC_COMPLETED = 3
_FABRIC_FIELDS = (
    ("version", ctypes.c_uint),
    ("cluster_uuid", ctypes.c_uint8 * 16),
    ("status", ctypes.c_uint),
    ("clique", ctypes.c_uint),
    ("state", ctypes.c_uint8),
    ("health_mask", ctypes.c_uint),
)


class Versioned(ctypes.Structure):
    """A structure whose first field tells the library its size and version."""

    number: ClassVar[int] = 1

    @classmethod
    def tag(cls) -> int:
        return cls.number << 24 | ctypes.sizeof(cls)


class FabricInfoV2(Versioned):
    """nvmlGpuFabricInfo_v2_t."""

    number = 2
    _fields_ = _FABRIC_FIELDS


class FabricInfoV3(Versioned):
    """nvmlGpuFabricInfo_v3_t."""

    number = 3
    _fields_ = (*_FABRIC_FIELDS, ("health_summary", ctypes.c_uint8))


class RepairStatus(Versioned):
    """nvmlRepairStatus_v1_t."""

    _fields_ = (("version", ctypes.c_uint), ("channel", ctypes.c_uint), ("tpc", ctypes.c_uint))

    @property
    def pending(self) -> list[str]:
        return ["memory channel"] * bool(self.channel) + ["TPC"] * bool(self.tpc)


class UnrepairableMemory(Versioned):
    """Reads the flag in either layout: nvidia-ml-py puts a version before it, and nvml.h has the flag alone."""

    _fields_ = (("version", ctypes.c_uint), ("flag", ctypes.c_uint))

    @property
    def is_set(self) -> bool:
        return bool(self.flag if self.version == self.tag() else self.version)


def fabric_state(fabric: Versioned) -> dict[str, Any]:
    """Returns GpuHealth's fabric fields.

    NCCL joins two GPUs if their fabric is complete and their cluster UUID and clique match (its mnnvl.cc).
    """
    if not fabric.state:
        return {}
    if fabric.state != _FABRIC_COMPLETED:
        return {"fabric_is_ready": False}
    mask = fabric.health_mask
    faults = [fault for position, fault in enumerate(_FABRIC_FAULTS) if mask >> 2 * position & 3 == 1]
    if mask >> _CONFIGURATION_SHIFT & 0xF > 1:
        faults.append("an incorrect configuration")
    if mask >> _PARTITION_SHIFT & 3 == _NO_PARTITION:
        faults.append("no assigned partition")
    if fabric.status:
        faults.append(f"a registration that failed with NVML's error {fabric.status}")
    if not faults and isinstance(fabric, FabricInfoV3) and fabric.health_summary in _SUMMARIES:
        faults = [_SUMMARIES[fabric.health_summary]]
    # A prefix would not do for a short name, since two UUIDs may differ in only one byte.
    name = f"nvlink-{hashlib.sha256(bytes(fabric.cluster_uuid)).hexdigest()[:8]}-{fabric.clique}"
    # An HGX board also completes its fabric, which ends at the board and has a UUID of zeros.
    domain = name if any(fabric.cluster_uuid) else None
    return {"fabric_is_ready": True, "fabric_faults": faults, "nvlink_domain": domain}

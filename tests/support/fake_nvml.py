"""GPUs behind the real `pynvml` module. Only the C library under it is replaced, so names, signatures,
structures and errors are the real ones, and cannot drift."""

import ctypes
import struct

import pynvml

HEALTHY = {
    "lost": False,
    "GetName": b"NVIDIA H100 80GB HBM3",
    "GetSerial": b"1650000000001",
    "GetVbiosVersion": b"96.00.74.00.01",
    "GetTotalEccErrors": (0, 0),
    "GetRemappedRows": (0, 0, 0, 0),
    "GetEccMode": (1, 1),
    "GetSramEccErrorStatus": False,  # Whether the threshold is exceeded.
    "GetRepairStatus": (0, 0),  # Of a channel, and of a TPC.
    "GetUnrepairableMemoryFlag": False,
    "RegisterEvents": True,
    "GetMigMode": (0, 0),
    "GetFieldValues": {230: 0, 161: 0, 162: 0, 163: 0},  # By field id, the value in each scope.
    "GetPowerManagementLimit": 700_000,
    "GetEnforcedPowerLimit": 700_000,
    "GetPowerManagementDefaultLimit": 700_000,
    "GetTemperature": 41,
    "GetPowerUsage": 120_500,
    "GetUtilizationRates": 0,
    "GetClockInfo": 1980,
    "GetCurrPcieLinkWidth": 16,
    "GetMaxPcieLinkWidth": 16,
    "GetCurrPcieLinkGeneration": 1,
    "GetMaxPcieLinkGeneration": 5,
    "GetPcieReplayCounter": 0,
    "GetNvLinkState": [1] * 18,
    "GetCurrentClocksEventReasons": 0,
    # UUID, clique and state; then optionally mask, status and summary.
    "GetGpuFabricInfoV": (0, 0, pynvml.NVML_GPU_FABRIC_STATE_COMPLETED),
    "processes": 0,
    "slices": 0,
}
HIDDEN = "ffffffff:ff:ff.0"
"""The address of a far end that is outside the virtual machine."""
_SLICES = 1000


def gpu(**changes):
    """A value of None is a field that the GPU does not support, and an NVMLError is the call's answer.

    Optional keys are `pci`, its address; `pci_id`, like "10de:2330"; and `nvlink_ends`, which has for each link
    "switch" or a GPU's address. `xids` is a list, from which an event set takes what was added after it registered.
    """
    return HEALTHY | changes


def install(monkeypatch, gpus, old_driver=False):
    """An old driver lacks the functions about repairs, and the third version of the fabric's structure."""

    def find(name):
        if old_driver and "repair" in name.lower():
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return lambda *arguments: call(name, *arguments)

    def call(name, *arguments):
        targets = [getattr(argument, "_obj", argument) for argument in arguments]
        name = name.removeprefix("nvml").removeprefix("Device").partition("_v")[0]
        if name == "GetCount":
            targets[0].value = len(gpus)
        elif name == "SystemGetDriverVersion":
            targets[0].value = b"580.65.06"
        elif name in ("GetHandleByIndex", "GetHandleByUUID"):
            if name.endswith("UUID") and b"slice" in targets[0].value:
                return pynvml.NVML_ERROR_NOT_FOUND
            index = targets[0].value if name.endswith("Index") else int(targets[0].value.rpartition(b"-")[2])
            if gpus[index]["lost"]:
                return pynvml.NVML_ERROR_GPU_IS_LOST
            ctypes.c_void_p.from_address(ctypes.addressof(targets[1])).value = index + 1
        elif name == "EventSetWait":
            return _next_event(gpus, targets[1])
        elif name == "GetGpuFabricInfoV" and old_driver and targets[1].version >> 24 > 2:
            return pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH
        elif name not in ("InitWithFlags", "EventSetCreate"):
            index = ctypes.cast(targets[0], ctypes.c_void_p).value - 1
            return _answer(name, index, gpus[index % _SLICES], targets[1:])
        return pynvml.NVML_SUCCESS

    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", find)


def _next_event(gpus, event):
    for index, state in enumerate(gpus):
        if state.get("xids"):
            ctypes.c_void_p.from_address(ctypes.addressof(event)).value = index + 1
            event.eventType, event.eventData = pynvml.nvmlEventTypeXidCriticalError, state["xids"].pop(0)
            return pynvml.NVML_SUCCESS
    return pynvml.NVML_ERROR_TIMEOUT


def _answer(name, index, state, targets):
    if name == "GetUUID":
        place, parent = divmod(index, _SLICES)
        targets[0].value = (f"MIG-slice-{parent}-{place - 1}" if place else f"GPU-{index}").encode()
    elif name == "GetMaxMigDeviceCount":
        targets[0].value = 7
    elif name == "GetMigDeviceHandleByIndex":
        if targets[0].value >= state["slices"]:
            return pynvml.NVML_ERROR_NOT_FOUND
        ctypes.c_void_p.from_address(ctypes.addressof(targets[1])).value = index + 1 + _SLICES * (targets[0].value + 1)
    elif name == "GetPciInfo":
        _fill_address(targets[0], state.get("pci", f"0000:{0x10 + index:02x}:00.0"))
        vendor, _, model = state.get("pci_id", "10de:2330").partition(":")
        targets[0].pciDeviceId = int(model + vendor, 16)
    elif name.startswith("GetNvLinkRemote") and name not in state:
        end = state["nvlink_ends"][targets[0]] if "nvlink_ends" in state else "switch"
        if name.endswith("PciInfo"):
            _fill_address(targets[1], HIDDEN if end == "switch" else end)
        else:
            targets[1].value = getattr(pynvml, "NVML_NVLINK_DEVICE_TYPE_" + ("SWITCH" if end == "switch" else "GPU"))
    elif name == "GetComputeRunningProcesses":
        targets[0].value = state["processes"]
        if state["processes"] and targets[1] is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    elif name == "GetMemoryInfo":
        return state.get("memory_error", pynvml.NVML_SUCCESS)
    else:
        value = state.get(name)
        if value is None:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        if isinstance(value, pynvml.NVMLError):
            return value.value
        if name == "GetSramEccErrorStatus":
            targets[0].bThresholdExceeded = value
        elif name == "RegisterEvents":
            state.get("xids", []).clear()
        elif name == "GetRepairStatus":
            if struct.unpack_from("I", targets[0]) != (0x100000C,):
                return pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH
            struct.pack_into("II", targets[0], 4, *value)
        elif name == "GetUnrepairableMemoryFlag":
            struct.pack_into("I", targets[0], state.get("flag_offset", 0), value)
        elif name == "GetUtilizationRates":
            targets[0].gpu = value
        elif name == "GetFieldValues":
            for field in targets[1]:
                field.nvmlReturn = pynvml.NVML_SUCCESS if field.fieldId in value else pynvml.NVML_ERROR_NOT_SUPPORTED
                field.valueType = pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
                field.value.ullVal = value.get(field.fieldId, 0)
        elif name in ("GetRemappedRows", "GetEccMode", "GetMigMode"):
            for target, part in zip(targets, value, strict=True):
                target.value = part
        elif name == "GetGpuFabricInfoV":
            return _fill_fabric_info(targets[0], *value)
        elif name in ("GetTotalEccErrors", "GetNvLinkState"):
            which = getattr(targets[0], "value", targets[0])
            if which >= len(value):
                return pynvml.NVML_ERROR_INVALID_ARGUMENT
            targets[-1].value = value[which]
        else:
            targets[0 if isinstance(value, bytes) else -1].value = value
    return pynvml.NVML_SUCCESS


def _fill_address(target, address):
    target.domain, target.bus, target.device = (int(part, 16) for part in address.partition(".")[0].split(":"))


def _fill_fabric_info(target, cluster, clique, state, mask=0, status=pynvml.NVML_SUCCESS, summary=0):
    """By bytes, as the C library does, whichever structure the caller declared."""
    (version,) = struct.unpack_from("I", target)
    if (version, ctypes.sizeof(target)) not in ((pynvml.nvmlGpuFabricInfo_v2, 36), (0x3000028, 40)):
        return pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH
    struct.pack_into("I16sIIBI", target, 0, version, cluster.to_bytes(16, "big"), status, clique, state, mask)
    if version != pynvml.nvmlGpuFabricInfo_v2:
        struct.pack_into("B", target, 36, summary)
    return pynvml.NVML_SUCCESS

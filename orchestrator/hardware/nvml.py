"""GPU state, through NVML. Reading it creates no CUDA context."""

import ctypes
import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from orchestrator.hardware import Unreadable
from orchestrator.hardware.nvml_structs import (
    FabricInfoV2,
    FabricInfoV3,
    RepairStatus,
    UnrepairableMemory,
    Versioned,
    fabric_state,
)
from orchestrator.model.health import GpuHealth, GpuLoad

Struct = TypeVar("Struct", bound=Versioned)

THROTTLE_REASONS = {
    "hardware slowdown": "nvmlClocksEventReasonHwSlowdown",
    "hardware thermal slowdown": "nvmlClocksEventReasonHwThermalSlowdown",
    "power brake": "nvmlClocksEventReasonHwPowerBrakeSlowdown",
    "software thermal slowdown": "nvmlClocksEventReasonSwThermalSlowdown",
    "software power cap": "nvmlClocksEventReasonSwPowerCap",
}

# NVML's return codes and field ids are numbers here, since older releases of nvidia-ml-py have no names for some.
HARDWARE_ERRORS = {8: "Insufficient External Power", 11: "Interrupt Request Issue", 14: "Corrupted infoROM"}
_ERRORS = HARDWARE_ERRORS | {10: "Timeout", 999: "Unknown Error"}
# Success, and the ways to say that this GPU, driver or user has no such value: an invalid argument, not supported,
# no permission, not found, no such function, no data, no ECC in a vGPU, another version, deprecated, not ready.
_NO_ERROR = (0, 2, 3, 4, 6, 13, 21, 22, 25, 26, 27)
_RECOVERY_ACTION = 230
IMEX_RECOVERY = "a recovery of the IMEX domain"
_RECOVERY_ACTIONS = {
    1: "a GPU reset",
    2: "a reboot",
    3: "draining peer-to-peer traffic",
    4: "draining and a reset",
    5: IMEX_RECOVERY,
    6: "a bus reset",
    7: "a reboot of the system",
}
# Each generation counts in fields of its own, and reads zero or nothing in the others'. Ampere's are totals.
_NVLINK_TOTALS = {38: "CRC", 45: "CRC", 52: "replay", 59: "recovery"}
_NVLINK_BY_LINK = {161: "replay", 162: "recovery", 163: "CRC", 215: "recovery", 219: "CRC"}
_BUSY_PERCENT = 50
_PEERS_ON_A_BOARD = 3
_NUMBERS = {1: "uiVal", 2: "ulVal", 3: "ullVal", 4: "sllVal"}


class Nvml:
    """The machine's GPUs. Raises Unreadable where NVML is missing or does not start."""

    def __init__(self) -> None:
        try:
            import pynvml
        except ImportError:
            raise Unreadable("nvidia-ml-py is not installed on the node") from None
        self._api: Any = pynvml
        self._saw_a_loss = False
        self._errors: dict[str, str] = {}
        self._known: list[GpuHealth] | None = None
        try:
            self._api.nvmlInit()
            self.count: int = self._api.nvmlDeviceGetCount()
            self.driver: str = self._api.nvmlSystemGetDriverVersion()
        except self._api.NVMLError as error:
            raise Unreadable(str(error)) from None

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls NVML, and returns None on an error: support differs by model, driver and permission."""
        try:
            return function(*arguments)
        except self._api.NVMLError as error:
            self._note(error.value, function.__name__)
            return None

    def _fill(self, name: str, gpu: object, layout: type[Struct]) -> Struct | None:
        """Calls the C library directly to fill a structure, since the driver may be newer than nvidia-ml-py."""
        struct = layout(layout.tag())
        function = self._ask(self._api._nvmlGetFunctionPointer, name)
        if function is None:
            return None
        status = function(gpu, ctypes.byref(struct))
        self._note(status, name)
        return struct if status == self._api.NVML_SUCCESS else None

    def _note(self, status: int, call: str) -> None:
        if status in (self._api.NVML_ERROR_GPU_IS_LOST, self._api.NVML_ERROR_RESET_REQUIRED):
            self._saw_a_loss = True
        elif status not in _NO_ERROR:
            self._errors.setdefault(_ERRORS.get(status, f"error {status}"), call)

    def gpus(self) -> list[GpuHealth]:
        """Reads every GPU, in PCI order."""
        return [self._gpu(index) for index in range(self.count)]

    def _gpu(self, index: int) -> GpuHealth:
        """Reads one GPU, and notes whether any of the calls said that it is lost, or ended in an error."""
        self._saw_a_loss, self._errors = False, {}
        return self._read(index).model_copy(update={"lost": self._saw_a_loss, "nvml_errors": dict(self._errors)})

    def _read(self, index: int) -> GpuHealth:
        api, ask = self._api, self._ask
        gpu = ask(api.nvmlDeviceGetHandleByIndex, index)
        if gpu is None or (uuid := ask(api.nvmlDeviceGetUUID, gpu)) is None:
            return GpuHealth(index=index)
        # Names are cached; this call reaches the device. If it ends in an error, no field can be trusted.
        ask(api.nvmlDeviceGetMemoryInfo, gpu)
        if self._saw_a_loss or self._errors:
            return GpuHealth(index=index)
        pci = ask(api.nvmlDeviceGetPciInfo, gpu)
        temperature, power, clock = self._sensors(gpu)
        action = self._fields(gpu, [(_RECOVERY_ACTION, 0)]).get(_RECOVERY_ACTION)
        return GpuHealth(
            index=index,
            uuid=uuid,
            name=ask(api.nvmlDeviceGetName, gpu),
            serial=ask(api.nvmlDeviceGetSerial, gpu),
            pci=_address(pci),
            pci_id=f"{pci.pciDeviceId & 0xFFFF:04x}:{pci.pciDeviceId >> 16:04x}" if pci and pci.pciDeviceId else None,
            firmware=ask(api.nvmlDeviceGetVbiosVersion, gpu),
            recovery_action=_RECOVERY_ACTIONS.get(action, f"recovery action {action}") if action else None,
            temperature_c=temperature,
            power_w=power,
            power_limit_w=self._watts(api.nvmlDeviceGetPowerManagementLimit, gpu),
            enforced_power_limit_w=self._watts(api.nvmlDeviceGetEnforcedPowerLimit, gpu),
            default_power_limit_w=self._watts(api.nvmlDeviceGetPowerManagementDefaultLimit, gpu),
            sm_clock_mhz=clock,
            pcie_width=ask(api.nvmlDeviceGetCurrPcieLinkWidth, gpu),
            pcie_max_width=ask(api.nvmlDeviceGetMaxPcieLinkWidth, gpu),
            pcie_generation=ask(api.nvmlDeviceGetCurrPcieLinkGeneration, gpu),
            pcie_max_generation=ask(api.nvmlDeviceGetMaxPcieLinkGeneration, gpu),
            pcie_replays=ask(api.nvmlDeviceGetPcieReplayCounter, gpu),
            mig_slices=self._mig_slices(gpu),
            **self._memory(gpu) | self._nvlinks(gpu) | self._fabric(gpu),
        )

    def _fields(self, gpu: object, wanted: list[tuple[int, int]]) -> dict[int, int]:
        """Takes fields with their scopes, and gives the sum over its scopes of each field that has a value."""
        sums: Counter[int] = Counter()
        for field in self._ask(self._api.nvmlDeviceGetFieldValues, gpu, wanted) or ():
            self._note(field.nvmlReturn, f"field {field.fieldId}")
            if field.nvmlReturn == self._api.NVML_SUCCESS:
                sums[field.fieldId] += int(getattr(field.value, _NUMBERS.get(field.valueType, "uiVal")))
        return sums

    def _memory(self, gpu: object) -> dict[str, Any]:
        api, ask = self._api, self._ask
        remap, mode = ask(api.nvmlDeviceGetRemappedRows, gpu), ask(api.nvmlDeviceGetEccMode, gpu)
        sram = api.c_nvmlEccSramErrorStatus_v1_t()
        has_sram = ask(api.nvmlDeviceGetSramEccErrorStatus, gpu, ctypes.byref(sram)) is not None
        repair = self._fill("nvmlDeviceGetRepairStatus", gpu, RepairStatus)
        unrepairable = self._fill("nvmlDeviceGetUnrepairableMemoryFlag_v1", gpu, UnrepairableMemory)

        def ecc(kind: int) -> Any:
            return ask(api.nvmlDeviceGetTotalEccErrors, gpu, kind, api.NVML_VOLATILE_ECC)

        return {
            "ecc_enabled": bool(mode[0]) if mode else None,
            "ecc_uncorrected": ecc(api.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            "ecc_corrected": ecc(api.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            "sram_threshold_exceeded": bool(sram.bThresholdExceeded) if has_sram else None,
            "memory_unrepairable": unrepairable.is_set if unrepairable else None,
            "repairs_pending": repair.pending if repair else [],
            "remapped_rows": remap[0] + remap[1] if remap else None,
            "remap_pending": bool(remap[2]) if remap else None,
            "remap_failed": bool(remap[3]) if remap else None,
        }

    def _nvlinks(self, gpu: object) -> dict[str, Any]:
        api = self._api
        states = [self._ask(api.nvmlDeviceGetNvLinkState, gpu, link) for link in range(api.NVML_NVLINK_MAX_LINKS)]
        up = [link for link, state in enumerate(states) if state]
        wanted = [*itertools.product(_NVLINK_TOTALS, [0]), *itertools.product(_NVLINK_BY_LINK, up)]
        errors: Counter[str] = Counter()
        for field, count in (self._fields(gpu, wanted) if up else {}).items():
            errors[(_NVLINK_TOTALS | _NVLINK_BY_LINK)[field]] += count
        return {
            "nvlinks_up": len(up) if any(state is not None for state in states) else None,
            "nvlink_peers": self._peers(gpu, up) if up else None,
            "nvlink_errors": dict(errors),
        }

    def _peers(self, gpu: object, links: list[int]) -> int | None:
        """Counts the GPUs at the far ends of these links.

        If a virtual machine hides one, it assumes a board of four.
        """
        api, peers = self._api, set()
        for link in links:
            kind = self._ask(api.nvmlDeviceGetNvLinkRemoteDeviceType, gpu, link)
            if kind == api.NVML_NVLINK_DEVICE_TYPE_GPU:
                peers.add(_address(self._ask(api.nvmlDeviceGetNvLinkRemotePciInfo, gpu, link)))
            elif kind in (None, api.NVML_NVLINK_DEVICE_TYPE_UNKNOWN):
                return None
        return max(len(peers), _PEERS_ON_A_BOARD) if None in peers else len(peers)

    def _fabric(self, gpu: object) -> dict[str, Any]:
        """Returns GpuHealth's fabric fields. Older drivers refuse the structure's version 3, so 2 is tried too."""
        for layout in (FabricInfoV3, FabricInfoV2):
            if fabric := self._fill("nvmlDeviceGetGpuFabricInfoV", gpu, layout):
                return fabric_state(fabric)
        return {}

    def _mig_slices(self, gpu: object) -> list[str] | None:
        api, ask = self._api, self._ask
        if not (mode := ask(api.nvmlDeviceGetMigMode, gpu)) or not mode[0]:
            return None
        positions = range(ask(api.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
        slices = filter(None, (ask(api.nvmlDeviceGetMigDeviceHandleByIndex, gpu, position) for position in positions))
        return [uuid for handle in slices if (uuid := ask(api.nvmlDeviceGetUUID, handle))]

    def _watts(self, function: Callable[..., Any], gpu: object) -> float | None:
        milliwatts = self._ask(function, gpu)
        return None if milliwatts is None else milliwatts / 1000

    def _whole_gpu(self, uuid: str) -> Any:
        """Returns a GPU's handle or, for a MIG slice, which has no sensors, its parent's."""
        if (gpu := self._ask(self._api.nvmlDeviceGetHandleByUUID, uuid)) is not None:
            return gpu
        self._known = self._known or self.gpus()
        parent = next((known.uuid for known in self._known if known.serves(uuid)), None)
        return parent and self._ask(self._api.nvmlDeviceGetHandleByUUID, parent)

    def _sensors(self, gpu: object) -> tuple[float | None, float | None, float | None]:
        api = self._api
        return (
            self._ask(api.nvmlDeviceGetTemperature, gpu, api.NVML_TEMPERATURE_GPU),
            self._watts(api.nvmlDeviceGetPowerUsage, gpu),
            self._ask(api.nvmlDeviceGetClockInfo, gpu, api.NVML_CLOCK_SM),
        )

    def processes(self, uuid: str) -> int | None:
        """Counts the compute processes on a GPU. Their ids would mean nothing in a container."""
        gpu = self._ask(self._api.nvmlDeviceGetHandleByUUID, uuid)
        running = None if gpu is None else self._ask(self._api.nvmlDeviceGetComputeRunningProcesses, gpu)
        return None if running is None else len(running)

    def sample(self, uuid: str, so_far: GpuLoad, seconds: float | None = None) -> GpuLoad:
        """Returns the load with one more sample, or unchanged if the GPU is idle. `seconds` puts it in the series."""
        api = self._api
        gpu = self._whole_gpu(uuid)
        reasons = None if gpu is None else self._ask(api.nvmlDeviceGetCurrentClocksEventReasons, gpu)
        if gpu is not None and reasons is None:  # Drivers before 535 have only the older name.
            reasons = self._ask(api.nvmlDeviceGetCurrentClocksThrottleReasons, gpu)
        if reasons is None or reasons & api.nvmlClocksEventReasonGpuIdle:
            return so_far
        active = [name for name, flag in THROTTLE_REASONS.items() if reasons & getattr(api, flag)]
        temperature, power, clock = self._sensors(gpu)
        # A GPU that only holds a context is not idle, and yet may keep its link slow.
        use = self._ask(api.nvmlDeviceGetUtilizationRates, gpu)
        is_busy = use is not None and use.gpu >= _BUSY_PERCENT
        generation = self._ask(api.nvmlDeviceGetCurrPcieLinkGeneration, gpu) if is_busy else None
        return so_far.with_sample(active, temperature, power, clock, generation, seconds=seconds)


def _address(pci: Any) -> str | None:
    """Formats a PCI address. Returns None for one that NVML cannot see, which it gives as all ones."""
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci and pci.device < 32 else None

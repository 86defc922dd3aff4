"""GPU state, through NVML. Reading it creates no CUDA context."""

import ctypes
import hashlib
from collections.abc import Callable
from typing import Any

from orchestrator.core.health import GpuHealth, GpuLoad
from orchestrator.hardware import Unreadable

THROTTLE_REASONS = {
    "hardware slowdown": "nvmlClocksEventReasonHwSlowdown",
    "hardware thermal slowdown": "nvmlClocksEventReasonHwThermalSlowdown",
    "power brake": "nvmlClocksEventReasonHwPowerBrakeSlowdown",
    "software thermal slowdown": "nvmlClocksEventReasonSwThermalSlowdown",
    "software power cap": "nvmlClocksEventReasonSwPowerCap",
}


class _FabricInfo(ctypes.Structure):
    """NVML's nvmlGpuFabricInfo_v2_t. nvidia-ml-py 12.550 has it wrong, with 80 bytes for the UUID."""

    _fields_ = (
        ("version", ctypes.c_uint),
        ("cluster_uuid", ctypes.c_uint8 * 16),
        ("status", ctypes.c_uint),
        ("clique", ctypes.c_uint),
        ("state", ctypes.c_uint8),
        ("health_mask", ctypes.c_uint),
    )


class Nvml:
    """The machine's GPUs. Raises Unreadable where NVML is missing or does not start."""

    def __init__(self) -> None:
        try:
            import pynvml
        except ImportError:
            raise Unreadable("nvidia-ml-py is not installed on the node") from None
        self._api: Any = pynvml
        try:
            self._api.nvmlInit()
            self.count: int = self._api.nvmlDeviceGetCount()
            self.driver: str = self._api.nvmlSystemGetDriverVersion()
        except self._api.NVMLError as error:
            raise Unreadable(str(error)) from None

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        """None where the GPU does not say: support differs by model, driver and permission."""
        try:
            return function(*arguments)
        except self._api.NVMLError:
            return None

    def gpus(self) -> list[GpuHealth]:
        """In PCI order."""
        return [self._gpu(index) for index in range(self.count)]

    def _gpu(self, index: int) -> GpuHealth:
        api, ask = self._api, self._ask
        try:
            gpu = api.nvmlDeviceGetHandleByIndex(index)
            uuid = api.nvmlDeviceGetUUID(gpu)
            api.nvmlDeviceGetMemoryInfo(gpu)  # Names are cached; this call reaches the device.
        except api.NVMLError as error:
            if error.value in (api.NVML_ERROR_GPU_IS_LOST, api.NVML_ERROR_RESET_REQUIRED):
                return GpuHealth(index=index, lost=True)
            # MIG and unified memory refuse that call alone. After any other error, no field can be trusted.
            refused = error.value in (api.NVML_ERROR_NO_PERMISSION, api.NVML_ERROR_NOT_SUPPORTED)
            gpu = ask(api.nvmlDeviceGetHandleByIndex, index) if refused else None
            if gpu is None or (uuid := ask(api.nvmlDeviceGetUUID, gpu)) is None:
                return GpuHealth(index=index)
        pci = ask(api.nvmlDeviceGetPciInfo, gpu)
        remap = ask(api.nvmlDeviceGetRemappedRows, gpu)
        links = [ask(api.nvmlDeviceGetNvLinkState, gpu, link) for link in range(api.NVML_NVLINK_MAX_LINKS)]
        temperature, power, clock = self._sensors(gpu)

        def ecc(kind: int) -> Any:
            return ask(api.nvmlDeviceGetTotalEccErrors, gpu, kind, api.NVML_VOLATILE_ECC)

        return GpuHealth(
            index=index,
            uuid=uuid,
            name=ask(api.nvmlDeviceGetName, gpu),
            serial=ask(api.nvmlDeviceGetSerial, gpu),
            pci=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else None,
            firmware=ask(api.nvmlDeviceGetVbiosVersion, gpu),
            ecc_uncorrected=ecc(api.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
            ecc_corrected=ecc(api.NVML_MEMORY_ERROR_TYPE_CORRECTED),
            remap_pending=bool(remap[2]) if remap else None,
            remap_failed=bool(remap[3]) if remap else None,
            temperature_c=temperature,
            power_w=power,
            sm_clock_mhz=clock,
            pcie_width=ask(api.nvmlDeviceGetCurrPcieLinkWidth, gpu),
            pcie_max_width=ask(api.nvmlDeviceGetMaxPcieLinkWidth, gpu),
            pcie_generation=ask(api.nvmlDeviceGetCurrPcieLinkGeneration, gpu),
            pcie_max_generation=ask(api.nvmlDeviceGetMaxPcieLinkGeneration, gpu),
            pcie_replays=ask(api.nvmlDeviceGetPcieReplayCounter, gpu),
            nvlinks_up=sum(map(bool, links)) if any(link is not None for link in links) else None,
            nvlink_domain=self._nvlink_domain(gpu),
        )

    def _nvlink_domain(self, gpu: object) -> str | None:
        """NCCL joins two GPUs if their fabric is complete and their cluster UUID and clique match (its mnnvl.cc)."""
        api = self._api
        fabric = _FabricInfo(version=api.nvmlGpuFabricInfo_v2)
        answered = self._ask(api.nvmlDeviceGetGpuFabricInfoV, gpu, ctypes.byref(fabric)) is not None
        # An HGX board also completes its fabric, which ends at the board and has a UUID of zeros.
        if not answered or fabric.state != api.NVML_GPU_FABRIC_STATE_COMPLETED or not any(fabric.cluster_uuid):
            return None
        # A prefix would not do for a short name, since two UUIDs may differ in only one byte.
        return f"nvlink-{hashlib.sha256(bytes(fabric.cluster_uuid)).hexdigest()[:8]}-{fabric.clique}"

    def _sensors(self, gpu: object) -> tuple[float | None, float | None, float | None]:
        api = self._api
        milliwatts = self._ask(api.nvmlDeviceGetPowerUsage, gpu)
        return (
            self._ask(api.nvmlDeviceGetTemperature, gpu, api.NVML_TEMPERATURE_GPU),
            None if milliwatts is None else milliwatts / 1000,
            self._ask(api.nvmlDeviceGetClockInfo, gpu, api.NVML_CLOCK_SM),
        )

    def processes(self, uuid: str) -> int | None:
        """How many, since in a container their ids mean nothing."""
        gpu = self._ask(self._api.nvmlDeviceGetHandleByUUID, uuid)
        running = None if gpu is None else self._ask(self._api.nvmlDeviceGetComputeRunningProcesses, gpu)
        return None if running is None else len(running)

    def sample(self, uuid: str, so_far: GpuLoad) -> GpuLoad:
        """Adds one sample, if the GPU is at work."""
        api = self._api
        gpu = self._ask(api.nvmlDeviceGetHandleByUUID, uuid)
        reasons = None if gpu is None else self._ask(api.nvmlDeviceGetCurrentClocksEventReasons, gpu)
        if gpu is not None and reasons is None:  # Drivers before 535 have only the older name.
            reasons = self._ask(api.nvmlDeviceGetCurrentClocksThrottleReasons, gpu)
        if reasons is None or reasons & api.nvmlClocksEventReasonGpuIdle:
            return so_far
        active = [name for name, flag in THROTTLE_REASONS.items() if reasons & getattr(api, flag)]
        temperature, power, clock = self._sensors(gpu)
        return GpuLoad(
            samples=so_far.samples + 1,
            throttled=so_far.throttled | {name: so_far.throttled.get(name, 0) + 1 for name in active},
            max_temperature_c=_extreme(max, so_far.max_temperature_c, temperature),
            max_power_w=_extreme(max, so_far.max_power_w, power),
            min_sm_clock_mhz=_extreme(min, so_far.min_sm_clock_mhz, clock),
        )


def _extreme(pick: Callable[..., Any], *values: float | None) -> Any:
    return pick((value for value in values if value is not None), default=None)

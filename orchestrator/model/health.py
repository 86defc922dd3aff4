"""The names and shapes that the record and `report.json` hold about hardware health."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from orchestrator.model.amd import AmdState
from orchestrator.model.load_series import LoadSample as LoadSample
from orchestrator.model.load_series import later_than, rounded, thinned
from orchestrator.model.machine import HostAudit, Port
from orchestrator.util.optional import highest, lowest
from orchestrator.util.spec import Fact

HealthSource = Literal["nvml", "amdgpu", "kernel_log", "infiniband", "host"]
HealthKind = Literal[
    "gpu_lost",
    "ecc",
    "row_remap",
    "power_limit",
    "nvlink",
    "pcie",
    "xid",
    "infiniband",
    "host_memory",
    "host_setting",
    "not_checked",
]
"""The kinds of finding that the sources give."""
KernelErrorKind = Literal[
    "Xid",
    "SXid",
    "off_bus",
    "gpu_start",
    "gpu_uncorrectable",
    "gpu_bad_pages",
    "gpu_reset",
    "gpu_hang",
    "nic_firmware",
    "host_memory",
    "machine_check",
    "pcie",
]
GpuAccess = Literal["permitted", "withheld", "running"]
"""Whether we may open a GPU's device file. One that is `running` is withheld, and the driver has started it."""
OFF_THE_BUS_XID = 79


class GpuHealth(Fact):
    """One GPU's state, as its maker's library gives it. None is a field that this GPU or driver does not report."""

    index: int
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    pci: str | None = None
    pci_id: str | None = None
    """Its vendor and device, like `10de:2330`."""
    firmware: str | None = None
    lost: bool = False
    nvml_errors: dict[str, str] = Field(default_factory=dict)
    """Each error that NVML answered with, and the first call that gave it. "Not supported" is none."""
    ecc_uncorrected: int | None = None
    ecc_corrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    sm_clock_mhz: float | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    pcie_generation: int | None = None
    pcie_max_generation: int | None = None
    pcie_replays: int | None = None
    nvlinks_up: int | None = None
    nvlink_peers: int | None = None
    """How many other GPUs its links lead straight to; 0 where they lead to switches."""
    nvlink_domain: str | None = None
    nvlink_errors: dict[str, int] = Field(default_factory=dict)
    """Over all links, by counter."""
    fabric_is_ready: bool | None = None
    fabric_faults: list[str] = Field(default_factory=list)
    recovery_action: str | None = None
    """What the driver asks for, if anything."""
    ecc_enabled: bool | None = None
    remapped_rows: int | None = None
    sram_threshold_exceeded: bool | None = None
    memory_unrepairable: bool | None = None
    repairs_pending: list[str] = Field(default_factory=list)
    """The parts that a spare one replaces at the next reset."""
    power_limit_w: float | None = None
    enforced_power_limit_w: float | None = None
    """The lowest of all limits, the BMC's among them."""
    default_power_limit_w: float | None = None
    mig_slices: list[str] | None = None
    """The UUIDs of its MIG devices; None where MIG is off."""
    amd: AmdState | None = None
    """None for NVIDIA's GPUs."""

    def serves(self, uuid: str | None) -> bool:
        """Whether this is the GPU with that UUID, or its MIG parent. CUDA and NVML give a slice different prefixes."""
        return bool(uuid) and (uuid == self.uuid or any(mig[4:] == str(uuid)[4:] for mig in self.mig_slices or ()))


class GpuLoad(Fact):
    """One GPU, sampled while a trial ran."""

    samples: int = 0
    throttled: dict[str, int] = Field(default_factory=dict)
    """In how many samples each reason was active."""
    max_temperature_c: float | None = None
    max_power_w: float | None = None
    min_sm_clock_mhz: float | None = None
    max_pcie_generation: int | None = None
    series: list[LoadSample] = Field(default_factory=list)
    """Its course over time, for a burn only. That of a resumed burn begins with what ran before the pause."""

    def with_sample(
        self,
        throttled: Sequence[str],
        temperature: float | None,
        power: float | None,
        clock: float | None,
        pcie_generation: int | None = None,
        *,
        seconds: float | None = None,
    ) -> "GpuLoad":
        """`throttled` has the reasons that held the GPU's clocks down. With `seconds`, the series gets it too."""
        series = self.series
        if seconds is not None:
            series = thinned([*series, rounded(seconds, temperature, power, clock, throttled)])
        return GpuLoad(
            samples=self.samples + 1,
            throttled=self.throttled | {name: self.throttled.get(name, 0) + 1 for name in throttled},
            max_temperature_c=highest([self.max_temperature_c, temperature]),
            max_power_w=highest([self.max_power_w, power]),
            min_sm_clock_mhz=lowest([self.min_sm_clock_mhz, clock]),
            max_pcie_generation=highest([self.max_pcie_generation, pcie_generation]),
            series=series,
        )


def continued(earlier: Mapping[str, GpuLoad], later: Mapping[str, GpuLoad]) -> dict[str, GpuLoad]:
    """The `later` loads, by UUID, with each series led by the `earlier` one. The counts are only the later ones."""
    loads = dict(later)
    for uuid, was in earlier.items():
        if was.series:
            now = later.get(uuid, GpuLoad())
            loads[uuid] = now.model_copy(update={"series": thinned(was.series + later_than(was.series, now.series))})
    return loads


class KernelError(Fact):
    """Every line of one kind of error from one device."""

    kind: KernelErrorKind
    code: int
    """The number of an Xid or SXid. Other kinds have 0."""
    pci: str
    """Empty for the host's own errors."""
    marked_fatal: bool = False
    count: int = 1
    last_line: str

    @property
    def is_xid(self) -> bool:
        """An Xid or SXid. Falling off the bus is Xid 79, also where the line does not say so."""
        return self.kind in ("Xid", "SXid", "off_bus")

    @property
    def is_off_the_bus(self) -> bool:
        return self.kind != "SXid" and self.code == OFF_THE_BUS_XID


class Health(Fact):
    """A snapshot of one node's hardware. Each source fills fields of its own."""

    boot_id: str | None = None
    uptime: float | None = None
    """In seconds."""
    driver: str | None = None
    gpus: list[GpuHealth] = Field(default_factory=list)
    unlisted_gpus: dict[str, GpuAccess] = Field(default_factory=dict)
    """The GPUs that NVIDIA's driver holds and NVML does not list, by PCI address."""
    xid_events: list[KernelError] = Field(default_factory=list)
    """The Xids that NVML has delivered since this process's first snapshot."""
    xid_events_error: str | None = None
    """Why it may not have delivered all."""
    kernel_errors: list[KernelError] = Field(default_factory=list)
    kernel_records: list[tuple[int, int]] = Field(default_factory=list)
    """The first and last sequence number of each unbroken stretch of the kernel's log that was read."""
    ports: list[Port] = Field(default_factory=list)
    host: HostAudit | None = None
    not_checked: dict[HealthSource, str] = Field(default_factory=dict)
    """The sources that could not be read, with the reason."""

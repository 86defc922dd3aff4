"""The names and shapes that the record and `report.json` hold about hardware health."""

from typing import Literal

from pydantic import Field

from orchestrator.core.spec import Fact

HealthSource = Literal["nvml", "kernel_log", "infiniband"]
HealthKind = Literal["gpu_lost", "ecc", "row_remap", "nvlink", "pcie", "xid", "infiniband", "not_checked"]
"""The kinds of finding that the sources give."""


class GpuHealth(Fact):
    """One GPU's state, as NVML gives it. None is a field that this GPU or driver does not report."""

    index: int
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    pci: str | None = None
    firmware: str | None = None
    lost: bool = False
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
    nvlink_domain: str | None = None


class GpuLoad(Fact):
    """One GPU, sampled while a trial ran."""

    samples: int = 0
    throttled: dict[str, int] = Field(default_factory=dict)
    """In how many samples each reason was active."""
    max_temperature_c: float | None = None
    max_power_w: float | None = None
    min_sm_clock_mhz: float | None = None


class KernelError(Fact):
    """Every line of one Xid or SXid code from one device."""

    kind: Literal["Xid", "SXid"]
    code: int
    pci: str
    marked_fatal: bool = False
    count: int = 1
    last_line: str


class Port(Fact):
    """One InfiniBand or RoCE port, with its error counters."""

    name: str
    active: bool
    state: str
    link_layer: str | None = None
    rate_gbps: float | None = None
    firmware: str | None = None
    counters: dict[str, int] = Field(default_factory=dict)


class Health(Fact):
    """A snapshot of one node's hardware. Each source fills fields of its own."""

    boot_id: str | None = None
    driver: str | None = None
    gpus: list[GpuHealth] = Field(default_factory=list)
    kernel_errors: list[KernelError] = Field(default_factory=list)
    ports: list[Port] = Field(default_factory=list)
    not_checked: dict[HealthSource, str] = Field(default_factory=dict)
    """The sources that could not be read, with the reason."""

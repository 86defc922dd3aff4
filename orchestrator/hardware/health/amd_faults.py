"""What can be wrong with an AMD Instinct GPU. `amdgpu` has the rules."""

from dataclasses import dataclass

from orchestrator.hardware.health.pci_links import shortfall
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.util import text


@dataclass(frozen=True, kw_only=True)
class AmdGpuLost(HardwareFault):
    """A GPU has left the bus, or is on it and cannot be used. `part` is its address."""

    kind = "gpu_lost"
    action = "Power-cycle, retest; if it recurs, replace the GPU"
    remedy = "Look for that address in the kernel log. Power-cycle the node, and test it again."
    how: str

    def describe(self) -> str:
        return f"the GPU at {self.part} {self.how}"


@dataclass(frozen=True, kw_only=True)
class AmdWentSilent(HardwareFault):
    """Something was read at the start of the run, and no longer can be."""

    kind = "gpu_lost"
    action = "Power-cycle the node, then retest"
    remedy = "Look at amd-smi and the kernel log, then test the node again."
    what: str

    def describe(self) -> str:
        return f"the driver no longer reports {self.what}"


@dataclass(frozen=True, kw_only=True)
class AmdUncorrectedEcc(HardwareFault):
    """Errors that could not be corrected, since the driver was loaded."""

    kind = "ecc"
    action = "Reset the GPU, retest; if it recurs, replace it"
    remedy = "Reset the GPU and test it again. If it has such errors again, replace it."
    blocks: tuple[str, ...]

    def describe(self) -> str:
        return f"uncorrected ECC errors: {self.value}" + (f", in {' and '.join(self.blocks)}" if self.blocks else "")

    def in_short(self) -> str:
        return f"{text.plural(int(self.value or 0), 'uncorrected ECC error')}; none is allowed"


@dataclass(frozen=True, kw_only=True)
class AmdHarmlessEcc(HardwareFault):
    """Errors that have not reached a program. `code` is `corrected` or `deferred`."""

    kind = "ecc"
    action = "Replace the GPU if the count keeps rising"
    remedy = "Watch this GPU. Such errors often come before uncorrected ones."
    rise: int

    def describe(self) -> str:
        total = f"{self.code} ECC errors: {self.value:,} since the driver was loaded"
        return f"{total}, {self.rise:,} {self.period.during}"


class PagesPending(HardwareFault):
    """Bad pages of memory are still in use."""

    kind = "row_remap"
    action = "Reset the GPU, then retest"
    remedy = "Reset the GPU, then test it again."

    def describe(self) -> str:
        return f"bad pages of GPU memory that are not yet retired: {self.value}"


class PagesNotRetired(HardwareFault):
    """The driver failed to take bad pages out of use."""

    kind = "row_remap"
    action = "Replace the GPU"
    remedy = "Replace the GPU, since no reset can repair this."

    def describe(self) -> str:
        return f"bad pages of GPU memory that could not be retired: {self.value}"


class PagesRetired(HardwareFault):
    """Pages went bad during the run, and were taken out of use."""

    kind = "row_remap"
    action = "Replace the GPU if the count keeps rising"
    remedy = "Replace the GPU if more pages go bad."

    def describe(self) -> str:
        return f"bad pages of GPU memory that were retired {self.period.during}: {self.value}"


class XgmiLinksDown(HardwareFault):
    """An XGMI link is down, or fewer are up than the model has or than were up at the start."""

    kind = "nvlink"
    expected_of = "amdgpu"
    slows = ("nvlink",)
    action = "Power-cycle, retest; if it recurs, reseat the board"
    remedy = "Power-cycle the node. If `amd-smi xgmi` still shows a link down, reseat or replace the GPU board."

    def describe(self) -> str:
        return f"XGMI links up: {self.value} of {self.limit}"

    def in_short(self) -> str:
        return f"has {self.value} of its {self.limit} XGMI links up"


class XgmiErrors(HardwareFault):
    """The driver has counted errors on the GPU's XGMI links."""

    kind = "nvlink"
    slows = ("nvlink",)
    action = "Power-cycle, retest; if it recurs, reseat the board"
    remedy = "Power-cycle the node. If the errors return, reseat or replace the GPU board."

    def describe(self) -> str:
        return "the driver reports XGMI errors"


class AmdSlowPcie(HardwareFault):
    """The GPU's link has fewer lanes, or a lower generation, than it should. `code` says which."""

    kind = "pcie"
    expected_of = "amdgpu"
    slows = ("pcie",)
    action = "Reseat the GPU and its riser, then retest"
    remedy = (
        "Reseat the GPU, and replace its retimers if that does not help. If the node is built so, give its "
        "pcie_generation and pcie_width under gpu_catalogue in the cluster file."
    )

    def describe(self) -> str:
        return f"the GPU's PCIe link is {shortfall(self)}"

    def in_short(self) -> str:
        return f"its PCIe link is {shortfall(self)}"


class ManyNaks(HardwareFault):
    """One end of the PCIe link has refused many damaged packets. `code` is `sent` or `received`."""

    kind = "pcie"
    slows = ("pcie",)
    action = "Reseat the GPU and its riser, then retest"
    remedy = "Reseat the GPU, and replace its retimers if that does not help."

    def describe(self) -> str:
        return f"PCIe NAKs {self.code}: {self.value:,}, where at most {self.limit} are allowed"


@dataclass(frozen=True, kw_only=True)
class PowerCapLowered(HardwareFault):
    """Someone has lowered the GPU's power cap."""

    kind = "power_limit"
    slows = ("compute",)
    action = "Restore its default power cap, then retest"
    remedy = "Unless that was agreed, restore it with `amd-smi set --power-cap`."
    watts: float
    default: float

    def describe(self) -> str:
        return f"the power cap is {self.watts:g} W, under the default of {self.default:g} W"

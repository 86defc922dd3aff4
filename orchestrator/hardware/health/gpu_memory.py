"""The errors and repairs of an NVIDIA GPU's memory."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.health import GpuHealth
from orchestrator.util import text

_MANY_CORRECTED, _MOST_REMAPPED_ROWS = 1000, 10


class UncorrectedEcc(HardwareFault):
    """Memory errors that could not be corrected, since the driver was loaded."""

    kind = "ecc"
    action = "Reset the GPU, retest; if it recurs, replace it"
    remedy = "Reset the GPU and test it again. If it has such errors again, replace it."

    def describe(self) -> str:
        return f"uncorrected ECC errors: {self.value}"

    def in_short(self) -> str:
        return f"{text.plural(int(self.value or 0), 'uncorrected ECC error')}; none is allowed"


class RemapFailed(HardwareFault):
    """The GPU could not replace a bad row of its memory."""

    kind = "row_remap"
    action = "Replace the GPU"
    remedy = "Replace the GPU, since no reset can repair this."

    def describe(self) -> str:
        return "the GPU could not replace a bad row of its memory (row remapping failed)"

    def in_short(self) -> str:
        return "row remapping failed"


class RemapPending(HardwareFault):
    """A bad row of memory stays in use until the next reset."""

    kind = "row_remap"
    action = "Reset the GPU, then retest"
    remedy = "Reset the GPU, then test it again."

    def describe(self) -> str:
        return "a bad row of GPU memory stays in use until a reset (row remapping is pending)"

    def in_short(self) -> str:
        return "row remapping is pending"


class MemoryUnrepairable(HardwareFault):
    """The GPU has a fault in its memory, and no spare part left for it."""

    kind = "row_remap"
    action = "Replace the GPU"
    remedy = "Replace the GPU, since no reset can repair this."

    def describe(self) -> str:
        return "the GPU's memory cannot be repaired"


class RepairPending(HardwareFault):
    """A faulty part of the GPU, which `code` names, stays in use until a spare one takes its place."""

    kind = "row_remap"
    action = "Reset the GPU, then retest"
    remedy = "Reset the GPU or restart the node, then test it again."

    def describe(self) -> str:
        return f"the repair of a {self.code} is pending"


class SramWornOut(HardwareFault):
    """The GPU has counted more errors in its caches and registers than NVIDIA allows over its life."""

    kind = "ecc"
    action = "Replace the GPU"
    remedy = "Replace the GPU, since no reset can repair this."

    def describe(self) -> str:
        return "the GPU's SRAM has exceeded NVIDIA's threshold of errors"


@dataclass(frozen=True, kw_only=True)
class CorrectedEcc(HardwareFault):
    """Memory errors were corrected: some during the run, or very many before it."""

    kind = "ecc"
    action = "Replace the GPU if the count keeps rising"
    remedy = "Watch this GPU. Corrected errors do no harm, but many of them often come before uncorrected ones."
    rise: int

    def describe(self) -> str:
        total = f"corrected ECC errors: {self.value:,} since the driver was loaded"
        return f"{total}, {self.rise:,} of them {self.period.during}"

    def in_short(self) -> str:
        return f"{self.value:,} corrected ECC errors, {self.rise:,} of them new"


class EccOff(HardwareFault):
    """The GPU has ECC, and does not use it."""

    kind = "ecc"
    action = "Switch ECC on with nvidia-smi -e 1"
    remedy = "Switch it on with `nvidia-smi -e 1`, and reset the GPU."

    def describe(self) -> str:
        return "ECC is switched off, so memory errors are neither corrected nor counted"

    def in_short(self) -> str:
        return "ECC is switched off"


class ManyRemappedRows(HardwareFault):
    """The GPU has replaced many rows of its memory."""

    kind = "row_remap"
    action = "Replace the GPU if the count keeps rising"
    remedy = "Replace the GPU if more rows go bad, since it has few spare ones."

    def describe(self) -> str:
        return f"{self.value} bad rows of GPU memory have been replaced"


def judge(first: GpuHealth, gpu: GpuHealth, device: int | None) -> Iterator[HardwareFault]:
    if gpu.ecc_uncorrected:
        yield UncorrectedEcc(severity="fail", device=device, value=gpu.ecc_uncorrected, limit=0)
    if gpu.sram_threshold_exceeded:
        yield SramWornOut(severity="fail", device=device)
    if gpu.memory_unrepairable:
        yield MemoryUnrepairable(severity="fail", device=device)
    elif gpu.remap_failed:
        yield RemapFailed(severity="fail", device=device)
    elif gpu.remap_pending:
        yield RemapPending(severity="fail", device=device)
    elif (gpu.remapped_rows or 0) > _MOST_REMAPPED_ROWS:
        yield ManyRemappedRows(severity="warning", device=device, value=gpu.remapped_rows)
    for part in gpu.repairs_pending:
        yield RepairPending(severity="fail", device=device, code=part)
    corrected = gpu.ecc_corrected or 0
    rise = 0 if first.ecc_corrected is None else max(0, corrected - first.ecc_corrected)
    if rise or corrected >= _MANY_CORRECTED:
        yield CorrectedEcc(severity="warning", device=device, value=corrected, rise=rise)
    if gpu.ecc_enabled is False:
        yield EccOff(severity="warning", device=device)

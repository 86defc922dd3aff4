import contextlib
import time
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from orchestrator.util.errors import DoesNotDivide
from orchestrator.util.units import GB, GIB, Percent, Size
from orchestrator.workloads.base import FullRank, Misfit, StepCheck, TimedParams, Workload, higher

_COPIES_SHARE = 1 / 3
"""Of a duration. The pattern test gets what the copies leave, and at least half."""


class MemoryParams(TimedParams):
    """The parameters of `memory`."""

    size: Size = Field(2**28, ge=8, description="Bytes in each timed copy.")
    share: Percent | None = Field(
        None, le=95, description="How much of the free memory to test. Default: 80%, or 1% on CPUs."
    )
    take_turns: bool = Field(False, description="In scope `device`, one GPU at a time copies to and from the host.")


class Memory(Workload):
    """Times copies, and tests the device's memory with patterns. Every word is checked."""

    Params = MemoryParams
    params: MemoryParams
    scopes = ("device", "node")
    metrics = {
        "copy_gb_per_sec": higher("Bytes read plus written, on the device.", peak="memory_gb_per_sec"),
        "host_to_device_gb_per_sec": higher("From pinned host memory.", peak="host_gb_per_sec"),
        "device_to_host_gb_per_sec": higher("To pinned host memory.", peak="host_gb_per_sec"),
        "tested_gib": higher("Memory that the pattern test covered."),
    }

    @classmethod
    def misfit(cls, params: Mapping[str, Any], world_size: int) -> Misfit | None:
        if params.get("take_turns") and world_size > 1:
            return Misfit("take_turns", "ranks that are timed together cannot take turns", "Use scope device.")
        return None

    def run(self, rank: FullRank) -> dict[str, float]:
        if misfit := self.misfit(dict(self.params), rank.world_size):
            raise DoesNotDivide(misfit.message, misfit.remedy)
        began = time.monotonic()
        bandwidths = self._bandwidths(rank)
        duration, spent = self.params.duration, max(rank.gather(time.monotonic() - began))
        tested = self._test_patterns(rank, duration and max(duration - spent, duration / 2))
        return bandwidths | {"tested_gib": tested / GIB}

    def _bandwidths(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.copies import Copies, CopyPath

        copies = Copies(self.params.size, rank.hardware)
        sections = (3 if rank.hardware.is_gpu else 1) / _COPIES_SHARE

        def rate(route: CopyPath, turns: int = 1) -> float:
            copies.begin(route)
            check = StepCheck(copies.verify, copies.tally)
            timing = rank.time(copies.copy, name=route, check=check, **self.params.length(sections * turns))
            return copies.size / timing.mean / GB

        metrics = {"copy_gb_per_sec": 2 * rate("device")}
        if rank.hardware.is_gpu:
            copies.pin()
            turns = rank.node_ranks if self.params.take_turns else 1
            with rank.turn("host copies") if turns > 1 else contextlib.nullcontext():
                metrics["device_to_host_gb_per_sec"] = rate("device-to-host", turns)
                metrics["host_to_device_gb_per_sec"] = rate("host-to-device", turns)
        else:
            for metric in ("host_to_device_gb_per_sec", "device_to_host_gb_per_sec"):
                rank.not_applicable(metric, "a CPU has no memory apart from the host's")
        return metrics

    def _test_patterns(self, rank: FullRank, duration: float | None) -> int:
        from orchestrator.compute.patterns import Patterns

        rank.phase("pattern test")
        share = self.params.share or (80 if rank.hardware.is_gpu else 1)
        sharers = 1 if rank.hardware.is_gpu else rank.node_ranks
        patterns = Patterns(int(rank.hardware.free_memory() * share / 100 / sharers), self.params.seed, rank.device)
        rank.time(patterns.run_pass, name="pattern test", duration=duration, check=StepCheck(patterns.verify))
        return patterns.size

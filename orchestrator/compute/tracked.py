"""Metrics from the calls that a script made to `orchestrator.track`."""

import itertools
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tracked:
    """The settings that a training script reported, and how long its steps and checkpoints took."""

    settings: dict[str, Any] = field(default_factory=dict)
    step_seconds: list[float] = field(default_factory=list)
    steps: int = 0
    epochs: int = 0
    stalls: list[float] = field(default_factory=list)

    def metrics(self, seconds: float, world_size: int, peaks: Mapping[str, float]) -> dict[str, float]:
        metrics = {"checkpoint_stall_sec": statistics.fmean(self.stalls)} if self.stalls else {}
        if not self.step_seconds:
            return metrics
        step = statistics.fmean(self.step_seconds)
        metrics |= {
            "step_time_ms": 1000 * step,
            "training_time_pct": min(100, 100 * step * self.steps / seconds),
        }
        batch, length = self.settings.get("global_batch_size"), self.settings.get("seq_len")
        flops = self.settings.get("flops_per_token") or 6 * (self.settings.get("param_count") or 0)
        peak = peaks.get(_precision(self.settings.get("precision")))
        if batch:
            metrics["samples_per_sec"] = batch / step
        if batch and length:
            metrics["tokens_per_sec"] = batch * length / step
            if flops:
                metrics["tflops"] = flops * batch * length / step / world_size / 1e12
            if flops and peak:
                metrics["mfu_pct"] = 100 * metrics["tflops"] / peak
        return metrics


def _precision(written: object) -> str:
    name = str(written).lower().removeprefix("torch.").removesuffix("-mixed")
    return name.replace("bfloat", "bf").replace("float", "fp")


def read(lines: Iterable[str]) -> Tracked:
    """Parses the lines that `orchestrator.track` wrote."""
    tracked = Tracked()
    step_ends: list[float] = []
    stalled: dict[int, float] = defaultdict(float)
    unfinished: set[int] = set()
    started = None
    for moment, call, rest in _calls_of_the_trainer(lines):
        if call == "init":
            tracked.settings = json.loads(rest[0])
        elif call == "epoch":
            tracked.epochs += 1
        elif call == "checkpoint_started":
            started = moment
        elif call == "checkpoint_persisted" and started is not None:
            tracked.stalls.append(moment - started)
            stalled[len(step_ends)] += moment - started
            started = None
        elif call == "step":
            if started is not None:
                unfinished.add(len(step_ends))
                started = None
            step_ends.append(moment)
    _add_steps(tracked, step_ends, stalled, unfinished)
    return tracked


def _calls_of_the_trainer(lines: Iterable[str]) -> list[tuple[float, str, list[str]]]:
    """Returns the calls of the process that stepped most. A spawned loader worker may have called `init` too."""
    by_process = defaultdict(list)
    for line in lines:
        if line.endswith("\n"):
            pid, stamp, call, *rest = line.split(maxsplit=3)
            by_process[pid].append((float(stamp), call, rest))
    return max(by_process.values(), key=lambda made: sum(call == "step" for _, call, _ in made), default=[])


def _add_steps(tracked: Tracked, step_ends: list[float], stalled: dict[int, float], unfinished: set[int]) -> None:
    """Adds the steps' times, less the seconds that each `stalled`. `unfinished` steps ended during a checkpoint."""
    # The first step has no start to count from, which also leaves its warm-up out.
    gaps = {n: end - start - stalled[n] for n, (start, end) in enumerate(itertools.pairwise(step_ends), 1)}
    tracked.steps = len(step_ends)
    tracked.step_seconds = [gap for n, gap in gaps.items() if n not in unfinished]
    if tracked.step_seconds:
        # A checkpoint that persists in the background stalls training by what it adds to its step.
        usual = statistics.median(tracked.step_seconds)
        tracked.stalls += [max(0, gaps[n] - usual) for n in sorted(unfinished) if n in gaps]

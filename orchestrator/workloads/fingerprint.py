from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pydantic import Field, model_validator

from orchestrator.model.fingerprint import Marks, StepOperator, marks_of
from orchestrator.util.units import Count, Duration
from orchestrator.workloads.base import FullRank, Params, Workload, higher

if TYPE_CHECKING:
    from torch import Tensor

    from orchestrator.compute.hashed_training import HashedTraining

_ROTATIONS = 2
_MOST_ROTATIONS = 64
"""With a duration, the run starts again after this many, since the record keeps each one of each device."""


class FingerprintParams(Params):
    """The parameters of `fingerprint`."""

    steps: Count | None = Field(None, le=10_000, description="Steps to compare. Default: two in each number type.")
    duration: Duration | None = Field(None, description="Run for this long instead.")
    width: Count = Field(128, description="The model's width.")
    batch_size: Count = Field(2, description="Sequences in a step.")
    seq_len: Count = Field(64, description="Tokens in a sequence.")

    @model_validator(mode="after")
    def _steps_or_duration(self) -> FingerprintParams:
        if self.steps and self.duration:
            raise ValueError("steps and duration are both set. Keep one.")
        return self


class Fingerprint(Workload):
    """Looks for silent corruption, by training a small model deterministically in every number type.

    Each operator must give the same bits in two runs. Where there are three devices of one model, it must also agree
    with most of them.
    """

    Params = FingerprintParams
    params: FingerprintParams
    scopes = ("device", "node")
    metrics = {
        "steps_per_sec": higher("Over all number types."),
        "steps": higher("Different steps that ran."),
        "types": higher("Number types that the device has, of seven."),
    }

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.hashed_training import HEAD_WIDTH, HashedTraining

        params = self.params
        # Products in int8 and fp8 take only whole tiles.
        width, seq_len = (
            unit * math.ceil(size / unit) for size, unit in ((params.width, HEAD_WIDTH), (params.seq_len, 32))
        )
        training = HashedTraining(width, params.batch_size, seq_len, params.seed, rank.hardware)
        types = len(training.types)
        rotations = math.ceil(params.steps / types) if params.steps else _ROTATIONS
        passes = _Passes(training, types * (_MOST_ROTATIONS if params.duration else rotations))
        with rank.hardware.deterministic():
            passes.rotate()  # The first of each kernel takes long, and would spoil the estimate for a duration.
            duration = params.duration and params.duration / 2
            first = rank.time(passes.rotate, steps=rotations - 1, duration=duration, name="first pass")
            passes.start_again()
            again = rank.time(passes.rotate, steps=len(first.seconds) + 1)
        rank.check(not (place := passes.first_difference()), f"two runs of the same training first differ at {place}")
        rank.check(math.isfinite(loss := float(training.loss)), f"the loss is {loss}")
        rank.fingerprint = passes.marks()
        return {"steps_per_sec": types / again.mean, "steps": len(rank.fingerprint.steps), "types": types}


class _Passes:
    """Repeats the same training steps, and compares each pass's hashes with the first pass's, on the device."""

    def __init__(self, training: HashedTraining, length: int) -> None:
        self._training, self._length, self._index = training, length, 0
        self._operators: dict[str, list[str]] = {}
        self._first: list[Tensor] = []
        self._differed: dict[int, Tensor] = {}

    def start_again(self) -> None:
        self._length, self._index = len(self._first), 0

    def rotate(self) -> None:
        """Takes one step in each number type."""
        self._index %= self._length
        if not self._index:
            self._training.restart()
        for dtype in self._training.types:
            hashes = self._training.step(self._index)
            self._operators[dtype] = hashes.names
            if self._index == len(self._first):
                self._first.append(hashes.running())
            else:
                differs = hashes.running() != self._first[self._index]
                self._differed[self._index] = differs | self._differed.get(self._index, differs)
            self._index += 1

    def marks(self) -> Marks:
        return Marks(
            rotation=tuple((dtype, ",".join(names)) for dtype, names in self._operators.items()),
            steps=tuple(marks_of(hashes.tolist()) for hashes in self._first),
        )

    def first_difference(self) -> StepOperator | None:
        for index, differed in self._differed.items():
            if True in (flags := differed.tolist()):
                dtype = self._training.types[index % len(self._training.types)]
                return StepOperator(index + 1, dtype, self._operators[dtype][flags.index(True)])
        return None

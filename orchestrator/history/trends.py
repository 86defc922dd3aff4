"""How each node and each GPU has fared over many runs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.history import drift
from orchestrator.history.digest import Digest, Gpu, Location, Measure
from orchestrator.history.offenders import offences
from orchestrator.util.hosts import ordered

Part = Gpu | tuple[Location, tuple[Gpu, ...] | frozenset[str]]
"""What a series is of: a GPU, wherever it is moved; a node with one set of GPUs; or a NIC with one set of partners."""


@dataclass(frozen=True)
class Trend:
    """One part's values of one measure, by the number of the run."""

    measure: Measure
    place: Location
    gpu: Gpu | None
    values: dict[int, float]
    change: float
    """From the line's first run to its last, against the fleet, as a share. Below zero is worse."""
    runs: int
    """How many the line spans."""
    is_a_drift: bool


class History:
    """The runs in the order in which they started, and what they show together."""

    def __init__(self, runs: Sequence[Digest]) -> None:
        self.runs = sorted(runs, key=lambda run: run.started)
        self.names = ordered({name for run in runs for name in run.verdicts})
        self.offences = offences([run for run in self.runs if not run.is_retest])
        self._held: list[dict[str, tuple[Gpu, ...]]] = []
        self._latest: dict[str, tuple[Gpu, ...]] = {}
        places = {}
        for run in self.runs:
            held: dict[str, tuple[Gpu, ...]] = defaultdict(tuple)
            for place, gpu in run.gpus.items():
                held[place.node] += (gpu,)
                places[gpu] = place
            self._held.append(held)
            self._latest |= held
        self.gpus = {gpu: place for gpu, place in places.items() if gpu in self._latest[place.node]}
        """Where each GPU is that has not been taken out."""
        self.measures = list(dict.fromkeys(measure for run in self.runs for measure in run.values))
        self.trends: dict[str, list[Trend]] = defaultdict(list)
        """By node."""
        for trend in (trend for measure in self.measures for trend in self._trends(measure)):
            self.trends[trend.place.node].append(trend)

    def _part(self, number: int, measure: Measure, place: Location) -> Part:
        run = self.runs[number]
        if measure.across_nodes:
            return place, run.partners[measure.job, place.node]
        return run.gpus.get(place) or (place, self._held[number].get(place.node, ()))

    def _trends(self, measure: Measure) -> Iterator[Trend]:
        """Each part's trend in a measure. There are none if it is often zero or less, as a droop is."""
        numbers = [number for number, run in enumerate(self.runs) if measure in run.values]
        values: dict[Part, dict[int, float]] = defaultdict(dict)
        for number in numbers:
            for place, value in self.runs[number].values[measure].items():
                if value > 0:
                    values[self._part(number, measure, place)][number] = value
        every = sum(len(self.runs[number].values[measure]) for number in numbers)
        if sum(map(len, values.values())) < 0.9 * every:
            return
        sign = 1 if measure.better == "higher" else -1
        turn = {number: n for n, number in enumerate(numbers)}
        series = {part: [(turn[n], sign * math.log(v)) for n, v in own.items()] for part, own in values.items()}
        for part, line, is_a_drift in drift.trends(drift.against_the_fleet(series)):
            # Where the others have got better, this part has not got worse.
            is_a_drift = is_a_drift and drift.falls(series[part], line)
            if now := self._location_now(part, measure):
                gpu = part if isinstance(part, Gpu) else None
                change = sign * math.expm1(min(700, sign * line.change))
                yield Trend(measure, now, gpu, values[part], change, line.last - line.first + 1, is_a_drift)

    def _location_now(self, part: Part, measure: Measure) -> Location | None:
        """None for a GPU that has been taken out, or for a node whose GPUs have since changed."""
        if isinstance(part, Gpu):
            return self.gpus.get(part)
        location, gpus = part
        return location if measure.across_nodes or gpus == self._latest.get(location.node, ()) else None

    def drifts(self, name: str) -> list[Trend]:
        """The node's steepest drift on each device. One of the whole node is left out if a device explains it."""
        worst: dict[int | None, Trend] = {}
        for trend in sorted(self.trends[name], key=lambda trend: trend.change):
            if trend.is_a_drift:
                worst.setdefault(trend.place.device, trend)
        return [trend for device, trend in worst.items() if device is not None or len(worst) == 1]

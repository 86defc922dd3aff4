"""The evidence for a missed limit: that one limit, the readings held to it, and a reference beside each.

The vendor's pages and report.html both show it, so it is made of plain strings, which each of them escapes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.evidence.direction import median
from orchestrator.evidence.observations import Observation
from orchestrator.model.events import Trial
from orchestrator.report.model import Finding, LinkFinding
from orchestrator.report.shortfalls import MISSES, shortfalls
from orchestrator.report.view import View
from orchestrator.util import hosts, text
from orchestrator.verdict.limits.limit import Limit, NearPeers, ShareOfPeak

MEETS = "meets the limit"
_MOST_ROWS = 8
_ROOM_FOR_GOOD_ROWS = 2


@dataclass(frozen=True)
class Proof:
    """A table of readings, and the only limit that it uses. The last cell of a row is MISSES or MEETS."""

    limit: str
    """A sentence that gives the limit and where it comes from."""
    headers: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    note: str = ""
    """How the readings were taken, or which of them are left out."""


class _Row(NamedTuple):
    """One reading."""

    trial: Trial
    value: float


class _Table(NamedTuple):
    """The readings that the limit applies to, and the reference for each."""

    rows: list[_Row]
    note: str
    reference: str = ""
    reading_beside: Callable[[Trial], float | None] = lambda trial: None


def proof_of(view: View, node_name: str, finding: Finding) -> Proof | None:
    """None unless the finding is a reading that missed a limit. For a link or a rack, give any of its nodes."""
    bad = quoted_trial(view, node_name, finding)
    value, bound, metric = finding.value, finding.limit, finding.metric
    if not bad or value is None or bound is None or not metric or metric not in bad.metrics:
        return None
    is_floor = value < bound

    def misses(row: _Row) -> bool:
        return row.value < bound if is_floor else row.value > bound

    readings = _Readings(view, node_name, finding, bad)
    table = readings.table()
    rows = _thinned(table.rows, misses, bad.trial)
    reference, beside = table.reference, [table.reading_beside(row.trial) for row in rows]
    if all(other is None for other in beside):
        reference, level = readings.level()
        beside = [] if level is None else [level] * len(rows)
    notes = [table.note]
    if len(rows) < len(table.rows):
        missed = sum(map(misses, table.rows))
        notes.append(f"Of {len(table.rows):,} readings, {missed:,} missed the limit; {len(rows)} are shown.")
    digits = _digits_to_tell([value, *(row.value for row in rows)], bound)

    def quantity(number: float | None) -> str:
        return "-" if number is None else text.quantity(metric, number, digits)

    columns = {
        "trial": [str(row.trial.id) for row in rows],
        "taken as": [_conditions(row.trial) for row in rows],
        "nodes": [hosts.fold(row.trial.nodes) for row in rows] if len(bad.nodes) > 1 else [],
        "measured": [quantity(row.value) for row in rows],
        reference: list(map(quantity, beside)),
        "result": [MISSES if misses(row) else MEETS for row in rows],
    }
    columns = {header: cells for header, cells in columns.items() if cells}
    limit = f"{metric} must be {'at least' if is_floor else 'at most'} {quantity(bound)}"
    source = f" ({finding.limit_source})" if finding.limit_source else ""
    return Proof(
        f"The limit: {limit}{source}.",
        tuple(columns),
        tuple(zip(*columns.values(), strict=True)),
        " ".join(filter(None, notes)),
    )


def quoted_trial(view: View, node_name: str, finding: Finding) -> Observation | None:
    """What the finding's group did in the trial that the finding quotes or, if it quotes none, in its first."""
    members = set(finding.nodes) if isinstance(finding, LinkFinding) else {node_name}
    candidates = [
        observation
        for observation in observations_of(view, members, finding.job)
        if finding.trial in (None, observation.trial.id)
        and (finding.device is None or observation.device in (None, finding.device))
    ]
    # A finding about several rails names no device, and its trial has a group for each.
    quoted = (one for one in candidates if finding.metric and one.metrics.get(finding.metric) == finding.value)
    failed = (one for one in candidates if one.status == finding.kind)
    return next(quoted, None) or next(failed, None) or next(iter(candidates), None)


def observations_of(view: View, nodes: Iterable[str], job: str | None) -> list[Observation]:
    """Those that any of these nodes took part in, oldest first."""
    found = {
        (observation.trial.id, observation.device or 0): observation
        for node in nodes
        for measurement, observation in view.attempts.get(node, ())
        if measurement.job == job
    }
    return [found[key] for key in sorted(found)]


class _Readings:
    """Finds the readings that are like the one which a finding quotes, and the best reference for them."""

    def __init__(self, view: View, node_name: str, finding: Finding, bad: Observation) -> None:
        self._view, self._node, self._finding, self._bad = view, node_name, finding, bad
        self._job, self._metric = view.jobs[bad.trial.job], str(finding.metric)
        self._members = set(finding.nodes) if isinstance(finding, LinkFinding) else {node_name}

    def table(self) -> _Table:
        if self._bad.trial.series:
            return self._beside_a_healthy_node()
        if isinstance(self._finding, LinkFinding):
            return self._of_a_path(self._members)
        return self._of_the_node()

    def _completed(self, observations: Iterable[Observation]) -> list[Observation]:
        found = shortfalls(self._view)
        return [one for one in observations if self._metric in one.metrics and not found.is_void(one)]

    def _of(self, nodes: Iterable[str]) -> list[Observation]:
        """The readings of these nodes on the quoted device or rail."""
        own = self._completed(observations_of(self._view, nodes, self._job.name))
        return [one for one in own if one.device == self._bad.device and one.trial.split == self._bad.trial.split]

    def _beside_a_healthy_node(self) -> _Table:
        """On shared CPUs the limit comes from the reference's turns in one retest, and holds for that retest alone."""
        observations, metric = self._completed(self._view.observations[self._job.name]), self._metric
        turns = [one for one in observations if one.trial.series == self._bad.trial.series]
        own = [one for one in turns if one.trial.purpose == "retest"]
        healthy = [one for one in turns if one.trial.purpose == "reference"]
        beside = {one.trial.id: other.metrics[metric] for one, other in zip(own, healthy, strict=False)}
        note = "In this retest the two took turns, so that both ran under the same load. The best turn of each counts."
        if earlier := len(self._of([self._node])) - len(own):
            note += f" Left out: {text.plural(earlier, 'reading')} from other times, under other load."
        rows = [_Row(one.trial, one.metrics[metric]) for one in own]
        name = f"healthy {hosts.fold({node for one in healthy for node in one.nodes})}"
        return _Table(rows, note, name, lambda trial: beside.get(trial.id))

    def _of_the_node(self) -> _Table:
        def partner_elsewhere(trial: Trial) -> float | None:
            others = [one for one in self._of(set(trial.nodes) - {self._node}) if self._node not in one.nodes]
            return self._median([one for one in others if one.setting == self._bad.setting] or others)

        rows, note = self._held_to_the_limit(self._of([self._node]))
        if self._job.layout.span != "two":
            return _Table(rows, note)
        return _Table(rows, note, "the partner with other nodes", partner_elsewhere)

    def _of_a_path(self, members: set[str]) -> _Table:
        """A link's or a switch's readings are those among its nodes, and an uplink's those that leave them."""
        own, is_inside = self._of(members), members.issuperset(self._bad.nodes)
        elsewhere = [one for one in own if members.issuperset(one.nodes) != is_inside]

        def over_other_paths(trial: Trial) -> float | None:
            ends = members.intersection(trial.nodes)
            alike = (one for one in elsewhere if len(one.nodes) == len(trial.nodes))
            return self._median([one for one in alike if not ends.isdisjoint(one.nodes)])

        rows, note = self._held_to_the_limit([one for one in own if members.issuperset(one.nodes) == is_inside])
        return _Table(rows, note, "the same nodes over other paths", over_other_paths)

    def _held_to_the_limit(self, own: Sequence[Observation]) -> tuple[list[_Row], str]:
        """Leaves out the readings that have a limit of their own: those of another distance, or beside a reference."""
        alike = [one for one in own if one.setting == self._bad.setting and not one.trial.series]
        notes = [f"Path: {path}."] if (path := self._bad.setting.path) else []
        if others := len(own) - len(alike):
            notes.append(f"Left out: {text.plural(others, 'reading')} over other paths or under other load.")
        telling = [one for one in alike if one is self._bad or not self._has_a_faulty_partner(one)]
        if others := len(alike) - len(telling):
            notes.append(f"Left out: {text.plural(others, 'reading')} with a partner that has a fault of its own.")
        return [_Row(one.trial, self._value(one)) for one in telling], " ".join(notes)

    def _has_a_faulty_partner(self, observation: Observation) -> bool:
        if len(observation.nodes) != 2:
            return False
        partners = set(observation.nodes) - self._members
        faults = (fault for partner in partners for fault in self._view.fabric.get(partner, ()))
        slows_this_pair = any(
            fault.job == self._job.name and fault.noun != "link" and self._members.isdisjoint(fault.nodes)
            for fault in faults
        )
        return slows_this_pair or not partners.isdisjoint(self._view.spared)

    def _value(self, observation: Observation) -> float:
        """The reading of the rank, NUMA node or pair of GPUs that the finding quotes, or else the group's."""
        finding, metric = self._finding, self._metric
        is_one_ranks = finding.device is not None and self._job.metrics[metric].points_at_a_device
        if is_one_ranks or any(rank.parts for rank in self._bad.results) or self._bad.metrics[metric] != finding.value:
            theirs = _values_inside(observation, self._node, metric)
            for place, value in _values_inside(self._bad, self._node, metric).items():
                if value == finding.value and place in theirs:
                    return theirs[place]
        return observation.metrics[metric]

    def _median(self, observations: Sequence[Observation]) -> float | None:
        return median([one.metrics[self._metric] for one in observations]) if observations else None

    def level(self) -> tuple[str, float | None]:
        """What the limit is a share of or, for a stated limit, what the other nodes reach."""
        match self._limit():
            case Limit(origin=NearPeers(level=level)):
                return "baseline's median" if level.basis == "baseline" else "peers' median", level.value
            case Limit(origin=ShareOfPeak(peak=peak, of_healthy=of_healthy)):
                return ("healthy hardware", peak.healthy) if of_healthy else ("peak", peak.value)
        firsts = self._completed(self._view.firsts[self._job.name])
        peers = [one for one in firsts if one.setting == self._bad.setting and self._members.isdisjoint(one.nodes)]
        return "other nodes' median", self._median(peers)

    def _limit(self) -> Limit | None:
        wanted = self._metric, self._bad.setting, self._finding.limit
        limits = self._view.limits[self._job.name]
        return next((limit for limit in limits if (limit.metric, limit.setting, limit.bound) == wanted), None)


def _values_inside(observation: Observation, node: str, metric: str) -> dict[tuple[object, ...], float]:
    """The values of a node's inner parts, and then of its ranks, by their place."""
    ranks = observation.ranks_on(node)
    values: dict[tuple[object, ...], float] = {
        (result.device, part.kind, part.number): part.value
        for result in ranks
        for part in result.parts
        if part.metric == metric
    }
    return values | {(one.device,): one.metrics[metric] for one in ranks if metric in one.metrics}


def _thinned(rows: list[_Row], misses: Callable[[_Row], bool], quoted: Trial) -> list[_Row]:
    """The quoted reading and the latest others. Some good ones stay, so that a fault which comes and goes shows so."""
    latest = sorted(rows, key=lambda row: (row.trial.id == quoted.id, row.trial.id), reverse=True)
    bad, good = [row for row in latest if misses(row)], [row for row in latest if not misses(row)]
    bad = bad[: _MOST_ROWS - min(len(good), _ROOM_FOR_GOOD_ROWS)]
    return sorted([*bad, *good][:_MOST_ROWS], key=lambda row: row.trial.id)


def _digits_to_tell(values: Sequence[float], bound: float) -> int:
    """Enough digits that no value prints as the limit does, unless it is the limit."""
    for digits in range(3, 12):
        if all(value == bound or text.number(value, digits) != text.number(bound, digits) for value in values):
            return digits
    return 3


def _conditions(trial: Trial) -> str:
    kind = "test" if trial.purpose == "first" else trial.purpose
    return kind + ", shortened" * trial.shortened + ", neighbours idle" * trial.at_rest

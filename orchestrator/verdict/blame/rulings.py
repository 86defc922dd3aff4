"""Turns a job's explanation into findings: against the parts that are blamed, and the nodes that stay in doubt."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from functools import cached_property

from orchestrator.evidence.observations import GroupId, Observation
from orchestrator.model.severity import Severity
from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame import endings
from orchestrator.verdict.blame.explanation import Explanation
from orchestrator.verdict.blame.findings import of_samples
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.suspects import ENOUGH, Suspect
from orchestrator.verdict.causes import Grounds
from orchestrator.verdict.findings import AllFailAlike, Assessment, FabricFinding, Finding, Forgiven
from orchestrator.verdict.limits.readings import passed_shortened


def add_findings(explanation: Explanation, result: Assessment) -> None:
    """`result.cleared` must hold the nodes with a good reading. Those that are blamed or in doubt are taken out."""
    rulings = _Rulings(explanation, result)
    for suspect in explanation.suspects:
        rulings.rule_on(suspect)
    for step in (rulings.add_endings, rulings.add_never_good, rulings.add_hiccups):
        for lane in explanation.lanes:
            step(lane)
    if explanation.congestion:
        # How often CPU nodes on one machine are slow says nothing of their network.
        severity: Severity = "warning" if explanation.evidence.shares_machines else "inconclusive"
        result.of_the_run.append(Finding(severity, explanation.congestion, explanation.evidence.job.name))
    result.racks = _once_for_all_devices(result.racks, {reading.observation.device for reading in explanation.readings})
    result.suspects = explanation.suspects


def grounds_against(suspect: Suspect) -> Grounds:
    """Why a node or a link fails."""
    bad, name = suspect.explained, suspect.part.name
    if not suspect.is_mostly_bad:
        return Grounds("too_often", sum(sample.is_bad for sample in suspect.samples), len(suspect.samples))
    if suspect.state == "in_large_groups":
        return Grounds("spoils_groups", max(len(sample.nodes) for sample in bad))
    partners = _partners_of(name, bad)
    if suspect.part.kind == "node" and len(partners) > 1:
        met = {sample.nodes for sample in suspect.samples if len(sample.nodes) == 2}
        return Grounds("follows_node", len(partners), len(met), partners)
    return _repeated(bad)


def _repeated(bad: Sequence[Sample]) -> Grounds:
    if retests := sum(sample.reading.is_retest for sample in bad[1:]):
        return Grounds("confirmed", retests)
    is_enough = len(bad) > 1 or bad[0].reading.grade == "wrong"
    return Grounds("repeated", len(bad)) if is_enough else Grounds("cannot_retest")


def _partners_of(node: str, samples: Sequence[Sample]) -> tuple[str, ...]:
    return ordered({other for sample in samples if len(sample.nodes) == 2 for other in sample.nodes} - {node})


def _among_rivals(node: str, suspect: Suspect | None, samples: Sequence[Sample]) -> Grounds:
    """Names the node's partners, and the first shared part that would explain as much."""
    parts = [suspect.part, *suspect.rivals] if suspect else []
    shared = next((part for part in parts if part.is_shared and part.nodes), None)
    return Grounds(
        "rivals", nodes=_partners_of(node, samples), rack=shared and shared.name, part=shared and shared.kind
    )


class _Rulings:
    """Adds findings to one job's result, and remembers which bad samples they account for."""

    def __init__(self, explanation: Explanation, result: Assessment) -> None:
        self._explanation = explanation
        self._evidence = explanation.evidence
        self._result = result
        self._suspect_of = {sample: suspect for suspect in explanation.suspects for sample in suspect.explained}
        self._settled: set[Sample] = set()
        """The bad samples that a finding about their cause accounts for."""
        self._said: set[object] = set()
        self._graver: dict[tuple[str, int | None], Severity] = {}
        """By node and device, the first finding that is more than a warning."""

    @cached_property
    def _completed(self) -> list[Observation]:
        return [observation for observation in self._evidence.observations if observation.status == "ok"]

    def _add(
        self,
        node: str,
        lane: Lane,
        samples: Sequence[Sample],
        severity: Severity,
        grounds: Grounds | None,
        **more: object,
    ) -> None:
        """Several lanes may give the same finding, as when all of a node's GPUs are slow in one reading."""
        finding = dataclasses.replace(of_samples(self._evidence, lane, samples, severity, node, grounds), **more)  # type: ignore[arg-type]
        key = node, severity, finding.kind, finding.metric, finding.device, finding.partner
        if key not in self._said:
            self._said.add(key)
            if severity != "warning" and not finding.partner:
                self._graver.setdefault((node, lane.device), severity)
            self._result.add(node, finding)

    def _of_no_node(self, suspect: Suspect, severity: Severity, grounds: Grounds) -> Finding:
        return of_samples(self._evidence, suspect.lane, suspect.explained, severity, None, grounds)

    def rule_on(self, suspect: Suspect) -> None:
        kind, is_slow = suspect.part.kind, suspect.lane.symptom == "slow"
        if not suspect.is_fault or suspect.is_congestion or (is_slow and not suspect.is_mostly_bad):
            return
        if kind == "setup":
            self._blame_the_setup(suspect)
        elif suspect.is_blamed and kind == "node":
            self._blame_node(suspect.part.name, suspect.lane, suspect.explained, grounds_against(suspect))
        elif suspect.is_blamed and kind == "link":
            finding = dataclasses.replace(self._of_no_node(suspect, "fail", grounds_against(suspect)), blames_link=True)
            self._result.links.append(FabricFinding(finding, ordered(suspect.part.nodes)))
            self._settle_on_the_network(suspect)
        elif suspect.is_blamed and kind not in ("level", "group"):
            self._blame_shared_part(suspect)
        elif is_slow and self._explanation.is_congested and not suspect.is_blamed:
            return  # The congestion is the finding.
        elif self._is_of_the_run(suspect):
            self._blame_the_network(suspect)
        elif is_slow:
            self._leave_in_doubt(suspect)

    def _blame_node(self, node: str, lane: Lane, samples: Sequence[Sample], grounds: Grounds) -> None:
        self._settled.update(samples)
        if lane.symptom == "slow" or endings.has_company(self._evidence, node, samples[-1], self._completed):
            self._add(node, lane, samples, "fail", grounds)
        else:
            self._add(node, lane, samples, "inconclusive", Grounds("ran_nowhere_else"))

    def _blame_shared_part(self, suspect: Suspect) -> None:
        """It fails the run. Its nodes pass only where they were good without it."""
        part, first = suspect.part, suspect.earlier or suspect
        count = len({sample.nodes for sample in suspect.explained})
        finding = self._of_no_node(suspect, "fail", Grounds("shared_part", count, rack=part.name, part=part.kind))
        if suspect.lane.device is None and part.kind == "switch" and first.is_on_one_rail:
            finding = dataclasses.replace(finding, device=first.lane.device)
        members = ordered(node for node in part.nodes if node in self._evidence.nodes)
        self._result.racks.append(FabricFinding(finding, members, part.name))
        self._settle_on_the_network(suspect)

    def _settle_on_the_network(self, suspect: Suspect) -> None:
        """No part of the network explains a wrong value, which may have come from either end."""
        if suspect.lane.symptom != "wrong":
            self._settled.update(suspect.explained)

    def _is_of_the_run(self, suspect: Suspect) -> bool:
        """Whether the fault is surely in what nodes share, and yet in no one part that could be named."""
        if suspect.part.kind in ("level", "group") and (suspect.is_blamed or not suspect.rivals):
            return suspect.against_chance >= ENOUGH
        are_shared = suspect.part.is_shared and suspect.rivals and all(rival.is_shared for rival in suspect.rivals)
        return bool(are_shared) and suspect.against_chance >= ENOUGH > suspect.log_odds

    def _blame_the_network(self, suspect: Suspect) -> None:
        if suspect.state == "in_large_groups" and endings.always_began_on(suspect.explained):
            return
        pairs = {sample.nodes for sample in suspect.explained if len(sample.nodes) == 2}
        largest = max((sample.nodes for sample in suspect.explained), key=len)
        grounds = (
            Grounds("between_racks", len(pairs)) if pairs else Grounds("not_narrowed", len(largest), nodes=largest)
        )
        self._result.of_the_run.append(self._of_no_node(suspect, "inconclusive", grounds))
        self._settle_on_the_network(suspect)

    def _blame_the_setup(self, suspect: Suspect) -> None:
        """Where all crash, none fails. Where all miss a limit, all fail, and the report says to suspect the limit."""
        lane, result = suspect.lane, self._result
        by_node = _by_node(suspect.explained)
        if not result.cleared.isdisjoint(by_node):
            if not suspect.is_open and any(sample.nodes not in self._ran_well for sample in suspect.explained):
                self._blame_the_network(suspect)
        elif lane.symptom != "slow" and suspect.is_blamed:
            self._settled.update(suspect.explained)
            are_alike = len({sample.observation.status for sample in suspect.explained}) == 1
            grounds = Grounds("all_fail_alike" if are_alike else "none_completed", len(by_node))
            for node, samples in by_node.items():
                self._add(node, lane, samples, "inconclusive", grounds, fleet_wide=True, device=None)
            result.notes += [note for note in [AllFailAlike(len(by_node))] if note not in result.notes]
        elif suspect.is_blamed and self._evidence.job.layout.span == "two" and not self._has_endings:
            self._settled.update(suspect.explained)
            for node, samples in by_node.items():
                self._add(node, lane, samples, "fail", Grounds("all_miss"))

    @property
    def _left_the_job(self) -> Set[str]:
        """Nodes that failed elsewhere before their pairs were settled."""
        return self._evidence.spared if self._evidence.job.layout.span == "two" else set()

    @property
    def _has_endings(self) -> bool:
        return any(lane.symptom != "slow" for lane in self._explanation.lanes)

    @cached_property
    def _ran_well(self) -> set[tuple[str, ...]]:
        return {reading.observation.nodes for reading in self._explanation.readings if reading.can_clear}

    def _leave_in_doubt(self, suspect: Suspect) -> None:
        """Rivals that cannot be told apart are named, and nobody is blamed."""
        by_node = _by_node(suspect.explained)
        nodes = suspect.part.nodes.intersection(by_node)
        never_good = nodes - suspect.lane.sound
        for node in ordered((never_good or nodes) - self._left_the_job):
            partner = next(iter(nodes - {node})) if suspect.part.kind == "link" else None
            grounds = self._why_in_doubt(node, suspect.lane, by_node[node])
            self._add(node, suspect.lane, by_node[node], "inconclusive", grounds, partner=partner)
        self._settled.update(suspect.explained)

    def _why_in_doubt(self, node: str, lane: Lane, samples: Sequence[Sample]) -> Grounds:
        last, suspect = samples[-1], self._suspect_of.get(samples[-1])
        blanks = [blank for blank in lane.blanks if node in blank.observation.nodes]
        if suspect and suspect.is_blamed and suspect.part.is_shared and node in suspect.part.nodes:
            return Grounds("behind_part", rack=suspect.part.name, part=suspect.part.kind)
        if last.reading.meant_for:
            return Grounds("total_for_more", len(last.nodes), last.reading.meant_for)
        if len(last.nodes) > 2:
            return Grounds("not_narrowed", len(last.nodes))
        if passed_shortened(blanks[-1:]):
            return Grounds("passed_shortened")
        if len(last.nodes) == 2:
            return _among_rivals(node, suspect, samples)
        if node in self._evidence.spared:
            return Grounds("had_failed")
        return Grounds("too_noisy" if any(blank.too_noisy for blank in blanks) else "unconfirmed")

    def add_never_good(self, lane: Lane) -> None:
        """A node that is not cleared is told why."""
        excused = self._result.accused("fail", "inconclusive").union(self._result.cleared, self._result.not_applicable)
        excused |= self._left_the_job
        for node, samples in _by_node(lane.bad).items():
            if node not in excused and (node not in lane.sound or self._evidence.job.layout.span != "two"):
                samples = [sample for sample in samples if len(sample.nodes) > 2] or samples
                self._add(node, lane, samples, "inconclusive", self._why_in_doubt(node, lane, samples))

    def add_endings(self, lane: Lane) -> None:
        """The crashes, hangs and wrong results that no blamed part explains."""
        if lane.symptom == "slow":
            return
        by_node: dict[str, list[Sample]] = defaultdict(list)
        for sample in lane.bad:
            for node in endings.left_in_doubt(sample) if sample not in self._settled else ():
                by_node[node].append(sample)
        for node in ordered(by_node):
            samples = by_node[node]
            own = [sample for sample in samples if endings.only_node(sample)]
            if self._fail_the_node(node, lane, own):
                self._blame_node(node, lane, own, _repeated(own))
            elif self._graver.get((node, lane.device)) != "fail" or lane.symptom == "wrong":
                self._add(node, lane, samples, "inconclusive", self._why_endings_leave_doubt(node, lane, samples))

    def _fail_the_node(self, node: str, lane: Lane, own: Sequence[Sample]) -> bool:
        """Whether endings that can only be the node's own are enough to fail it."""
        is_open = any(self._suspect_of[sample].is_open for sample in own if sample in self._suspect_of)
        never_completes = node not in lane.sound and not is_open
        return endings.convicts(lane, own) or bool(
            never_completes and own and endings.hardware_fault(own[-1].observation)
        )

    def _why_endings_leave_doubt(self, node: str, lane: Lane, samples: Sequence[Sample]) -> Grounds:
        if node in lane.sound and len(samples[-1].nodes) <= 2:
            return Grounds("passed_later", len(samples), nodes=_partners_of(node, samples[-1:]))
        if node in endings.always_began_on(samples):
            return Grounds("began_in_group", len(samples))
        return self._why_in_doubt(node, lane, samples)

    def add_hiccups(self, lane: Lane) -> None:
        """Slow readings of nodes that were also good are forgiven here, and are weighed again over all jobs."""
        by_group: dict[GroupId, list[Sample]] = defaultdict(list)
        for sample in filter(self._is_a_hiccup, lane.bad) if lane.symptom == "slow" else ():
            by_group[sample.observation.group].append(sample)
            suspect = self._suspect_of.get(sample)
            if len(sample.nodes) <= 2 and (not suspect or suspect.comes_and_goes):
                self._result.hiccups.append((lane, sample))
        if by_group and not self._explanation.is_congested:
            for samples in by_group.values():
                self._forgive(lane, samples)

    def _is_a_hiccup(self, sample: Sample) -> bool:
        suspect = self._suspect_of.get(sample)
        return sample not in self._settled and not (suspect and suspect.is_congestion and self._explanation.congestion)

    def _forgive(self, lane: Lane, samples: Sequence[Sample]) -> None:
        """The samples are those of one group. Nodes that were never good, or have a graver finding, are left out."""
        nodes = samples[0].nodes
        for node in nodes:
            if node not in lane.sound or (node, lane.device) in self._graver:
                continue
            if len(nodes) > 2 and self._evidence.cannot_retest:
                self._add(node, lane, samples, "inconclusive", Grounds("not_narrowed", len(nodes)))
                continue
            partner = nodes[1 - nodes.index(node)] if len(nodes) == 2 else None
            device = of_samples(self._evidence, lane, samples, "warning", node, None).device
            self._result.forgiven.append((node, Forgiven(self._evidence.job.name, device, partner)))
            self._warn_unless_cleared(node, lane, samples, partner)

    def _warn_unless_cleared(self, node: str, lane: Lane, samples: Sequence[Sample], partner: str | None) -> None:
        """A part that is slow more often than chance explains gets a warning. So does one that cannot be retested."""
        suspects = (self._suspect_of.get(sample) for sample in samples)
        part = next((s.part for s in suspects if s and s.is_slow_too_often and node in s.part.nodes), None)
        if part:
            trials = lane.of_part[part]
            grounds = Grounds("too_often", sum(trial.is_bad for trial in trials), len(trials))
            self._add(node, lane, samples, "warning", grounds, partner=partner if part.kind == "link" else None)
        elif self._evidence.imported:
            self._add(node, lane, samples, "warning", None, partner=partner)


def _by_node(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    found = defaultdict(list)
    for sample in samples:
        for node in sample.nodes:
            found[node].append(sample)
    return {node: found[node] for node in ordered(found)}


def _once_for_all_devices(racks: list[FabricFinding], devices: set[int | None]) -> list[FabricFinding]:
    """A part that is bad on every rail, or for every GPU, is named once and without a device."""
    alike = defaultdict(list)
    for fault in racks:
        alike[fault.rack, fault.finding.kind, fault.finding.metric].append(fault)
    for same in alike.values():
        if len(same) > 1 and (len(same) == len(devices) or devices == {None}):
            same[:] = [dataclasses.replace(same[0], finding=dataclasses.replace(same[0].finding, device=None))]
    return [fault for same in alike.values() for fault in same]

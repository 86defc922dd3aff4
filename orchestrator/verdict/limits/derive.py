"""Turns a job's rules into limits for each setting, and holds observations against them."""

from dataclasses import dataclass

from orchestrator.evidence.observations import Observation, OddValue
from orchestrator.evidence.peaks import GroupPeaks, NoPeak, Peak
from orchestrator.evidence.possible import Screen
from orchestrator.evidence.site import Setting
from orchestrator.model.job import Rule
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import (
    Cause,
    FewPeers,
    ImpossibleValue,
    MetricNotApplicable,
    UnknownPeak,
    Unmeasured,
    ZeroMedian,
)
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.job import FEWEST_PEERS, JobEvidence
from orchestrator.verdict.limits.inner_parts import InnerPart, values_by_part
from orchestrator.verdict.limits.limit import Limit, PeerLevel, ShareOfPeak, Stated
from orchestrator.verdict.limits.peers import Peers

Spot = InnerPart | int | None


@dataclass(frozen=True)
class Breach:
    """A value that misses a limit."""

    limit: Limit
    value: float
    spots: frozenset[Spot]
    """Within one node, the parts or else the devices whose own values miss it. None stands for the group as a whole."""

    @property
    def places(self) -> set[tuple[str, Spot]]:
        """Two slow readings confirm each other only if they share one of these."""
        return {(self.limit.metric, spot) for spot in self.spots}

    @property
    def parts(self) -> set[InnerPart]:
        return {spot for spot in self.spots if isinstance(spot, InnerPart)}

    @property
    def devices(self) -> set[int | None]:
        if parts := self.parts:
            return {device for part in parts for device in part.pair or (None,)}
        return {spot for spot in self.spots if not isinstance(spot, InnerPart)}


class Limits:
    """One job's limits, worked out for each setting when it is first met."""

    def __init__(self, evidence: JobEvidence) -> None:
        self._job = evidence.job
        self._oversubscription = evidence.site.oversubscription
        self._has_a_smaller_point = evidence.has_a_smaller_point
        self._ruled = evidence.job.accept.keys()
        self._screen = Screen(evidence.job, evidence.observations, evidence.baseline)
        self.peers = Peers(evidence)
        self._by_setting: dict[tuple[Setting, GroupPeaks], tuple[list[Limit], list[Finding]]] = {}

    @property
    def applied(self) -> list[Limit]:
        keys = sorted(self._by_setting, key=lambda key: key[0].label)
        return list(dict.fromkeys(limit for key in keys for limit in self._by_setting[key][0]))

    def of(self, observation: Observation) -> list[Limit]:
        """The limits of an observation that has been judged."""
        return self._by_setting[observation.setting, observation.peaks][0]

    def judge(
        self, observation: Observation, reference: Observation | None = None
    ) -> tuple[list[Breach], list[Finding]]:
        """The limits that it misses, and a finding for each rule that could not be applied to it.

        A reference's metrics take the place of the peers' median.
        """
        observation = self._screen.apply(observation)
        reference = reference and self._screen.apply(reference)
        if not (known := self._by_setting.get(key := (observation.setting, observation.peaks))):
            known = self._by_setting[key] = self._derive(observation)
        limits, unapplied = known
        breaches = []
        for limit in limits:
            if reference and limit.rule == "peers" and limit.metric in reference.metrics:
                level = PeerLevel(reference.metrics[limit.metric], "reference", nodes=reference.nodes)
                limit = self.peers.limit(limit.metric, limit.setting, level)
            value = observation.metrics.get(limit.metric)
            if value is not None and not limit.holds(value):
                breaches.append(Breach(limit, value, self._spots_beyond(observation, limit)))
        if not self._ruled <= observation.metrics.keys():
            missing = [name for name in self._job.accept if name not in observation.metrics]
            unapplied = [finding for finding in unapplied if finding.metric not in missing]
            impossible = {odd.metric for odd in observation.impossible}
            unapplied += [self._unmeasured(observation, name) for name in missing if name not in impossible]
        if observation.impossible:
            unapplied = [*unapplied, *(self._impossible(observation, odd) for odd in observation.impossible)]
        return breaches, unapplied

    def _spots_beyond(self, observation: Observation, limit: Limit) -> frozenset[Spot]:
        values = values_by_part(observation.results, limit.metric)
        if parts := frozenset(part for part, value in values if not limit.holds(value)):
            return parts
        is_per_rank = self._job.metrics[limit.metric].points_at_a_device and len(observation.nodes) == 1
        ranks = (r for r in observation.results if is_per_rank and limit.metric in r.metrics)
        return frozenset([r.device for r in ranks if not limit.holds(r.metrics[limit.metric])] or [None])

    def _unapplied(self, metric: str, severity: Severity, cause: Cause) -> Finding:
        return Finding(severity, cause, job=self._job.name, metric=metric)

    def _impossible(self, observation: Observation, odd: OddValue) -> Finding:
        about = self._job.metrics[odd.metric]
        names_a_device = len(observation.nodes) == 1 and not about.shared
        return Finding(
            "inconclusive",
            ImpossibleValue(odd.metric, odd.value),
            job=self._job.name,
            # Where the tool has judged the test itself, a metric may be lacking. This holds against the whole test.
            metric=None if about.only_informs else odd.metric,
            device=odd.device if names_a_device else observation.device,
            trial=observation.trial.id,
        )

    def _unmeasured(self, observation: Observation, metric: str) -> Finding:
        """A rule whose metric is missing passes only if the workload says that the device cannot have it."""
        if reason := next((r.not_applicable[metric] for r in observation.results if metric in r.not_applicable), None):
            return self._unapplied(metric, "warning", MetricNotApplicable(reason))
        return self._unapplied(metric, "inconclusive", Unmeasured())

    def _derive(self, observation: Observation) -> tuple[list[Limit], list[Finding]]:
        """Too few peers is only a warning where another limit or point judges the metric. An unknown peak never is."""
        setting = observation.setting
        laxer = self._oversubscription if setting.distance > 0 else 1
        limits, unapplied = [], []
        for name, rule in self._job.accept.items():
            own = []
            if rule.min is not None:
                own.append(Limit(name, "min", "min", rule.min / laxer, Stated(rule.source, laxer), setting))
            if rule.max is not None:
                own.append(Limit(name, "max", "max", rule.max * laxer, Stated(rule.source, laxer), setting))
            if rule.of_peak:
                peak = observation.peaks.of.get(name)
                if isinstance(peak, Peak):
                    own.append(_floor(name, rule, peak, setting))
                else:
                    unapplied.append(self._unapplied(name, "inconclusive", UnknownPeak(peak or NoPeak(name))))
            if rule.peers:
                if (level := self.peers.level(name, setting)) and level.value:
                    own.append(self.peers.limit(name, setting, level))
                else:
                    lack = ZeroMedian() if level else FewPeers(FEWEST_PEERS)
                    is_judged = own or (self._has_a_smaller_point and not level)
                    unapplied.append(self._unapplied(name, "warning" if is_judged else "inconclusive", lack))
            limits += own
        return limits, unapplied


def _floor(metric: str, rule: Rule, peak: Peak, setting: Setting) -> Limit:
    shares = [(rule.of_peak, peak.value, False), (rule.or_of_healthy, peak.healthy, True)]
    bound, percent, of_healthy = min((whole * share / 100, share, which) for share, whole, which in shares if share)
    return Limit(metric, "of_peak", "min", bound, ShareOfPeak(percent, peak, of_healthy, rule.source), setting)

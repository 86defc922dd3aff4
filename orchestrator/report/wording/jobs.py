"""Sentences about what a job measured: its findings, limits and notes."""

from orchestrator.evidence.observations import OWN_TIME, Straggler
from orchestrator.model.job import Job
from orchestrator.report.wording.imported import of_repeats, of_unjudged
from orchestrator.report.wording.peaks import of_floor, of_unknown_peak
from orchestrator.report.wording.rulings import SLOW_LEVEL, SUSPECT_THE_SET_UP, of_grounds
from orchestrator.report.wording.words import Words, of_detail
from orchestrator.util import hosts, text
from orchestrator.verdict import causes
from orchestrator.verdict.findings import (
    AllFailAlike,
    BaselineLacks,
    Finding,
    Note,
    NotJudged,
    RanInSpells,
    SlowUnderCongestion,
    SuspectMedian,
)
from orchestrator.verdict.limits.inner_parts import SlowInside
from orchestrator.verdict.limits.limit import Limit, NearPeers, ShareOfPeak, Stated

_FAILURES = {"crash": "crashed", "hang": "hung", "wrong": "gave a wrong result", "oom": "ran out of memory"}
_OBSTACLES = {"setup": "set-up error", "busy": "in use", "not_run": "could not run"}
_PAST_OBSTACLES = {
    "setup": "Correct this error in the job or in the node's software, then test the node again.",
    "busy": "Stop the other work on the node, or wait for it to end. Then test the node again.",
    "not_run": "Test the node again, when it and the partners that it needs are available.",
}
# Beside the parameters that have "size" in their names, these decide how much memory a job takes.
_DIMENSIONS = ("model", "layers", "width", "seq_len", "dtype")
_MOST_PLACES = 4


def of_job_cause(cause: causes.JobCause, finding: Finding, job: Job | None) -> Words:
    match cause:
        case causes.MissedLimit():
            grounds, remedy = of_grounds(cause.grounds)
            clues = [_of_straggler(cause.straggler)] if cause.straggler else []
            clues += [f"{reason} for {share:.0%} of the job" for reason, share in cause.throttled]
            where = _of_inner_parts(cause.inside) if cause.inside else ""
            return Words("; ".join([_missed(cause.limit, cause.value) + where + grounds, *clues]), remedy)
        case causes.HardFailure():
            return _of_hard_failure(cause, finding, job)
        case causes.NoEvidence():
            return Words(f"{_OBSTACLES[cause.kind]}: {of_detail(cause.detail)}", _PAST_OBSTACLES[cause.kind])
        case causes.OddChecksum():
            return _of_odd_checksum(cause)
        case causes.SlowerThanFastNodes():
            return Words(
                f"{_missed(cause.limit, cause.value)} that the fast nodes set; most nodes are this slow",
                "Find out how the fast nodes differ, or give the rule a `min`.",
            )
        case causes.FewPeers():
            return Words(
                f"cannot be compared with its peers: there are fewer than {cause.needed} readings of like hardware",
                "Give an earlier run of the same hardware as --baseline, or give the rule a `min` or `max`.",
            )
        case causes.ZeroMedian():
            return Words(
                "cannot be compared with its peers: their median is zero",
                "Find out why most readings are zero. If zero is right, use `min` or `max` in place of `peers`.",
            )
        case causes.SlowPath():
            found, elsewhere = (text.quantity(cause.limit.metric, value) for value in (cause.value, cause.elsewhere))
            if cause.kind == "slow_rail":
                remedy = "Unless it is built so, give this rail's switches and adapters the other rails' settings."
                return Words(f"the median pair on this rail reaches {found}, against {elsewhere} on the others", remedy)
            pairs = f"the median pair {cause.limit.setting._replace(rail=None).path}"
            return Words(f"{pairs} reaches {found}, against {elsewhere} inside a rack", SLOW_LEVEL)
        case causes.Congestion():
            return Words(
                f"{cause.slow / cause.out_of:.1%} of pairs were slow at first ({cause.slow:,} of {cause.out_of:,}); "
                "the same pairs are good at other times",
                "Stop other traffic. If there is none, switch on adaptive routing or, on RoCE, spread the flows with "
                "NCCL_IB_QPS_PER_CONNECTION.",
            )
        case causes.LowInEverything():
            return Words(
                f"is within its limits, but about {cause.share:.0%} worse than its peers "
                f"in {cause.jobs} of the {cause.out_of} jobs that compare single nodes",
                "Compare its power limit, clocks and cooling with another node's.",
            )
        case causes.UnknownPeak():
            return of_unknown_peak(cause.lacking)
        case causes.Unmeasured():
            return Words(
                "has a rule, but was not measured",
                "`orchestrator workloads NAME` says when it is measured. mfu_pct needs a GPU that is in the catalogue.",
            )
        case causes.ImpossibleValue():
            return _of_impossible_value(cause, job)
        case causes.MetricNotApplicable():
            return Words(f"not applicable: {of_detail(cause.detail)}")
        case causes.ToolCaveat():
            return Words(cause.message, cause.remedy)
        case causes.RepeatsDisagree():
            return of_repeats(cause, finding)
        case causes.LowEfficiency():
            digits = text.digits_to_tell(cause.value, cause.limit)
            value, limit = (text.number(number, digits) for number in (cause.value, cause.limit))
            return Words(
                f"{cause.metric} scales from {text.plural(cause.base_nodes, 'node')} with an efficiency of {value}%, "
                f"below the limit of {limit}%",
                "Compare the study's other points. If its groups differ, a `peers` rule finds the slow nodes.",
            )
        case causes.NoEfficiency():
            return Words(
                "has a rule, but was not measured",
                f"One run must measure a rate or a time on sound nodes, for {cause.base} and a larger group.",
            )


def _of_impossible_value(cause: causes.ImpossibleValue, job: Job | None) -> Words:
    remedy = "Find out why the test measured nothing, and run it again."
    if cause.value <= 0 and job and job.metrics[cause.metric].better == "lower":
        remedy += " If this value is right, give the metric's rule a `min` at or below it"
        remedy += ", in `report --rules`." if job.is_imported else "."
    return Words(f"{cause.metric} is {text.number(cause.value)}, which is no reading", remedy)


def _missed(limit: Limit, value: float) -> str:
    digits = text.digits_to_tell(value, limit.bound)
    found, bound = (text.quantity(limit.metric, number, digits) for number in (value, limit.bound))
    if isinstance(limit.origin, ShareOfPeak) and text.unit(limit.metric) != "%":
        found += f" ({text.percent(100 * value / limit.origin.peak.value)} of its peak)"
    return f"{found}, {'below' if limit.side == 'min' else 'above'} the limit of {bound}"


def _of_inner_parts(inside: SlowInside) -> str:
    places = [f"on NUMA node {number}" for number in inside.numa_nodes]
    places += [f"between device {device} and the others" for device in inside.devices]
    places += [f"between devices {one} and {other}" for one, other in inside.pairs]
    more = [f"and in {len(places) - _MOST_PLACES} more places"] * (len(places) > _MOST_PLACES)
    return ", " + ", ".join([*places[:_MOST_PLACES], *more] or ["between all its devices"])


def _of_odd_checksum(cause: causes.OddChecksum) -> Words:
    others = f"{cause.votes} devices of the same model"
    if not cause.majority:
        own = (
            f"its fingerprint parts from others at {cause.place}"
            if cause.place
            else f"computed checksum {cause.checksum}"
        )
        remedy = "Run the job on more devices of this model."
        return Words(f"{own}; devices of the same model disagree, and none has a majority", remedy)
    if cause.place:
        return Words(f"computed other bits than {others} from the same input, first at {cause.place}")
    return Words(f"computed checksum {cause.checksum} from the same input, where {others} computed {cause.majority}")


def _of_straggler(straggler: Straggler) -> str:
    own, others = (text.quantity(OWN_TIME, value) for value in (straggler.own_ms, straggler.others_ms))
    return f"device {straggler.device} takes {own} for its own part of a step, where the others take {others}"


def _of_hard_failure(cause: causes.HardFailure, finding: Finding, job: Job | None) -> Words:
    grounds, remedy = of_grounds(cause.grounds)
    # Another tool's test can fail in many ways, of which a crash is only one.
    what = "failed" if cause.kind == "crash" and job and job.is_imported else _FAILURES[cause.kind]
    message = what + (f" in phase '{finding.phase}'" if finding.phase else "")
    if cause.kind == "oom" and job:
        sizes = [
            f"{key} {value}" for key, value in job.params.items() if value and ("size" in key or key in _DIMENSIONS)
        ]
        message += f" ({', '.join([*sizes, text.plural(cause.ranks, 'rank')])})"
        if finding.severity != "fail" and not finding.fleet_wide:
            remedy = f"{remedy} If it happens again, make the job smaller." if remedy else "Make the job smaller."
    detail = of_detail(cause.detail)
    return Words(message + grounds + (f": {detail}" if detail else ""), remedy)


def of_limit(limit: Limit) -> str:
    """Where a limit comes from."""
    match origin := limit.origin:
        case Stated():
            laxer = f", allowing for an oversubscription of {origin.oversubscription:g}"
            return (origin.source or "the suite") + laxer * (origin.oversubscription != 1)
        case ShareOfPeak():
            return of_floor(limit.metric, origin)
        case NearPeers():
            level, value = origin.level, text.quantity(limit.metric, origin.level.value)
            share = f"{100 + origin.percent * (-1 if limit.side == 'min' else 1):g}% of"
            return (share if level.value > 0 else f"{origin.percent:g}% worse than") + {
                "baseline": f" {value}, the median of {level.count:,} readings in the baseline",
                "peers": f" {value}, the median of {level.count:,} readings of like hardware",
                "pairs": f" {value}, the median of {text.plural(level.count, 'pair')}",
                "reference": f" the {value} that healthy {hosts.fold(level.nodes)} reached in alternating runs",
                "inside_racks": f" {value}, which is the median inside racks, allowing for any oversubscription",
                "fast_nodes": f" {value}, the median of the fast nodes",
            }[level.basis]


def of_note(note: Note) -> str:
    match note:
        case AllFailAlike():
            return f"all {note.nodes} nodes fail alike, so none is blamed. {SUSPECT_THE_SET_UP}"
        case SuspectMedian():
            return (
                f"the median {note.metric}, {text.quantity(note.metric, note.median)}, is suspect: "
                f"{note.fast} of {note.out_of} {'devices' if note.of_devices else 'nodes'} beat it "
                f"by more than {note.percent:g}%, so the rest may be slow"
            )
        case SlowUnderCongestion():
            return (
                f"{text.plural(note.runs, 'run')} missed the limit. The network's congestion explains that, "
                "so no node is blamed. Run the job again once it is mended."
            )
        case RanInSpells():
            return (
                f"the load on {hosts.fold(note.nodes)} was interrupted and resumed, so a fault that needs the whole "
                "duration of unbroken heat may not have shown"
            )
        case NotJudged():
            return of_unjudged(note)
        case BaselineLacks():
            return f"the baseline lacks {note.metric} for {note.hardware}, so this run's own readings serve as peers"

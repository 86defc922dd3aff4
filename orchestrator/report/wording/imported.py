"""Sentences about imported results. Their tests cannot be run again from here, so they have remedies of their own."""

from orchestrator.report.wording.words import Words
from orchestrator.util import text
from orchestrator.verdict import causes
from orchestrator.verdict.findings import Finding, NotJudged

_AFRESH = "and import the new results in place of the old ones."
_WITH_PARTNERS = f"Run the same test on this node with each of two good nodes, {_AFRESH}"
_AGAIN = f"Run the same test again, {_AFRESH}"
_BY_RULING: dict[causes.Ruling, str] = {
    "passed_later": _AGAIN,
    "unconfirmed": _AGAIN,
    "too_often": _AGAIN,
    "ran_nowhere_else": "Run the same test on a good node too, and import both results together.",
    "began_in_group": _WITH_PARTNERS,
    "rivals": _WITH_PARTNERS,
    "not_narrowed": "Run the same test on pairs of these nodes, and import those results.",
    "none_completed": "Suspect the test or the set-up before the hardware.",
    "all_fail_alike": "Suspect the test or the set-up before the hardware.",
}
_MOST_METRICS_NAMED = 3


def remedy_of(cause: causes.JobCause) -> str | None:
    """The remedy for an imported result, or None where that of a live run holds too."""
    match cause:
        case causes.MissedLimit() | causes.HardFailure() if cause.grounds:
            return _BY_RULING.get(cause.grounds.ruling)
        case causes.FewPeers():
            return "Import more nodes' results with it, or give an earlier import of the same test as --baseline."
        case causes.ZeroMedian():
            return "Find out why most readings are zero. If zero is right, leave this metric out of the files."
        case causes.SlowerThanFastNodes():
            return "Find out how the fast nodes differ. If they are other hardware, give `batches` in a cluster file."
        case causes.Unmeasured():
            return "Import this metric for this node too."
    return None


def of_repeats(cause: causes.RepeatsDisagree, finding: Finding) -> Words:
    digits = text.digits_to_tell(*cause.ends)
    worst, best = (
        text.quantity(str(finding.metric), value, digits) + (f" ({place})" if place else "")
        for value, place in zip(cause.ends, cause.places, strict=True)
    )
    missed = f"; {cause.missed} of them missed the limit" if cause.missed else ""
    remedy = "Find out what changed between them. If it was a repair, import only the later results."
    return Words(f"{cause.count} readings disagree, from {worst} to {best}{missed}", remedy)


def of_unjudged(note: NotJudged) -> str:
    more = len(note.metrics) - _MOST_METRICS_NAMED
    names = ", ".join(note.metrics[:_MOST_METRICS_NAMED]) + f" and {more:,} more" * (more > 0)
    match note.why:
        case "no_direction":
            return f"not judged, since it is not known whether higher or lower is better: {names}"
        case "unnamed_partners":
            return f"not judged, since several nodes ran it together and the file does not say which: {names}"
        case "few_peers":
            return f"only the tool's own verdict counts where these are missing or have too few peers: {names}"

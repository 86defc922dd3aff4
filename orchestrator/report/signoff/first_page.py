"""The page that buyer and vendor sign. Each part has a bounded length, so that the signatures stay on it."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.model.cluster import Cluster
from orchestrator.report.capacity import Capacity, capacity
from orchestrator.report.lists import held_back
from orchestrator.report.signoff.exceptions import exceptions
from orchestrator.report.signoff.view import SignoffView
from orchestrator.util import text

LONGEST_PARTY = 80
COUNT_HEADERS = ("", "In all", "Accepted, usable", "Accepted, held back", "Rejected", "Open")
EXCEPTION_HEADERS = ("Status", "How many", "Which", "Why")
_LONGEST_NAME = 40


@dataclass(frozen=True)
class FirstPage:
    """All of the page as plain text."""

    title: str
    verdict: str
    result: str
    parties: dict[str, str]
    """By role. One that the notes do not give is empty, to be filled in by hand."""
    counts: list[tuple[str, ...]]
    terms: list[str]
    exceptions: list[tuple[str, ...]]
    records: str
    """The sentence that leads to `sha256`."""
    sha256: str


def first_page(view: SignoffView) -> FirstPage:
    report = view.report
    return FirstPage(
        title="Acceptance sign-off" + (f": {text.shortened(report.cluster, _LONGEST_NAME)}" if report.cluster else ""),
        verdict=report.verdict,
        result=_result(view),
        parties={role.capitalize(): text.shortened(name or "", LONGEST_PARTY) for role, name in report.parties},
        counts=list(_counts(view)),
        terms=list(_terms(view)),
        exceptions=[row.cells for row in exceptions(view)],
        records=(
            "The parties confirm this page, with annexes A to D, as the result of the tests. It rests on the "
            f"{'record' if len(report.runs) == 1 else 'records'} of {text.plural(len(report.runs), 'run')}, "
            "with this SHA-256 fingerprint (annex D):"
        ),
        sha256=report.records_sha256,
    )


def usable(view: SignoffView) -> Capacity:
    return capacity(view, view.signoff.terms.cluster.gpus_per_node)


def _result(view: SignoffView) -> str:
    report, accepted = view.report, len(view.named("pass"))
    nodes = f"{accepted:,} of {text.plural(len(report.nodes), 'node')} accepted"
    gpus = usable(view)
    waived = ", with waivers" * (report.verdict == "pass" and bool(view.waived))
    return nodes + f", {gpus.sentence}" * (gpus.noun == "GPU") + waived


def _counts(view: SignoffView) -> Iterator[tuple[str, ...]]:
    held, failed, inconclusive = len(held_back(view)), len(view.named("fail")), len(view.named("inconclusive"))
    nodes, gpus = Capacity("node", len(view.named("pass")) - held, held, failed, inconclusive), usable(view)
    for label, row in (("Nodes", nodes), *[("GPUs", gpus)] * (gpus.noun == "GPU")):
        counts = row.total, row.usable, row.held_back, row.failed, row.inconclusive + row.untested
        yield label, *(f"{count:,}" for count in counts)


def _terms(view: SignoffView) -> Iterator[str]:
    report = view.report
    if stated := _stated(view.signoff.terms.cluster):
        *others, last = stated
        yield f"Each node must have {', '.join(others)}{' and ' * bool(others)}{last}."
    tests = text.plural(len({view.as_written(job.name) for job in report.jobs}), "test")
    changed = ", as changed for these runs" * bool(report.overrides)
    suites = text.shortened(report.suite, _LONGEST_NAME)
    yield f"Each node must pass {tests} ({suites}{changed}), at the strictest limits of any run (annex C)."
    yield (
        "An accepted node met every check that applies and is not waived. It is held back if a failed link or rack "
        "cuts it off. A rejected node has a failure that no later run cleared. An open node lacks a clear result."
    )
    if untested := usable(view).untested:
        yield f"The open GPUs include {untested:,} of accepted nodes, which were not tested."
    days = " to ".join(dict.fromkeys(run.started[:10] for run in (report.runs[0], report.runs[-1])))
    load = f", with {text.number(report.node_hours)} node-hours under load" * bool(report.node_hours)
    yield f"The runs are dated {days}, and were made on {view.ran_on}{load}."


def _stated(cluster: Cluster) -> list[str]:
    """The main expectations of the cluster file. Annex C has them all."""
    model = f"{text.shortened(cluster.gpu, _LONGEST_NAME)} GPU" if cluster.gpu else "GPU"
    stated = [text.plural(cluster.gpus_per_node, model)] if cluster.gpus_per_node else [f"{model}s"] * bool(cluster.gpu)
    if cluster.infiniband and cluster.infiniband.active_ports:
        stated.append(text.plural(cluster.infiniband.active_ports, "active network port"))
    if cluster.network_gbps:
        stated.append(f"a network of {text.number(cluster.network_gbps)} Gb/s")
    return stated + ["the stated versions of software"] * bool(cluster.versions)

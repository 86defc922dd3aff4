"""The page of a failed link or rack: what the network's vendor is sent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from orchestrator.evidence.observations import Observation
from orchestrator.report.markdown import bullets, joined
from orchestrator.report.model import LinkFinding, RackFinding
from orchestrator.report.node_page import described, how_to_repeat
from orchestrator.report.outcome import Outcome
from orchestrator.report.shortfalls import MISSES, shortfalls
from orchestrator.report.tables import escaped, markdown_table
from orchestrator.report.view import View
from orchestrator.util import hosts, text

_MOST_ROWS = 16


def pages(view: Outcome) -> dict[PurePath, list[LinkFinding]]:
    """By the path of each page in a run folder, its findings."""
    found = defaultdict(list)
    for fault in (*view.report.links, *view.report.racks):
        is_rack = isinstance(fault, RackFinding)
        name = text.file_name(fault.name if is_rack else "--".join(fault.nodes))
        found[PurePath("racks" if is_rack else "links", f"{name}.md")].append(fault)
    return found


def render(faults: Sequence[tuple[LinkFinding, View]]) -> str:
    """The page of one link or rack, from its findings, each with the run that made it."""
    first, view = faults[0]
    blocks = [
        f"# {first.noun.capitalize()} {escaped(first.name)}: FAIL" + (f" ({view.partial})" if view.partial else ""),
        f"**{escaped(first.gist.cause)}.** The fault lies in what these nodes share, and not in one of them.",
        markdown_table(("node", "address", "switches above it", "active ports"), _members(view, first.nodes)),
    ]
    by_job = defaultdict(list)
    for fault, run in faults:
        by_job[fault.check, run].append(fault)
    for (job, run), own in by_job.items():
        blocks += [f"## {escaped(str(job))}", escaped(run.byline) + ".", bullets(run.caveats)]
        blocks += [*(described("fail", fault) for fault in own), *_trials(run, own[0])]
    return joined(blocks)


def _members(view: View, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for name in names:
        node, above = view.evidence.nodes[name], view.evidence.site.topology.above(name)
        yield name, node.address or "-", ", ".join(above) or "-", ", ".join(node.rdma_ports) or node.interface or "-"


def _trials(view: View, fault: LinkFinding) -> Iterator[str]:
    """The trials that are like the bad one, and for comparison those of the same nodes that took another way."""
    members, job = set(fault.nodes), str(fault.job)
    own = [observation for observation in view.observations[job] if not members.isdisjoint(observation.nodes)]
    bad = next(
        observation
        for observation in own
        if observation.trial.id == fault.trial and fault.device in (None, observation.device)
    )
    own = [observation for observation in own if observation.device == bad.device]
    is_inside = members.issuperset(bad.nodes)
    metric = fault.metric or next(iter(view.main_metrics(job)), "")
    for title, inside in (("Over this path", is_inside), ("The same nodes over other paths", not is_inside)):
        alike = [observation for observation in own if members.issuperset(observation.nodes) == inside]
        if rows := [_row(view, observation, metric) for observation in alike]:
            more = f", the last {_MOST_ROWS} of {len(rows)}" if len(rows) > _MOST_ROWS else ""
            yield f"{title}{'' if bad.device is None else f', on rail {bad.device}'}{more}:"
            yield markdown_table(("trial", "purpose", "nodes", "status", metric), rows[-_MOST_ROWS:])
    yield from how_to_repeat(view, fault, bad)


def _row(view: View, observation: Observation, metric: str) -> tuple[str, ...]:
    value = text.number(observation.metrics[metric]) if metric in observation.metrics else "-"
    found = shortfalls(view)
    status = found.of(observation) or observation.status
    if metric in observation.metrics and view.misses(observation, metric) and not found.is_void(observation):
        status = MISSES if status in (MISSES, observation.status) else f"{MISSES}: {status}"
    return (
        str(observation.trial.id),
        observation.trial.purpose + ", at rest" * observation.trial.at_rest,
        hosts.fold(observation.nodes),
        status,
        value,
    )

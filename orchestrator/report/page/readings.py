"""The one reading that stands for each group of a job in the page's charts and tables."""

from collections import defaultdict

from orchestrator.evidence.counting import measured
from orchestrator.evidence.observations import GroupId, Observation
from orchestrator.report.charts import Point, rounded
from orchestrator.report.shortfalls import PASSING, shortfalls
from orchestrator.report.view import View
from orchestrator.util import hosts, text


def typical_readings(view: View, job: str, metric: str) -> list[Observation]:
    """Returns one reading for each group, the worst first.

    That is the middle one of the group's readings, so a hiccup that a retest cleared does not show as a slow node.
    Where a finding quotes one of them, it is that one, so that the chart agrees with the finding.
    """
    quoted = {
        (node.name, finding.value)
        for node in view.report.nodes
        for finding in node.findings
        if (finding.job, finding.metric) == (job, metric)
    }
    by_group: dict[GroupId, list[Observation]] = defaultdict(list)
    for observation in measured(view.jobs[job], view.observations[job]):
        # A CPU retest has the machine to itself, so it is faster than the readings around it.
        if metric in observation.metrics and not observation.trial.alone:
            by_group[observation.group].append(observation)
    sign = 1 if view.jobs[job].metrics[metric].better == "higher" else -1

    def merit(observation: Observation) -> float:
        return sign * observation.metrics[metric]

    chosen = []
    for group, own in by_group.items():
        own.sort(key=merit)
        in_a_finding = (reading for reading in own if (group.nodes[0], reading.metrics[metric]) in quoted)
        chosen.append(next(in_a_finding, own[len(own) // 2]))
    return sorted(chosen, key=merit)


def worst_devices(worst_first: list[Observation]) -> list[Observation]:
    """Keeps the worst device of each node, or the worst rail of each pair."""
    kept: dict[tuple[str, ...], Observation] = {}
    for observation in worst_first:
        kept.setdefault(observation.nodes, observation)
    return list(kept.values())


def name_of(view: View, observation: Observation) -> str:
    nodes = observation.nodes
    name = text.shortened(" + ".join(nodes) if len(nodes) <= 2 else hosts.fold(nodes), 60)
    if observation.device is None:
        return name
    noun = "rail" if len(nodes) > 1 else "GPU" if view.evidence.nodes[nodes[0]].gpus else "device"
    return f"{name}, {noun} {observation.device}"


def node_of(view: View, observation: Observation) -> str | None:
    """The node of a group that a reader would look at first: one that did not pass the job, if there is one."""
    job = observation.trial.job
    # In a retest, a node may only be the partner in a job, and then has no result in it.
    judged = [name for name in observation.nodes if name in view.nodes and job in view.nodes[name].jobs]
    return min(judged, key=lambda name: (view.nodes[name].jobs[job] in PASSING, not view.fabric[name]), default=None)


def point_of(view: View, observation: Observation, metric: str) -> Point:
    value, node = observation.metrics[metric], node_of(view, observation)
    label = f"{name_of(view, observation)}: {text.quantity(metric, value)}"
    misses = view.misses(observation, metric)
    if misses:
        status = view.nodes[node].jobs[observation.trial.job] if node else "pass"
        label += f" ({shortfalls(view).of(observation, status) or 'misses the limit'})"
    return Point(rounded(value), text.printable(label), node and text.printable(node), misses)

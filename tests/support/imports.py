"""Imports files as `orchestrator import` does, without a process of its own."""

from orchestrator.evidence.run import Evidence
from orchestrator.importers import names, readers
from orchestrator.importers.run import as_events
from orchestrator.model.cluster import Cluster
from orchestrator.report.view import View


def imported(*paths, collective=None, hosts=(), baseline=None, **cluster):
    described = Cluster(**cluster)
    values = names.matched(readers.read(paths, collective, hosts), hosts, described)
    return View(Evidence.replay(as_events(values, 10, described, baseline and (baseline.evidence, "earlier"))))


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def from_texts(folder, *texts, **options):
    """Each text is a file of its own, named by its place: 1.log, 2.log."""
    return imported(*(saved(folder, text, f"{n}.log") for n, text in enumerate(texts, 1)), **options)


def csv_of(rows, job="gemm"):
    """Each row is (nodes, value), or (nodes, device, value)."""
    lines = (f"{nodes},{''.join(map(str, device))},{job},speed,{value},higher\n" for nodes, *device, value in rows)
    return "nodes,device,job,metric,value,better\n" + "".join(lines)


def standing(view):
    """The severities and kinds of what stands against each node that has a finding or a warning."""
    found = {name: {f"{f.severity} {f.kind}" for f in (*n.findings, *n.warnings)} for name, n in view.nodes.items()}
    return {name: ", ".join(sorted(own)) for name, own in found.items() if own}


def readings(view, node):
    return [value for one, _ in view.attempts[node] for value in one.metrics.values()]

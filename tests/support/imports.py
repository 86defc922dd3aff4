"""Imports files as `orchestrator import` does, without a process of its own."""

from orchestrator.core.plan import Cluster
from orchestrator.importers import run as importer
from orchestrator.policy.evidence import Evidence
from orchestrator.report.view import View


def imported(*paths, collective=None, hosts=None):
    return View(Evidence.replay(importer.as_events(importer.read(paths, collective, hosts), 10, Cluster(), ["file"])))


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name

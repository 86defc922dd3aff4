"""Which checks a sign-off waives, and for which nodes."""

from collections.abc import Sequence

from orchestrator.history.job_checks import JobCheck
from orchestrator.history.judged import JudgedRun
from orchestrator.model.cluster import Cluster
from orchestrator.model.notes import Notes
from orchestrator.verdict.checks import IN_THE_CLUSTER_FILE, CheckKey


class Waivers:
    """The waivers of the notes and of the signed cluster file. Without that file, those that every run's file has."""

    def __init__(
        self, runs: Sequence[JudgedRun], jobs: Sequence[JobCheck], signed: Cluster | None, notes: Notes
    ) -> None:
        self._jobs = {check.key: check for check in jobs}
        self._spellings = {check.key: check.spellings for check in jobs}
        self._signed = signed
        self._noted = [(set(waiver.node), waiver) for waiver in notes.waivers]
        live = [run for run in runs if not run.evidence.is_imported]
        self._read_health = [run for run in live if not run.evidence.on_cpu] or live

    def of(self, node: str, key: CheckKey) -> str | None:
        """The reason, if the check is waived."""
        for nodes, waiver in self._noted:
            if node in nodes and self._means(waiver.check, key):
                return waiver.reason
        if key.kind == "expectation":
            return None
        runs = self._jobs[key].asked_by if key in self._jobs else self._read_health
        files = [self._signed] if self._signed else [run.evidence.plan.cluster for run in runs]
        is_waived = files and all(any(self._means(name, key) for name in file.waive) for file in files)
        return IN_THE_CLUSTER_FILE if is_waived else None

    def _means(self, name: str, key: CheckKey) -> bool:
        return name in self._spellings[key] if key in self._jobs else name == key.name

"""Each node's checks in one run, with the reason for each that is open."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

from orchestrator.evidence.observations import GroupId
from orchestrator.evidence.reasons import Reason
from orchestrator.evidence.run import Evidence
from orchestrator.verdict.causes import Absent, NotRun, Unusable
from orchestrator.verdict.checks import (
    PRESENCE,
    Check,
    CheckKey,
    JobStatus,
    Measured,
    excused,
    has_measured_anything,
    job_status,
    key_of,
    settled,
)
from orchestrator.verdict.findings import Assessment, Finding
from orchestrator.verdict.health.expectations import hardware_checks

WaiverOf = Callable[[CheckKey], str | None]


class Tally:
    """Sorts a node's findings into its checks."""

    def __init__(self, evidence: Evidence, jobs: Mapping[str, Assessment], waiver_of: WaiverOf) -> None:
        self._evidence = evidence
        self._jobs = jobs
        self._waiver_of = waiver_of
        self._available = evidence.available
        self._idle = {job.name: evidence.idle_in(job) for job in evidence.plan.jobs}
        self._groups_in = cache(lambda job: {observation.group for observation in evidence.observations[job]})

    def of(self, name: str, findings: list[Finding]) -> tuple[list[Finding], list[Check], dict[str, JobStatus]]:
        """The findings, with waivers applied and a reason added for what is open; the checks; each job's status."""
        findings = [excused(finding, self._waiver_of(key_of(finding))) for finding in findings]
        measured = self._measured(name)
        own = self._by_check(findings, measured)
        checks = {key: settled(key, measured.get(key, "no"), own[key], self._waiver_of(key)) for key in own}
        jobs = {key.name: job_status(check, own[key]) for key, check in checks.items() if key.kind == "job"}
        gaps = self._gaps(name, list(checks.values()), findings, jobs)
        if any(key_of(gap) == PRESENCE for gap in gaps):
            checks[PRESENCE] = Check(PRESENCE, "open")
        return findings + gaps, list(checks.values()), jobs

    def _measured(self, name: str) -> dict[CheckKey, Measured]:
        measured: dict[CheckKey, Measured] = {PRESENCE: "yes" if name in self._evidence.nodes else "no"}
        measured |= hardware_checks(self._evidence, name)
        for job, result in self._jobs.items():
            if name in result.cleared:
                measured[CheckKey("job", job)] = "yes"
            elif name not in self._idle[job]:
                measured[CheckKey("job", job)] = "not_applicable" if name in result.not_applicable else "no"
        return measured

    def _by_check(
        self, findings: list[Finding], measured: Mapping[CheckKey, Measured]
    ) -> dict[CheckKey, list[Finding]]:
        """The findings of each check. A fault of the hardware also counts against the jobs that read its health."""
        own: dict[CheckKey, list[Finding]] = defaultdict(list, {key: [] for key in measured})
        readers = [CheckKey("job", job.name) for job in self._evidence.plan.jobs if job.only_reads_health]
        for finding in findings:
            key, stands = key_of(finding), finding.severity != "warning"
            if stands or finding.waiver or key in own:
                own[key].append(finding)
            if stands and finding.is_about_hardware:
                for reader in filter(own.__contains__, readers):
                    own[reader].append(finding)
        return own

    def _gaps(
        self, name: str, checks: list[Check], findings: list[Finding], jobs: Mapping[str, JobStatus]
    ) -> list[Finding]:
        """Findings that say why checks are open, where no other does. A failed or lost node gets none."""
        if any(check.state == "failed" for check in checks) or name in self._evidence.lost:
            return []
        if missing := tuple(job for job, status in jobs.items() if status == "not_run"):
            return self._why_not_run(name, missing)
        if self._evidence.unusable.get(name) is Reason.DEVICES_CHANGED:
            return [Finding("inconclusive", Unusable(Reason.DEVICES_CHANGED))]  # Its readings are of other hardware.
        if "inconclusive" not in jobs.values() and not has_measured_anything(checks, findings):
            return [Finding("inconclusive", NotRun("none_judged" if self._evidence.is_imported else "nothing_applies"))]
        if any(finding.severity != "warning" for finding in findings):
            return []
        # What is left is the node's health after the jobs, which an unfinished run has yet to read.
        unread = tuple(check.key.name for check in checks if check.state == "open")
        return self._why_not_run(name, unread) if unread else []

    def _why_not_run(self, name: str, missing: tuple[str, ...]) -> list[Finding]:
        evidence = self._evidence
        if name in evidence.unusable:
            return [Finding("inconclusive", Unusable(evidence.unusable[name]))]
        if evidence.fleet and name not in self._available and not evidence.is_imported:
            return [Finding("inconclusive", Absent(evidence.fleet.unreached.get(name)))]
        if not evidence.complete:
            return [Finding("inconclusive", NotRun("running" if evidence.is_running else "run_ended", missing))]
        if evidence.is_imported:
            return [
                Finding("inconclusive", NotRun("not_imported", devices=self._devices_without_results(job, name)), job)
                for job in missing
            ]
        is_alone = len(evidence.nodes.keys() - evidence.unusable.keys()) < 2
        return [Finding("inconclusive", NotRun("no_partner" if is_alone else "no_group"), job) for job in missing]

    def _devices_without_results(self, job: str, name: str) -> tuple[int, ...]:
        """The node's devices that have no result in the job. Empty if none of them has one."""
        node = self._evidence.nodes.get(name)
        every = [device.index for device in node.devices] if node else []
        found = tuple(index for index in every if GroupId((name,), index) not in self._groups_in(job))
        return found if len(found) < len(every) else ()

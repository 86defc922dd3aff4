"""Adds up what the snapshot, the load and the earlier checks show."""

import time
from collections.abc import Iterator

from orchestrator.check import wording
from orchestrator.check.passive import judge_health
from orchestrator.check.result import Activity, Result
from orchestrator.check.standing import Standing
from orchestrator.check.subject import Subject
from orchestrator.hardware.health.source import HardwareFault, Period
from orchestrator.model.health import Health
from orchestrator.model.severity import verdict_of
from orchestrator.report import model
from orchestrator.report.leads import lead_of
from orchestrator.report.lists import with_evidence_among
from orchestrator.report.outcome import minute, moment
from orchestrator.report.wording import of_detail
from orchestrator.verdict.checks import Check, CheckKey, excused, key_of, settled, waiver_of_cluster
from orchestrator.verdict.findings import Finding


class Conclusion:
    """One check's findings. `standing` has those that the next check must be told of."""

    def __init__(
        self, subject: Subject, reference: Health, activity: Activity, earlier: list[Standing], period: Period
    ) -> None:
        self._subject, self._activity, self._period, self._time = subject, activity, period, time.time()
        self._passive = judge_health(subject, reference)
        of_health = (excused(one, waiver_of_cluster(subject.cluster, key_of(one))) for one in self._passive.findings)
        found = [*of_health, *activity.findings]
        lasting = {self._key(one): self._to_stand(one) for one in found if _must_stand(one)}
        held = [one for one in earlier if one.holds(subject.health, activity.passed)]
        self._recalled = [one for one in held if one.key not in lasting]
        # The log's own line is an old one by now, and would only repeat the failure as a warning.
        self._found = [one for one in found if all(self._key(one) != other.key for other in self._recalled)]
        self.standing = [*self._recalled, *lasting.values()]

    def result(self, memory_troubles: list[str]) -> Result:
        subject, activity, checks = self._subject, self._activity, self._checks()
        findings = [
            *map(wording.of_the_memory, memory_troubles),
            *activity.left_undone,
            *(one.recalled for one in self._recalled),
        ]
        findings += [self._in_words(one, self._period) for one in self._found]
        if all(one.severity == "warning" for one in findings):
            findings += self._why_no_pass(checks)
        result = Result(
            name=subject.node.name,
            verdict=verdict_of(one.severity for one in findings),
            warnings=[one for one in findings if one.severity == "warning"],
            findings=sorted((one for one in findings if one.severity != "warning"), key=lambda one: one.precedence),
            checks=list(map(model.CheckReport.of, checks)),
            jobs=activity.statuses | {str(one.finding.job): "fail" for one in self._recalled if one.finding.job},
            not_applicable=activity.not_applicable,
            not_checked={source: of_detail(why) for source, why in self._passive.not_checked.items()},
            inventory=subject.node,
            time=round(self._time, 3),
            drain=None,
            measurements=activity.measurements,
            memory_troubles=memory_troubles,
        )
        return result.model_copy(update={"drain": self._reason_to_drain(result)})

    def _checks(self) -> list[Check]:
        checks = {check.key: check for check in self._activity.checks}
        of_health = [one for one in self._found if one.is_about_hardware]
        for key in dict.fromkeys([*self._passive.measured, *(key_of(f) for f in of_health if f.severity != "warning")]):
            own, waiver = (
                [one for one in of_health if key_of(one) == key],
                waiver_of_cluster(self._subject.cluster, key),
            )
            checks[key] = settled(key, self._passive.measured.get(key, "no"), own, waiver)
        for job in (one.finding.job for one in self._recalled):
            key = CheckKey("job", job) if job else CheckKey("health", "kernel_log")
            checks[key] = Check(key, "failed")
        return list(checks.values())

    def _why_no_pass(self, checks: list[Check]) -> Iterator[model.Finding]:
        """Where no other finding says why. A machine without GPUs needs no one source, and cannot pass on none."""
        if not any(check.key.kind == "health" and check.state == "met" for check in checks):
            why = "".join(f": {of_detail(why)}" for part, why in self._passive.not_checked.items() if part == "host")
            remedy = "Check that --root holds the host's sys, proc and dev."
            yield wording.of_the_check("inconclusive", "not_checked", f"no health source was read{why}", remedy)
        elif unmet := [check.key.name for check in checks if check.state == "open"]:
            message, remedy = f"nothing that was read confirms {', '.join(unmet)}", "Make the GPUs' library readable."
            yield wording.of_the_check("inconclusive", "not_checked", message, remedy)

    def _reason_to_drain(self, result: Result) -> str | None:
        """By the rule of a run's `drain` list, less the doubts that a run would have waited out."""
        passing = ("limit", "nvlink") if self._subject.has_just_started else ("limit",)
        findings = [one for one in result.findings if one.severity == "fail" or one.kind not in passing]
        accused = with_evidence_among([result.model_copy(update={"findings": findings})], {}, is_imported=False)
        return lead_of(accused[0]).reason if accused else None

    def _in_words(self, finding: Finding, period: Period) -> model.Finding:
        return wording.in_words(finding, self._subject.node, self._activity.jobs.get(finding.job or ""), period)

    def _key(self, finding: Finding) -> str:
        if isinstance(cause := finding.cause, HardwareFault):
            return f"{type(cause).__name__} {cause.part} {cause.code}"
        device = self._subject.node.device(finding.device)
        return f"{finding.kind} {finding.job} {finding.metric} {device.uuid if device else finding.device}"

    def _to_stand(self, finding: Finding) -> Standing:
        worded, boot_id = self._in_words(finding, wording.RECALLED), self._subject.health.boot_id
        return Standing(
            key=self._key(finding),
            boot_id=boot_id,
            found_at=f"{minute(moment(self._time))} UTC",
            finding=worded,
            gist=worded.gist,
        )


def _must_stand(finding: Finding) -> bool:
    return finding.severity == "fail" and (finding.source == "kernel_log" or finding.job is not None)

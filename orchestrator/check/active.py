"""`--active`: a run's engine and verdicts on this machine's idle devices. It retests a bad reading as a run does."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from orchestrator.check import wording
from orchestrator.check.executor import CutShort, InUse, LocalExecutor, OutOfTime
from orchestrator.check.idle import Gpus
from orchestrator.check.jobs import beside_other_work, short_jobs
from orchestrator.check.result import Activity, Measurement
from orchestrator.check.subject import Subject
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.hardware import host
from orchestrator.hardware.health.gpu_links import are_still_training
from orchestrator.hardware.inventory import placed
from orchestrator.model.events import RunEnded
from orchestrator.model.fleet import DeviceInfo
from orchestrator.model.severity import Severity
from orchestrator.report.model import Finding
from orchestrator.report.wording import of_detail
from orchestrator.util import hosts
from orchestrator.verdict.causes import Kind
from orchestrator.verdict.checks import Check, CheckKey
from orchestrator.verdict.judge import judge

_CPU_RANKS = 2


def load_devices(subject: Subject, root: Path, deadline: float) -> Activity:
    jobs = short_jobs(on_gpus=subject.on_gpus)
    activity = Activity(
        jobs={job.name: job for job in jobs},
        checks=[Check(CheckKey("job", job.name), "open") for job in jobs],
        statuses={job.name: "not_run" for job in jobs},
    )
    try:
        if subject.on_gpus:
            _load_gpus(subject, root, deadline, activity)
        else:
            ranks = [DeviceInfo(index=index, name=host.cpu_name(), threads=1) for index in range(_CPU_RANKS)]
            _run(_evidence(subject, ranks, activity), [], deadline, lambda ours: None, activity)
            activity.passed = {(job, None) for job in _met(activity)}
    except (CutShort, OSError) as error:  # A full disk must not cost the verdict on the machine's health.
        activity.left_undone.append(_of_cut_short(error, activity))
    return activity


def _load_gpus(subject: Subject, root: Path, deadline: float, activity: Activity) -> None:
    if not (subject.health.gpus and subject.node.devices):
        raise CutShort("no library lists a GPU")
    if subject.has_just_started and are_still_training(subject.health, subject.cluster):
        raise CutShort("the NVLinks are not up yet")
    gpus = Gpus(subject, root, deadline)
    idle, left_alone = gpus.choose()
    if left_alone:
        activity.left_undone.append(_of_left_alone(left_alone, "warning" if idle else "inconclusive"))
    if not idle:
        return
    in_full = dict(activity.jobs)
    if left_alone:
        activity.jobs = {name: beside_other_work(job) for name, job in in_full.items()}
    if len(idle) == 1:
        activity.jobs = {name: job for name, job in activity.jobs.items() if job.layout.per_device}
        activity.not_applicable = dict.fromkeys(in_full.keys() - activity.jobs.keys(), "it needs two idle GPUs")
    devices = [device for _, device in idle]
    devices = placed(devices, [host.numa_of(device.pci, root / "sys/bus/pci/devices") for device in devices])
    visible = [gpu_id for gpu_id, _ in idle]
    _run(_evidence(subject, devices, activity), visible, deadline, partial(gpus.guard, devices), activity)
    covered = [device.uuid for device in devices] + ([] if left_alone else [None])
    activity.passed = {(job, uuid) for job in _met(activity) if activity.jobs[job] == in_full[job] for uuid in covered}


def _evidence(subject: Subject, devices: list[DeviceInfo], activity: Activity) -> Evidence:
    node = subject.node.model_copy(update={"devices": devices, "address": "127.0.0.1"})
    return subject._replace(node=node).evidence(list(activity.jobs.values()), time.time())


def _run(
    evidence: Evidence, visible: list[str], deadline: float, guard: Callable[[int], None], activity: Activity
) -> None:
    """Fills in the activity, also with what was found before the trials were cut short."""
    engine = Engine(evidence, record=lambda event: None)
    with tempfile.TemporaryDirectory(prefix="orchestrator-check-", ignore_cleanup_errors=True) as scratch:
        executor, is_complete = LocalExecutor(evidence, visible, Path(scratch), deadline, guard), False
        try:
            engine.run(executor)
            is_complete = True
        finally:
            executor.close()
            engine.emit(RunEnded(time=time.time(), complete=is_complete))
            activity.versions = executor.versions
            _take_verdicts(evidence, activity)


def _take_verdicts(evidence: Evidence, activity: Activity) -> None:
    judgement = judge(evidence)
    ((name, node),) = judgement.nodes.items()
    # The check judges the machine's health itself, and on all of its GPUs.
    activity.findings = [finding for finding in node.findings if finding.job and finding.kind != "not_run"]
    activity.checks = [check for check in node.checks if check.key.kind == "job"]
    activity.checks += [Check(CheckKey("job", job), "not_applicable") for job in activity.not_applicable]
    activity.statuses = node.jobs | dict.fromkeys(activity.not_applicable, "not_applicable")
    for job, assessment in judgement.jobs.items():
        if name in assessment.not_applicable:
            activity.not_applicable[job] = of_detail(assessment.not_applicable[name])
        completed = (one for one in evidence.observations[job] if one.metrics)
        activity.measurements += [Measurement(job=job, device=one.device, metrics=one.metrics) for one in completed]


def _met(activity: Activity) -> list[str]:
    return [check.key.name for check in activity.checks if check.state == "met"]


def _of_left_alone(reasons: dict[int, str], severity: Severity) -> Finding:
    by_reason = defaultdict(list)
    for index, why in reasons.items():
        by_reason[why].append(str(index))
    named = ", ".join(
        f"GPU{'s' * (len(gpus) > 1)} {hosts.fold(gpus).strip('[]')} ({why})" for why, gpus in by_reason.items()
    )
    if severity == "warning":
        message = f"left alone: {named}; so the links, which they may share, were held to no floor"
    else:
        message = f"no GPU is idle; left alone: {named}"
    return wording.of_the_check(severity, "busy", message, "Check again when they are free.")


def _of_cut_short(error: Exception, activity: Activity) -> Finding:
    jobs = ", ".join(check.key.name for check in activity.checks if check.state == "open") or "its retests"
    if isinstance(error, OutOfTime):
        remedy = "Check again, or test the node with `orchestrator run quick`."
        return wording.of_the_check("inconclusive", "not_run", f"--active ran out of time for {jobs}", remedy)
    kind: Kind = "busy" if isinstance(error, InUse) else "setup"
    return wording.of_the_check("inconclusive", kind, f"--active could not run {jobs}: {error}")

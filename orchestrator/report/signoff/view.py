"""A sign-off, as every renderer sees it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from orchestrator import __version__
from orchestrator.history.job_checks import JobCheck, JobName
from orchestrator.history.judged import Carried, JudgedRun
from orchestrator.history.latest_checkpoint import latest_times
from orchestrator.history.signoff import Signoff
from orchestrator.history.standing import Cleared, Standing
from orchestrator.model.events import FORMAT
from orchestrator.model.severity import verdict_of
from orchestrator.report import goodput, wording
from orchestrator.report.model import (
    CheckReport,
    Finding,
    Goodput,
    JobReport,
    LinkFinding,
    NotedRepair,
    NotedWaiver,
    RackFinding,
    SignedJob,
    SignedNode,
    SignedRun,
    SignoffReport,
)
from orchestrator.report.outcome import Outcome, caveats_of, minute, moment, ran_on, worded
from orchestrator.report.signoff import advice, reliability
from orchestrator.report.view import View
from orchestrator.report.wording.gists import with_part
from orchestrator.util import hosts, text
from orchestrator.verdict.causes import Untested
from orchestrator.verdict.checks import Check, JobStatus, job_status
from orchestrator.verdict.health.health import not_checked


class SignoffView(Outcome):
    """Several runs' verdicts in words."""

    report: SignoffReport

    def __init__(self, signoff: Signoff, digests: Mapping[str, str]) -> None:
        self.signoff = signoff
        self._own_view = cache(lambda run: View(run.evidence, run.name, run.judgement))
        self._strict_view = cache(
            lambda run: self._own_view(run) if run.strict is run.judgement else View(run.held, run.name, run.strict)
        )
        self._hours = {run: _node_hours(run) for run in signoff.runs}
        self.repairs = self._repairs()
        """By node, link or rack."""
        self.checks = {name: signoff.check_of[job] for job, name in signoff.job_names.items()}
        self._studies = {
            str(name): str(name._replace(job=check.job.study)) for name, check in self.checks.items() if check.job.study
        }
        super().__init__(self._report(digests))
        self.report.notes.extend(self.caveats)

    def _report(self, digests: Mapping[str, str]) -> SignoffReport:
        signoff, runs, notes = self.signoff, self.signoff.runs, self.signoff.notes
        fleets = [run.evidence.fleet for run in runs if run.evidence.fleet]
        named = (run.evidence.plan.cluster.name for run in runs)
        links, racks, of_the_run = self._network_findings()
        return SignoffReport(
            format=FORMAT,
            verdict=signoff.verdict,
            complete=not signoff.unfinished,
            suite=", ".join(dict.fromkeys(name.suite for name in self.checks)),
            skipped_jobs=[str(name) for name, check in self.checks.items() if not check.runs],
            overrides=list(dict.fromkeys(override for run in runs for override in run.evidence.plan.overrides)),
            cluster=(signoff.cluster and signoff.cluster.name) or next(filter(None, named), None),
            device=next((fleet.device for fleet in fleets if fleet.device), None),
            started=moment(runs[0].evidence.started.time),
            seconds=round(max(run.evidence.last_time for run in runs) - runs[0].evidence.started.time, 1),
            version=__version__,
            notes=[],
            nodes=[self._node(name) for name in signoff.names],
            links=links,
            racks=racks,
            findings=of_the_run,
            left_out=dict.fromkeys(hosts.ordered(signoff.known.difference(signoff.names)), "not in the cluster file"),
            jobs=[self._job(name, check) for name, check in self.checks.items()],
            goodput=list(self._goodput()),
            measurements=[],
            runs=[self._run(run, digests[run.name]) for run in runs],
            records_sha256=_fingerprint(digests[run.name] for run in runs),
            node_hours=round(sum(sum(hours.values()) for hours in self._hours.values()), 3),
            failure_bound=reliability.failure_bound(signoff),
            parties=notes.parties,
            repairs=[
                NotedRepair(nodes=repair.node, part=repair.part, at=repair.at.written, note=repair.note)
                for repair in notes.repairs
            ],
            waivers=[
                NotedWaiver(nodes=waiver.node, check=waiver.check, reason=waiver.reason) for waiver in notes.waivers
            ],
        )

    def _goodput(self) -> Iterator[Goodput]:
        for name, check in self.checks.items():
            if latest := latest_times(check):
                run, times = latest
                forecast = goodput.forecast(times, self.signoff.terms.failure_rate, len(self.signoff.names))
                yield forecast.model_copy(update={"job": str(name), "run": run.name})

    def _network_findings(self) -> tuple[list[LinkFinding], list[RackFinding], list[Finding]]:
        """Those of links, of racks, and of the run. A waived link or rack has not failed, and goes with the last."""
        links, racks, of_the_run = [], [], []
        for standing in (*self.signoff.of_the_network, *self._warnings()):
            carried, fields = standing.carried, self._worded(standing)
            if not carried.nodes or standing.finding.waiver:
                of_the_run.append(Finding(**fields))
            elif carried.rack:
                racks.append(RackFinding(**fields, nodes=list(carried.nodes), rack=carried.rack))
            else:
                links.append(LinkFinding(**fields, nodes=list(carried.nodes)))
        return links, racks, of_the_run

    def as_written(self, check: str) -> str:
        """A check's name or, for a point of a study, that study's."""
        return self._studies.get(check, check)

    def in_short(self, checks: Iterable[str]) -> str:
        """The checks' names. Several points of one study are counted, and not listed."""
        by_name = defaultdict(list)
        for check in checks:
            by_name[self.as_written(check)].append(check)
        return ", ".join(own[0] if len(own) == 1 else f"{len(own):,} points of {name}" for name, own in by_name.items())

    @property
    def cleared(self) -> list[tuple[str, list[str]]]:
        """The `repairs` of the nodes in view, and those of links and racks if all nodes are."""
        return [(part, found) for part, found in self.repairs.items() if not self.narrowed_to or part in self.nodes]

    def view_of(self, name: str | None) -> View:
        return self._own_view(next(run for run in self.signoff.runs if run.name == name))

    def _repairs(self) -> dict[str, list[str]]:
        """By part, a sentence for each job and kind of finding that was cleared."""
        by_job = {}
        for cleared in self.signoff.cleared:
            carried = cleared.carried
            if not carried.is_of_stricter_terms:
                by_job[carried.part, carried.run, carried.finding.job, carried.finding.kind] = cleared
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for cleared in by_job.values():
            found[cleared.carried.part][self._repair(cleared)] = None
        return {part: list(own) for part, own in found.items()}

    def _warnings(self) -> Iterator[Standing]:
        """The run-wide warnings of each suite's widest run, or of the last of equally wide ones."""
        widest = {run.suite: run for run in sorted(self.signoff.runs, key=lambda run: len(run.evidence.nodes))}
        found = {
            finding: run
            for run in widest.values()
            for finding in run.judgement.findings
            if finding.severity == "warning"
        }
        return (Standing(Carried(finding, run, "run")) for finding, run in found.items())

    def _worded(self, standing: Standing) -> dict[str, Any]:
        carried, run, finding = standing.carried, standing.carried.run, standing.finding
        node = run.evidence.nodes.get(carried.node) if carried.place == "node" else None
        if standing.objection and standing.objection[1] == "same_gpu":
            node = self.signoff.inventory.nodes[carried.node]
        fields = worded(finding, run.jobs.get(finding.job or ""), node)
        fields["run"] = run.name
        if name := self.signoff.job_names.get((run, finding.job or "")):
            fields |= {"suite": name.suite, "job": name.label}
        elif finding.is_a_gap and not isinstance(finding.cause, Untested):
            fields |= {"suite": run.suite, "message": f"{run.suite}: {fields['message']}"}
            fields["gist"] = fields["gist"]._replace(cause=f"{run.suite}: {fields['gist'].cause}")
        fields["topic"] += fields["message"] if finding.is_a_gap and not finding.job else ""
        fields["message"] = _in_context(fields["message"], standing)
        return fields

    def _repair(self, cleared: Cleared) -> str:
        carried = cleared.carried
        how = "the GPU was replaced by" if cleared.gpu_was_replaced else "cleared by"
        gist = self._worded(Standing(carried))["gist"]
        what = with_part(gist.part, gist.cause) if carried.place == "node" else gist.cause
        return f"{what} in {carried.run.name}; {how} {cleared.by.name}"

    def _node(self, name: str) -> SignedNode:
        signoff, node = self.signoff, self.signoff.nodes[name]
        found = [Finding(**self._worded(standing)) for standing in node.findings]
        against = [finding for finding in found if finding.severity != "warning"]
        read = (run for run in reversed(signoff.runs) if name in run.judgement.nodes and run.evidence.health.get(name))
        unread = not_checked(next(read, signoff.runs[-1]).evidence, name)
        jobs = {str(label): (check, node.checks[check.key]) for label, check in self.checks.items()}
        checks = [CheckReport.of(check) for check in node.checks.values() if check.key.kind != "job"]
        checks += [CheckReport.of(own).model_copy(update={"name": label}) for label, (_, own) in jobs.items()]
        return SignedNode(
            name=name,
            verdict=node.verdict,
            warnings=[finding for finding in found if finding.severity == "warning"],
            findings=sorted(against, key=lambda finding: finding.precedence),
            checks=checks,
            jobs={label: self._status(check, own, node.findings) for label, (check, own) in jobs.items()},
            not_applicable={
                label: wording.of_detail(check.not_applicable[name])
                for label, (check, own) in jobs.items()
                if own.state == "not_applicable"
            },
            not_checked={source: wording.of_detail(why) for source, why in unread.items()},
            inventory=signoff.inventory.nodes.get(name),
            passed_in={label: check.passes[name][-1].name for label, (check, _) in jobs.items() if check.passes[name]},
            repairs=self.repairs.get(name, []),
            node_hours=round(sum(hours.get(name, 0) for hours in self._hours.values()), 3),
        )

    def _status(self, job: JobCheck, check: Check, against: list[Standing]) -> JobStatus:
        """A node's status in a job. As in a run, a fault of the hardware shows in the jobs that read its health."""
        of_hardware = [
            standing.finding for standing in against if standing.finding.is_about_hardware and job.job.only_reads_health
        ]
        if (verdict := verdict_of(finding.severity for finding in of_hardware)) != "pass":
            return verdict
        own = (standing.finding for standing in against if self.signoff.key_of(standing.carried) == job.key)
        return job_status(check, [finding for finding in own if not finding.is_a_gap])

    def measured_in(self, check: JobCheck) -> tuple[View, str] | None:
        """The first run that measured a check, as the sign-off judges it, and that run's name for the job."""
        return next(((self._strict_view(run), job) for run, job in check.runs.items()), None)

    def _job(self, name: JobName, check: JobCheck) -> SignedJob:
        job = self.signoff.terms.jobs[check]
        fields: dict[str, Any] = dict.fromkeys(JobReport.model_fields) | {"limits": [], "networks": []}
        if found := self.measured_in(check):
            view, own_name = found
            fields |= dict(next(reported for reported in view.report.jobs if reported.name == own_name))
        fields |= {"name": str(name), "workload": job.workload, "scope": job.scope, "accept": job.rules}
        fields |= {"params": job.params, "study": job.study, "point": job.point}
        return SignedJob(**fields, defined_by=check.defined_by.name)

    def _run(self, run: JudgedRun, sha256: str) -> SignedRun:
        return SignedRun(
            run=run.name,
            suite=run.suite,
            started=moment(run.evidence.started.time),
            complete=run.evidence.complete,
            nodes=len(run.evidence.names),
            node_hours=round(sum(self._hours[run].values()), 3),
            sha256=sha256,
            version=run.evidence.started.version,
        )

    @property
    def caveats(self) -> list[str]:
        notes = list(self.waived)
        for run in self.signoff.runs:
            evidence = run.evidence
            notes += [f"{run.name}: {caveat}" for caveat in caveats_of(evidence.plan)]
            if not evidence.complete:
                notes.append(f"{run.name} is {'still running' if evidence.is_running else 'incomplete'}")
        failed = (standing.carried.node for standing in self.signoff.standing if standing.carried.place == "node")
        if dropped := set(failed).difference(self.signoff.names):
            notes.append(f"{hosts.fold(dropped)} did not pass, and is left out, as the cluster file does not name it")
        return notes

    @property
    def ran_on(self) -> str:
        return ran_on(run.evidence for run in self.signoff.runs)

    @property
    def byline(self) -> str:
        report = self.report
        cluster = f" of cluster {report.cluster}" if report.cluster else ""
        when = " to ".join(dict.fromkeys(minute(run.started) for run in (report.runs[0], report.runs[-1])))
        runs, judge = text.plural(len(report.runs), "run"), f"orchestrator {report.version}"
        return f"Sign-off{cluster} from {runs} of {report.suite}, on {self.ran_on}, {when} UTC, judged by {judge}"

    @property
    def next_steps(self) -> list[tuple[str, str]]:
        return advice.next_steps(self.signoff, list(self.nodes))


def _in_context(message: str, standing: Standing) -> str:
    """A finding's message, with what only the sign-off knows of it."""
    carried, is_waived = standing.carried, standing.finding.waiver
    if is_waived and carried.place in ("link", "rack"):
        message = f"{carried.part}: {message}"
    if standing.of_a_partner:
        message += "; it was only a partner in that run"
    if carried.is_of_stricter_terms:
        message += "; it met that run's own limits and expectations"
    if standing.objection and not is_waived:
        later, objection = standing.objection
        message = (
            f"{message.removesuffix('.')}. {later.name} does not clear this, since {wording.OBJECTIONS[objection]}"
        )
    return message


def _fingerprint(digests: Iterable[str]) -> str:
    """One digest for all the records, in a form that `sha256sum` and `sort` can repeat."""
    return hashlib.sha256("".join(f"{digest}\n" for digest in sorted(digests)).encode()).hexdigest()


def _node_hours(run: JudgedRun) -> dict[str, float]:
    hours: dict[str, float] = defaultdict(float)
    for job, busy in run.evidence.timeline.busy.items():
        if not run.jobs[job].only_reads_health:
            for node, seconds in busy.items():
                hours[node] += seconds / 3600
    return hours

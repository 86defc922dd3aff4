"""Wires the record, the engine and Ray together, for `run`, `resume` and a submitted job."""

import contextlib
import os
import shutil
import statistics
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from orchestrator import __version__
from orchestrator.cli import network, status
from orchestrator.cli.console import Console
from orchestrator.cli.hiding import without_secrets
from orchestrator.cli.interrupts import Interrupts
from orchestrator.config.load import misfit_of
from orchestrator.driver.engine import Engine, Executor
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.executor.target import Target, check_usable, job_has_working_dir
from orchestrator.model import events
from orchestrator.model.length import length_of
from orchestrator.model.plan import Plan
from orchestrator.model.user_code import check_same_work
from orchestrator.report.outcome import worded
from orchestrator.report.wording.gists import with_part
from orchestrator.report.wording.peaks import without_a_verdict
from orchestrator.util import clock, hosts, secrets, text
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun, HeadLost, InputError, Problem, bad_input
from orchestrator.util.files import is_a_full_disk
from orchestrator.verdict.checks import is_waived
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.forecast import unjudgeable, unreadable_sources
from orchestrator.verdict.judge import judge

Publish = Callable[[Evidence, Path, Console], int]
"""Writes and prints the reports, and returns the exit status."""


def start(plan: Plan, target: Target, folder: Path, publish: Publish) -> int:
    check_usable(target)
    is_new = not folder.exists()
    with contextlib.closing(record.Writer(folder)) as writer:
        kept = without_secrets(plan)
        if not plan.working_dir and job_has_working_dir():
            kept = kept.model_copy(update={"working_dir": os.getcwd()})  # So that `resume` knows that there was one.
        started = events.RunStarted(format=events.FORMAT, version=__version__, time=clock.now(), plan=kept)

        def discard() -> None:
            """Nothing was measured, so the same --out must work again."""
            shutil.rmtree(folder if is_new else folder / "logs", ignore_errors=True)
            writer.path.unlink(missing_ok=True)

        try:
            writer.append(started)
        except CannotRun:
            discard()
            raise bad_input("there is no room for a record", "Make room, or choose another --out.", folder) from None
        return _Drive(plan, Evidence(started), writer, publish, discard).on(target)


def resume(folder: Path, prepare: Callable[[Evidence], tuple[Plan, Target]], publish: Publish) -> int:
    with contextlib.closing(record.Writer(folder, resume=True)) as writer:
        evidence = Evidence.replay(record.replay(folder))
        if evidence.is_imported or (evidence.complete and not judge(evidence).left_waiting):
            console = Console()
            console.say("this run is complete, so nothing is run")
            return publish(evidence, folder, console)
        plan, target = prepare(evidence)
        check_same_work(evidence.plan, plan)
        check_usable(target)
        return _Drive(plan, evidence, writer, publish, lambda: None).on(target)


class _Drive:
    """One process's work on a run: it connects, measures and reports, however the run ends."""

    def __init__(
        self,
        plan: Plan,
        evidence: Evidence,
        writer: record.Writer,
        publish: Publish,
        discard: Callable[[], None],
    ) -> None:
        self._plan = plan
        self._writer = writer
        self._folder = writer.path.parent
        self._publish = publish
        self._discard = discard
        self._console = Console()
        self._convicted: set[tuple[str, str]] = set()
        self._interrupts = Interrupts()
        self._close_executor: Callable[[], None] = lambda: None
        self._engine = Engine(evidence, self._record, self._interrupts.held)

    def _record(self, event: events.Event) -> None:
        self._writer.append(event)
        self._console.observe(event)

    def on(self, target: Target) -> int:
        self._console.say(f"{self._plan.suite}: using {target.description}; recording to {self._folder}")
        # Reports come before Ray is left, since `ray job stop` kills after three seconds.
        with contextlib.ExitStack() as leaving:
            try:
                return self._attempt(target, leaving)
            except InputError as error:
                leaving.close()
                self._refuse(error)
                return status.BAD_INPUT

    def _attempt(self, target: Target, leaving: contextlib.ExitStack) -> int:
        try:
            self._interrupts.allow_one()
            with self._console.diverted(self._folder / "logs" / "driver.log"):
                self._measure(target, leaving)
            self._interrupts.ignore()
        except KeyboardInterrupt:
            self._end_early(f"interrupted; finish with: {command('resume', [str(self._folder)])}")
            return status.INTERRUPTED
        except InputError:
            raise
        except Exception as error:
            self._interrupts.ignore()
            if isinstance(error, HeadLost):
                self._end_early(f"error: {error}. Start Ray again, then: {command('resume', [str(self._folder)])}")
                self._leave_without_ray()
            if isinstance(error, OSError) and error.filename and str(self._folder) in str(error.filename):
                error = record.cannot_write(self._folder, error)
            elif is_a_full_disk(error):
                error = CannotRun(f"{error}. Make room, then: {command('resume', [str(self._folder)])}")
            if not isinstance(error, CannotRun):
                self._console.err.write(secrets.Secrets(os.environ).hide(traceback.format_exc()))
            self._end_early(f"error: {error}")
            return status.INCONCLUSIVE
        return self._report(self._engine.evidence)

    def _measure(self, target: Target, leaving: contextlib.ExitStack) -> None:
        from orchestrator.executor.connection import connected, token_warning

        leaving.enter_context(connected(target, self._plan.working_dir, self._give_up))
        self._interrupts.allow_one()  # Ray has put in a handler of its own.
        if warning := token_warning():
            self._console.say(warning)
        from orchestrator.executor.pool import Pool

        executor: Executor = Pool(self._plan, target, self._folder)
        self._close_executor = leaving.callback(executor.close)
        executor.wait_for(self._engine.evidence.available, self._console.say)
        executor.survey(self._engine.emit)
        self._check_fleet()
        self._introduce()
        self._engine.run(executor, self._console.announce, self._convict)
        self._engine.emit(events.RunEnded(time=clock.now(), complete=True))

    def _check_fleet(self) -> None:
        evidence = self._engine.evidence
        if not evidence.names:
            raise bad_input("the Ray cluster has no node with CPUs or GPUs", "Start Ray on the nodes to test.")
        for line in network.as_found(self._plan, evidence.nodes):
            self._console.say(line)
        if ranks := [len(evidence.nodes[name].devices) for name in evidence.available]:
            shape = None if evidence.last_trial else len(ranks), statistics.mode(ranks)
            untried = {job.name for job in evidence.plan.jobs if not evidence.observations[job.name]}
            misfits = (misfit_of(job, shape) for job in self._plan.jobs if job.name in untried)
            if problems := [Problem(misfit.message, misfit.remedy) for misfit in misfits if misfit]:
                raise InputError(*problems)

    def _introduce(self) -> None:
        evidence, say = self._engine.evidence, self._console.say
        self._console.expect(evidence.plan.jobs)
        if unknown := [name for name in self._plan.excluded if name not in evidence.seen]:
            say(f"--exclude names {hosts.fold(unknown)}, which is not in the Ray cluster")
        if self._plan.retest:
            needs_partners = evidence.plan.crosses_nodes
            none = "no node that passed is free to be a partner" if needs_partners else "its jobs need no partners"
            partners = f"partners: {hosts.fold(evidence.partners)}" if evidence.partners else none
            jobs = ", ".join(job.name for job in evidence.plan.jobs)
            say(f"retesting {hosts.fold(evidence.names)}; {partners}; jobs: {jobs}")
        for source, nodes in unreadable_sources(evidence).items():
            say(f"{hosts.fold(nodes)} cannot pass, since {source} cannot be read. Make it readable, or `waive` it")
        for line in without_a_verdict(unjudgeable(evidence)):
            say(line)
        if not evidence.last_trial:
            length = length_of(evidence.plan.jobs, len(evidence.available))
            say(f"expected: {length}; to follow it elsewhere: {command('status', [str(self._folder)])}")

    def _convict(self, node: str, finding: Finding | None) -> None:
        evidence = self._engine.evidence
        if finding is None:
            self._convicted = {one for one in self._convicted if one[0] != node}
            self._console.say(f"{node} no longer fails, now that more has been measured")
            return
        if is_waived(evidence, finding):
            return
        gist = worded(finding, evidence.job(finding.job) if finding.job else None, evidence.nodes.get(node))["gist"]
        if (node, gist.part) not in self._convicted:
            self._convicted.add((node, gist.part))
            self._console.say(
                f"FAIL {'partner ' * (node in evidence.partners)}{node}: {with_part(gist.part, gist.cause)}"
            )

    def _end_early(self, why: str) -> None:
        self._console.say(why)
        ended = events.RunEnded(time=clock.now(), complete=False)
        with contextlib.suppress(CannotRun):
            self._writer.append(ended)
        self._engine.evidence.add(ended)
        self._report(self._engine.evidence, said=why)

    def _report(self, evidence: Evidence, said: str = "") -> int:
        try:
            return self._publish(evidence, self._folder, self._console)
        except CannotRun as error:
            if said != f"error: {error}":  # A full disk stops both the run and its reports.
                self._console.say(f"error: {error}")
            return status.INCONCLUSIVE

    def _refuse(self, error: InputError) -> None:
        self._discard()
        self._console.err.writelines(f"error: {text.printable(str(problem))}\n" for problem in error.problems)

    def _leave_without_ray(self) -> NoReturn:
        """Ray's own shutdown would wait for its head."""
        self._close_executor()
        self._console.out.flush()
        os._exit(status.INCONCLUSIVE)

    def _give_up(self, error: InputError) -> NoReturn:
        self._refuse(error)
        os._exit(status.BAD_INPUT)

"""A run from start to end. `Session.run` is the place to begin reading."""

import contextlib
import os
import shutil
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from orchestrator import __version__
from orchestrator.config.load import misfit_of
from orchestrator.driver import user_modules
from orchestrator.driver.engine import Engine
from orchestrator.driver.listener import Listener
from orchestrator.driver.narration import Narrator
from orchestrator.driver.redaction import without_secrets
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.executor.ray_job import job_has_working_dir
from orchestrator.launch.attached import RayExecutor, executor_on
from orchestrator.launch.target import Target, check_usable
from orchestrator.model import events
from orchestrator.model.plan import Plan
from orchestrator.model.way_in import WayIn
from orchestrator.util import clock, hosts
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun, HeadLost, InputError, Problem, bad_input
from orchestrator.util.files import is_a_full_disk

Result = TypeVar("Result")
Conclude = Callable[[Evidence, Path, Listener], Result]
"""Judges a run that has ended, well or not, and writes its reports. Usually `reports.publish`."""


def start(plan: Plan, target: Target, folder: Path, listener: Listener, conclude: Conclude[Result]) -> Result:
    """Makes a new run in `folder`. If its input turns out to be bad, the folder is left as it was."""
    check_usable(target)
    with new_record(plan, folder) as (evidence, writer):
        return Session(plan, evidence, writer, listener, conclude).run(target)


@contextlib.contextmanager
def new_record(plan: Plan, folder: Path, way_in: WayIn | None = None) -> Iterator[tuple[Evidence, record.Writer]]:
    """Begins a record, and removes it again if the run turns out to have bad input."""
    is_new = not folder.exists()
    kept = without_secrets(plan)
    if not plan.working_dir and job_has_working_dir():
        kept = kept.model_copy(update={"working_dir": os.getcwd()})  # So that `resume` knows that there was one.
    started = events.RunStarted(format=events.FORMAT, version=__version__, time=clock.now(), plan=kept, way_in=way_in)
    evidence = Evidence(started)
    with contextlib.closing(record.Writer(folder)) as writer:
        try:
            _begin_record(writer, started)
            yield evidence, writer
        except InputError:
            if not record.has_trials(folder):  # Nothing was measured, so the same --out must work again.
                shutil.rmtree(folder if is_new else folder / "logs", ignore_errors=True)
                writer.path.unlink(missing_ok=True)
            raise


def _begin_record(writer: record.Writer, started: events.RunStarted) -> None:
    try:
        writer.append(started)
    except CannotRun:
        remedy = "Make room, or choose another --out."
        raise bad_input("there is no room for a record", remedy, writer.path.parent) from None


class Session(Generic[Result]):
    """One driver's work on a run, which is all of it unless the run is resumed."""

    def __init__(
        self,
        plan: Plan,
        evidence: Evidence,
        writer: record.Writer,
        listener: Listener,
        conclude: Conclude[Result],
        shown_as: Path | None = None,
    ) -> None:
        """`plan` has its secrets, and the evidence's own plan does not. On a head, `shown_as` is the user's folder."""
        self._plan = plan
        self._evidence = evidence
        self._writer = writer
        self._folder = writer.path.parent
        self._shown_as = shown_as or self._folder
        self._listener = listener
        self._conclude = conclude
        self._narrator = Narrator(evidence, listener)
        self._engine = Engine(evidence, self._record, self._recording)
        self._is_mid_event = False

    def run(self, target: Target) -> Result:
        """Connects, measures and concludes. A run that ends early is concluded too, and then its cause is raised."""
        recording = f"; recording to {self._shown_as}" if self._plan.jobs else ""
        self._listener.progress(f"{self._plan.suite}: using {target.description}{recording}")
        # A run that ends early is concluded before Ray is left, since `ray job stop` kills after three seconds.
        with contextlib.ExitStack() as on_ray:
            try:
                with self._listener.measuring(), user_modules.importable(user_modules.folder_of(self._plan)):
                    self._measure(on_ray.enter_context(executor_on(target, self._plan, self._folder)), target)
            except InputError:
                raise
            except KeyboardInterrupt:
                self._listener.progress(f"interrupted; finish with: {self._resume_command}")
                self._end_early()
                raise
            except Exception as error:
                explained = self._with_remedy(error)
                self._end_early(explained)
                if explained:
                    raise explained from None
                raise
        return self._conclude(self._evidence, self._folder, self._listener)

    def _measure(self, executor: RayExecutor, target: Target) -> None:
        if warning := executor.token_warning():
            self._listener.progress(warning)
        is_first_look = not self._evidence.fleet and not self._plan.retest
        executor.wait_for(self._evidence.available.difference(target.unreached), self._listener.progress)
        executor.survey(self._engine.emit)
        if not self._evidence.names:
            raise bad_input("the Ray cluster has no node with CPUs or GPUs", "Start Ray on the nodes to test.")
        if is_first_look and not target.way_in:
            self._check_named_nodes_are_there(target)
        if not self._plan.jobs:
            return  # `discover` wants only the inventory.
        self._narrator.describe_network()
        self._check_jobs_fit()
        self._narrator.introduce(self._shown_as)
        self._listener.begun(self._shown_as)
        self._engine.run(executor, self._narrator.announce, self._narrator.convict)
        self._engine.emit(events.RunEnded(time=clock.now(), complete=True))

    def _check_named_nodes_are_there(self, target: Target) -> None:
        """Refuses a Ray that is plainly the wrong one. Its report would say only that the nodes are absent."""
        named, found = self._plan.expected or [], list(self._evidence.nodes.values())
        is_alone = len(named) > 1 and self._plan.selected and [node.hosts_driver for node in found] == [True]
        if named and (not found or (is_alone and not target.local_nodes)):
            which = "only this machine" if found else "none"
            others = self._evidence.seen.difference(named)
            has = f"; it has {hosts.fold(others)}" if others else ""
            remedy = "Check the names and --address, or let --hosts or --slurm start Ray on the nodes."
            raise bad_input(f"{which} of {hosts.fold(named)} is in {target.description}{has}", remedy)

    def _check_jobs_fit(self) -> None:
        """Refuses a job that has not run yet and cannot, on the numbers of nodes and ranks that were found."""
        evidence = self._evidence
        ranks = [len(evidence.nodes[name].devices) for name in evidence.available]
        if not ranks:
            return
        shape = None if evidence.last_trial else len(ranks), statistics.mode(ranks)
        untried = {job.name for job in evidence.plan.jobs if not evidence.observations[job.name]}
        misfits = {job.name: misfit_of(job, shape) for job in self._plan.jobs if job.name in untried and not job.study}
        if problems := [Problem(f"job '{job}': {why.message}", why.remedy) for job, why in misfits.items() if why]:
            raise InputError(*problems)

    def _record(self, event: events.Event) -> None:
        self._writer.append(event)
        self._narrator.observe(event)

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        with self._listener.recording():
            self._is_mid_event = True
            yield
            self._is_mid_event = False

    @property
    def _resume_command(self) -> str:
        return command("resume", [str(self._shown_as)])

    def _with_remedy(self, error: Exception) -> CannotRun | None:
        """The error as the user should read it, or None if it is a bug of ours."""
        if isinstance(error, HeadLost):
            then = "To go on" if self._evidence.way_in else "Start Ray again, then"
            return CannotRun(f"{error}. {then}: {self._resume_command}")
        if isinstance(error, OSError) and error.filename and str(self._folder) in str(error.filename):
            return record.cannot_write(self._folder, error)
        if is_a_full_disk(error):
            return CannotRun(f"{error}. Make room, then: {self._resume_command}")
        return error if isinstance(error, CannotRun) else None

    def _end_early(self, cause: CannotRun | None = None) -> None:
        """Records that the run is incomplete, and concludes it as far as there is room on the disk."""
        # An event that was cut short may be in the record and only partly in the evidence.
        evidence = Evidence.replay(record.replay(self._folder)) if self._is_mid_event else self._evidence
        ended = events.RunEnded(time=clock.now(), complete=False)
        with contextlib.suppress(CannotRun):
            self._writer.append(ended)
        evidence.add(ended)
        try:
            self._conclude(evidence, self._folder, self._listener)
        except CannotRun as error:
            if str(error) != str(cause):  # A full disk stops both the run and its reports.
                self._listener.progress(f"error: {error}")

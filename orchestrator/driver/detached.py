"""A run over SSH that was left going. Its folder says where it is, and `status` and `fetch` bring it up to date."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from orchestrator.driver import journal
from orchestrator.driver.folders import DETACHED, Detached, detached_run, read_evidence
from orchestrator.driver.listener import Listener
from orchestrator.driver.reports import publish
from orchestrator.driver.results import Run
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.launch.hosts.channel import Channel, Disconnected, HostError, stop_all
from orchestrator.launch.hosts.logins import Logins, last_words
from orchestrator.launch.hosts.mirror import Mirror, answer_to
from orchestrator.launch.hosts.ssh import Ssh
from orchestrator.launch.on_host.keeper import Keeper
from orchestrator.model.way_in import WayIn
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun, bad_input
from orchestrator.util.files import write_atomically


def remember(folder: Path, way_in: WayIn, head: str, kept_in: str) -> None:
    to_the_head = way_in.model_copy(update={"hosts": {head: way_in.hosts[head]}})
    _save(folder, Detached(way_in=to_the_head, head=head, folder=kept_in))


def _save(folder: Path, run: Detached) -> None:
    try:
        write_atomically(folder / DETACHED, run.model_dump_json(indent=2))
    except OSError as error:
        raise record.cannot_write(folder, error) from None


@contextlib.contextmanager
def _head_of(run: Detached, folder: Path) -> Iterator[Channel]:
    way_out = f"If it is lost for good, delete {folder / DETACHED}; `resume` then goes on from what is here."
    logins = Logins(Ssh(run.way_in))
    try:
        logins.open([run.head])
        if setback := logins.setbacks.get(run.head):
            raise Disconnected(setback.reason)
        answer_to(logins.channels[run.head].ask(Keeper.open_run, run.folder))
        yield logins.channels[run.head]
    except HostError as error:
        words = last_words(str(error)).rstrip(".")
        raise CannotRun(f"cannot read the run on {run.head}: {words}. Try again later. {way_out}") from None
    finally:
        stop_all(list(logins.channels.values()))


def catch_up(folder: Path) -> None:
    """Copies what a detached run has recorded since. It does nothing to any other run."""
    if (run := detached_run(folder)) and run.is_running:
        with _head_of(run, folder) as head:
            is_running = Mirror(head, folder).catch_up()
        if not is_running and detached_run(folder):
            _save(folder, run.model_copy(update={"is_running": False}))


def take_back(folder: Path) -> None:
    """Makes a detached run that has ended an ordinary one, for `resume`. Refuses one that is still going."""
    catch_up(folder)
    if (run := detached_run(folder)) and run.is_running:
        remedy = f"Wait for it: {command('fetch', [str(folder)])}"
        raise bad_input(f"this run is still running, on {run.head}", remedy, folder)
    if run:
        with contextlib.suppress(CannotRun), _head_of(run, folder) as head:  # All of it is here already.
            answer_to(head.ask(Keeper.remove_run))
        (folder / DETACHED).unlink()


def fetch(folder: Path, listener: Listener, *, stop: bool) -> Run:
    """Waits for the run's end, and writes its reports. With `stop`, it interrupts the run first."""
    if not (run := detached_run(folder)):
        return _wait_here(folder, listener, stop)
    with contextlib.closing(record.Writer(folder, resume=True)), _head_of(run, folder) as head:
        if stop:
            answer_to(head.ask(Keeper.interrupt))
        reader = journal.Reader(Mirror(head, folder), folder, listener)
        reader.read_to_the_end()
        (folder / DETACHED).unlink()
        with contextlib.suppress(HostError):  # All of it is here already.
            answer_to(head.ask(Keeper.remove_run))
        fetched = publish(Evidence.replay(record.replay(folder)), folder, listener)
    reader.raise_if_it_ended_early(run.head)
    return fetched


def _wait_here(folder: Path, listener: Listener, stop: bool) -> Run:
    """For a run whose driver, if it has one, is on this machine."""
    if stop and record.is_being_written(folder):
        raise bad_input("--stop: this run's driver is on this machine", "Send its process SIGTERM.", folder)
    while record.is_being_written(folder):
        time.sleep(1)
    return publish(read_evidence(folder), folder, listener)

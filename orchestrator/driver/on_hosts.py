"""A run over SSH or under Slurm. Its driver runs on the head; this process starts it and mirrors its record.

The driver runs there because this machine may reach only port 22, have another Python, or go offline.
"""

import contextlib
import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.driver import detached, journal, working_files
from orchestrator.driver.listener import Listener
from orchestrator.driver.session import Conclude, Result
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.launch.connection import PACKAGE
from orchestrator.launch.hosts.bring_up import Head, RayOnHosts
from orchestrator.launch.hosts.channel import Disconnected, HostError
from orchestrator.launch.hosts.logins import Setback, last_words
from orchestrator.launch.hosts.mirror import Mirror, answer_to, upload
from orchestrator.launch.on_host import pieces
from orchestrator.launch.on_host.keeper import JOURNAL, RAY_LOG, Keeper
from orchestrator.model.plan import Plan
from orchestrator.model.way_in import WayIn
from orchestrator.util import clock, hosts, text
from orchestrator.util.command_line import command
from orchestrator.util.errors import CannotRun, bad_input


@dataclass(frozen=True)
class OnHosts:
    """Hosts on which Ray is yet to be started."""

    way_in: WayIn
    install: bool = False
    detach: bool = False

    def named_as_in(self, plan: Plan) -> "OnHosts":
        known = {*(plan.expected or ()), *plan.excluded, *plan.possible_partners, *(plan.cluster.nodes or ())}
        named = {hosts.as_listed(name, known): host for name, host in self.way_in.hosts.items()}
        return dataclasses.replace(self, way_in=self.way_in.model_copy(update={"hosts": named}))


def run(
    plan: Plan, evidence: Evidence, folder: Path, where: OnHosts, listener: Listener, conclude: Conclude[Result]
) -> Result:
    """Runs what the folder's record lacks; the caller holds its lock. A run that ends early is concluded too."""
    try:
        with contextlib.closing(_Launch(plan, evidence, folder, where, listener)) as launch:
            launch.run()
    except (KeyboardInterrupt, CannotRun):
        if (measured := Evidence.replay(record.replay(folder))).fleet:
            with contextlib.suppress(CannotRun):  # A full disk stops both the run and its reports.
                conclude(measured, folder, listener)
        raise
    return conclude(Evidence.replay(record.replay(folder)), folder, listener)


class _Launch:
    """From logging in to the last of the record."""

    def __init__(self, plan: Plan, evidence: Evidence, folder: Path, where: OnHosts, listener: Listener) -> None:
        self._plan = plan
        self._evidence = evidence
        self._folder = folder
        self._where = where
        self._listener = listener
        self._ray = RayOnHosts(where.way_in, listener.progress, listener.relayed)
        self._head: Head | None = None
        self._reader: journal.Reader | None = None

    def run(self) -> None:
        try:
            self._run_until_interrupted()
        except HostError as error:
            assert self._head
            raise self._lost(self._head.channel.host, error) from None

    def _run_until_interrupted(self) -> None:
        try:
            with self._listener.measuring():
                self._start_and_follow()
        except KeyboardInterrupt:
            if self._head and self._reader:
                self._head.channel.ask(Keeper.interrupt)
                self._reader.read_to_the_end()
            raise

    def _start_and_follow(self) -> None:
        names = self._hosts_needed()
        working = working_files.shipped(Path(self._plan.working_dir)) if self._plan.working_dir else []
        how = "over SSH" if self._where.way_in.kind == "ssh" else "under Slurm"
        self._listener.progress(f"starting Ray on {text.shortened(hosts.fold(names), 200)}, {how}")
        self._ray.log_in(names, self._where.install)
        head = self._head = self._ray.start(last_as_head=self._suspects())
        name = text.file_name(self._folder.resolve().name)
        kept_in = answer_to(head.channel.ask(Keeper.keep_run_as, name)) if self._where.detach else None
        self._send_files(head, working)
        reader = self._reader = journal.Reader(Mirror(head.channel, self._folder), self._folder, self._listener)
        self._start_driver(head, f"a Ray of its own on {text.plural(len(self._ray.ready), 'host')} {how}")
        if kept_in and reader.read_to_the_first_job():
            detached.remember(self._folder, self._where.way_in, head.channel.host, kept_in)
            answer_to(head.channel.ask(Keeper.detach))
            self._ray.leave_running()
            return
        reader.read_to_the_end()
        if kept_in:
            answer_to(head.channel.ask(Keeper.remove_run))
        reader.raise_if_it_ended_early(head.channel.host)

    def _hosts_needed(self) -> list[str]:
        plan, known = self._plan, self._where.way_in.hosts
        wanted = {*(plan.expected or known), *plan.possible_partners}.difference(plan.excluded)
        if plan.expected and known.keys().isdisjoint(plan.expected):
            message = f"the nodes to test, {hosts.fold(plan.expected)}, are not among {hosts.fold(known)}"
            raise bad_input(message, "Name them with --hosts, or allocate them, as the earlier run called them.")
        return [name for name in known if name in wanted]

    def _suspects(self) -> list[str]:
        """The nodes that had better not be the head, whose death would end the run: a retest's, and the last head."""
        if self._plan.retest:
            return list(self._plan.expected or ())
        return [node.name for node in (self._evidence.fleet.nodes if self._evidence.fleet else ()) if node.hosts_driver]

    def _send_files(self, head: Head, working: list[str]) -> None:
        for name in (JOURNAL, RAY_LOG):  # They tell of one driver only.
            (self._folder / name).unlink(missing_ok=True)
        growing = [
            name for name in pieces.sizes_in(self._folder) if name == record.NAME or Path(name).parent == Path("logs")
        ]
        upload(head.channel, "run", self._folder, growing)
        package = Path(PACKAGE)
        code = [f"{package.name}/{name}" for name in pieces.sizes_in(package) if "__pycache__" not in name]
        upload(head.channel, "code", package.parent, code)
        if self._plan.working_dir:
            upload(head.channel, "work", Path(self._plan.working_dir), working)

    def _start_driver(self, head: Head, description: str) -> None:
        remedy = "Name it with --hosts, or allocate it."
        untried = set(self._plan.expected or ()).difference(self._where.way_in.hosts)
        setbacks = dict.fromkeys(untried, Setback("is not among the hosts", remedy)) | self._ray.setbacks
        job = {
            "plan": self._plan.model_dump_json(),
            "way_in": self._where.way_in.model_dump_json(),
            "description": f"{description}, whose head is {head.channel.host}",
            "address": head.address,
            "unreached": {name: str(setback) for name, setback in setbacks.items()},
            "shown_as": str(self._folder),
        }
        # The driver hides these values in what the ranks print.
        secrets = {name: os.environ[name] for name in self._evidence.plan.secrets if name in os.environ}
        answer_to(head.channel.ask(Keeper.drive, job, secrets, clock.now()))

    def _lost(self, head: str, error: HostError) -> CannotRun:
        resume = command("resume", [str(self._folder)])
        if not isinstance(error, Disconnected):
            return CannotRun(f"on {head}, Ray's head: {last_words(str(error))}. Mend that, then: {resume}")
        self._ray.silent.update(self._ray.ready)  # It may be our own network that has gone.
        return CannotRun(
            f"lost {head}, Ray's head: {last_words(str(error)).rstrip('.')}. No node is blamed for that, and what was "
            f"recorded is kept. To go on, with another head: {resume}"
        )

    def close(self) -> None:
        self._ray.close(self._head)

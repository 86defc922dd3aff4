"""Attaches a run to its Ray, starting that first if it is an embedded one, and gives the driver an executor on it."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from orchestrator.evidence import record
from orchestrator.launch import connection
from orchestrator.launch.embedded import embedded_ray
from orchestrator.launch.sidecar import NoReply, Sidecar
from orchestrator.launch.target import Target
from orchestrator.model.events import Emit, Event, FleetFound, Trial, TrialSaved
from orchestrator.model.plan import Plan
from orchestrator.util import clock
from orchestrator.util.errors import bad_input

_HANDSHAKE_SECONDS = 18


@contextlib.contextmanager
def executor_on(target: Target, plan: Plan, folder: Path) -> Iterator["RayExecutor"]:
    """Afterwards the ranks, the sidecar and any embedded Ray have ended. Ray's output goes to logs/driver.log."""
    log = folder / "logs" / "driver.log"
    log.parent.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        embedded = stack.enter_context(embedded_ray(target.local_nodes, log)) if target.local_nodes else None
        sidecar = Sidecar(log, embedded.env if embedded else os.environ)
        executor = stack.enter_context(contextlib.closing(RayExecutor(sidecar, target)))
        sidecar.call(connection.import_ray)
        address = embedded.wait_for_address() if embedded else _checked_address(sidecar, target)
        sidecar.call(connection.connect, target, address, plan.working_dir)
        holder = f"the run in {folder.absolute()} (process {os.getpid()} on {socket.gethostname()})"
        sidecar.create(connection.open_pool, plan, folder, holder, clock.OFFSET)
        yield executor


def _checked_address(sidecar: Sidecar, target: Target) -> str:
    try:
        sidecar.call(connection.shake_hands, target, timeout=_HANDSHAKE_SECONDS)
    except NoReply:
        remedy = f"Check the port. {connection.TOKEN_REMEDY}"
        raise bad_input(f"{target.description} does not answer as a Ray head", remedy) from None
    return str(target.address)


def _not_asked_for(target: Target, fleet: FleetFound) -> list[str]:
    """The hosts that got no Ray since the run leaves them out. They show that the cluster is larger than the run."""
    met = {*(node.name for node in fleet.nodes), *fleet.bystanders, *target.unreached}
    return [name for name in target.way_in.hosts if name not in met] if target.way_in else []


class RayExecutor:
    """The driver's `Executor`. It passes each call on to the `Pool` in the sidecar."""

    def __init__(self, sidecar: Sidecar, target: Target) -> None:
        self._sidecar = sidecar
        self._target = target

    def token_warning(self) -> str | None:
        warning: str | None = self._sidecar.call(connection.token_warning)
        return warning

    def wait_for(self, names: set[str], say: Callable[[str], None]) -> None:
        self._sidecar.call("wait_for", names, callback=say)

    def survey(self, emit: Emit) -> None:
        """Adds which Ray this is to the `FleetFound`, so that `resume` and `retest` can find it again."""
        target = self._target
        ray = {
            "ray": target.description,
            "address": None if target.way_in else target.address,
            "local_nodes": target.local_nodes,
            "way_in": target.way_in,
            "unreached": dict(target.unreached),
        }

        def emit_with_ray(event: Event) -> None:
            if isinstance(event, FleetFound):
                event = event.model_copy(update=ray | {"bystanders": event.bystanders + _not_asked_for(target, event)})
            emit(event)

        self._sidecar.call("survey", callback=emit_with_ray)

    def now(self) -> float:
        return clock.now()

    def start(self, trial: Trial, saved: Sequence[TrialSaved]) -> None:
        self._sidecar.send("start", trial, saved)

    def wait(self, emit: Emit, until: float | None) -> None:
        def emit_all(lines: Sequence[bytes]) -> None:
            for line in lines:
                emit(record.event_of(line))

        self._sidecar.call("wait_for_lines", until, callback=emit_all)

    def read_health(self, emit: Emit) -> None:
        self._sidecar.call("read_health", callback=emit)

    def close(self) -> None:
        self._sidecar.close()

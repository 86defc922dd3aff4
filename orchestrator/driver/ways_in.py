"""Chooses how a run gets its Ray, from the command's options and the runs that it continues, and begins the run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config import host_list
from orchestrator.driver import on_hosts, session
from orchestrator.driver.listener import Listener
from orchestrator.driver.on_hosts import OnHosts
from orchestrator.driver.session import Conclude, Result
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.executor.probes import connect_error
from orchestrator.launch import target
from orchestrator.launch.hosts import slurm
from orchestrator.launch.target import Target
from orchestrator.model.plan import Plan
from orchestrator.model.way_in import WayIn
from orchestrator.util.errors import bad_input


@dataclass(frozen=True)
class Options:
    """The options that say where a run takes place."""

    address: str | None = None
    local_nodes: int | None = None
    hosts: str | None = None
    hostfile: Path | None = None
    ssh_config: Path | None = None
    python: str | None = None
    install: bool = False
    slurm: bool = False
    container_image: str | None = None
    container_mounts: str | None = None
    detach: bool = False

    def given(self, *fields: str) -> list[str]:
        """Those of the fields that are set, as they are typed."""
        return [f"--{field.replace('_', '-')}" for field in fields if getattr(self, field) not in (None, False)]

    @property
    def ways(self) -> list[str]:
        return self.given("address", "local_nodes", "hosts", "hostfile", "slurm")


def choose(options: Options, listener: Listener, earlier: Sequence[Evidence] = ()) -> Target | OnHosts:
    """The way in that the options name, else that of the last of the `earlier` runs, else a Ray on this machine."""
    if len(options.ways) > 1:
        raise bad_input(f"{' and '.join(options.ways)} each say where to run", "Give one of them.")
    way_in = _way_in(options, [run.way_in for run in earlier])
    _check_options_fit(options, way_in, listener)
    if way_in:
        return OnHosts(way_in, options.install, options.detach)
    if options.address or not earlier:
        return target.choose(options.address, options.local_nodes)
    return _ray_of(earlier[-1])


def _way_in(options: Options, earlier: Sequence[WayIn | None]) -> WayIn | None:
    last = earlier[-1] if earlier else None
    if options.hosts is not None:
        way_in = WayIn(kind="ssh", hosts=host_list.from_option(options.hosts))
    elif options.hostfile:
        way_in = WayIn(kind="ssh", hosts=host_list.from_file(options.hostfile))
    elif options.slurm or (last and last.kind == "slurm" and not options.ways):
        way_in = WayIn(kind="slurm", hosts=slurm.allocation())
    elif last and not options.ways:
        known = {name: host for one in earlier if one and one.kind == "ssh" for name, host in one.hosts.items()}
        way_in = WayIn(kind="ssh", hosts=known)
    else:
        return None
    remembered = last.model_dump(exclude={"hosts"}) if last and last.kind == way_in.kind else {}
    given = {
        "python": options.python,
        "ssh_config": options.ssh_config and str(options.ssh_config.absolute()),
        "container_image": options.container_image,
        "container_mounts": options.container_mounts,
    }
    return way_in.model_copy(update=remembered | {key: value for key, value in given.items() if value})


def _check_options_fit(options: Options, way_in: WayIn | None, listener: Listener) -> None:
    kind = way_in and way_in.kind
    needs = {
        "--hosts, --hostfile or --slurm": [] if kind else options.given("python", "install"),
        "--hosts or --hostfile": [] if kind == "ssh" else options.given("ssh_config"),
        "--slurm": [] if kind == "slurm" else options.given("container_image", "container_mounts"),
    }
    for needed, given in needs.items():
        if given:
            raise bad_input(f"{given[0]} goes with {needed}", "Add that, or leave it out.")
    if way_in and way_in.container_mounts and not way_in.container_image:
        raise bad_input("--container-mounts goes with --container-image", "Add that, or leave it out.")
    if options.detach and kind == "slurm":
        remedy = "Submit the run with sbatch; `orchestrator template slurm.sbatch` prints the script."
        raise bad_input("--detach: a run under Slurm cannot outlive the command that holds its allocation", remedy)
    if options.detach and not kind and not listener.can_go_to_the_background:
        raise bad_input("detach: only a run over SSH can leave the calling program", "Give hosts, or use a thread.")


def _ray_of(earlier: Evidence) -> Target:
    """The run's own Ray while that answers, else whichever `run` would use."""
    before = earlier.fleet
    if not before:
        return target.choose(None, None)
    if before.address and not os.environ.get("RAY_ADDRESS") and connect_error(before.address) is None:
        return Target(f"the Ray at {before.address}, as before", before.address)
    chosen = target.choose(None, before.local_nodes)
    if chosen.local_nodes and not before.local_nodes:
        remedy = "Name it with --address, or start one with --hosts or --slurm."
        raise bad_input(f"this run used {before.ray}, and no Ray is running here", remedy)
    return chosen


def start(plan: Plan, where: Target | OnHosts, folder: Path, listener: Listener, conclude: Conclude[Result]) -> Result:
    """Makes a new run in `folder`. If its input turns out to be bad, the folder is left as it was."""
    if isinstance(where, Target):
        target.check_has_nodes(where, plan.expected)
        return session.start(plan, where, folder, listener, conclude)
    where = where.named_as_in(plan)
    with session.new_record(plan, folder, where.way_in) as (evidence, writer):
        return on_hosts.run(plan, evidence, writer.path.parent, where, listener, conclude)


def carry_on(
    plan: Plan,
    evidence: Evidence,
    writer: record.Writer,
    where: Target | OnHosts,
    listener: Listener,
    conclude: Conclude[Result],
) -> Result:
    """Runs what a record lacks."""
    if isinstance(where, OnHosts):
        return on_hosts.run(plan, evidence, writer.path.parent, where.named_as_in(plan), listener, conclude)
    target.check_usable(where)
    return session.Session(plan, evidence, writer, listener, conclude).run(where)

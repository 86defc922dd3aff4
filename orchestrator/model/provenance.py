"""What `resume` and `retest` need in order to do a run's work again, on the same machines and in the same folders."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from pydantic import Field

from orchestrator.model.fleet import NodeInfo
from orchestrator.util.spec import Fact


class KnownMachine(Fact):
    """A machine, under the name that a run gave it."""

    name: str
    host: str | None = None
    address: str | None = None
    machine_ids: list[str] = Field(default_factory=list)

    @classmethod
    def of(cls, node: NodeInfo) -> "KnownMachine":
        return cls(name=node.name, host=node.host, address=node.address, machine_ids=node.machine_ids)


class Provenance(Fact):
    """Where a plan was made, and the machines and folders of the runs that it continues."""

    started_in: str | None = None
    """The driver's folder, from which a user's workload is imported where no working folder is shipped."""
    plan_files: list[str] = Field(default_factory=list)
    """The suite and cluster files, by their paths in the working folder."""
    node_folders: dict[str, str] = Field(default_factory=dict)
    """By node, the folder that its jobs ran in, where no working folder was shipped."""
    machines: list[KnownMachine] = Field(default_factory=list)


def without_shared_marks(machines: Collection[KnownMachine]) -> list[KnownMachine]:
    """Drops the hardware ids that are found at several addresses at once, as those of cloned machines are."""
    addresses = defaultdict(set)
    for machine in machines:
        for mark in machine.machine_ids:
            addresses[mark].add(machine.address)
    return [
        machine.model_copy(update={"machine_ids": [mark for mark in machine.machine_ids if len(addresses[mark]) == 1]})
        for machine in machines
    ]


def likeness(machine: KnownMachine, other: KnownMachine) -> int:
    """How sure it is that the two are one machine: 0 if not, and more for more shared hardware ids.

    The address counts only where they have no ids of the same kind.
    """
    if _kinds(machine.machine_ids) & _kinds(other.machine_ids):
        return 2 * len(set(machine.machine_ids).intersection(other.machine_ids))
    return int(machine.address is not None and machine.address == other.address)


def is_other_machine(node: NodeInfo, other: NodeInfo) -> bool:
    """Whether the two have hardware ids of the same kind, and share none."""
    can_be_compared = _kinds(node.machine_ids) & _kinds(other.machine_ids)
    return bool(can_be_compared) and set(node.machine_ids).isdisjoint(other.machine_ids)


def _kinds(marks: Iterable[str]) -> set[str]:
    """The kinds of these hardware ids. Which kinds can be read depends on the user and on the container."""
    return {mark.partition(":")[0] for mark in marks}


def first_named(fleets: Iterable[Sequence[KnownMachine]]) -> list[KnownMachine]:
    """Joins several fleets, oldest first. A name stays with its first machine, and a machine with its name."""
    known: dict[str, KnownMachine] = {}
    for fleet in fleets:
        before = list(known.values())
        for machine in without_shared_marks(fleet):
            if first := known.get(machine.name):
                # A node that was in use at first has shown no marks.
                if not first.machine_ids and likeness(first, machine):
                    known[machine.name] = machine
            elif not any(other.host == machine.host and _is_renamed(other, machine, fleet) for other in before):
                known[machine.name] = machine
    return list(known.values())


def _is_renamed(earlier: KnownMachine, machine: KnownMachine, fleet: Sequence[KnownMachine]) -> bool:
    """Whether it is the earlier machine under a new name. Several Ray nodes at one address each keep their own."""
    return bool(likeness(earlier, machine)) and sum(other.address == machine.address for other in fleet) == 1

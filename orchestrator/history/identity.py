"""Gives each machine one name over several runs, whatever each of them called it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from orchestrator.evidence.run import Evidence
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.provenance import KnownMachine, likeness
from orchestrator.util.errors import bad_input
from orchestrator.util.spelling import common_spellings

Renaming = dict[str, str]


def common_names(runs: Sequence[Evidence], listed: Sequence[str] = ()) -> list[Renaming]:
    """For each run, the names that must change. `listed` are those of the cluster file that is signed."""
    in_order = sorted(runs, key=lambda run: run.started.time)
    by_machine = _by_machine(in_order)
    renamed = {run: {name: by_machine[run].get(name, name) for name in _names_in(run)} for run in in_order}
    # A live run has the spelling by which a retest will find the node.
    ranked = sorted(in_order, key=lambda run: run.is_imported)
    spelled, ambiguous = common_spellings([listed, *(renamed[run].values() for run in ranked)])
    if ambiguous:
        short, full_names = next(iter(ambiguous.items()))
        raise bad_input(f"'{short}' may be {' or '.join(sorted(full_names))}", "Use the full names in every run.")
    return [{old: spelled[new] for old, new in renamed[run].items() if spelled[new] != old} for run in runs]


def _names_in(run: Evidence) -> list[str]:
    return list(dict.fromkeys((*run.nodes, *(run.plan.cluster.nodes or ()), *(run.plan.selected or ()))))


def _by_machine(runs: Sequence[Evidence]) -> dict[Evidence, Renaming]:
    """For each run, the name of each node's machine: its latest, or its first if we had to number it ourselves."""
    shared_hosts = _shared(runs, lambda node: [node.host] if node.host else [])
    shared_marks = _shared(runs, lambda node: node.machine_ids)
    shared_addresses = _shared(runs, lambda node: [node.address] if node.address else [])

    def is_numbered(node: NodeInfo) -> bool:
        return node.host in shared_hosts and bool(re.fullmatch(rf"{re.escape(str(node.host))}(-\d+)?", node.name))

    def machine_of(node: NodeInfo) -> KnownMachine:
        """Keeps the address only for a numbered node, since addresses pass from one machine to the next."""
        address = node.address if is_numbered(node) and node.address not in shared_addresses else None
        marks = [mark for mark in node.machine_ids if mark not in shared_marks]
        return KnownMachine(name=node.name, address=address, machine_ids=marks)

    found = [(run, node) for run in runs for node in run.nodes.values()]
    named = [(run, node) for run, node in reversed(found) if not is_numbered(node)]
    numbered = [(run, node) for run, node in found if is_numbered(node)]
    known = _Machines()
    names: dict[Evidence, Renaming] = defaultdict(dict)
    for run, node in named + numbered:
        machine = machine_of(node)
        name = known.name_of(machine)
        if name is None:
            is_taken = is_numbered(node) and (machine.address or machine.machine_ids) and node.name in known.by_name
            name = f"{node.name}@{node.address}" if is_taken else node.name
        known.add(name, machine)
        names[run][node.name] = name
    for own in names.values():
        # A machine that has since been replaced must not share its name with the one that has taken it.
        uses = Counter(own.values())
        own |= {old: f"{old}@before" for old, new in own.items() if old == new and uses[new] > 1}
    return names


class _Machines:
    """The machines that have been given a name so far."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[KnownMachine]] = defaultdict(list)
        self._names_with: dict[str | None, dict[str, None]] = defaultdict(dict)

    def add(self, name: str, machine: KnownMachine) -> None:
        self.by_name[name].append(machine)
        for mark in filter(None, (*machine.machine_ids, machine.address)):
            self._names_with[mark][name] = None

    def name_of(self, machine: KnownMachine) -> str | None:
        names = (name for mark in (*machine.machine_ids, machine.address) for name in self._names_with[mark])
        return next((name for name in names if any(_is_same(machine, known) for known in self.by_name[name])), None)


def _is_same(machine: KnownMachine, other: KnownMachine) -> bool:
    """Whether most of their hardware ids agree. One is not enough, since a NIC may have moved between machines."""
    shared = len(set(machine.machine_ids).intersection(other.machine_ids))
    if not shared:
        return bool(likeness(machine, other))
    return 2 * shared > min(len(machine.machine_ids), len(other.machine_ids))


def _shared(runs: Iterable[Evidence], marks: Callable[[NodeInfo], list[str]]) -> set[str]:
    """The values that two nodes of one run have in common, and which therefore identify no machine."""
    counts = (Counter(mark for node in run.nodes.values() for mark in set(marks(node))) for run in runs)
    return {mark for count in counts for mark, times in count.items() if times > 1}

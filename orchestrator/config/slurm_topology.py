"""Slurm's topology.conf in tree or block form, and the same as `scontrol show topology` prints it."""

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.host_limit import HostCounter
from orchestrator.config.switches import MOST_FLAWS, Flaw, Network
from orchestrator.model.cluster import Switch
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, bad_input, message_and_remedy, suggest
from orchestrator.util.files import read_text

MAX_BYTES = 2**24

# The keys that each kind of line may have after its first. Level, BlockIndex and BlockSize are scontrol's.
_KEYS = {
    "switchname": ("nodes", "switches", "linkspeed", "level"),
    "blockname": ("nodes", "blockindex", "blocksize"),
    # These say how the scheduler combines blocks, which tells nothing of the switches between them.
    "blocksizes": (),
    "aggregatedblock": ("nodes", "blockindex", "blocksize"),
}
_PLACES = ("switchname", "blockname")
_PAIR = re.compile(r'\s*(\w+)\s*=(?:\s*"([^"\0]*)"|\s*([^\s="\0]+)|)(?=\s|$)')
_SHAPE = "Write lines like `SwitchName=leaf1 Nodes=gpu[01-16]` or `BlockName=b1 Nodes=gpu[01-18]`."
_SHOWN = "Name a file with the output of `scontrol show topology` instead."


@dataclass(frozen=True)
class _Entry:
    """One switch or block."""

    kind: str
    name: str
    line: int
    nodes: list[str]
    children: list[str]


def read_switches(path: Path, tested: Collection[str] | None = None) -> dict[str, Switch]:
    return parse_switches(read_text(path, MAX_BYTES), str(path), tested)


def parse_switches(text: str, file: str, tested: Collection[str] | None = None) -> dict[str, Switch]:
    """Returns the file's switches. Raises InputError for an unreadable line, or a flaw that touches a `tested` node."""
    if re.search(r"^\s*-\s+topology\s*:", text, re.M):
        raise bad_input("this is Slurm's topology.yaml, and only topology.conf is read", _SHOWN, file)
    _check_ranges(text, file)
    entries = _entries(text, file)
    if not any(entry.nodes for entry in entries):
        raise bad_input("no switch or block has a node", _SHAPE, file)
    nodes: dict[str, list[str]] = {}
    children: dict[str, list[str]] = {}
    for entry in entries:
        nodes.setdefault(entry.name, []).extend(entry.nodes)
        children.setdefault(entry.name, []).extend(entry.children)
    network = Network(nodes, children, tested, list(_flaws(entries)))
    lines = {entry.name: entry.line for entry in entries}
    if problems := [Problem(flaw.message, flaw.remedy, file, lines[flaw.switch]) for flaw in network.flaws]:
        raise InputError(*problems)
    return network.switches


def _flaws(entries: list[_Entry]) -> Iterator[Flaw]:
    first_of: dict[str, _Entry] = {}
    for entry in entries:
        name = entry.name
        if first_of.setdefault(name, entry) is not entry:
            yield Flaw(name, f"{name} is already on line {first_of[name].line}", "Keep one, or rename one.")
        if entry.nodes and entry.children:
            yield Flaw(name, f"{name} has both Nodes and Switches", "Give its nodes a leaf switch of their own.")


def _check_ranges(text: str, file: str) -> None:
    counter = HostCounter(switches=text.lower().count("switchname"))
    for number, line in _statements(text):
        # `_entries` tells what is wrong with a line.
        with contextlib.suppress(ValueError):
            for kind, hostlist in zip(("leaves", "spines"), _below(_pairs(line)), strict=True):
                counter.add(kind, hostlist, file, number)


def _entries(text: str, file: str) -> list[_Entry]:
    entries: list[_Entry] = []
    problems: list[Problem] = []
    for number, line in _statements(text):
        try:
            if entry := _entry(_pairs(line), number):
                _check_against(entries, entry)
                entries.append(entry)
        except ValueError as error:
            message, remedy = message_and_remedy(str(error))
            problems.append(Problem(message, remedy, file, number))
        if len(problems) == MOST_FLAWS:
            break
    if problems:
        raise InputError(*problems)
    return entries


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Yields each statement with its first line. As in Slurm, comments are removed before `\\` joins lines."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        code = line.partition("#")[0].rstrip()
        parts.append(code.removesuffix("\\"))
        if not code.endswith("\\"):
            if statement := "".join(parts).strip():
                yield number + 1 - len(parts), statement
            parts = []


def _pairs(statement: str) -> dict[str, str]:
    if statement.lower().split()[0] == "include":
        raise ValueError(f"Include is not followed. {_SHOWN}")
    pairs: dict[str, str] = {}
    position = 0
    while position < len(statement):
        if not (pair := _PAIR.match(statement, position)):
            remedy = "Put no space in a list of names." if pairs else _SHAPE
            raise ValueError(f"'{statement[position:].strip()[:40]}' is not Key=value. {remedy}")
        if (key := pair[1].lower()) in pairs:
            raise ValueError(f"{pair[1]} is given twice. Keep one, and give each switch a line of its own.")
        pairs[key], position = pair[2] or pair[3] or "", pair.end()
    return pairs


def _entry(pairs: dict[str, str], line: int) -> _Entry | None:
    kind, *others = pairs
    if kind not in _KEYS:
        raise ValueError(f"a line cannot start with '{kind}'. {_SHAPE}")
    for key in others:
        if key not in _KEYS[kind]:
            raise ValueError(f"unknown key '{key}'. {suggest(key, _KEYS[kind])}")
    if kind not in _PLACES:
        return None
    nodes, children = map(_names, _below(pairs))
    return _Entry(kind, pairs[kind], line, nodes, children)


def _below(pairs: dict[str, str]) -> tuple[str, str]:
    """Returns the host lists of the nodes and of the switches that are plugged into this one."""
    if next(iter(pairs)) not in _PLACES:
        return "", ""
    children = pairs.get("switches", "")
    # scontrol also lists all the nodes below a spine.
    return "" if children and "level" in pairs else pairs.get("nodes", ""), children


def _names(hostlist: str) -> list[str]:
    """Expands a host list, and drops repeated names as Slurm does."""
    return list(dict.fromkeys(hosts.expand(hostlist)))


def _check_against(earlier: list[_Entry], entry: _Entry) -> None:
    if earlier and entry.kind != earlier[0].kind:
        raise ValueError("the file has both switches and blocks. Keep the form that Slurm's TopologyPlugin names.")

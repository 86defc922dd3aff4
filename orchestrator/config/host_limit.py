"""Counts the names in a whole file before any range is expanded, since a few lines can name millions."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from orchestrator.config.document import Document, KeyPath
from orchestrator.config.validation import as_meant
from orchestrator.model.cluster import Cluster, Switch, TopologySpec
from orchestrator.util import hosts
from orchestrator.util.errors import bad_input

REMEDY = "Check the ranges here and above."


class HostCounter:
    """Counts the names in each kind of list, such as racks or leaves, and raises when one kind has too many."""

    def __init__(self, switches: int) -> None:
        self._named: Counter[str] = Counter()
        # Every spine may list every leaf.
        self._most_links = max(hosts.MAX_HOSTS, min(switches**2, 10 * hosts.MAX_HOSTS))

    def add(self, kind: str, hostlist: str, file: str, line: int | None) -> None:
        # A range that cannot be read is told with the file's other mistakes.
        with contextlib.suppress(ValueError):
            self._named[kind] += hosts.count(hostlist)
        most, what = (self._most_links, "switches") if kind == "spines" else (hosts.MAX_HOSTS, "hosts")
        if self._named[kind] > most:
            raise bad_input(f"the file names more than {most:,} {what} in its {kind}", REMEDY, file, line)


def check_ranges(data: dict[str, Any], document: Document) -> None:
    """Refuses a cluster file whose ranges would be too long to expand."""
    lists = list(_lists(data))
    counter = HostCounter(switches=sum(kind in ("leaves", "spines") for kind, _, _ in lists))
    for kind, key_path, value in lists:
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(item, str | int | float):
                counter.add(kind, str(item), *document.origin((*key_path, index)))


def check_total(cluster: Cluster, document: Document) -> None:
    """Refuses a file whose lists together name too many different hosts."""
    switches = (cluster.topology and cluster.topology.switches) or {}
    lists: dict[KeyPath, list[str] | None] = {("nodes",): cluster.nodes}
    lists |= {("racks", name): members for name, members in cluster.racks.items()}
    lists |= {("topology", "switches", name): switch.nodes for name, switch in switches.items()}
    lists |= {("batches", name): members for name, members in cluster.batches.items()}
    named: set[str] = set()
    for key_path, members in lists.items():
        named.update(members or ())
        if len(named) > hosts.MAX_HOSTS:
            raise bad_input(f"the file names more than {hosts.MAX_HOSTS:,} hosts", REMEDY, *document.origin(key_path))


def _lists(data: dict[str, Any]) -> Iterator[tuple[str, KeyPath, Any]]:
    """Yields the kind, the key path and the value of each list of names in a cluster file."""
    for field, key_path, value in _fields(Cluster, data, ()):
        if field == "nodes":
            yield field, key_path, value
        elif field in ("racks", "batches"):
            yield from ((field, (*key_path, name), members) for name, members in _mapping(value).items())
        elif field == "topology":
            yield from _switch_lists(value, key_path)


def _switch_lists(topology: Any, outer: KeyPath) -> Iterator[tuple[str, KeyPath, Any]]:
    kinds = {"nodes": "leaves", "switches": "spines"}
    for field, key_path, switches in _fields(TopologySpec, topology, outer):
        if field != "switches":
            continue
        for name, switch in _mapping(switches).items():
            below = _fields(Switch, switch, (*key_path, name))
            yield from ((kinds[key], inner, names) for key, inner, names in below if key in kinds)


def _fields(model: type[BaseModel], data: Any, key_path: KeyPath) -> Iterator[tuple[str, KeyPath, Any]]:
    """Yields each entry under the field that validation will take it for, since a misspelt key is expanded too."""
    for key, value in _mapping(data).items():
        (field,) = as_meant(model, {key: value})
        yield field, (*key_path, key), value


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}

"""Maps the names of pods and containers in logs to nodes. Such a name is reused, so it does not identify a node."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.importers.measurement import ImportedValue
from orchestrator.importers.names import family, named_in
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, counted

Logs = Mapping[Path, list[ImportedValue]]

# The pods of an MPIJob or a PyTorchJob, a Docker container, and an image that nobody has named.
_LIKE_A_POD = re.compile(r"(.+-(worker|master|launcher)(-\d+)?|[0-9a-f]{12}|ubuntu)(\..*)?", re.I)
_LIKE_A_NODE = re.compile(r"(gpu|node|host|server|compute|[dh]gx|nid|cn|n)[-_]?\d+(\..*)?", re.I)
_NAME_THE_FILES = "Name each log, or its folder, after its nodes, and list those in --hosts."


def on_their_nodes(logs: Logs, given: Sequence[str], *, is_one_file: bool) -> Logs:
    """Returns the logs that name pods, with the nodes of --hosts in their place. Raises where that is ambiguous."""
    names_in_log = {
        path: hosts.ordered({name for value in values for name in value.nodes}) for path, values in logs.items()
    }
    names_in_log = {path: names for path, names in names_in_log.items() if names}
    if not given:
        _refuse(list(_shared_names(names_in_log, logs)))
        return {}
    families = set(map(family, given))
    renamed, problems = {}, []
    for path, names in names_in_log.items():
        is_named_after_them = named_in(path, names) and not any(map(_LIKE_A_POD.fullmatch, names))
        if is_named_after_them or not families.isdisjoint(map(family, names)):
            continue
        nodes = hosts.ordered(given if is_one_file else named_in(path, given))
        if _can_stand_for(nodes, names, logs[path]):
            node_of = dict(zip(names, nodes, strict=True))
            renamed[path] = [value._replace(nodes=tuple(node_of[name] for name in value.nodes)) for value in logs[path]]
        else:
            message = f"its ranks ran on '{hosts.fold(names)}', and it is unclear which of --hosts that stands for"
            remedy = f"{_NAME_THE_FILES} If the ranks carry the nodes' own names, add those to --hosts."
            problems.append(Problem(message, remedy, str(path), logs[path][0].line))
    _refuse(problems)
    return renamed


def _can_stand_for(nodes: Sequence[str], pods: Sequence[str], values: list[ImportedValue]) -> bool:
    """Whether any mapping of pods to nodes is right, which needs every run to have been on all of them."""
    return len(nodes) == len(pods) and all(len(value.nodes) == len(pods) for value in values)


def _shared_names(names_in_log: Mapping[Path, tuple[str, ...]], logs: Logs) -> Iterator[Problem]:
    """Yields a problem for logs that share what may be a pod's name.

    They would count as repeats on one node, and the fast ones would hide a slow one.
    """
    files_of = defaultdict(list)
    for path, names in names_in_log.items():
        if not named_in(path, names):
            files_of[names].append(path)
    for names, paths in files_of.items():
        of_nodes = {word for path in paths for word in (path.stem, path.parent.name) if _LIKE_A_NODE.fullmatch(word)}
        is_in_doubt = all(map(_LIKE_A_POD.fullmatch, names)) or len(of_nodes) > len(names)
        if len(paths) > 1 and is_in_doubt:
            message = (
                f"its ranks ran on '{hosts.fold(names)}', as did those of {paths[1]}, and that may be a pod's name"
            )
            remedy = f"{_NAME_THE_FILES} If they are repeats on the same nodes, give the ranks' names as --hosts."
            yield Problem(message, remedy, str(paths[0]), logs[paths[0]][0].line)


def _refuse(problems: list[Problem]) -> None:
    if problems:
        raise InputError(*counted(problems))

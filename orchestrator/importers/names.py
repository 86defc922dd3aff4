"""Works out which node and which job each name in the imported files stands for."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from orchestrator.importers.measurement import ImportedValue
from orchestrator.model.cluster import Cluster
from orchestrator.model.topology import listed_paths
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, bad_input, counted
from orchestrator.util.spelling import common_spellings, name_key


def matched(values: list[ImportedValue], given: Sequence[str], cluster: Cluster) -> list[ImportedValue]:
    """Gives nodes to the values that name none, and one spelling to each node and job."""
    of_file = _nodes_of_files(list(dict.fromkeys(value.file for value in values if not value.nodes)), given)
    values = [value if value.nodes else value._replace(nodes=(of_file[value.file],)) for value in values]
    nodes = _spelled_groups(values, cluster)
    first_spelling: dict[str, str] = {}
    jobs = {job: first_spelling.setdefault(name_key(job), job) for job in dict.fromkeys(value.job for value in values)}

    def respelled(value: ImportedValue) -> ImportedValue:
        job, names = jobs[value.job], nodes[value.nodes]
        return value if job == value.job and names == value.nodes else value._replace(job=job, nodes=names)

    return list(map(respelled, values))


def _spelled_groups(values: list[ImportedValue], cluster: Cluster) -> dict[tuple[str, ...], tuple[str, ...]]:
    """Maps each group of nodes, as the files spell it, to the spelling in reports. Refuses a node named twice."""
    firsts = {value.nodes: value for value in reversed(values)}
    groups = list(dict.fromkeys(value.nodes for value in values))
    in_batches = (name for members in cluster.batches.values() for name in members)
    listed = dict.fromkeys((*(cluster.nodes or ()), *listed_paths(cluster), *in_batches))
    spelled = _spellings({name: firsts[group] for group in groups for name in group}, listed)
    nodes = {group: tuple(map(spelled.__getitem__, group)) for group in groups}
    for group, names in nodes.items():
        if len(set(names)) < len(names):
            message = f"{Counter(names).most_common(1)[0][0]} is named twice"
            raise bad_input(message, "Name each node once.", firsts[group].file, firsts[group].line)
    return nodes


def _spellings(found: dict[str, ImportedValue], listed: Collection[str]) -> dict[str, str]:
    """Maps each name to the cluster file's spelling, or else to the first short one. Refuses an ambiguous name."""
    short_first = sorted(found, key=lambda name: "." in name)
    common, ambiguous = common_spellings([listed, *([name] for name in short_first)])
    problems = []
    for short, full_names in ambiguous.items():
        value = next(value for name, value in found.items() if name_key(name).partition(".")[0] == name_key(short))
        remedy = "Use the full names in every file, the cluster file too."
        problems.append(Problem(f"'{short}' may be {' or '.join(full_names)}", remedy, value.file, value.line))
    if problems:
        raise InputError(*counted(problems))
    return common


def hosts_of_files(files: Sequence[Path], given: Sequence[str]) -> list[Sequence[str]]:
    """Returns each file's part of --hosts: those in its name if the files are named after different ones, else all."""
    named = [named_in(path, given) for path in files]
    return [of_file or given for of_file in named] if len(set(filter(None, named))) > 1 else [given] * len(files)


def _nodes_of_files(files: list[str], given: Sequence[str]) -> dict[str, str]:
    """Maps each one-node file that names no host to a node of --hosts or, without that option, to its own stem."""
    stems = {file: Path(file).stem for file in files}
    if not given:
        commonest = [stem for stem, count in Counter(stems.values()).most_common(1) if count > 1]
        if twice := [file for file, stem in stems.items() if stem in commonest]:
            remedy = "Name each file after its node, or give --hosts if the files or their folders are named so."
            raise bad_input(f"it names no host, and {twice[1]} has the same name", remedy, twice[0])
        return stems
    by_name = {file: of_file[0] for file in files if len(of_file := named_in(Path(file), given)) == 1}
    if len(by_name) == len(files):
        return by_name
    families = {family(name) for name in given}
    if not by_name and (len(files) == 1 or families.isdisjoint(map(family, stems.values()))):
        if len(given) == 1:
            return dict.fromkeys(files, given[0])
        # A shell lists n10 before n2, so an order that is not the numbers' own is unlikely to be that of --hosts.
        if len(files) == len(given) and (files == list(hosts.ordered(files)) or files != sorted(files)):
            return dict(zip(files, given, strict=True))
    remedy = "Name each file, or its folder, after its node, and list all those nodes in --hosts."
    lacking = (Problem("it names no host, and none of --hosts", remedy, file) for file in files if file not in by_name)
    raise InputError(*counted(lacking))


def family(name: str) -> str:
    """Returns a key that is equal for node names that differ only in their numbers."""
    return re.sub(r"\d+", "0", _short(name))


@lru_cache(maxsize=2**17)
def _short(name: str) -> str:
    """Returns a name's first part, normalised. An IP address stays whole."""
    return name_key(name if name.replace(".", "").isdigit() else name.partition(".")[0])


def named_in(path: Path, given: Sequence[str]) -> tuple[str, ...]:
    """Returns the hosts that are whole words of the file's name or, failing that, of its folder's.

    A host whose name is only a part of another match is left out.
    """
    for part, form in itertools.product((name_key(path.stem), name_key(path.parent.name)), (name_key, _short)):
        if found := [(name, word) for name in given if is_word_of(word := form(name), part)]:
            return tuple(name for name, word in found if not any(word in other != word for _, other in found))
    return ()


def is_word_of(name: str, text: str) -> bool:
    return name in text and bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text))

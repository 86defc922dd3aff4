"""Which node and which job each name in the imported files stands for."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from orchestrator.importers.measurement import ImportedValue
from orchestrator.model.cluster import Cluster
from orchestrator.model.topology import listed_paths
from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, bad_input, counted


def matched(values: list[ImportedValue], given: Sequence[str], cluster: Cluster) -> list[ImportedValue]:
    """Gives every value its nodes, and each node and job the one spelling under which it is reported."""
    of_file = _nodes_of_files(list(dict.fromkeys(one.file for one in values if not one.nodes)), given)
    values = [one if one.nodes else one._replace(nodes=(of_file[one.file],)) for one in values]
    firsts = {one.nodes: one for one in reversed(values)}
    groups = list(dict.fromkeys(one.nodes for one in values))
    in_batches = (name for members in cluster.batches.values() for name in members)
    listed = dict.fromkeys((*(cluster.nodes or ()), *listed_paths(cluster), *in_batches))
    spelled = _spellings({name: firsts[group] for group in groups for name in group}, listed)
    nodes = {group: tuple(map(spelled.__getitem__, group)) for group in groups}
    for group, names in nodes.items():
        if len(set(names)) < len(names):
            message = f"{Counter(names).most_common(1)[0][0]} is named twice"
            raise bad_input(message, "Name each node once.", firsts[group].file, firsts[group].line)
    first: dict[str, str] = {}
    jobs = {job: first.setdefault(_key(job), job) for job in dict.fromkeys(one.job for one in values)}
    return [
        one if (jobs[one.job], nodes[one.nodes]) == one[:2] else one._replace(job=jobs[one.job], nodes=nodes[one.nodes])
        for one in values
    ]


@lru_cache(maxsize=2**17)
def _key(name: str) -> str:
    """The same for names that differ only in letter case, or in how an accent is stored."""
    return unicodedata.normalize("NFC", name.casefold())


def _spellings(found: dict[str, ImportedValue], listed: Collection[str]) -> dict[str, str]:
    """The cluster file's spelling, or else the first. A full name and its first part are one node."""
    spelling: dict[str, str] = {}
    for name in (*listed, *found):
        spelling.setdefault(_key(name), name)
    full_names = defaultdict(list)
    for key, name in spelling.items():
        if "." in key and (short := key.partition(".")[0]) in spelling:
            full_names[short].append(name)
    problems = []
    for short, names in full_names.items():
        forms = [spelling[short], *names]
        stated = [name for name in forms if name in listed]
        if stated == forms or (len(stated) > 1 and stated[0] == forms[0]):
            continue  # The cluster file says that these are different nodes.
        if len(names) == 1:
            spelling[short] = spelling[_key(names[0])] = (stated or forms)[0]
        else:
            place = next(one for name, one in found.items() if _key(name).partition(".")[0] == short)
            remedy = "Use the full names in every file, the cluster file too."
            problems.append(Problem(f"'{forms[0]}' may be {' or '.join(names)}", remedy, place.file, place.line))
    if problems:
        raise InputError(*counted(problems))
    return {name: name if name in listed else spelling[_key(name)] for name in found}


def hosts_of_files(files: Sequence[Path], given: Sequence[str]) -> list[Sequence[str]]:
    """Where the files are named after different ones of --hosts, each gets those of its name. Others get them all."""
    named = [named_in(path, given) for path in files]
    return [own or given for own in named] if len(set(filter(None, named))) > 1 else [given] * len(files)


def _nodes_of_files(files: list[str], given: Sequence[str]) -> dict[str, str]:
    """For files of one node that name no host: the one of --hosts that each is for, or else its own name."""
    stems = {file: Path(file).stem for file in files}
    if not given:
        commonest = [stem for stem, count in Counter(stems.values()).most_common(1) if count > 1]
        if twice := [file for file, stem in stems.items() if stem in commonest]:
            remedy = "Name each file after its node, or give --hosts if the files or their folders are named so."
            raise bad_input(f"it names no host, and {twice[1]} has the same name", remedy, twice[0])
        return stems
    by_name = {file: own[0] for file in files if len(own := named_in(Path(file), given)) == 1}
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
    """The same for the names of nodes that differ only in their numbers."""
    return re.sub(r"\d+", "0", _short(name))


@lru_cache(maxsize=2**17)
def _short(name: str) -> str:
    """An address has no short form."""
    return _key(name if name.replace(".", "").isdigit() else name.partition(".")[0])


def named_in(path: Path, given: Sequence[str]) -> tuple[str, ...]:
    """The hosts that are whole words of the file's name or, failing that, of its folder's, and no part of another."""
    for part, form in itertools.product((_key(path.stem), _key(path.parent.name)), (_key, _short)):
        if found := [(name, word) for name in given if is_word_of(word := form(name), part)]:
            return tuple(name for name, word in found if not any(word in other != word for _, other in found))
    return ()


def is_word_of(name: str, text: str) -> bool:
    return name in text and bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text))

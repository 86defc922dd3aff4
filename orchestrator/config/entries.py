"""A suite's jobs as they are written, with each `matrix` expanded into its points; and the options that name them."""

import copy
import itertools
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.config.document import Document, KeyPath
from orchestrator.config.extension import name_of
from orchestrator.config.matrix import Axis, Choice, axes_of
from orchestrator.config.suite import swept_keys, written_jobs
from orchestrator.model.job import short_keys
from orchestrator.util.errors import suggest
from orchestrator.util.secrets import Secrets

MAX_POINTS = 1000
_SOME_POINTS = re.compile(r"(?P<study>.*)\[(?P<values>[^\[\]]*=[^\[\]]*)\]")
# A value may hold commas, so only one before a key ends it.
_NEXT_VALUE = re.compile(r",\s*(?=[^,=]+=)")


@dataclass(eq=False)
class Entry:
    """One job before it is checked. The points of a study share the study's place in the file."""

    key_path: KeyPath
    data: Any
    name: str | None
    study: str | None = None
    choices: Sequence[Choice] = ()

    def has(self, key: str, label: str) -> bool:
        return any(f".{own.key}".endswith(f".{key}") and own.label == label for own in self.choices)


def entries_of(document: Document, cluster_env: dict[str, str], environment: dict[str, str]) -> list[Entry]:
    """The environments say which values are secrets, and so cannot be a part of a name."""
    jobs = written_jobs(document)
    envs = (job["env"] for job in jobs if isinstance(job, dict) and isinstance(job.get("env"), dict))
    secrets = Secrets(environment, cluster_env, *({name: str(value) for name, value in env.items()} for env in envs))
    entries: list[Entry] = []
    for index, data in enumerate(jobs):
        entry = Entry(("jobs", index), data, name_of(data))
        if not entry.name or not swept_keys(data):
            entries.append(entry)
        elif (axes := axes_of(data, document, entry.key_path, secrets)) and _has_room(entry, axes, entries, document):
            entries += _points(entry, axes, document)
        else:
            # What is wrong with the values has been said, and the rest of the job is still checked.
            entries.append(Entry(entry.key_path, data | {"matrix": {key: [] for key in data["matrix"]}}, entry.name))
    _check_names(entries, document)
    return entries


def _has_room(study: Entry, axes: list[Axis], earlier: Iterable[Entry], document: Document) -> bool:
    count, others = math.prod(map(len, axes)), sum(bool(entry.study) for entry in earlier)
    longest = {axis[0].key: max((json.dumps(choice.value) for choice in axis), key=len) for axis in axes}
    characters = count * len(json.dumps(study.data | {"matrix": longest}))
    if count + others > MAX_POINTS:
        besides = f", and the suite has {others:,} more" if others else ""
        message = f"matrix: it has {count:,} points{besides}; the most is {MAX_POINTS:,}"
        document.complain((*study.key_path, "matrix"), message, "Sweep fewer values, or split the suite.")
    elif not document.expanded.has_room_for(0, characters):
        document.complain((*study.key_path, "matrix"), "matrix: it makes the suite too large", "Shorten the job.")
    else:
        document.expanded.characters += characters
        return True
    return False


def _points(study: Entry, axes: list[Axis], document: Document) -> list[Entry]:
    keys = swept_keys(study.data)
    short = short_keys(keys)
    for key in keys:
        written_at = document.origin((*study.key_path, "matrix", key))
        document.note_origin((*study.key_path, *key.split(".")), written_at)
    # A change of env restarts the ranks, so the points that share one run together.
    in_running_order = sorted(axes, key=lambda axis: axis[0].key.partition(".")[0] != "env")
    points = []
    for combination in itertools.product(*in_running_order):
        choices = sorted(combination, key=lambda choice: keys.index(choice.key))
        data = copy.deepcopy(study.data | {"matrix": {key: [] for key in keys}})
        for choice in choices:
            _put(data, choice)
        name = f"{study.name}[{','.join(f'{short[choice.key]}={choice.label}' for choice in choices)}]"
        points.append(Entry(study.key_path, data, name, study.name, choices))
    return points


def _put(holder: dict[str, Any], choice: Choice) -> None:
    *steps, last = choice.key.split(".")
    for step in steps:
        holder[step] = holder.get(step) or {}
        holder = holder[step]
    if choice.value is None:
        holder.pop(last, None)
    else:
        holder[last] = copy.deepcopy(choice.value)


def _check_names(entries: Iterable[Entry], document: Document) -> None:
    owners: dict[str, KeyPath] = {}
    for entry in entries:
        for name in filter(None, (entry.study, entry.name)):
            if owners.setdefault(name, entry.key_path) != entry.key_path:
                document.complain((*entry.key_path, "name"), f"duplicate job name '{name}'", "Rename one of them.")
                break


def named(name: str, entries: Sequence[Entry]) -> list[Entry]:
    """The jobs that a name stands for: one job, a whole study, or its points with some values, as in `a[group=2]`."""
    if whole := [entry for entry in entries if name in (entry.name, entry.study)]:
        return whole
    if not (some := _SOME_POINTS.fullmatch(name)):
        return []
    values = [value.partition("=")[::2] for value in _NEXT_VALUE.split(some["values"])]
    return [entry for entry in entries if entry.study == some["study"] and all(entry.has(*own) for own in values)]


def remedy_for(name: str, entries: Sequence[Entry]) -> str:
    """What to do about a name that stands for no job."""
    study = name.partition("[")[0]
    if point := next((entry.name for entry in entries if entry.study == study), None):
        return f"`validate` lists the points of {study}, such as '{point}'."
    return suggest(name, {entry.study or entry.name or "" for entry in entries} - {""})

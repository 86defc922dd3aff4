"""`--set PATH=VALUE`, which changes a suite before it is checked."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.config.extension import job_names, note_origins
from orchestrator.config.source import MAX_DEPTH, OptionValue, Origin, Source
from orchestrator.config.suite import has_use_for, keys_under
from orchestrator.util.errors import InputError, bad_input, suggest
from orchestrator.util.text import shortened

_EXAMPLE = "Write it like burn.params.duration=5m."


def apply_overrides(source: Source, overrides: Iterable[str]) -> None:
    """Their mistakes are added to the source's."""
    for override in overrides:
        try:
            _apply(source, override, f"--set {shortened(override, 200)}")
        except InputError as error:
            source.problems += error.problems


def _apply(source: Source, override: str, option: str) -> None:
    path, equals, written = override.partition("=")
    if not equals:
        raise bad_input("it has no value", _EXAMPLE, option)
    if not written.strip():
        raise bad_input("the value is empty", "Write null to remove the key, or '' for empty text.", option)
    names = job_names(source)
    job, keys = _split(path.strip(), names, option)
    given = OptionValue(option, written)
    value, entries = given.value, source.data["jobs"]
    chosen = [names[job]] if job in names else sorted(names.values())
    if value is None:
        chosen = [index for index in chosen if keys[-1] in _holder(entries[index], keys)]
        if not chosen:
            others = _holder(entries[names[job]], keys) if job in names else None
            remedy = suggest(keys[-1], others) if others else "Leave the option out."
            raise bad_input(f"the suite sets no {'.'.join(keys)} there", remedy, option)
    elif job not in names:
        chosen = [index for index in chosen if has_use_for(entries[index], keys)]
        if not chosen:
            known = set[str]().union(*(keys_under(entries[index], keys[0]) for index in names.values()))
            remedy = suggest(keys[1], known) if keys[1:] and known else "Name one job in place of *."
            raise bad_input(f"no job has a use for {'.'.join(keys[:2])}", remedy, option)
    if len(keys) > MAX_DEPTH:
        raise bad_input(f"the path has more than {MAX_DEPTH} keys", _EXAMPLE, option)
    values, characters = given.expanded.values + len(keys), given.expanded.characters + len(path)
    if not source.expanded.has_room_for(len(chosen) * values, len(chosen) * characters):
        raise bad_input("it makes the suite too large", "Give a smaller value, or set it for fewer jobs.", option)
    source.expanded.add(len(chosen) * values, len(chosen) * characters, option, None)
    for index in chosen:
        _set(source, index, keys, value, Origin(option, None))


def _split(path: str, names: Iterable[str], option: str) -> tuple[str, list[str]]:
    """A job's name may hold dots, so the longest name that fits is the job's."""
    known = [*names, "*"] if names else []
    job = max((name for name in known if f"{path}.".startswith(f"{name}.")), key=len, default=None)
    if job is None:
        word = path.partition(".")[0]
        raise bad_input(f"no job '{word}'", f"{suggest(word, names)} A path starts with a job's name, or *.", option)
    keys = path[len(job) + 1 :].split(".")
    if not all(keys):
        raise bad_input("the path lacks a key", _EXAMPLE, option)
    if keys == ["name"]:
        raise bad_input("a job's name cannot be changed", "Add a job of that name in a suite with `extends`.", option)
    return job, keys


def _holder(entry: Any, keys: Sequence[str]) -> dict[str, Any]:
    for key in keys[:-1]:
        entry = entry.get(key) if isinstance(entry.get(key), dict) else {}
    return dict(entry)


def _set(source: Source, index: int, keys: Sequence[str], value: Any, origin: Origin) -> None:
    holder = source.data["jobs"][index]
    for depth, key in enumerate(keys[:-1], 1):
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder[key], dict):
            raise bad_input(f"{key} has no keys inside it", f"Give the whole of {key}.", origin.file)
        source.note_origin(("jobs", index, *keys[:depth]), origin)
        holder = holder[key]
    if value is None:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = copy.deepcopy(value)
    note_origins(source, ("jobs", index, *keys), value, origin)

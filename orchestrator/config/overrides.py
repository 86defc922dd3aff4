"""`--set PATH=VALUE`, which changes a suite before it is checked."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from orchestrator.config.document import MAX_DEPTH, Document, OptionValue, Origin
from orchestrator.config.extension import job_names, note_origins
from orchestrator.config.suite import has_use_for, keys_under
from orchestrator.util.errors import InputError, bad_input, suggest
from orchestrator.util.text import shortened

_EXAMPLE = "Write it like burn.params.duration=5m."


def apply_overrides(document: Document, overrides: Iterable[str]) -> None:
    """Changes the document for each `--set`, and adds any mistakes to the document's problems."""
    for override in overrides:
        try:
            _apply(document, override, f"--set {shortened(override, 200)}")
        except InputError as error:
            document.problems += error.problems


def _apply(document: Document, override: str, option: str) -> None:
    path, equals, written = override.partition("=")
    if not equals:
        raise bad_input("it has no value", _EXAMPLE, option)
    if not written.strip():
        raise bad_input("the value is empty", "Write null to remove the key, or '' for empty text.", option)
    names = job_names(document)
    job, keys = _split(path.strip(), names, option)
    given = OptionValue(option, written)
    entries = {index: document.data["jobs"][index] for index in names.values()}
    if given.value is None:
        chosen = _jobs_that_set(keys, entries, names.get(job), option)
    else:
        chosen = [names[job]] if job in names else _jobs_that_can_use(keys, entries, option)
    if len(keys) > MAX_DEPTH:
        raise bad_input(f"the path has more than {MAX_DEPTH} keys", _EXAMPLE, option)
    values, characters = given.expanded.values + len(keys), given.expanded.characters + len(path)
    if not document.expanded.has_room_for(len(chosen) * values, len(chosen) * characters):
        raise bad_input("it makes the suite too large", "Give a smaller value, or set it for fewer jobs.", option)
    document.expanded.add(len(chosen) * values, len(chosen) * characters, option, None)
    for index in chosen:
        _set(document, index, keys, given.value, Origin(option, None))


def _jobs_that_set(keys: Sequence[str], entries: Mapping[int, Any], only: int | None, option: str) -> list[int]:
    """Returns the positions of the jobs from which `null` has a key to remove: of all jobs, or of `only` one."""
    candidates = sorted(entries) if only is None else [only]
    if chosen := [index for index in candidates if keys[-1] in _holder(entries[index], keys)]:
        return chosen
    others = None if only is None else _holder(entries[only], keys)
    remedy = suggest(keys[-1], others) if others else "Leave the option out."
    raise bad_input(f"the suite sets no {'.'.join(keys)} there", remedy, option)


def _jobs_that_can_use(keys: Sequence[str], entries: Mapping[int, Any], option: str) -> list[int]:
    """Returns the positions of the jobs that `*` stands for."""
    if chosen := [index for index in sorted(entries) if has_use_for(entries[index], keys)]:
        return chosen
    known = {name for entry in entries.values() for name in keys_under(entry, keys[0])}
    remedy = suggest(keys[1], known) if keys[1:] and known else "Name one job in place of *."
    raise bad_input(f"no job has a use for {'.'.join(keys[:2])}", remedy, option)


def _split(path: str, names: Iterable[str], option: str) -> tuple[str, list[str]]:
    """Splits a path into a job and keys. A job's name may hold dots, so the longest name that matches is taken."""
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
    """Returns the mapping in which the last key would be, or an empty one."""
    for key in keys[:-1]:
        entry = entry.get(key) if isinstance(entry.get(key), dict) else {}
    return dict(entry)


def _set(document: Document, index: int, keys: Sequence[str], value: Any, origin: Origin) -> None:
    holder = document.data["jobs"][index]
    for depth, key in enumerate(keys[:-1], 1):
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder[key], dict):
            raise bad_input(f"{key} has no keys inside it", f"Give the whole of {key}.", origin.file)
        document.note_origin(("jobs", index, *keys[:depth]), origin)
        holder = holder[key]
    if value is None:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = copy.deepcopy(value)
    note_origins(document, ("jobs", index, *keys), value, origin)

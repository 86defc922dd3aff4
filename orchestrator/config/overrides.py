"""`--set PATH=VALUE`, which changes a suite before it is checked."""

import copy
import re
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.config.document import MAX_DEPTH, Document, OptionValue, Origin
from orchestrator.config.entries import Entry, named, remedy_for
from orchestrator.config.extension import job_names, note_origins
from orchestrator.config.suite import has_use_for, holder_of, keys_under, swept_keys
from orchestrator.util.errors import InputError, bad_input, suggest
from orchestrator.util.text import shortened

_EXAMPLE = "Write it like burn.params.duration=5m."
_OF_POINTS = re.compile(r"([^=\[]*\[[^\]]*=[^\]]*\][^=]*)(=?)(.*)", re.DOTALL)


def path_and_value(override: str) -> tuple[str, str | None]:
    """Splits at the first equals sign that is not in a point's name."""
    of_points = _OF_POINTS.fullmatch(override)
    path, equals, written = of_points.groups() if of_points else override.partition("=")
    return path.strip(), written if equals else None


def override_jobs(document: Document, overrides: Iterable[str]) -> None:
    """Applies each `--set` that names a job, a whole study or all jobs. Mistakes are added to the document."""
    names = sorted(job_names(document).items(), key=lambda item: item[1])
    entries = [Entry(("jobs", index), document.data["jobs"][index], name) for name, index in names]
    _apply_each(document, (override for override in overrides if not _OF_POINTS.fullmatch(override)), entries)


def override_points(document: Document, overrides: Iterable[str], entries: Sequence[Entry]) -> None:
    """Applies the others, once each matrix has been expanded."""
    _apply_each(document, filter(_OF_POINTS.fullmatch, overrides), [entry for entry in entries if entry.name])


def _apply_each(document: Document, overrides: Iterable[str], entries: Sequence[Entry]) -> None:
    for override in overrides:
        try:
            _apply(document, override, entries, f"--set {shortened(override, 200)}")
        except InputError as error:
            document.problems += error.problems


def _apply(document: Document, override: str, entries: Sequence[Entry], option: str) -> None:
    path, written = path_and_value(override)
    if written is None:
        raise bad_input("it has no value", _EXAMPLE, option)
    if not written.strip():
        raise bad_input("the value is empty", "Write null to remove the key, or '' for empty text.", option)
    job, keys = _split(path, entries, option)
    given, chosen = OptionValue(option, written), named(job, entries)
    if given.value is None:
        chosen = _jobs_that_set(keys, chosen, entries, option)
    elif not chosen:
        chosen = _jobs_that_can_use(keys, entries, option)
    if len(keys) > MAX_DEPTH:
        raise bad_input(f"the path has more than {MAX_DEPTH} keys", _EXAMPLE, option)
    values, characters = given.expanded.values + len(keys), given.expanded.characters + len(path)
    if not document.expanded.has_room_for(len(chosen) * values, len(chosen) * characters):
        raise bad_input("it makes the suite too large", "Give a smaller value, or set it for fewer jobs.", option)
    document.expanded.add(len(chosen) * values, len(chosen) * characters, option, None)
    for entry in chosen:
        _set(document, entry, *_past_the_matrix(entry, keys, given.value, option), Origin(option, None))


def _jobs_that_set(keys: Sequence[str], asked: Sequence[Entry], entries: Sequence[Entry], option: str) -> list[Entry]:
    """Returns the jobs from which `null` has a key to remove: of those that were `asked` for, or else of all."""

    def has_it(entry: Entry) -> bool:
        return keys[-1] in holder_of(entry.data, keys[:-1]) or ".".join(keys) in swept_keys(entry.data)

    if chosen := list(filter(has_it, asked or entries)):
        return chosen
    others = holder_of(asked[0].data, keys[:-1]) if asked else None
    remedy = suggest(keys[-1], others) if others else "Leave the option out."
    raise bad_input(f"the suite sets no {'.'.join(keys)} there", remedy, option)


def _jobs_that_can_use(keys: Sequence[str], entries: Sequence[Entry], option: str) -> list[Entry]:
    """Returns the jobs that `*` stands for."""
    if chosen := [entry for entry in entries if has_use_for(entry.data, keys)]:
        return chosen
    known = {name for entry in entries for name in keys_under(entry.data, keys[0])}
    remedy = suggest(keys[1], known) if keys[1:] and known else "Name one job in place of *."
    raise bad_input(f"no job has a use for {'.'.join(keys[:2])}", remedy, option)


def _split(path: str, entries: Sequence[Entry], option: str) -> tuple[str, list[str]]:
    """Splits a path into a job and keys. A job's name may hold dots, so the longest name that matches is taken."""
    points, bracket, _ = path.partition("]")
    known = [*(str(entry.name) for entry in entries), "*"] if entries else []
    known += [points + bracket] if bracket and named(points + bracket, entries) else []
    job = max((name for name in known if f"{path}.".startswith(f"{name}.")), key=len, default=None)
    if job is None:
        word = points + bracket if bracket else path.partition(".")[0]
        remedy = f"{remedy_for(word, entries)} A path starts with a job's name, or *."
        raise bad_input(f"no job '{word}'", remedy, option)
    keys = path[len(job) + 1 :].split(".")
    if not all(keys):
        raise bad_input("the path lacks a key", _EXAMPLE, option)
    if keys == ["name"]:
        raise bad_input("a job's name cannot be changed", "Add a job of that name in a suite with `extends`.", option)
    return job, ["matrix", ".".join(keys[1:])] if keys[0] == "matrix" and keys[1:] else keys


def _past_the_matrix(entry: Entry, keys: Sequence[str], value: Any, option: str) -> tuple[Sequence[str], Any]:
    """The keys and the value to set, so that no matrix undoes them. A key that a study sweeps keeps just this value."""
    path, swept = ".".join(keys), swept_keys(entry.data)
    if entry.study and (keys[0] == "matrix" or any(f"{key}.".startswith(f"{path}.") for key in swept)):
        remedy = f"Change it for all of {entry.study}, or pick other points with --only."
        raise bad_input(f"{path} holds what makes this point differ from the others", remedy, option)
    if outer := next((key for key in swept if path.startswith(f"{key}.")), None):
        raise bad_input(f"the matrix of {entry.study or entry.name} sets all of {outer}", "Change the matrix.", option)
    return (["matrix", path], [value]) if path in swept else (keys, value)


def _set(document: Document, entry: Entry, keys: Sequence[str], value: Any, origin: Origin) -> None:
    holder = entry.data
    for depth, key in enumerate(keys[:-1], 1):
        if holder.get(key) is None:
            holder[key] = {}
        if not isinstance(holder[key], dict):
            raise bad_input(f"{key} has no keys inside it", f"Give the whole of {key}.", origin.file)
        document.note_origin((*entry.key_path, *keys[:depth]), origin)
        holder = holder[key]
    if value is None:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = copy.deepcopy(value)
    note_origins(document, (*entry.key_path, *keys), value, origin)

"""Finds a suite, and merges it with the suite that it `extends`, keeping the file and line of each value."""

import os
from pathlib import Path
from typing import Any

from orchestrator.config.document import Document, ExpandedSize, KeyPath, Origin
from orchestrator.config.suite import holder_of, keys_under, swept_keys
from orchestrator.util.errors import InputError, Problem, bad_input, suggest

MAX_CHAIN = 20


def bundled_suites() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "jobs" if (package / "jobs").is_dir() else package.parent / "jobs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_suite(name: str, folder: Path = Path()) -> Path:
    """Returns the file of this name in `folder` or, if there is none, the bundled suite of this name."""
    path, bundled = folder / os.path.expanduser(name), bundled_suites()
    if name in bundled and not os.path.isfile(path):
        return bundled[name]
    if not os.path.exists(path):
        raise bad_input("no such file, and no bundled suite of that name", suggest(path.stem, bundled), name)
    return path


def read_extended(path: Path, extending: tuple[Path, ...] = (), expanded: ExpandedSize | None = None) -> Document:
    """Reads a suite, and merges in everything that it inherits except `name`."""
    extension, chain = Document(path, expanded), (*extending, path.resolve())
    if "extends" not in extension.data:
        return extension
    name = extension.data.pop("extends")

    def refusal(message: str, remedy: str) -> InputError:
        return InputError(*extension.problems, Problem(f"extends: {message}", remedy, *extension.origin(("extends",))))

    if not isinstance(name, str):
        raise refusal("it takes one suite", "Give a bundled suite's name, or a file.")
    try:
        found = find_suite(name, path.parent)
    except InputError as error:
        raise refusal(f"'{name}': {error.problems[0].message}", error.problems[0].remedy) from None
    if found.resolve() in chain:
        raise refusal(f"'{name}' leads back to this file", "Break the circle.")
    if len(chain) >= MAX_CHAIN:
        raise refusal(f"more than {MAX_CHAIN} suites extend each other", "Merge some of them into one file.")
    try:
        base = read_extended(found, chain, extension.expanded)
    except InputError as error:
        raise InputError(*extension.problems, *error.problems) from None
    _lay_over(base, extension)
    return base


def _lay_over(base: Document, extension: Document) -> None:
    """Changes `base` into the suite that `extension` describes."""
    base.path, base.problems = extension.path, extension.problems + base.problems
    base.data.pop("name", None)
    base.note_origin((), extension.origin(()))
    for key, value in extension.data.items():
        if key == "jobs" and isinstance(value or [], list) and isinstance(base.data.get(key), list):
            _merge_jobs(base, extension)
        else:
            _merge(base, (key,), base.data, extension, (key,), value)


def job_names(document: Document) -> dict[str, int]:
    """Maps each job's name to its position, including jobs that have other mistakes."""
    entries = document.data["jobs"] if isinstance(document.data.get("jobs"), list) else []
    positions = {}
    for index, entry in reversed(list(enumerate(entries))):  # Of two jobs with one name, the first counts.
        if (name := name_of(entry)) is not None:
            positions[name] = index
    return positions


def name_of(entry: object) -> str | None:
    if not isinstance(entry, dict) or "name" not in entry:
        return None
    # A name like 1.10 was read as a float, which keeps its spelling in `text`.
    return getattr(entry["name"], "text", str(entry["name"]))


def _merge_jobs(base: Document, extension: Document) -> None:
    """Merges each of the extension's jobs into the inherited job of its name, or appends it."""
    jobs, inherited = base.data["jobs"], job_names(base)
    names = {index: name for name, index in job_names(extension).items()}
    for index, entry in enumerate(extension.data["jobs"] or ()):
        name, written_at = names.get(index, ""), ("jobs", index)
        if name in inherited and (unfit := _unfit_parameters(entry, jobs[inherited[name]])):
            message = f"job '{name}' inherits parameters that {entry['workload']} does not take: {', '.join(unfit)}"
            remedy = "Give your job another name, or remove each of them with null."
            base.problems.append(Problem(message, remedy, *extension.origin((*written_at, "workload"))))
        elif name in inherited:
            position = inherited[name]
            for key, value in entry.items():
                _merge(base, ("jobs", position, key), jobs[position], extension, (*written_at, key), value)
            _narrow_the_matrix(jobs[position], entry)
        elif name and "workload" not in entry:
            remedy = f"{suggest(name, inherited)} A new job needs a `workload`."
            message = f"the extended suite has no job '{name}'"
            base.problems.append(Problem(message, remedy, *extension.origin(written_at)))
        else:
            note_origins(base, ("jobs", len(jobs)), entry, extension, written_at)
            jobs.append(entry)


def _narrow_the_matrix(merged: dict[str, Any], entry: dict[str, Any]) -> None:
    """An inherited matrix keeps only the value that the entry gives one of its keys, which it would otherwise undo."""
    for key in set(swept_keys(merged)).difference(swept_keys(entry)):
        *steps, last = key.split(".")
        if last in (holder := holder_of(entry, steps)):
            merged["matrix"][key] = [holder[last]]


def _unfit_parameters(entry: dict[str, Any], inherited: dict[str, Any]) -> list[str]:
    """Where an entry changes a job's workload, returns the inherited parameters that the new workload lacks."""
    taken, written = keys_under(entry, "params"), entry.get("params", {})
    # An unknown workload, and `params` that are no mapping, get errors of their own later.
    if not taken or entry["workload"] == inherited.get("workload") or not isinstance(written, dict):
        return []
    params = inherited["params"] if isinstance(inherited.get("params"), dict) else {}
    return [name for name in params if name not in taken and name not in written]


def _merge(
    base: Document, key_path: KeyPath, holder: dict[Any, Any], extension: Document, written_at: KeyPath, value: Any
) -> None:
    """Mappings are merged key by key, `null` removes a key, and anything else replaces what was there."""
    key = key_path[-1]
    if value is None and key in holder:
        del holder[key]
    elif value is None and key not in ("name", "env", "params", "accept"):
        message = f"the extended suite does not set '{key}'"
        base.problems.append(Problem(message, "Leave it out.", *extension.origin(written_at)))
    elif isinstance(value, dict) and isinstance(holder.get(key), dict):
        base.note_origin(key_path, extension.origin(written_at))
        for inner_key, inner_value in value.items():
            _merge(base, (*key_path, inner_key), holder[key], extension, (*written_at, inner_key), inner_value)
    else:
        holder[key] = value
        note_origins(base, key_path, value, extension, written_at)


def note_origins(
    document: Document, key_path: KeyPath, value: Any, writer: Document | Origin, written_at: KeyPath = ()
) -> None:
    """Records that a value, and everything inside it, comes from another file or from an option."""
    document.note_origin(key_path, writer if isinstance(writer, Origin) else writer.origin(written_at))
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            note_origins(document, (*key_path, key), inner, writer, (*written_at, key))

"""Finds a suite, and lays it over the suite that it `extends`. Each value remembers where it was written."""

import os
from pathlib import Path
from typing import Any

from orchestrator.config.source import Expanded, Origin, Place, Source
from orchestrator.config.suite import keys_under
from orchestrator.util.errors import InputError, Problem, bad_input, suggest

MAX_CHAIN = 20


def bundled_suites() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "jobs" if (package / "jobs").is_dir() else package.parent / "jobs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_suite(name: str, folder: Path = Path()) -> Path:
    path, bundled = folder / os.path.expanduser(name), bundled_suites()
    if name in bundled and not os.path.isfile(path):
        return bundled[name]
    if not os.path.exists(path):
        raise bad_input("no such file, and no bundled suite of that name", suggest(path.stem, bundled), name)
    return path


def read_extended(path: Path, extending: tuple[Path, ...] = (), expanded: Expanded | None = None) -> Source:
    """The suite in this file, with all that it inherits. It has no `name` but its own."""
    own, chain = Source(path, expanded), (*extending, path.resolve())
    if "extends" not in own.data:
        return own
    name = own.data.pop("extends")

    def refusal(message: str, remedy: str) -> InputError:
        return InputError(*own.problems, Problem(f"extends: {message}", remedy, *own.origin(("extends",))))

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
        base = read_extended(found, chain, own.expanded)
    except InputError as error:
        raise InputError(*own.problems, *error.problems) from None
    base.path, base.problems = path, own.problems + base.problems
    base.data.pop("name", None)
    base.note_origin((), own.origin(()))
    for key, value in own.data.items():
        if key == "jobs" and isinstance(value or [], list) and isinstance(base.data.get(key), list):
            _merge_jobs(base, own)
        else:
            _merge(base, (key,), base.data, own, (key,), value)
    return base


def job_names(source: Source) -> dict[str, int]:
    """The position of each job that has a name, whatever else is wrong with it."""
    entries = source.data["jobs"] if isinstance(source.data.get("jobs"), list) else []
    named = ((index, entry) for index, entry in enumerate(entries) if isinstance(entry, dict) and "name" in entry)
    return {getattr(entry["name"], "text", str(entry["name"])): index for index, entry in reversed([*named])}


def _merge_jobs(base: Source, own: Source) -> None:
    jobs, inherited = base.data["jobs"], job_names(base)
    names = {index: name for name, index in job_names(own).items()}
    for index, entry in enumerate(own.data["jobs"] or ()):
        name, there = names.get(index, ""), ("jobs", index)
        if name in inherited and (unfit := _unfit_parameters(entry, jobs[inherited[name]])):
            message = f"job '{name}' inherits parameters that {entry['workload']} does not take: {', '.join(unfit)}"
            remedy = "Give your job another name, or remove each of them with null."
            base.problems.append(Problem(message, remedy, *own.origin((*there, "workload"))))
        elif name in inherited:
            for key, value in entry.items():
                _merge(base, ("jobs", inherited[name], key), jobs[inherited[name]], own, (*there, key), value)
        elif name and "workload" not in entry:
            remedy = f"{suggest(name, inherited)} A new job needs a `workload`."
            base.problems.append(Problem(f"the extended suite has no job '{name}'", remedy, *own.origin(there)))
        else:
            note_origins(base, ("jobs", len(jobs)), entry, own, there)
            jobs.append(entry)


def _unfit_parameters(entry: dict[str, Any], inherited: dict[str, Any]) -> list[str]:
    """Where an entry changes a job's workload, returns the inherited parameters that the new workload lacks."""
    taken, written = keys_under(entry, "params"), entry.get("params", {})
    # An unknown workload, and `params` that are no mapping, get errors of their own later.
    if not taken or entry["workload"] == inherited.get("workload") or not isinstance(written, dict):
        return []
    params = inherited["params"] if isinstance(inherited.get("params"), dict) else {}
    return [name for name in params if name not in taken and name not in written]


def _merge(base: Source, place: Place, holder: dict[Any, Any], own: Source, there: Place, value: Any) -> None:
    """Mappings are merged key by key, `null` removes a key, and anything else replaces what was there."""
    key = place[-1]
    if value is None and key in holder:
        del holder[key]
    elif value is None and key not in ("name", "env", "params", "accept"):
        base.problems.append(Problem(f"the extended suite does not set '{key}'", "Leave it out.", *own.origin(there)))
    elif isinstance(value, dict) and isinstance(holder.get(key), dict):
        base.note_origin(place, own.origin(there))
        for inner, its in value.items():
            _merge(base, (*place, inner), holder[key], own, (*there, inner), its)
    else:
        holder[key] = value
        note_origins(base, place, value, own, there)


def note_origins(source: Source, place: Place, value: Any, writer: Source | Origin, there: Place = ()) -> None:
    """Notes that a value, with all that is in it, comes from another file or from an option."""
    source.note_origin(place, writer if isinstance(writer, Origin) else writer.origin(there))
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, inner in inside:
        note_origins(source, (*place, key), inner, writer, (*there, key))

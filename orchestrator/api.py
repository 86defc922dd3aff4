"""The public functions. Each checks its arguments and calls the driver; docs/how-to/python.md describes them.

Keywords are the command's options, except `listener`, by which the command line shows progress.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.driver import folders, planning, rerun, runs, ways_in
from orchestrator.driver.listener import LOGGING, Listener
from orchestrator.driver.reports import publish
from orchestrator.driver.results import NothingToRetest, Run, Signoff
from orchestrator.driver.signoff import open_signoff
from orchestrator.launch.target import Target
from orchestrator.util.errors import CannotRun, InputError, bad_input

__all__ = ["CannotRun", "InputError", "open_run", "resume", "retest", "run", "signoff"]

AnyPath = str | os.PathLike[str]
Strings = str | Iterable[str]
"""One value, or several."""


def run(
    suite: AnyPath,
    *,
    cluster: AnyPath | None = None,
    nodes: Strings | None = None,
    exclude: Strings = (),
    only: Strings = (),
    skip: Strings = (),
    set: Strings = (),
    baseline: AnyPath | None = None,
    working_dir: AnyPath | None = None,
    out: AnyPath | None = None,
    address: str | None = None,
    local_nodes: int | None = None,
    hosts: Strings | None = None,
    hostfile: AnyPath | None = None,
    ssh_config: AnyPath | None = None,
    python: AnyPath | None = None,
    install: bool = False,
    slurm: bool = False,
    container_image: str | None = None,
    container_mounts: str | None = None,
    detach: bool = False,
    listener: Listener = LOGGING,
) -> Run:
    """Runs a suite, given as a file or a bundled name, and writes its run folder."""
    where = ways_in.choose(way_in_of(locals()), listener)
    plan = planning.make_plan(
        str(_path("suite", suite)),
        cluster=_optional_path("cluster", cluster),
        nodes=_hosts("nodes", nodes),
        exclude=_strings("exclude", exclude),
        only=_strings("only", only),
        skip=_strings("skip", skip),
        overrides=_strings("set", set),
        baseline=_optional_path("baseline", baseline),
        working_dir=_folder("working_dir", working_dir),
        known_shape=where.shape if isinstance(where, Target) else None,
        hosts=() if isinstance(where, Target) else list(where.way_in.hosts),
        listener=listener,
    )
    folder = folders.run_folder(_optional_path("out", out), plan.suite)
    return ways_in.start(plan, where, folder, listener, publish)


def resume(
    run: AnyPath,
    *,
    address: str | None = None,
    working_dir: AnyPath | None = None,
    hosts: Strings | None = None,
    hostfile: AnyPath | None = None,
    ssh_config: AnyPath | None = None,
    python: AnyPath | None = None,
    install: bool = False,
    slurm: bool = False,
    container_image: str | None = None,
    container_mounts: str | None = None,
    detach: bool = False,
    listener: Listener = LOGGING,
) -> Run:
    """Finishes a run that was interrupted or lacked nodes, without repeating a finished trial."""
    return rerun.resume(_path("run", run), way_in_of(locals()), _folder("working_dir", working_dir), listener)


def retest(
    runs: AnyPath | Iterable[AnyPath],
    *,
    nodes: Strings | None = None,
    only: Strings = (),
    cluster: AnyPath | None = None,
    notes: AnyPath | None = None,
    partners: Strings | None = None,
    address: str | None = None,
    out: AnyPath | None = None,
    working_dir: AnyPath | None = None,
    hosts: Strings | None = None,
    hostfile: AnyPath | None = None,
    ssh_config: AnyPath | None = None,
    python: AnyPath | None = None,
    install: bool = False,
    slurm: bool = False,
    container_image: str | None = None,
    container_mounts: str | None = None,
    detach: bool = False,
    listener: Listener = LOGGING,
) -> Run | NothingToRetest:
    """Runs what the sign-off of these runs has open, as one new run."""
    return rerun.retest(
        _paths("runs", runs),
        nodes=_hosts("nodes", nodes),
        only=_strings("only", only),
        cluster=_optional_path("cluster", cluster),
        notes=_optional_path("notes", notes),
        partners=_hosts("partners", partners),
        way_in=way_in_of(locals()),
        out=_optional_path("out", out),
        working_dir=_folder("working_dir", working_dir),
        listener=listener,
    )


def open_run(run: AnyPath, *, rules: AnyPath | None = None, listener: Listener = LOGGING) -> Run:
    """Judges a run from its record, by its own rules or by those of the suite `rules`. It changes no file."""
    return runs.open_run(_path("run", run), None if rules is None else str(_path("rules", rules)), listener)


def signoff(
    runs: AnyPath | Iterable[AnyPath],
    *,
    cluster: AnyPath | None = None,
    notes: AnyPath | None = None,
    out: AnyPath | None = None,
) -> Signoff:
    """Gives each node one verdict from all the checks of these runs. With `out`, also writes the document to sign."""
    files = _optional_path("cluster", cluster), _optional_path("notes", notes)
    signed = Signoff(*open_signoff(_paths("runs", runs), *files))
    if out is not None:
        signed.write(_path("out", out))
    return signed


def way_in_of(keywords: Mapping[str, Any]) -> ways_in.Options:
    """Those of a function's keywords that say where it runs."""
    python = keywords["python"]
    return ways_in.Options(
        address=_text("address", keywords["address"]),
        local_nodes=keywords.get("local_nodes"),
        hosts=_hosts("hosts", keywords["hosts"]),
        hostfile=_optional_path("hostfile", keywords["hostfile"]),
        ssh_config=_optional_path("ssh_config", keywords["ssh_config"]),
        python=os.fspath(python) if isinstance(python, os.PathLike) else _text("python", python),
        install=_flag("install", keywords["install"]),
        slurm=_flag("slurm", keywords["slurm"]),
        container_image=_text("container_image", keywords["container_image"]),
        container_mounts=_text("container_mounts", keywords["container_mounts"]),
        detach=_flag("detach", keywords["detach"]),
    )


def _flag(keyword: str, value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise _wrong_type(keyword, value, "True or False")


def _wrong_type(keyword: str, value: object, wanted: str) -> InputError:
    return bad_input(f"{keyword}: cannot use a value of type {type(value).__name__}", f"Give {wanted}.")


def _text(keyword: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise _wrong_type(keyword, value, "a string")


def _strings(keyword: str, value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, Iterable) and not isinstance(value, dict):
        strings = list(value)
        if all(isinstance(item, str) for item in strings):
            return strings
    raise _wrong_type(keyword, value, "a string or a list of strings, written as on the command line")


def _hosts(keyword: str, value: object) -> str | None:
    return None if value is None else ",".join(_strings(keyword, value))


def _path(keyword: str, value: object) -> Path:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    raise _wrong_type(keyword, value, "a path")


def _optional_path(keyword: str, value: object) -> Path | None:
    return None if value is None else _path(keyword, value)


def _paths(keyword: str, value: object) -> list[Path]:
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if paths := [_path(keyword, item) for item in several]:
        return paths
    raise bad_input(f"{keyword}: the list is empty", "Name at least one run folder.")


def _folder(keyword: str, value: object) -> Path | None:
    folder = _optional_path(keyword, value)
    if folder and not folder.is_dir():
        raise bad_input(f"{keyword}: this is not a folder", "Check the path.", folder)
    return folder

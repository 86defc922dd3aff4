"""The public functions. Each checks its arguments and calls the driver; docs/python.md describes them.

Keywords are the command's options, except `listener`, by which the command line shows progress.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from orchestrator.driver import folders, planning, rerun, runs, session
from orchestrator.driver.listener import LOGGING, Listener
from orchestrator.driver.reports import publish
from orchestrator.driver.results import NothingToRetest, Run, Signoff
from orchestrator.driver.signoff import open_signoff
from orchestrator.launch.target import choose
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
    listener: Listener = LOGGING,
) -> Run:
    """Runs a suite, given as a file or a bundled name, and writes its run folder."""
    target = choose(_text("address", address), local_nodes)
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
        known_shape=target.shape,
        listener=listener,
    )
    folder = folders.run_folder(_optional_path("out", out), plan.suite)
    return session.start(plan, target, folder, listener, publish)


def resume(
    run: AnyPath, *, address: str | None = None, working_dir: AnyPath | None = None, listener: Listener = LOGGING
) -> Run:
    """Finishes a run that was interrupted or lacked nodes, without repeating a finished trial."""
    return rerun.resume(_path("run", run), _text("address", address), _folder("working_dir", working_dir), listener)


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
        address=_text("address", address),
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

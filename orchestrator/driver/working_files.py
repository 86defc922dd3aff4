"""The digests of a working folder's files, which are part of the work that a user's own code does."""

import contextlib
import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.evidence import record
from orchestrator.util.errors import bad_input
from orchestrator.util.files import sha256_of
from orchestrator.util.text import size

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_DIGITS = 12
_MOST_BYTES = 512 * 2**20
_NOT_SHIPPED = (".git", ".venv", "venv", "__pycache__")
_OUTPUT_ENDINGS = (".log", ".out")
# A folder with one of these is a run's or a sign-off's.
_OUR_FILES = (record.NAME, "signoff.json")


def digests(folder: Path, plan_files: Container[str] = ()) -> dict[str, str]:
    """By path, for each file that Ray ships, except outputs and the `plan_files`, which the plan itself holds."""
    found = {}
    with _reading():
        for path in _inputs(folder, folder, []):
            name = _name_in(folder, path)
            if name not in plan_files and not _is_a_log(path):
                found[name] = sha256_of(path)[:_DIGITS]
    return dict(sorted(found.items()))


def shipped(folder: Path) -> list[str]:
    """The files that a head gets, for its Ray to pass on. They are refused here if Ray would refuse them there."""
    with _reading():
        paths = list(_inputs(folder, folder, []))
        total = sum(path.stat().st_size for path in paths)
    if total > _MOST_BYTES:
        remedy = "Name what the jobs do not need in its .rayignore."
        raise bad_input(f"--working-dir: it holds {size(total)}, and Ray ships {size(_MOST_BYTES)}", remedy, folder)
    return [str(path.relative_to(folder)) for path in paths]


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Make it readable, or name it in the working folder's .rayignore."
        raise bad_input(f"--working-dir: cannot read it: {error.strerror}", remedy, error.filename) from None


def names_in(folder: Path, files: Sequence[Path]) -> list[str]:
    """What `digests` calls those of the files that lie in the folder."""
    paths = [path.parent.resolve() / path.name for path in files]
    return [_name_in(folder, path) for path in paths if path.is_relative_to(folder)]


def _name_in(folder: Path, path: Path) -> str:
    return os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace")


def _inputs(top: Path, folder: Path, ignoring: Sequence[tuple[Path, "GitIgnoreSpec"]]) -> Iterator[Path]:
    """Walks as Ray does: through links, and past what the ignore files of this folder or of one above it name."""
    ignoring = [*ignoring, *((folder, spec) for spec in _ignore_files(folder))]
    for path in folder.iterdir():
        if path.name in _NOT_SHIPPED or any(spec.match_file(path.relative_to(base)) for base, spec in ignoring):
            continue
        if path.is_dir():
            if path != top / "results" and not any((path / name).is_file() for name in _OUR_FILES):
                yield from _inputs(top, path, ignoring)
        elif path.is_file():
            yield path


def _is_a_log(path: Path) -> bool:
    """Whether its name ends as a log's does. A compiler's a.out is not one."""
    return path.suffix in _OUTPUT_ENDINGS and path.name != "a.out"


def _ignore_files(folder: Path) -> Iterator["GitIgnoreSpec"]:
    heeds_git = os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"
    names = [".gitignore", ".rayignore"] if heeds_git else [".rayignore"]
    for path in (folder / name for name in names):
        if path.is_file():
            from pathspec import GitIgnoreSpec

            try:
                yield GitIgnoreSpec.from_lines(path.read_text(errors="replace").splitlines())
            except ValueError as error:
                raise bad_input(str(error), "Correct the pattern.", path) from None

"""On a node: gathers what a command has left, which is its output and its `artifacts`."""

import itertools
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.executor.facts import Stamp
from orchestrator.rank.progress import MAX_OUTPUT_BYTES
from orchestrator.util import text
from orchestrator.util.secrets import Secrets

MAX_ARTIFACT_BYTES = 32 * 2**20
"""Of all the files of one node in one trial."""
MAX_ARTIFACTS = 1000
_MOST_REMARKS = 10
_LONGEST_NAME = 255


def without_secrets(content: bytes, secrets: Secrets) -> bytes:
    """A file that is not text stays as it is, since a placeholder would damage it."""
    try:
        return secrets.hide(content.decode()).encode()
    except UnicodeDecodeError:
        return content


def stamps_of(folder: Path, patterns: Sequence[str]) -> dict[str, Stamp]:
    """Taken before a trial, so that an earlier trial's file is not filed as this one's."""
    return {str(path): _stamp(path) for pattern in patterns for path in _matches(folder, pattern)}


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:  # A link to nowhere, or a file that another node has just removed.
        return 0, 0
    return status.st_ctime_ns, status.st_size


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    """A folder stands for all that is in it. As in a shell, a name like .env matches only where its dot is written."""
    with_a_dot = [part for part in Path(pattern).parts if part.startswith(".")]
    for match in sorted(folder.glob(pattern)):
        is_a_folder = match.is_dir() and _is_inside(match, folder)
        for path in (inner for inner in sorted(match.rglob("*")) if not inner.is_dir()) if is_a_folder else [match]:
            hidden = (part for part in path.relative_to(folder).parts if part.startswith("."))
            if all(any(fnmatchcase(part, written) for written in with_a_dot) for part in hidden):
                yield path


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(folder.resolve())


class Collector:
    """Reads files within the limits, and notes each that it leaves behind. It returns them compressed."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._remarks: dict[str, None] = {}

    @property
    def remarks(self) -> list[str]:
        first = [self._secrets.hide(remark) for remark in itertools.islice(self._remarks, _MOST_REMARKS)]
        more = len(self._remarks) - len(first)
        return first + [f"{text.plural(more, 'more file')} stayed on the node"] * bool(more)

    def _remark(self, words: str) -> None:
        self._remarks[text.printable(words)] = None

    def output(self, path: Path) -> bytes:
        """As printable lines. The limit holds for those, in which a control character takes several bytes."""
        written = path.read_bytes()
        path.unlink()
        output = text.printable_lines(self._secrets.hide(written.decode(errors="replace"))).encode()
        if max(len(written), len(output)) > MAX_OUTPUT_BYTES:
            limit = text.size(MAX_OUTPUT_BYTES)
            self._remark(f"the output is cut at the limit of {limit}; the ranks' log has its end")
            # At the end of a word, so that no secret is cut in half.
            kept = output[:MAX_OUTPUT_BYTES].removesuffix(b"\n")
            last_gap = max(kept.rfind(b"\n"), kept.rfind(b" "))
            output = kept[: last_gap if last_gap > 0 else -1024] + f"\n[cut at the limit of {limit}]\n".encode()
        return zlib.compress(output, 1)

    def artifacts(self, folder: Path, patterns: Sequence[str], before: Mapping[str, Stamp]) -> dict[str, bytes]:
        """By path in the folder, the files that match and that have changed since `before`."""
        written: dict[Path, None] = {}
        for pattern in patterns:
            new = [path for path in _matches(folder, pattern) if before.get(str(path)) != _stamp(path)]
            written |= dict.fromkeys(new)
            if not new:
                self._remark(f"the command wrote no file that matches {pattern}")
        found: dict[str, bytes] = {}
        room = MAX_ARTIFACT_BYTES
        # The smallest first, so that one checkpoint does not crowd out the results.
        for path in sorted(written, key=lambda path: _stamp(path)[1]):
            name = text.printable(str(path.relative_to(folder)))
            try:
                content = _read(path, folder, room, is_one_too_many=len(found) >= MAX_ARTIFACTS)
            except OSError as error:
                self._remark(f"{name} was not brought back: {error.strerror or error}")
            else:
                room -= len(content)
                found[name] = zlib.compress(without_secrets(content, self._secrets), 1)
        return found


def _read(path: Path, folder: Path, room: int, *, is_one_too_many: bool) -> bytes:
    if not _is_inside(path, folder):
        raise OSError("it leads out of the working folder")
    if not path.is_file():
        raise OSError("it is not a plain file")
    if any(len(text.printable(part).encode()) > _LONGEST_NAME for part in path.parts):
        raise OSError("its name is too long once its control characters are spelled out")
    if is_one_too_many:
        raise OSError(f"the limit is {MAX_ARTIFACTS:,} files for each node and trial")
    if path.stat().st_size > room:
        raise OSError(f"the limit is {text.size(MAX_ARTIFACT_BYTES)} for each node and trial")
    return path.read_bytes()

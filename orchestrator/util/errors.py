"""The exceptions of the package. A hardware fault is recorded as a result, and never raised in the driver."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

_SHOWN_OF_A_KIND = 5


@dataclass(frozen=True)
class Problem:
    """One mistake in the user's input, with its place and what to do about it."""

    message: str
    remedy: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place + ': ' if place else ''}{self.message.rstrip('.')}. {self.remedy}"


class InputError(Exception):
    """Bad input: every problem found, each with its place and remedy."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    def __reduce__(self) -> tuple[type["InputError"], tuple[Problem, ...]]:
        return InputError, self.problems


def message_and_remedy(words: str) -> tuple[str, str]:
    """Splits "What is wrong. What to do.", as validators raise it. A single sentence is returned as the second."""
    message, _, remedy = words.rpartition(". ")
    return message, remedy


def bad_input(message: str, remedy: str, file: object = None, line: int | None = None) -> InputError:
    return InputError(Problem(message, remedy, None if file is None else str(file), line))


def counted(problems: Iterable[Problem]) -> list[Problem]:
    """Keeps the first few problems of each kind, and replaces the rest by one that counts them."""
    kinds = defaultdict(list)
    for problem in dict.fromkeys(problems):
        kinds[re.sub(r"'.*'|\d+", "", problem.message), problem.remedy].append(problem)
    shown = []
    for alike in kinds.values():
        more, last = len(alike) - _SHOWN_OF_A_KIND, alike[-1]
        if more > 1:
            message = f"this is the last of {more:,} more errors like those above, {len(alike):,} in all"
            alike[_SHOWN_OF_A_KIND:] = [Problem(message, last.remedy, last.file, last.line)]
        shown += alike
    return shown


class CannotRun(Exception):
    """The input was sound, but the run cannot go on: a full disk, a lost connection."""


class HeadLost(CannotRun):
    """Ray's head has died, so no call to Ray can be trusted to return."""


class JobStopped(CannotRun):
    """Someone else has stopped the Ray job that `submit` or `fetch` was following."""


class WrongResult(Exception):
    """A workload's own check found a wrong answer."""


class NotApplicable(Exception):
    """This device cannot do what the job asks."""


class SetupError(Exception):
    """The suite or the node's software is at fault, and the hardware is not."""


class DoesNotDivide(SetupError):
    """The job's parameters cannot be shared out among this many ranks. A study goes on without such a point."""


class CommandFailed(Exception):
    """A `command` job's program exited with an error, or was killed."""

    def __init__(self, message: str, *, status: int = 1, output: str = "") -> None:
        """`status` is negative for a signal, and `output` is the last lines that it printed."""
        super().__init__(message)
        self.status = status
        self.output = output


def closest(word: object, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(str(word).lower(), sorted(known), n=1)), None)


def suggest(word: object, known: Iterable[str]) -> str:
    """Returns the remedy for an unknown name: the closest known one, or a list of them."""
    names = sorted(known)
    if close := closest(word, names):
        return f"Did you mean '{close}'?"
    if not names:
        return "Remove it."
    return f"Use one of: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."

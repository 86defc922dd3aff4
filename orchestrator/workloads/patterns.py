"""Validates a `command` job's patterns, and matches them with limits on time and memory."""

import contextlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from orchestrator.util.errors import SetupError

_LONGEST_PATTERN = 2000
_MOST_REPEATS = 100_000
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\\\]])*\]|\{(?P<least>\d*),?(?P<most>\d*)\}|.", re.DOTALL)
# Of CPU time, so that a busy node gets as much. An ordinary pattern takes a few hundredths of a second a megabyte.
_SECONDS_AT_ONCE, _SECONDS_A_CHARACTER = 1.0, 2e-6


def check(pattern: str) -> None:
    """Raises ValueError, with a remedy, for a pattern that cannot find a number."""
    if len(pattern) > _LONGEST_PATTERN:
        raise ValueError(f"the pattern is over {_LONGEST_PATTERN:,} characters long. Match less of the line.")
    if _repeats_too_often(pattern):
        raise ValueError(f"the pattern repeats something over {_MOST_REPEATS:,} times. Use + or * for any number.")
    try:
        groups = re.compile(pattern).groups
    except RecursionError:
        raise ValueError("the pattern's brackets are nested too deeply. Use fewer.") from None
    except (re.error, OverflowError, ValueError) as error:
        raise ValueError(f"not a regular expression: {error}. Correct it.") from None
    if not groups:
        raise ValueError("the pattern captures nothing. Put brackets round the number: speed=([0-9.]+).")


def _repeats_too_often(pattern: str) -> bool:
    """Whether counted repeats exceed the limit. Nested ones multiply, and a search keeps a state for each turn."""
    most_in_group = [1]  # For each group that is open.
    last = 1  # The turns within what a repeat would apply to.
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            most_in_group.append(1)
        if token["least"] is not None:
            last *= int(token["least"] or 0) or 1
            if max(last, int(token["most"] or 0)) > _MOST_REPEATS:
                return True
        else:
            last = most_in_group.pop() if token[0] == ")" and len(most_in_group) > 1 else 1
        most_in_group[-1] = max(most_in_group[-1], last)
    return False


class Match(NamedTuple):
    """What a pattern's first group captured, and the line from the match on."""

    captured: str | None
    line: str


class Matcher(contextlib.ExitStack):
    """Runs searches in a child process, so that a pattern that backtracks is not taken for a node that hangs."""

    def __init__(self) -> None:
        super().__init__()
        self._child: subprocess.Popen[str] | None = None
        self._allowance: dict[str, float] = defaultdict(lambda: _SECONDS_AT_ONCE)

    def find(self, metric: str, pattern: str, text: str, *, every: bool) -> list[Match]:
        """Every match, or only the last. Raises SetupError where the pattern is too slow for this output."""
        child = self._child = self._child or self._start()
        assert child.stdin and child.stdout
        allowance = self._allowance[metric] + _SECONDS_A_CHARACTER * len(text)
        print(json.dumps([pattern, text, every, allowance]), file=child.stdin, flush=True)
        spent, matches = json.loads(answer) if (answer := child.stdout.readline()) else (allowance, [])
        if spent >= allowance:
            raise SetupError(
                f"the suite's pattern of '{metric}', {pattern[:100]}, backtracks too much on the command's output. "
                "Start it with fixed text, and put no repeat inside another, as (\\d+)+ does."
            )
        # Unused time is not saved up, so that a pattern which turns slow late in the output is told as promptly.
        self._allowance[metric] = min(allowance - spent, _SECONDS_AT_ONCE)
        return [Match(*match) for match in matches]

    def _start(self) -> subprocess.Popen[str]:
        script = [sys.executable, "-I", "-S", str(Path(__file__).with_name("matcher.py"))]
        pipe = subprocess.PIPE
        return self.enter_context(
            subprocess.Popen(script, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
        )

"""Tables for terminals and for Markdown. Names and messages are escaped, so that they cannot act as markup."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache

import tabulate

from orchestrator.model.job import Rule
from orchestrator.util.text import number, printable

tabulate.MIN_PADDING = 0  # Otherwise each column is two wider than its header, which long names need.

WIDTH = 100
Cell = str | Sequence[str]
"""One line, or several."""

_MARKUP = re.compile(r"[\\`*\[\]|#~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class _Wrapper(textwrap.TextWrapper):
    """Wraps text as textwrap does, and long host lists too."""

    def _split(self, text: str) -> list[str]:
        """A long host list breaks after a comma, and not inside a number."""
        words = super()._split(text)
        return [part for word in words for part in (re.split("(?<=,)", word) if len(word) > 20 else [word]) if part]


def wrap(line: str, width: int = WIDTH, first: str = "", rest: str = "") -> list[str]:
    line = printable(line)
    if len(first + line) <= width:
        return [first + line]
    wrapper = _Wrapper(
        width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )
    return wrapper.wrap(line)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, wraps: bool = True) -> str:
    """Wraps the widest columns until it fits the terminal, but breaks no word."""
    cells = [[[cell] if isinstance(cell, str) else cell for cell in row] for row in rows]
    least = [
        max([len(header), *(len(word) for row in cells for line in row[n] for word in wrap(line, 1))])
        for n, header in enumerate(headers)
    ]
    widths = [
        max([floor, *(len(printable(line)) for row in cells for line in row[n])]) for n, floor in enumerate(least)
    ]
    while wraps and sum(widths) + 2 * (len(widths) - 1) > WIDTH and widths != least:
        widths[max(range(len(widths)), key=lambda n: (widths[n] > least[n], widths[n]))] -= 1
    fitted = [
        [
            "\n".join(part for line in cell for part in wrap(line, width))
            for cell, width in zip(row, widths, strict=True)
        ]
        for row in cells
    ]
    return "\n".join(line.rstrip() for line in tabulate.tabulate(fitted, headers, disable_numparse=True).splitlines())


@lru_cache(maxsize=4096)
def escaped(line: str) -> str:
    if line.replace(".", "").isalnum():  # Most cells are a number or one word.
        return line
    return _MARKUP.sub(r"\\\g<0>", printable(line)).translate(_ENTITIES)


def code(line: str) -> str:
    """Inline Markdown code. Nothing in it is escaped, so that a command can be pasted from the file itself."""
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", line))])
    return f"{ticks} {printable(line)} {ticks}" if "`" in line else f"`{printable(line)}`"


def markdown_table(headers: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    """A Markdown table, padded by hand: tabulate would take a third of the time of a large fleet's reports."""
    cells = [list(map(escaped, map(str.strip, row))) for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*cells, fillvalue="")]
    header, *body = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
    return "\n".join([header, f"|{'|'.join('-' * (width + 2) for width in widths)}|", *body])


def fenced(content: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return "\n".join([fence + language, *map(printable, content.rstrip().split("\n")), fence])


def is_by_peers_only(rule: Rule) -> bool:
    """Beside `peers`, `min: 0` is no bound. It lets a job pass where there are too few peers."""
    return rule.min == 0 and bool(rule.peers)


def rule_text(rule: Rule) -> str:
    bounds = ("min", None if is_by_peers_only(rule) else rule.min), ("max", rule.max)
    parts = [f"{side} {number(bound, 6)}" for side, bound in bounds if bound is not None]
    lower = f" or {rule.or_of_healthy:g}% of healthy" if rule.or_of_healthy else ""
    parts += [f"{rule.of_peak:g}% of peak{lower}"] if rule.of_peak else []
    parts += [f"peers {rule.peers:g}%" + " (if any)" * is_by_peers_only(rule)] if rule.peers else []
    return ", ".join(parts)

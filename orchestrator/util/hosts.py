"""Slurm-style host ranges: `gpu[001-128,200],login1`."""

import bisect
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache

MAX_HOSTS = 100_000
_LONGEST_NAME = 253

_ITEM = re.compile(r"(?:[^\[\],\s]|\[[^\[\]]*\])+")
_FOLDABLE = re.compile(rf"(?!.*\d{{19}})[\w.-]{{1,{_LONGEST_NAME}}}", re.ASCII)
_NUMBER = re.compile(r"(\d+)")
_LIST_IN_A_SENTENCE = re.compile(r"[\w\[](?:[\w.,\[\]-]*[\w\]])?", re.ASCII)
_BRIEF = 40

_Bracket = list[tuple[int, int, int]]
"""The first number, the last and the width of each span."""


def count(text: str) -> int:
    """How many names `expand` would give, without making them."""
    return sum(_size(brackets) for _, _, brackets in _items(text))


def expand(text: str) -> list[str]:
    names: list[str] = []
    for item, words, brackets in _items(text):
        if len(names) + _size(brackets) > MAX_HOSTS:
            raise ValueError(f"'{item}' names more than {MAX_HOSTS:,} hosts. Check the range.")
        choices = [[words[0]]]
        for bracket, word in zip(brackets, words[1:], strict=True):
            choices.append([f"{n:0{width}}{word}" for first, last, width in bracket for n in range(first, last + 1)])
        names += map("".join, itertools.product(*choices))
    return names


def _items(text: str) -> Iterator[tuple[str, list[str], list[_Bracket]]]:
    """Yields each range or name, with the texts around its brackets and the spans inside them."""
    if _ITEM.sub("", text).replace(",", "").strip():
        raise ValueError(f"'{text}' has an unmatched bracket. Write a range like gpu[001-128].")
    for item in _ITEM.findall(text):
        pieces = re.split(r"\[([^\]]*)\]", item)
        words, brackets = pieces[::2], [[_span(part) for part in piece.split(",")] for piece in pieces[1::2]]
        digits = sum(max(width for _, _, width in bracket) for bracket in brackets)
        if brackets and sum(map(len, words)) + digits > _LONGEST_NAME:
            raise ValueError(f"'{item[:40]}...' gives names of over {_LONGEST_NAME} characters. Check the range.")
        yield item, words, brackets


def _size(brackets: list[_Bracket]) -> int:
    return math.prod(sum(last - first + 1 for first, last, _ in bracket) for bracket in brackets)


def _span(text: str) -> tuple[int, int, int]:
    match = re.fullmatch(r"\s*(\d{1,18})(?:\s*-\s*(\d{1,18}))?\s*", text)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise ValueError(f"'[{text}]' is not a rising range of numbers. Write it like [001-128].")
    return int(match[1]), int(match[2] or match[1]), len(match[1])


@lru_cache(maxsize=1 << 16)
def natural(name: str) -> tuple[tuple[str, ...], str]:
    """A sort key that puts gpu2 before gpu10."""
    return tuple(part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)), name


def as_listed(name: str, listed: Container[str]) -> str:
    """A full host name goes by its first part, if only that is listed."""
    short = name.partition(".")[0]
    return short if short in listed and name not in listed else name


def ordered(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=natural))


def fold(names: Iterable[str]) -> str:
    """The inverse of `expand`. Names with several numbers get several brackets: `rack[1-4]n[01-18]`."""
    families: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    items = []
    for name in sorted(set(names), key=natural):
        if _FOLDABLE.fullmatch(name):
            pieces = _NUMBER.split(name)
            families[tuple(pieces[::2])].append(tuple(pieces[1::2]))
        else:
            items.append(name)
    for words, rows in families.items():
        for position in reversed(range(len(words) - 1)):
            rows = _merged_at(position, rows)
        items += ("".join(word + numbers for word, numbers in zip(words, (*row, ""), strict=True)) for row in rows)
    return ",".join(sorted(items, key=natural))


def in_brief(names: Iterable[str], width: int = _BRIEF) -> str:
    """For people: the fold if it fits the width, or else that of the first names, like `gpu[03,12] and 57 more`."""
    every = ordered(set(names))
    if len(whole := fold(every)) <= width or len(every) == 1:
        return whole

    def with_the_first(shown: int) -> str:
        return f"{fold(every[:shown])} and {len(every) - shown:,} more"

    fitting = bisect.bisect_right(range(1, len(every)), width, key=lambda shown: len(with_the_first(shown)))
    return with_the_first(max(1, fitting))


def abridged(sentence: str) -> str:
    """Puts each long list that `fold` made in brief. Any other text stays as it is."""

    def replacement(match: re.Match[str]) -> str:
        if len(match[0]) <= _BRIEF:
            return match[0]
        try:
            names = expand(match[0])
        except ValueError:
            return match[0]
        return in_brief(names) if fold(names) == match[0] else match[0]

    return _LIST_IN_A_SENTENCE.sub(replacement, sentence)


def _merged_at(position: int, rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Joins the rows that differ only in the number at this place."""
    alike = defaultdict(list)
    for row in rows:
        alike[row[:position], row[position + 1 :]].append(row[position])
    return [(*before, _bracket(numbers), *after) for (before, after), numbers in alike.items()]


def _bracket(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs: list[list[str]] = []
    for number in sorted(numbers, key=int):
        if runs and number == f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}":
            runs[-1].append(number)
        else:
            runs.append([number])
    return "[" + ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs) + "]"

"""Finds the host names that mean the same node: `GPU1`, `gpu1` and `gpu1.example.com`."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple


class Spellings(NamedTuple):
    """What `common_spellings` found."""

    common: dict[str, str]
    """For each name, the spelling that its node is reported under."""
    ambiguous: dict[str, list[str]]
    """The short names that could mean several full names, each with those."""


@lru_cache(maxsize=2**17)
def name_key(name: str) -> str:
    """The same for names that differ only in letter case, or in how an accent is stored."""
    return unicodedata.normalize("NFC", name.casefold())


def common_spellings(sources: Sequence[Collection[str]]) -> Spellings:
    """Gives each node the first spelling that any source has. Two names in one source are always two nodes."""
    first: dict[str, str] = {}
    for names in sources:
        for name in names:
            first.setdefault(name_key(name), name)
    order = {key: position for position, key in enumerate(first)}
    differ_in_case, listed_with_a_full_name = _known_to_differ(sources)
    kept_apart = listed_with_a_full_name.union(map(name_key, differ_in_case))
    ambiguous = {}
    for short, full_keys in _full_names_by_short(first).items():
        if short in kept_apart:
            continue
        if len(full_keys) > 1:
            ambiguous[first[short]] = [first[key] for key in full_keys]
        else:
            first[short] = first[full_keys[0]] = first[min(short, full_keys[0], key=order.__getitem__)]
    common = {name: name if name in differ_in_case else first[name_key(name)] for names in sources for name in names}
    return Spellings(common, ambiguous)


def _known_to_differ(sources: Sequence[Collection[str]]) -> tuple[set[str], set[str]]:
    """The names that share a source with another case of themselves; the short keys that share one with a full name."""
    differ_in_case: set[str] = set()
    listed_with_a_full_name: set[str] = set()
    for names in sources:
        if len(names) > 1:
            keys = Counter(map(name_key, set(names)))
            differ_in_case.update(name for name in names if keys[name_key(name)] > 1)
            listed_with_a_full_name.update(_full_names_by_short(keys))
    return differ_in_case, listed_with_a_full_name


def _full_names_by_short(keys: Collection[str]) -> dict[str, list[str]]:
    """For each key that is the first part of other keys, those others. An address has no short form."""
    full_names = defaultdict(list)
    for key in keys:
        short, dot, _ = key.partition(".")
        if dot and short in keys and not short.isdigit():
            full_names[short].append(key)
    return full_names

"""Checks a job's `matrix`, and labels its values."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from orchestrator.config.document import Document, KeyPath
from orchestrator.config.suite import JobEntry, keys_under
from orchestrator.util.errors import suggest
from orchestrator.util.secrets import Secrets, is_secret

_NOT_SWEPT = ("name", "matrix")
_FIT_FOR_A_NAME = re.compile(r"[\w.,:;+^/%-]{1,40}")


class Choice(NamedTuple):
    """One value of one key of a matrix."""

    key: str
    value: Any
    label: str
    """The value as it stands in a point's name."""


Axis = list[Choice]


def axes_of(entry: dict[str, Any], document: Document, key_path: KeyPath, secrets: Secrets) -> list[Axis] | None:
    """Returns each key's choices, or None if the matrix has a mistake, which is added to the document."""
    matrix, axes, is_sound = entry["matrix"], [], True
    for key, values in matrix.items():
        axis = _axis(key, values, secrets) if isinstance(values, list) else []
        for message, remedy in itertools.chain(_mistakes_of_key(key, entry), _mistakes_of_values(key, values, axis)):
            document.complain((*key_path, "matrix", key), f"matrix: {message}", remedy)
            is_sound = False
        axes.append(axis)
    return axes if is_sound else None


def _axis(key: str, values: list[Any], secrets: Secrets) -> Axis:
    """A value that is long, odd or secret is labelled by its place in the list."""
    axis = []
    for place, value in enumerate(values, 1):
        label = _as_text(value)
        is_hidden = secrets.hide(label) != label or (key.startswith("env.") and is_secret(key[4:], label))
        is_fit = value is None or (_FIT_FOR_A_NAME.fullmatch(label) and not is_hidden)
        axis.append(Choice(key, value, label if is_fit else f"#{place}"))
    return axis


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_as_text, value))
    return "default" if value is None else getattr(value, "text", str(value))


def _mistakes_of_key(key: str, entry: dict[str, Any]) -> Iterator[tuple[str, str]]:
    steps = key.split(".")
    if steps[0] in _NOT_SWEPT:
        yield f"a job's {steps[0]} cannot be swept", "Remove it."
    elif steps[0] not in JobEntry.model_fields or not all(steps):
        paths = ["group", *(f"params.{name}" for name in keys_under(entry, "params"))]
        meant = f"Did you mean 'env.{key}'?" if key.isupper() else suggest(f"params.{steps[-1]}", paths)
        yield f"unknown path '{key}'", f"{meant} A key is a path in the job, as in --set."
    elif outer := next((other for other in entry["matrix"] if key.startswith(f"{other}.")), None):
        yield f"{key} is a part of {outer}, which is swept too", "Keep one of them."
    elif holder := _step_without_keys(entry, steps):
        yield f"{holder} has no keys inside it", f"Sweep the whole of {holder}."


def _step_without_keys(holder: Any, steps: list[str]) -> str | None:
    for step in steps[:-1]:
        holder = holder.get(step) or {}
        if not isinstance(holder, dict):
            return step
    return None


def _mistakes_of_values(key: str, values: object, axis: Axis) -> Iterator[tuple[str, str]]:
    if isinstance(values, dict):
        yield f"{key} has keys where its values should be", f"Write each path in full, like {key}.NAME: [a, b]."
    elif not axis:
        yield f"{key} has no list of values", "Write it like [1, 2, 4]."
    seen = set()
    for choice in axis:
        if (written := _as_text(choice.value)) in seen:
            yield f"{key} has the value {choice.label} twice", "List each once. `repeats` measures a point again."
        seen.add(written)

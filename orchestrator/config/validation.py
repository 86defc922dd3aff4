"""Turns pydantic's errors into problems with a line and a remedy."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.source import Place, Source
from orchestrator.util.errors import closest, suggest
from orchestrator.util.spec import choices

M = TypeVar("M", bound=BaseModel)

# Each takes a copy of the data, and aliases can make thousands.
_MOST_ERRORS = 100
_EXPECTED = {
    "dict_type": "keys and values, like {key: value}",
    "model_type": "keys and values, like {key: value}",
    "list_type": "a list, like [a, b]",
    "string_pattern_mismatch": "letters, digits and underscores",
}


def as_meant(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """With each unknown key read as the one that it most likely means."""
    free = model.model_fields.keys() - data.keys()
    return {(key if key in model.model_fields else closest(key, free) or key): value for key, value in data.items()}


def validate(model: type[M], data: object, source: Source, place: Place) -> M | None:
    """The model, or None. Its problems are added to the source.

    An unknown key is read as the key that it most likely means, or else left out, so that it hides no other mistake.
    """
    guessed: set[Place] = set()
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            errors, before = invalid.errors(), data
        for error in errors[:_MOST_ERRORS]:
            path = error["loc"]
            if guess := next((one for one in guessed if path[: len(one)] == one), None):
                guessed.remove(guess)
                data = _renamed(data, guess, None)
                continue
            unknown = (other["loc"][-1] for other in errors if other["type"] == "extra_forbidden")
            if error["type"] != "missing" or not any(closest(key, [str(path[-1])]) for key in unknown):
                source.complain((*place, *path), *_explain(model, error, place))
            if error["type"] == "extra_forbidden":
                meant = closest(path[-1], _owner(model, path).model_fields.keys() - _at(data, path[:-1]).keys())
                guessed |= {(*path[:-1], meant)} if meant else set()
                data = _renamed(data, path, meant)
        if data == before or len(errors) > _MOST_ERRORS:
            return None


def _at(data: Any, path: Place) -> Any:
    """A union's errors have steps that are not in the data."""
    for step in path:
        data = data[step] if isinstance(data, list) and isinstance(step, int) else data.get(step, data)
    return data


def _renamed(data: Any, path: Place, name: str | None) -> Any:
    """A copy in which the key at the path has another name or, without one, is gone."""
    data = copy.copy(data)
    owner: Any = data
    for step in path[:-1]:
        if isinstance(step, int) or step in owner:
            owner[step] = copy.copy(owner[step])
            owner = owner[step]
    if path[-1] in owner:
        value = owner.pop(path[-1])
        owner |= {name: value} if name else {}
    return data


def _explain(model: type[BaseModel], error: ErrorDetails, place: Place) -> tuple[str, str]:
    path, value, kind = error["loc"], error["input"], error["type"]
    key = next((part for part in reversed((*place, *path)) if isinstance(part, str) and part != "[key]"), "")
    owner = _owner(model, path)
    if kind == "extra_forbidden":
        return f"unknown key '{key}'", suggest(key, owner.model_fields)
    if kind == "missing":
        return f"'{key}' is missing", "Add it."
    if kind == "literal_error" and key in owner.model_fields:
        return f"unknown {key} '{value}'", suggest(value, choices(owner.model_fields[key].annotation))
    if kind == "value_error":
        # Validators raise "What is wrong. What to do."
        message, _, remedy = str(error["ctx"]["error"]).rpartition(". ")
        return (f"{key}: {message}", remedy) if message else (f"{key}: {remedy}", "Correct it.")
    shown = "empty" if value is None else f"'{str(value)[:60]}'"
    expected = _EXPECTED.get(kind) or error["msg"].removeprefix("Input should be ").split(", unable")[0]
    return f"{key} cannot be {shown}", f"Expected: {expected}."


def _owner(model: type[BaseModel], path: Place) -> type[BaseModel]:
    """The innermost model on the way to a key."""
    for part in path[:-1]:
        if part in model.model_fields:
            model = next(_models(model.model_fields[str(part)].annotation), model)
    return model


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation

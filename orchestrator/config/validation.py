"""Turns pydantic's errors into problems with a line and a remedy."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.source import Place, Source
from orchestrator.core.errors import suggest
from orchestrator.core.spec import choices

M = TypeVar("M", bound=BaseModel)

_EXPECTED = {
    "dict_type": "keys and values, like {key: value}",
    "model_type": "keys and values, like {key: value}",
    "list_type": "a list, like [a, b]",
    "string_pattern_mismatch": "letters, digits and underscores",
}


def validate(model: type[M], data: object, source: Source, place: Place) -> M | None:
    """The model, or None with its problems added to the source."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        for error in invalid.errors():
            source.complain((*place, *error["loc"]), *_explain(model, error, place))
        return None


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

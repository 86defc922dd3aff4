"""Turns pydantic's errors into problems with a line and a remedy."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.config.document import Document, KeyPath
from orchestrator.util.errors import closest, message_and_remedy, suggest
from orchestrator.util.spec import choices

M = TypeVar("M", bound=BaseModel)

# Handling an error copies the data, and YAML aliases can cause thousands of errors.
_MOST_ERRORS = 100
_EXPECTED = {
    "dict_type": "keys and values, like {key: value}",
    "model_type": "keys and values, like {key: value}",
    "list_type": "a list, like [a, b]",
    "string_pattern_mismatch": "letters, digits and underscores",
}


def as_meant(model: type[BaseModel], data: dict[str, Any]) -> dict[str, Any]:
    """Returns the data with each unknown key renamed to the model's field that it most resembles."""
    free = model.model_fields.keys() - data.keys()

    def meant(key: str) -> str:
        return key if key in model.model_fields else closest(key, free) or key

    return {meant(key): value for key, value in data.items()}


def validate(model: type[M], data: object, document: Document, key_path: KeyPath) -> M | None:
    """Returns the data as a model, or None, and adds its problems to the document.

    An unknown key is reported, then renamed to the key that it resembles or else dropped, and validation runs again.
    That way a typo hides no other mistake.
    """
    guessed: set[KeyPath] = set()
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            errors, before = invalid.errors(), data
        for error in errors[:_MOST_ERRORS]:
            path = error["loc"]
            if wrong_guess := next((guess for guess in guessed if path[: len(guess)] == guess), None):
                guessed.remove(wrong_guess)
                data = _renamed(data, wrong_guess, None)
                continue
            if not _is_only_misspelt(error, errors):
                document.complain((*key_path, *path), *_explain(model, error, key_path))
            if error["type"] == "extra_forbidden":
                meant = closest(path[-1], _owner(model, path).model_fields.keys() - _at(data, path[:-1]).keys())
                guessed |= {(*path[:-1], meant)} if meant else set()
                data = _renamed(data, path, meant)
        if data == before or len(errors) > _MOST_ERRORS:
            return None


def _is_only_misspelt(error: ErrorDetails, errors: list[ErrorDetails]) -> bool:
    """Whether this error is about a missing key, and another one about an unknown key that looks like it."""
    unknown = (other["loc"][-1] for other in errors if other["type"] == "extra_forbidden")
    return error["type"] == "missing" and any(closest(key, [str(error["loc"][-1])]) for key in unknown)


def _at(data: Any, path: KeyPath) -> Any:
    """Returns the value at an error's path.

    Steps that pydantic adds for a union are not in the data, and are skipped.
    """
    for step in path:
        data = data[step] if isinstance(data, list) and isinstance(step, int) else data.get(step, data)
    return data


def _renamed(data: Any, path: KeyPath, name: str | None) -> Any:
    """Returns a copy in which the key at the path is renamed, or removed if `name` is None."""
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


def _explain(model: type[BaseModel], error: ErrorDetails, key_path: KeyPath) -> tuple[str, str]:
    """Returns the message and the remedy for one of pydantic's errors."""
    path, value, kind = error["loc"], error["input"], error["type"]
    key = next((part for part in reversed((*key_path, *path)) if isinstance(part, str) and part != "[key]"), "")
    owner = _owner(model, path)
    if kind == "extra_forbidden":
        return f"unknown key '{key}'", suggest(key, owner.model_fields)
    if kind == "missing":
        return f"'{key}' is missing", "Add it."
    if kind == "literal_error" and key in owner.model_fields:
        return f"unknown {key} '{value}'", suggest(value, choices(owner.model_fields[key].annotation))
    if kind == "value_error":
        message, remedy = message_and_remedy(str(error["ctx"]["error"]))
        return (f"{key}: {message}", remedy) if message else (f"{key}: {remedy}", "Correct it.")
    shown = "empty" if value is None else f"'{str(value)[:60]}'"
    expected = _EXPECTED.get(kind) or error["msg"].removeprefix("Input should be ").split(", unable")[0]
    return f"{key} cannot be {shown}", f"Expected: {expected}."


def _owner(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    """Returns the innermost model on the way to a key."""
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

"""Base classes for models: `Spec` validates what people write strictly, and `Fact` reads records tolerantly."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator


def choices(annotation: Any) -> Iterator[str]:
    """The words that a field's type allows."""
    for argument in get_args(annotation):
        if get_origin(annotation) is not Literal:
            yield from choices(argument)
        elif isinstance(argument, str):
            yield argument


class Spec(BaseModel):
    """A piece of a suite or cluster file. Unknown keys are errors, and choices ignore letter case."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        meant = {}
        for key, value in data.items():
            field = cls.model_fields.get(key)
            if field and value is None and field.default_factory:
                continue  # `env:` with its entries commented out is an empty mapping.
            if field and isinstance(value, str):
                value = {word.lower(): word for word in choices(field.annotation)}.get(value.lower(), value)
            meant[key] = value
        return meant


class Fact(BaseModel):
    """A piece of the record or of a report."""

    model_config = ConfigDict(frozen=True, defer_build=True)

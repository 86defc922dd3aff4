"""The hashes of a deterministic training run, and where two such runs first differ."""

import base64
import hashlib
import sys
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from orchestrator.util.spec import Fact

# The record keeps a short mark of each operator, which says where a step went wrong, and a long one of the whole step.
_MARK_BYTES, _STEP_BYTES = 2, 8

_Shared = Annotated[str, AfterValidator(sys.intern)]
"""Healthy devices all have the same text, which a large fleet then holds only once."""


class StepOperator(NamedTuple):
    """One operator of one step."""

    step: int
    """Counted from 1."""
    dtype: str
    operator: str

    def __str__(self) -> str:
        return f"step {self.step}, operator {self.operator}, type {self.dtype}"


class Marks(Fact):
    """Short hashes of what one device computed in each step."""

    rotation: tuple[tuple[_Shared, _Shared], ...] = Field(min_length=1)
    """The data types that the steps cycle through, each with its comma-separated operators."""
    steps: tuple[Annotated[_Shared, Field(pattern="^([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")], ...]
    """As `marks_of` gives them."""

    def place(self, index: int, other: str) -> StepOperator:
        """The first operator at which the step with this index differs from the same step of another run."""
        dtype, operators = self.rotation[index % len(self.rotation)]
        names = operators.split(",")
        byte_pairs = zip(base64.b64decode(self.steps[index]), base64.b64decode(other), strict=False)
        same = next((offset for offset, (ours, theirs) in enumerate(byte_pairs) if ours != theirs), 0)
        return StepOperator(index + 1, dtype, names[min(same // _MARK_BYTES, len(names) - 1)])


def marks_of(hashes: Sequence[int]) -> str:
    """One step's hashes, an operator each, as the record keeps them."""
    marks = [hashlib.blake2b(str(value).encode(), digest_size=_MARK_BYTES).digest() for value in hashes]
    marks.append(hashlib.blake2b(str(list(hashes)).encode(), digest_size=_STEP_BYTES).digest())
    return base64.b64encode(b"".join(marks)).decode()

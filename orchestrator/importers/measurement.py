"""One number that another tool measured."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.core.plan import Better


@dataclass(frozen=True)
class ImportedValue:
    """One metric of one test on some nodes, with the file and line that gave it."""

    job: str
    nodes: tuple[str, ...]
    device: int | None
    metric: str
    better: Better
    value: float | None
    """None where the test failed."""
    file: str
    line: int
    failure: tuple[Literal["error", "wrong"], str] = ("error", "the test gave no value")
    ranks_per_node: int = 1
    gpu: str | None = None
    variant: str = ""
    """Tells apart measurements of one job that cannot be compared."""

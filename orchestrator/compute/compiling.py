"""Wraps torch.compile for a rank's process, which runs one job after another."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo
from torch._dynamo.utils import counters

from orchestrator.util.errors import SetupError


class Compiler:
    """Applies torch.compile, and counts the graphs and graph breaks that result."""

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def __call__(self, function: Any) -> Any:
        return torch.compile(function, backend=self.backend)

    @property
    def graphs(self) -> int:
        return int(counters["stats"]["unique_graphs"])

    @property
    def graph_breaks(self) -> int:
        return int(sum(counters["graph_break"].values()))


@contextlib.contextmanager
def compiler(backend: str) -> Iterator[Compiler]:
    """Clears torch's compile caches before and after. Past its limit of recompilations, torch would run eagerly."""
    torch._dynamo.reset()
    counters.clear()
    try:
        yield Compiler(backend)
    except torch._dynamo.exc.TorchDynamoException as error:
        if isinstance(getattr(error, "inner_exception", None), torch.OutOfMemoryError):
            raise error.inner_exception from None  # type: ignore[attr-defined]
        raise SetupError(f"torch.compile with backend '{backend}' failed: {error}") from error
    finally:
        torch._dynamo.reset()

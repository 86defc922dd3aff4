"""Acceptance tests for GPU clusters. The public names are those below, and the modules `workloads` and `track`."""

import importlib
from typing import TYPE_CHECKING

__version__ = "1.0.0"
__all__ = [
    "CannotRun",
    "InputError",
    "NothingToRetest",
    "Run",
    "Signoff",
    "open_run",
    "resume",
    "retest",
    "run",
    "signoff",
]

if TYPE_CHECKING:
    from orchestrator.api import open_run, resume, retest, run, signoff
    from orchestrator.driver.results import NothingToRetest, Run, Signoff
    from orchestrator.util.errors import CannotRun, InputError
else:
    # Ranks and users' scripts import this package too, so the driver is loaded only on first use.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("orchestrator.api"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

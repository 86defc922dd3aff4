"""The types that every reader returns."""

from typing import Literal, NamedTuple

from orchestrator.model.endings import Ending
from orchestrator.model.events import CaveatKind
from orchestrator.model.job import Better

Variant = tuple[tuple[str, str], ...]
"""Settings, each with its label, that keep measurements of one test from being compared."""


class Trouble(NamedTuple):
    """Why a test gave no value, or the tool's own objection to the value."""

    kind: Literal["error", "unknown", "wrong", "skipped", CaveatKind]
    """An `error` is the hardware's, and an `unknown` one may be. A `skipped` test does not apply to the machine."""
    message: str
    """Without the file and line, and without a full stop."""
    remedy: str = ""
    """A whole sentence. Each `CaveatKind` has one."""
    reported_by: int | None = None
    """Where several nodes took part, the index of the one that reported the error."""

    @property
    def is_a_failure(self) -> bool:
        return self.kind in ("error", "unknown", "wrong")


def trouble_of(ending: Ending, message: str, remedy: str) -> Trouble:
    """Returns the trouble for a test that ended badly. `remedy` is for a set-up error with no known cause."""
    if ending.kind == "setup":
        return Trouble("setup", message, f"Likely cause: {ending.cause}" if ending.cause else remedy)
    return Trouble("error" if ending.kind == "hardware" else "unknown", message)


class ImportedValue(NamedTuple):
    """One metric of one test on some nodes or, without a metric, how the test ended there."""

    job: str
    nodes: tuple[str, ...]
    """Empty where the file names no host, and is about one node."""
    device: int | None
    file: str
    line: int
    metric: str = ""
    better: Better | None = None
    """None where that is not known, which leaves the metric unjudged."""
    value: float | None = None
    trouble: Trouble | None = None
    only_informs: bool = False
    """The tool has judged the test itself, so the test passes even if this value has no peers."""
    has_unnamed_partners: bool = False
    """Other nodes took part, and the file does not say which. That leaves the metric unjudged too."""
    is_unchecked: bool = False
    """The tool was told not to check the values that it computed."""
    ranks_per_node: int = 1
    gpus: tuple[str, ...] = ()
    """The model on each of the nodes, where the file names it."""
    variant: Variant = ()
    joins: str = ""
    """For a run that failed before it showed its shape: it joins the commonest job whose name starts with this."""

    @property
    def completed(self) -> bool:
        """Whether the test ran to its end, whatever the tool then said of it."""
        return not self.trouble or self.trouble.kind in ("tool_warning", "tool_failure")

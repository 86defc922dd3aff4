"""What each scope means. Other code asks this table, and never compares a scope with a word."""

from dataclasses import dataclass
from typing import Literal

Scope = Literal["device", "node", "rail", "pair", "group", "cluster"]
Span = Literal["one", "two", "group", "all"]


@dataclass(frozen=True)
class Layout:
    """How the trials of one scope are laid out on the cluster."""

    span: Span
    """How many nodes a trial takes. This decides which file of `verdict/scopes` judges the job."""
    per_device: bool
    """Whether each device index gets a process group of its own. Otherwise all of a trial's ranks form one."""
    retests: int
    """The default for a job. Following a fault to new partners takes more tries than repeating a test does."""
    description: str = ""
    """Which ranks work together, for the manual."""

    def world_size(self, nodes: int, ranks_per_node: int) -> int:
        """The number of ranks in one process group, on a cluster of this size."""
        return {"one": 1, "two": 2, "group": nodes, "all": nodes}[self.span] * (
            1 if self.per_device else ranks_per_node
        )


LAYOUTS: dict[Scope, Layout] = {
    "device": Layout("one", per_device=True, retests=2, description="Each rank by itself."),
    "node": Layout("one", per_device=False, retests=2, description="All ranks of a node."),
    "rail": Layout(
        "two", per_device=True, retests=4, description="One rank on each of two nodes, which isolates a NIC."
    ),
    "pair": Layout("two", per_device=False, retests=4, description="All ranks of two nodes."),
    "group": Layout(
        "group", per_device=False, retests=4, description="All ranks of a rack, an NVLink domain or N nodes."
    ),
    "cluster": Layout("all", per_device=False, retests=4, description="All ranks of every node that has not failed."),
}


def every_scope(*, default: Scope, without: Scope | None = None) -> tuple[Scope, ...]:
    """For a workload's `scopes`, so that it can run in a scope that is added later."""
    return (default, *(scope for scope in LAYOUTS if scope not in (default, without)))

"""How much of the cluster can be put to work now."""

from dataclasses import dataclass

from orchestrator.report import lists
from orchestrator.report.model import NodeReport
from orchestrator.report.outcome import Outcome
from orchestrator.util import text


@dataclass(frozen=True)
class Capacity:
    """Counts of GPUs, or of nodes where the fleet has no GPUs or their number is not known.

    The usable ones are those of `--format passed-nodes`.
    """

    noun: str
    usable: int
    held_back: int
    """In nodes that passed, but are behind a failed link or rack."""
    failed: int
    inconclusive: int

    @property
    def total(self) -> int:
        return self.usable + self.held_back + self.failed + self.inconclusive

    @property
    def sentence(self) -> str:
        return f"{self.usable:,} of {text.plural(self.total, self.noun)} usable"


def capacity(view: Outcome, gpus_per_node: int | None) -> Capacity:
    """`gpus_per_node` is what the cluster file states, so that GPUs which are missing or absent count as unusable."""

    def found_in(node: NodeReport) -> int:
        return (node.inventory.gpus or 0) if node.inventory else 0

    has_gpus = any(map(found_in, view.report.nodes))
    held = lists.held_back(view)
    counts = dict.fromkeys(("pass", "held_back", "fail", "inconclusive"), 0)
    for node in view.report.nodes:
        size = found_in(node) if node.verdict == "pass" else max(found_in(node), gpus_per_node or 0)
        counts["held_back" if node.name in held else node.verdict] += size if has_gpus else 1
    return Capacity("GPU" if has_gpus else "node", *counts.values())

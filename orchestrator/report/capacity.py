"""How much of the cluster can be put to work now."""

import statistics
from collections import Counter
from dataclasses import dataclass

from orchestrator.report import lists
from orchestrator.report.outcome import Outcome
from orchestrator.util import text


@dataclass(frozen=True)
class Capacity:
    """Counts of GPUs, or of nodes where the fleet has no GPUs or their number is not known.

    The usable ones are the tested GPUs of the nodes of `--format passed-nodes`.
    """

    noun: str
    usable: int
    held_back: int
    """In nodes that passed, but are behind a failed link or rack."""
    failed: int
    inconclusive: int
    untested: int = 0
    """In nodes that passed: GPUs that `ranks_per_node` left out, or whose absence was waived."""

    @property
    def total(self) -> int:
        return self.usable + self.held_back + self.failed + self.inconclusive + self.untested

    @property
    def sentence(self) -> str:
        return f"{self.usable:,} of {text.plural(self.total, self.noun)} usable"


def capacity(view: Outcome, gpus_per_node: int | None) -> Capacity:
    """`gpus_per_node` is what the cluster file states, so that GPUs which are missing count as unusable.

    Without it, a node in which no GPU was seen is taken to have as many as most.
    """
    seen = {node.name: node.inventory.gpus for node in view.report.nodes if node.inventory and node.inventory.gpus}
    held = lists.held_back(view)
    counts: Counter[str] = Counter()
    usual = gpus_per_node or statistics.mode(seen.values() or [1])
    for node in view.report.nodes:
        size = max(seen.get(node.name, usual), gpus_per_node or 0) if seen else 1
        if seen and node.verdict == "pass":
            tested = min(seen.get(node.name, 0), len(node.inventory.devices) if node.inventory else 0)
            counts["untested"] += size - tested
            size = tested
        counts["held_back" if node.name in held else node.verdict] += size
    states = "pass", "held_back", "fail", "inconclusive", "untested"
    return Capacity("GPU" if seen else "node", *(counts[state] for state in states))

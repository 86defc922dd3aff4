"""The notes on limits that every node misses, or every node of one model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.report.model import NodeReport


def common_failures(nodes: Sequence[NodeReport]) -> Iterator[str]:
    """A note for each job or expectation. It names the GPU models, unless those are all that the fleet has."""
    model_of = {
        node.name: node.inventory.devices[0].name for node in nodes if node.inventory and node.inventory.devices
    }
    holders = defaultdict(set)
    for node in nodes:
        for finding in node.findings:
            if finding.fleet_wide and finding.severity == "fail":
                holders[finding.job or finding.kind].add(node.name)
    for what, names in holders.items():
        models = {model_of[name] for name in names if name in model_of}
        which = f" with {' or '.join(sorted(models))}" if models and models != set(model_of.values()) else ""
        yield f"{what}: every tested node{which} misses the same limit. Suspect the set-up or the limit first."

"""Judges what held the GPUs' clocks down while trials ran."""

from collections.abc import Iterator

from orchestrator.evidence.run import Evidence
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import Throttled
from orchestrator.verdict.findings import Finding

FATAL_THROTTLES = ("hardware slowdown", "hardware thermal slowdown", "power brake", "PROCHOT")
POWER_CAPS = ("software power cap", "the power cap")
"""NVIDIA's and AMD's names for it. Every healthy GPU reaches its cap under load, so that is no finding."""
_FEWEST_SAMPLES = 2


def throttling_findings(evidence: Evidence) -> Iterator[tuple[str, Finding]]:
    """A finding for each GPU that fails by throttling, and one warning a node for each milder reason."""
    found = {}
    indices = {(name, device.uuid): device.index for name, node in evidence.nodes.items() for device in node.devices}
    for job, name, uuid, load in evidence.loads:
        for reason, count in load.throttled.items():
            device = indices.get((name, uuid))
            if count >= _FEWEST_SAMPLES and reason not in POWER_CAPS and device is not None:
                cause = Throttled(reason, count / load.samples)
                finding = Finding(_severity(cause), cause, job, device=device)
                found[name, reason, device if finding.severity == "fail" else None] = name, finding
    yield from found.values()


def _severity(throttled: Throttled) -> Severity:
    """Fatal reasons fail. A plain hardware slowdown must last 1% of the trial, since clock changes show it too."""
    in_passing = throttled.reason == "hardware slowdown" and throttled.share < 0.01
    return "fail" if throttled.reason in FATAL_THROTTLES and not in_passing else "warning"

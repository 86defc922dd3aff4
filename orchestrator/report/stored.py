"""The verdicts that a run's folder holds, beside those that this release gives."""

from collections import defaultdict
from pathlib import Path

from pydantic import ValidationError

from orchestrator import __version__
from orchestrator.report.view import View
from orchestrator.util import hosts
from orchestrator.util.spec import Fact


class _StoredNode(Fact):
    """A node of `report.json`."""

    name: str
    verdict: str


class _Stored(Fact):
    """As much of `report.json` as is compared."""

    verdict: str
    nodes: list[_StoredNode]


def changed_verdicts(view: View, path: Path) -> str | None:
    """Says how today's verdicts differ from those in `report.json`. None if they agree, or it is not written yet."""
    if view.report.running or not path.exists():
        return None
    try:
        stored = _Stored.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return f"{path} cannot be read, so it is not known whether it has these verdicts"
    changes = defaultdict(list)
    for node in stored.nodes:
        if (now := view.nodes.get(node.name)) and now.verdict != node.verdict:
            changes[node.verdict, now.verdict].append(node.name)
    said = [f"the run was {stored.verdict}, and is now {view.report.verdict}"] * (stored.verdict != view.report.verdict)
    said += [f"{hosts.fold(names)} was {was}, and is now {now}" for (was, now), names in changes.items()]
    if not said:
        return None
    return f"the verdict of orchestrator {__version__} differs from the one stored in {path}: {'; '.join(said)}"

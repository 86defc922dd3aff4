"""What a check concludes."""

from dataclasses import dataclass, field

from pydantic import Field

from orchestrator.model.job import Job
from orchestrator.report import model
from orchestrator.util.spec import Fact
from orchestrator.verdict.checks import Check, JobStatus
from orchestrator.verdict.findings import Finding


class Measurement(Fact):
    """One reading of `--active`."""

    job: str
    device: int | None
    metrics: dict[str, float]


@dataclass
class Activity:
    """What `--active` found. It is empty without that option."""

    jobs: dict[str, Job] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    left_undone: list[model.Finding] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    statuses: dict[str, JobStatus] = field(default_factory=dict)
    not_applicable: dict[str, str] = field(default_factory=dict)
    passed: set[tuple[str, str | None]] = field(default_factory=set)
    """Each job that met all its floors, with each GPU's UUID, and with None if no GPU was left out."""
    versions: dict[str, str] = field(default_factory=dict)
    measurements: list[Measurement] = field(default_factory=list)


class Result(model.NodeReport):
    """The command's JSON: the machine as a node of `report.json`, and what only a check has. Released fields stay."""

    time: float = Field(description="Seconds since 1970.")
    drain: str | None = Field(description="Where there is evidence against the node, the reason to drain it.")
    measurements: list[Measurement]
    memory_troubles: list[str] = Field([], exclude=True)
    """The warnings that the file of the last reading gave."""

"""The public names for writing a workload. See docs/writing-a-workload.md."""

from orchestrator.model.job import Metric
from orchestrator.util.errors import NotApplicable, SetupError
from orchestrator.workloads.base import Params, Rank, TimedParams, Timing, Workload

__all__ = ["Metric", "NotApplicable", "Params", "Rank", "SetupError", "TimedParams", "Timing", "Workload"]

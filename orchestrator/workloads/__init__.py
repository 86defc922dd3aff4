"""The public names for writing a workload. See docs/how-to/own-code.md."""

from orchestrator.model.job import Metric
from orchestrator.util.errors import NotApplicable, SetupError
from orchestrator.workloads.base import Params, Rank, TimedParams, Timing, Workload

__all__ = ["Metric", "NotApplicable", "Params", "Rank", "SetupError", "TimedParams", "Timing", "Workload"]

"""What a workload is written against. See docs/writing-a-workload.md."""

from orchestrator.core.errors import NotApplicable, SetupError
from orchestrator.core.plan import Metric
from orchestrator.workloads.base import Params, Rank, TimedParams, Timing, Workload

__all__ = ["Metric", "NotApplicable", "Params", "Rank", "SetupError", "TimedParams", "Timing", "Workload"]

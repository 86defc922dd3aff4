"""Acceptance tests for GPU clusters. The public modules are `workloads` and `track`."""

__version__ = "1.0.0"

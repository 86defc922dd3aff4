"""Simulated clusters with known faults, and what the verdicts on them should be."""

"""Measurements made by other tools, turned into a run's record."""

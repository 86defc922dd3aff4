"""Compares a run with earlier ones."""

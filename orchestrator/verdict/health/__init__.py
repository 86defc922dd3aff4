"""Findings about a node itself, which come from no job's rules."""

"""Judges the evidence, and says which trials would show more. It has no I/O and no clock."""

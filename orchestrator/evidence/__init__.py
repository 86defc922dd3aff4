"""The record of a run, and the facts that are read from it before any rule is applied."""

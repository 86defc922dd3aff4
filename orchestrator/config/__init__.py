"""Suites and cluster files, read with file and line in every error."""

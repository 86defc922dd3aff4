"""Shared types, errors, units and host ranges."""

"""Tests of what lies outside the package: the manual, the launchers, the versions and gpu-check."""

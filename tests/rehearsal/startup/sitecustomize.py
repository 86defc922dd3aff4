"""Python imports this by itself, in each process that has this folder on its PYTHONPATH."""

from tests.rehearsal import machine

machine.start()

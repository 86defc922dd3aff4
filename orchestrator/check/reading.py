"""Reads the health sources side by side, so that one which hangs or crashes costs only its own part."""

import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.hardware.health import SOURCES, read_source, snapshot_of
from orchestrator.model.health import Health, HealthSource
from orchestrator.util.forked import Forked, NoAnswer

PATIENCE = 20.0
"""Seconds. Slurm kills a HealthCheckProgram after 60."""


class Reading(NamedTuple):
    """A snapshot, and the sources whose readers hung or crashed."""

    health: Health
    broken: list[HealthSource]


class Readers:
    """They begin at once, so that the caller can do other work meanwhile."""

    def __init__(self, root: Path, patience: float) -> None:
        self.root = root
        self.began = time.monotonic()
        Health.model_rebuild()  # Or each child would build it.
        self._readers = {name: Forked(partial(read_source, name, root), patience) for name in SOURCES}

    def reading(self) -> Reading:
        parts: dict[HealthSource, Health | str] = {}
        broken = []
        for name, reader in self._readers.items():
            try:
                parts[name] = reader.result()
            except NoAnswer as error:
                parts[name] = f"its reader {error}"
                broken.append(name)
        health = snapshot_of(parts, self.root)
        # As in a container that was given none, which says nothing of how many the machine has.
        if not health.gpus and "nvml" not in health.not_checked:
            health = health.model_copy(update={"not_checked": health.not_checked | {"nvml": "NVML lists no GPU"}})
        return Reading(health, broken)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

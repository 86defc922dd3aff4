"""Reads the health sources side by side, so that one which hangs or crashes costs only its own part."""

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


def read(root: Path, patience: float) -> Reading:
    Health.model_rebuild()  # Or each child would build it.
    readers = {name: Forked(partial(read_source, name, root), patience) for name in SOURCES}
    parts: dict[HealthSource, Health | str] = {}
    broken = []
    for name, reader in readers.items():
        try:
            parts[name] = reader.result()
        except NoAnswer as error:
            parts[name] = f"its reader {error}"
            broken.append(name)
    # As in a container that was given none, which says nothing of how many the machine has.
    if isinstance(nvml := parts["nvml"], Health) and not nvml.gpus:
        parts["nvml"] = "NVML lists no GPU"
    return Reading(snapshot_of(parts, root), broken)

"""The GPU catalogue, and readers of NVML, the kernel log, InfiniBand and the host."""

from pathlib import Path


class Unreadable(Exception):
    """A source of health data cannot be read, so it is not checked."""


def value_of(path: Path) -> str | None:
    """Returns the stripped text of a sysfs or procfs file, or None if it is missing or unreadable."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None

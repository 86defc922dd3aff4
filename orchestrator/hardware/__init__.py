"""The GPU catalogue, and readers of NVML, the kernel log and InfiniBand."""


class Unreadable(Exception):
    """A source of health data cannot be read, so it is not checked."""

"""The driver's time of day, which never steps."""

import time

OFFSET = time.time() - time.monotonic()
"""Another process on this machine gets the same times by adding this to its own `time.monotonic()`."""


def now() -> float:
    """Seconds since 1970. The system's clock is read only once, so setting it changes no length in a record."""
    return OFFSET + time.monotonic()

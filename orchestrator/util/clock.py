"""The driver's time of day, which never steps."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    """Seconds since 1970. The system's clock is read only once, so setting it changes no length in a record."""
    return _OFFSET + time.monotonic()

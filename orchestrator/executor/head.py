"""Notices that Ray's head has died, before Ray ends the driver for it."""

import contextlib
import threading

import ray

from orchestrator.executor.probes import connect_error

_BEAT_SECONDS = 2
# A busy head is slow to answer, but its port stays open.
_MISSED_WITH_PORT_CLOSED, _MISSED = 3, 20


class HeadWatch:
    """Polls the head from a thread of its own, since a call to a dead head does not return, and sets `is_dead`."""

    def __init__(self) -> None:
        self.address: str = ray.get_runtime_context().gcs_address
        self.is_dead = False
        self._closed, self._answered = threading.Event(), threading.Event()
        for work in (self._ask, self._count):
            threading.Thread(target=work, daemon=True).start()

    def _ask(self) -> None:
        while not self._closed.wait(_BEAT_SECONDS):
            with contextlib.suppress(Exception):  # Whatever Ray raises, it is no answer.
                ray.cluster_resources()
                self._answered.set()

    def _count(self) -> None:
        """Counts missed beats and not seconds, so that a pause of this process is not taken for the head's death."""
        missed = 0
        while not self.is_dead and not self._closed.wait(_BEAT_SECONDS):
            missed = 0 if self._answered.is_set() else missed + 1
            self._answered.clear()
            is_port_closed = missed >= _MISSED_WITH_PORT_CLOSED and connect_error(self.address) is not None
            self.is_dead = missed >= _MISSED or is_port_closed

    def close(self) -> None:
        self._closed.set()

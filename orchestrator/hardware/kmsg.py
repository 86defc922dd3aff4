"""Reads /dev/kmsg. The kernel overwrites its oldest records, so the log is followed from the first reading on."""

import os
import re
import select
import stat
import threading

from orchestrator.hardware import Unreadable
from orchestrator.hardware.kernel_errors import ErrorTally
from orchestrator.model.health import Health

_SEQUENCE_NUMBER = re.compile(r"\d+,(\d+),\d+,")
_LONGEST_RECORD = 8192


class _Log:
    """An open log, and what has been read from it."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self.is_empty = True
        self._tally = ErrorTally()
        self._spans: list[tuple[int, int]] = []
        self._unfinished_line = b""
        self._lock = threading.Lock()

    def snapshot(self) -> Health:
        with self._lock:
            if not self._catch_up():
                self._take(b"\n")
            return Health(kernel_errors=self._tally.errors, kernel_records=self._spans)

    def follow(self) -> None:
        """Reads records as they come.

        It ends on an error, which the next snapshot meets again or shows as lost records.
        """
        waiting = select.poll()
        waiting.register(self.descriptor, select.POLLIN)
        while waiting.poll():
            with self._lock:
                try:
                    if not self._catch_up():
                        return
                except OSError:
                    return

    def _catch_up(self) -> bool:
        """Reads all that is there, and says whether more may come."""
        while True:
            try:
                data = os.read(self.descriptor, _LONGEST_RECORD)
            except BrokenPipeError:
                continue  # The ring buffer overtook us; the next read starts at its oldest record.
            except BlockingIOError:
                return True
            if not data:
                return False
            self.is_empty = False
            self._take(data)

    def _take(self, data: bytes) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in (raw.decode(errors="replace") for raw in lines):
            self._tally.add(line)
            if record := _SEQUENCE_NUMBER.match(line):
                self._count(int(record[1]))

    def _count(self, number: int) -> None:
        if not self._spans or number > self._spans[-1][1] + 1:
            self._spans.append((number, number))
        elif number > self._spans[-1][1]:
            self._spans[-1] = self._spans[-1][0], number


_followed: dict[str, _Log] = {}


def read(path: str) -> Health:
    """The log's errors, and the numbers of the records that were read."""
    try:
        return _followed[path].snapshot() if path in _followed else _read_first(path)
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror}") from None


def _read_first(path: str) -> Health:
    log = _Log(path)
    try:
        health = log.snapshot()
        if log.is_empty:
            raise Unreadable(f"{path} is empty, as it is in some containers")
        # Some containers have a plain file or their console in its place.
        if health.kernel_records and not stat.S_ISREG(os.fstat(log.descriptor).st_mode):
            _followed[path] = log
            threading.Thread(target=log.follow, name="kmsg", daemon=True).start()
        return health
    finally:
        if path not in _followed:
            os.close(log.descriptor)

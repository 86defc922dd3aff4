"""Ctrl-C, SIGTERM and SIGHUP, which end a run at a point where its report can still be written."""

import contextlib
import signal
from collections.abc import Iterator


class Interrupts:
    """The first signal raises KeyboardInterrupt, and later ones are ignored."""

    def __init__(self) -> None:
        self._is_held = self._is_waiting = False
        self._signals = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            self._signals.append(signal.SIGHUP)

    @contextlib.contextmanager
    def allowing_one(self) -> Iterator[None]:
        """Signals stay ignored afterwards, so that none cuts the reports short."""
        for number in self._signals:
            signal.signal(number, self._interrupt)
        try:
            yield
        finally:
            self._ignore()

    def _ignore(self) -> None:
        for number in self._signals:
            signal.signal(number, lambda *_: None)

    def _interrupt(self, *_: object) -> None:
        self._ignore()
        self._is_waiting = self._is_held
        if not self._is_held:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Delays an interrupt until the end of the block."""
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False
        if self._is_waiting:
            self._is_waiting = False
            raise KeyboardInterrupt

"""Standard streams that cannot end a command or damage its files, whatever is done to them."""

import errno
import io
import os
import sys
from typing import Any, TextIO


class Outlet(io.FileIO):
    """A descriptor to which writing never raises. What cannot be written is dropped."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.failure: OSError | None = None
        """Why output was lost that somebody still wants, as on a full disk."""
        self._reader_gone = (errno.EPIPE, errno.ECONNRESET, *([errno.EIO] if self.isatty() else []))

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in self._reader_gone:
                self.failure = error
            return len(data)

    def as_text(self, encoding: str | None = None) -> TextIO:
        return io.TextIOWrapper(io.BufferedWriter(self), encoding, "backslashreplace", line_buffering=True)


def protect() -> Outlet:
    """Puts outlets under `sys.stdout` and `sys.stderr`, and returns the first. Call it before any file is opened."""
    # The number of a closed stream would go to the next file that is opened, which may be the record.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    stdout = Outlet(1)
    sys.stdout = stdout.as_text(getattr(sys.stdout, "encoding", None))
    sys.stderr = Outlet(2).as_text(getattr(sys.stderr, "encoding", None))
    return stdout


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_out(output: str) -> None:
    """Writes to stdout in UTF-8, whatever the locale is."""
    sys.stdout.flush()
    sys.stdout.buffer.write(output.encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()

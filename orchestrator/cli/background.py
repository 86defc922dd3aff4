"""`--detach` for a run whose driver is on this machine. The command forks, and returns once the first job begins."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from orchestrator.cli import status
from orchestrator.cli.console import Console
from orchestrator.util.command_line import command


class BackgroundConsole(Console):
    """Making one forks. Only the child returns, and it prints as usual until its run has begun."""

    can_go_to_the_background = True

    def __init__(self, verbose: bool = False) -> None:
        super().__init__(verbose)
        reading, self._tell = os.pipe()
        if child := os.fork():
            os.close(self._tell)
            os._exit(_wait_in_front(child, reading))
        os.close(reading)
        os.setsid()

    def shows_a_bar(self) -> bool:
        return False

    def begun(self, folder: Path) -> None:
        log = folder / "logs" / "output.log"
        print(f"The run goes on in the background, as process {os.getpid()}, and prints to {log}.")
        print(f"Follow it: {command('status', [str(folder)], '--watch')}")
        with open(os.devnull) as nothing, log.open("a") as output:
            for file, descriptor in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(file.fileno(), descriptor)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._tell, b"\n")


def _wait_in_front(child: int, reading: int) -> int:
    """Returns when the run has begun, or with the status of one that has ended before that."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: os.kill(child, received))
    sys.stdout.flush()
    if os.read(reading, 1):
        return status.PASSED
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else status.INTERRUPTED

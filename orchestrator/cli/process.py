"""The set-up of a command's process, and its exit status however the command ends."""

import gc
import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from orchestrator.cli import status, streams
from orchestrator.util.errors import CannotRun, InputError, JobStopped
from orchestrator.util.files import is_a_full_disk
from orchestrator.util.secrets import Secrets
from orchestrator.util.text import printable


def collect_garbage_rarely() -> None:
    """Raises the collector's thresholds, since a large run is millions of objects that all stay in use."""
    gc.set_threshold(100_000, 20, 100)


def run_as_main(command: Callable[[], int]) -> NoReturn:
    stdout = streams.protect()
    collect_garbage_rarely()
    code = _status_of(command)
    sys.stdout.flush()
    if stdout.failure:
        # A list that was cut short must not be taken for the whole.
        _print_error(f"cannot write to stdout: {stdout.failure.strerror}. Make room, or send it elsewhere.")
        code = status.INCONCLUSIVE
    sys.exit(code)


def _status_of(command: Callable[[], int]) -> int:
    try:
        return command()
    except InputError as error:
        for problem in error.problems:
            _print_error(problem)
        return status.BAD_INPUT
    except CannotRun as error:
        _print_error(error)
        return status.INTERRUPTED if isinstance(error, JobStopped) else status.INCONCLUSIVE
    except KeyboardInterrupt:
        return status.INTERRUPTED
    except Exception as error:
        if is_a_full_disk(error):
            _print_error(f"{error}. Make room, and give the command again.")
        else:
            sys.stderr.write(Secrets(os.environ).hide(traceback.format_exc()))
        # Python would exit 1, which says that a node failed.
        return status.INCONCLUSIVE


def _print_error(message: object) -> None:
    print(f"error: {printable(str(message))}", file=sys.stderr)

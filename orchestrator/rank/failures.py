"""Turns a rank's exception into the status of its result. `model/endings.py` classifies the error's text."""

import re
import sys
from typing import NamedTuple

from orchestrator.model import endings
from orchestrator.model.ending_signs import OUT_OF_MEMORY, PORT_TAKEN, PROGRAM_DID_NOT_START
from orchestrator.model.events import RankStatus
from orchestrator.rank import full_disk
from orchestrator.util.errors import CommandFailed, NotApplicable, SetupError, WrongResult

_COMMUNICATION = re.compile(r"gloo|nccl|Connection (reset|closed)", re.I)
_EXCEPTION = re.compile(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)(:|$)")


class Failure(NamedTuple):
    """Fields of a `RankResult`."""

    status: RankStatus
    message: str
    blames_hardware: bool = False
    lacked_memory: bool = False


def failure_of(error: BaseException, log: str) -> Failure:
    if isinstance(error, WrongResult):
        return Failure("wrong", str(error))
    if isinstance(error, NotApplicable):
        return Failure("not_applicable", str(error))
    if isinstance(error, SetupError):
        return Failure("setup", ". ".join(map(str, error.args)))
    failure = _of_command(error, log) if isinstance(error, CommandFailed) else _of_workload(error, log)
    if not failure.blames_hardware and (cause := full_disk.explained(error, log)):
        return Failure("setup", cause)
    return failure


def _of_command(error: CommandFailed, log: str) -> Failure:
    """Classifies a command's failure by its output, as `import` would classify the same log."""
    warnings = [line for line in log.splitlines() if "NCCL WARN" in line]  # We send these to the log.
    ending = endings.classify("\n".join([*warnings, error.output]), code=("shell", error.status))
    said = ending.explained if ending.words else _last_error(error.output)
    message = f"{error}: {said}" if said else str(error)
    if ending.cause == PORT_TAKEN.cause:
        return Failure("void", message)
    if ending.kind == "setup":
        message += "" if ending.words else f". Likely cause: {PROGRAM_DID_NOT_START.cause}"
        return Failure("setup", message, lacked_memory=ending.cause == OUT_OF_MEMORY.cause)
    return Failure("died" if error.status < 0 else "error", message, ending.kind == "hardware")


def _last_error(output: str) -> str:
    """Quotes the last exception that Python printed, or else the last line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    # torchrun ends with an exception of its own, which says only that a rank has failed.
    raised = [line for line in lines if _EXCEPTION.match(line) and "ChildFailedError" not in line]
    return f'"{(raised or lines)[-1]}"' if lines else ""


def _of_workload(error: BaseException, log: str) -> Failure:
    said = f"{type(error).__name__}: {error}"
    ending = endings.classify(str(error), log=log)
    if ending.kind == "hardware":
        return Failure("error", said, blames_hardware=True)
    # The device was idle before the trial, so other nodes' results will show whether the job is simply too large.
    if isinstance(error, MemoryError) or ending.cause == OUT_OF_MEMORY.cause:
        return Failure("oom", said)
    if ending.cause == PORT_TAKEN.cause:
        return Failure("void", said)
    if ending.kind == "setup":
        return Failure("setup", f"{ending.explained} The error was {said}" if ending.cause else said)
    # Hardware and drivers fail with torch's RuntimeErrors. Anything else is a bug in code or in set-up.
    if not isinstance(error, RuntimeError) or isinstance(error, NotImplementedError | RecursionError):
        return Failure("setup", said)
    torch = sys.modules.get("torch")
    if (torch and isinstance(error, torch.distributed.DistError)) or _COMMUNICATION.search(str(error)):
        return Failure("link_error", said)
    return Failure("error", said)

"""The status and the line that each caller of `--for` understands."""

from typing import TYPE_CHECKING, NamedTuple

from orchestrator.util.text import printable, shortened

if TYPE_CHECKING:
    from orchestrator.check.result import Result

CALLERS = ("slurm", "nagios", "npd")
_NAGIOS = ("OK", "WARNING", "CRITICAL", "UNKNOWN")
_MOST_CHARACTERS = 80


class Reply(NamedTuple):
    """An exit status, and one line."""

    status: int
    line: str


def reply_to(caller: str, result: "Result") -> Reply:
    # Imported here, since a usage error needs this module too.
    from orchestrator.check.formats import summary

    if caller == "nagios":
        status = {"pass": int(bool(result.warnings)), "fail": 2, "inconclusive": 3}[result.verdict]
        return _for_nagios(status, summary(result))
    line = _short(result.drain or _in_short(result))
    if caller == "slurm":
        return Reply(int(bool(result.drain)), line)
    return Reply({"pass": 0, "fail": 1, "inconclusive": 2}[result.verdict], line)


def error_for(caller: str, message: str) -> Reply:
    """Bad input, or our own crash. Any other status than 0 would have Slurm drain the node."""
    line = f"error: {printable(message)}"
    if caller == "nagios":
        return _for_nagios(3, line)
    return Reply(0, line) if caller == "slurm" else Reply(2, _short(line))


def _in_short(result: "Result") -> str:
    from orchestrator.report.leads import lead_of
    from orchestrator.report.wording.gists import with_part

    if result.findings:
        return lead_of(result).reason
    gist = next((warning.gist for warning in result.warnings), None)
    return f"pass: warning: {with_part(gist.part, gist.cause)}" if gist else "pass"


def _short(line: str) -> str:
    """In ASCII, since node-problem-detector counts bytes."""
    return shortened(line.encode("ascii", "backslashreplace").decode(), _MOST_CHARACTERS)


def _for_nagios(status: int, text: str) -> Reply:
    return Reply(status, f"{_NAGIOS[status]}: {text.replace('|', '/')}")  # After a bar it expects performance data.

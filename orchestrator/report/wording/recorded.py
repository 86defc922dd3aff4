"""Takes apart the errors that the record keeps as one text. Only wording depends on this, and no verdict."""

import re

from orchestrator.report.wording.words import Words
from orchestrator.util import text

# The form in which `rank/failures.py` writes a command's last error after its exit status.
_LAST_ERROR = re.compile(r'(?:^|: )"(.*?)"(?:\. Likely cause: .*)?$', re.DOTALL)
_TORCH_ERROR = re.compile(r"^(\[rank\d+\]: )?(torch\.)?(Runtime|Accelerator)Error: ")
_IMPERATIVE = re.compile(
    r"(?<=\. )(Check|Free|Give|Install|Load|Lower|Make|Name|Raise|Restart|Run|Set|Start|Test|Upgrade|Use|Wait) "
)
_MOST_CHARACTERS = 60


def last_error(message: str) -> str | None:
    """A command's own last error, which says more than its exit status."""
    found = _LAST_ERROR.search(message)
    return found[1] if found else None


def error_in_short(message: str) -> str:
    """The first line of a rank's error, without the name of torch's exception."""
    first_line = (last_error(message) or message).strip().partition("\n")[0]
    return text.shortened(_TORCH_ERROR.sub("", first_line), _MOST_CHARACTERS)


def with_its_remedy(recorded: str) -> Words:
    """Why a node was set aside. The remedy is the last sentence."""
    reason, _, last = recorded.rpartition(". ")
    return Words(reason, last) if reason else Words(last)


def with_any_advice(error: str) -> Words:
    """A set-up error, and the first sentence in it that says what to do. Other programs' errors have none."""
    if last_error(error) or not (found := _IMPERATIVE.search(error)):
        return Words(error)
    return Words(error[: found.start() - 2], error[found.start() :].partition(". ")[0])

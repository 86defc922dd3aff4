"""Matches a command's output against one pattern at a time, and dies where that takes too much time or memory.

A script that imports only the standard library, so that it starts in milliseconds. It reads requests and writes
answers as lines of JSON. `patterns.py` is the other end.
"""

import json
import re
import resource
import signal
import sys
import time
from collections import deque

_MOST_BYTES = 2**29


def _line_of(match: re.Match[str]) -> str:
    """Returns the match and the rest of its line, which often say which GPU is meant."""
    return match[0][:300] + match.string[match.end() : match.end() + 300].partition("\n")[0]


def main() -> None:
    if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[1] < _MOST_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    # The timer's signal ends the process, since nothing else is sure to interrupt a search.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for request in sys.stdin:
        pattern, text, wants_all, allowance = json.loads(request)
        compiled, began = re.compile(pattern, re.MULTILINE), time.process_time()
        signal.setitimer(signal.ITIMER_PROF, allowance)
        matches = deque(compiled.finditer(text), maxlen=None if wants_all else 1)
        signal.setitimer(signal.ITIMER_PROF, 0)
        spent = time.process_time() - began
        print(json.dumps([spent, [(match[1], _line_of(match)) for match in matches]]), flush=True)


if __name__ == "__main__":
    main()

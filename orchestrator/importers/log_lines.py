"""Recovers the lines that nccl-tests printed, without what launchers, log collectors and NCCL have added."""

import contextlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Set

from orchestrator.importers.names import is_word_of

Line = tuple[int, str]
"""Its number in the file, and its text."""

COMMAND = re.compile(r"\b(\w+)_perf(?:_mpi)? +-")
"""A script's echo of the command that it is about to run."""

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# Open MPI tags each piece of output that it forwards, so a tag can stand inside a line.
_TAG = re.compile(r"(?:\[[^\[\]\s]*\])+<std(?:out|err)>:")
# Whatever stands before one of these comments was put there by someone else.
_COMMENT = re.compile(r"# +(?:Collective test|nThread|Using devices|Rank +\d|size +count|Out of bounds)")
_HOST = re.compile(r"\son +(\S+) +device\s")
_DEBUG = re.compile(r":\d+:\d+ (?:\[-?\d+\] )?(?:[\d.]+ )?(?:[^\s:]+:\d+ )?NCCL [A-Z]{4,5}\b|(?=[NR]CCL version)")
# Each process prints one of these before nccl-tests has a row that it could run into.
_FIRST_DEBUG = re.compile(r"(?<![\w-])([\w-]+):\d+:\d+ \[\d+\] NCCL INFO (?:Bootstrap|cudaDriverVersion)")
_DEBUG_TIME = re.compile(r"\[[\d:. T-]+\] $")
_LABEL = re.compile(r"[\w.-]+:|\[[\w./-]+\]|\S+<std(?:out|err)>:")
_LONGEST_HOST = 253
_MESSAGE_KEYS = ("log", "message", "MESSAGE", "msg", "textPayload", "line")


def streams(text: str, hosts: Collection[str]) -> Iterator[Iterator[Line]]:
    """Yields the log's lines as one stream or, if a launcher such as pdsh labelled several runs, one for each label."""
    lines = [(number, _COLOUR.sub("", _unwrapped(line))) for number, line in enumerate(text.split("\n"), 1)]
    named = {*hosts, *(found[1] for _, line in lines if "Rank" in line and (found := _HOST.search(line)))}
    named |= {found[1] for _, line in lines if "NCCL INFO" in line and (found := _FIRST_DEBUG.search(line))}
    # NCCL cuts its host's name at the first dot.
    named |= {name.partition(".")[0] for name in named}
    for stream in _by_label(lines):
        yield _rejoined([(number, _TAG.sub("", line) if "<std" in line else line) for number, line in stream], named)


def _unwrapped(line: str) -> str:
    """Returns the message of a line that a collector, such as Docker or journald, stored as a JSON object."""
    if line.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            entry = json.loads(line)
            return next((entry[key].rstrip("\r\n") for key in _MESSAGE_KEYS if isinstance(entry.get(key), str)), line)
    return line


def _by_label(lines: list[Line]) -> Iterable[list[Line]]:
    """Splits the lines by label. An unlabelled line goes to the run that printed last, and a command to the next."""
    if not (found := _labels(lines)):
        return [lines]
    position, hosts = found
    # Where runs span nodes, an unknown label is another rank's. Otherwise it is that of a run which failed early.
    are_apart = all(len(under_label) == 1 for under_label in hosts.values())
    by_label: dict[str, list[Line]] = defaultdict(list)
    label, commands = "", list[Line]()
    for line in lines:
        word = "".join(line[1].split(maxsplit=position + 1)[position : position + 1])
        word = tag[0] if (tag := _TAG.match(word)) else word.partition("#")[0]
        if word in hosts or (are_apart and _LABEL.fullmatch(word)):
            label = word
            by_label[label] += [*commands, line]
            commands = []
        elif COMMAND.search(line[1]):
            commands.append(line)
        else:
            by_label[label].append(line)
    return by_label.values()


def _labels(lines: list[Line]) -> tuple[int, dict[str, set[str]]] | None:
    """Returns the position of the prefix's word that labels runs, and the hosts under each label. None without one.

    A word is a label if it names its run's host, or comes back after another. A timestamp does neither.
    """
    comments = [found for _, line in lines if (found := _COMMENT.search(line))]
    prefixes = [(comment.string[: comment.start()].split(), _HOST.search(comment.string)) for comment in comments]
    for position in range(min((len(words) for words, _ in prefixes), default=0)):
        hosts = defaultdict(set)
        for words, host in prefixes:
            if host:
                hosts[words[position]].add(host[1])
        turns = [word for word, _ in itertools.groupby(words[position] for words, _ in prefixes)]
        names_hosts = all(any(is_word_of(host, label) for host in under_label) for label, under_label in hosts.items())
        alternates = len(set(turns)) < len(turns) and all(map(_LABEL.fullmatch, turns))
        if hosts and len(turns) > 1 and (names_hosts or alternates):
            return position, hosts
    return None


def _rejoined(lines: list[Line], hosts: Set[str]) -> Iterator[Line]:
    """Removes prefixes and NCCL's debug lines, and joins the pieces of each line that a debug line broke into."""
    earliest = next(filter(None, (_COMMENT.search(line) for _, line in lines)), None)
    prefix = _shape_of(earliest.string[: earliest.start()] if earliest else "")
    pending, began_on = "", 0  # The start of a line that a debug line broke into, and its number.
    for number, line in lines:
        if comment := _COMMENT.search(line):
            prefix = _shape_of(line[: comment.start()])
        before = prefix.match(line)
        if (in_front := _before_debug_line(line, hosts)) is not None:
            if before and (piece := in_front[before.end() :]):
                began_on = began_on if pending.strip() else number
                pending += piece
            continue
        # A log collector may have dropped the empty line with which a row ended.
        if comment and pending.strip():
            yield began_on, pending
            pending = ""
        yield began_on if pending.strip() else number, pending + line[before.end() if before else 0 :]
        pending = ""
    if pending:
        yield began_on, pending


def _before_debug_line(line: str, hosts: Set[str]) -> str | None:
    """Returns the text in front of a debug line of NCCL, or None if this line holds none."""
    if "CCL " not in line or not (debug := _DEBUG.search(line)):
        return None
    text = line[: debug.start()]
    return _DEBUG_TIME.sub("", _without_host(text, hosts) if debug[0] else text)


def _shape_of(prefix: str) -> re.Pattern[str]:
    """Returns a pattern that matches this prefix with other times, numbers and names in it."""
    parts = (r"\w+\b" if word else re.escape(sign) for word, sign in re.findall(r"(\w+)|(\S)", prefix))
    return re.compile("".join(rf"\s*{part}" for part in parts) + rf"\s{{0,{len(prefix) - len(prefix.rstrip())}}}")


def _without_host(text: str, hosts: Set[str]) -> str:
    """Removes the host name that starts a debug line, and may follow a figure with no space.

    An unknown name is taken to start with a letter.
    """
    word = text[-_LONGEST_HOST:].rpartition(" ")[2]
    known = (word[start:] for start in range(len(word)) if word[start:] in hosts)
    return text.removesuffix(next(known, word.lstrip("-.0123456789")))

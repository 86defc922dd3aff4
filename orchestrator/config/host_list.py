"""The hosts of `--hosts` and `--hostfile`, each as its node's name and what ssh is given."""

import ipaddress
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.util import hosts
from orchestrator.util.errors import InputError, Problem, bad_input, counted, message_and_remedy
from orchestrator.util.files import read_text

_MAX_BYTES = 2**24
# Neither part may start with a dash, which ssh would take for an option.
_USER, _NAME = re.compile(r"\w[\w.@\\$-]*", re.ASCII), re.compile(r"\w[\w.-]*", re.ASCII)
# What Open MPI and MPICH write after a host: slots=8, or :8.
_SLOTS = re.compile(r"\s+[\w-]+\s*=\s*\S+|^([^:\s]+):\d+(?!\S)")


def from_option(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    try:
        _add(found, hosts.expand(text))
    except ValueError as error:
        raise bad_input(*message_and_remedy(f"--hosts: {error}")) from None
    if not found:
        raise bad_input("--hosts: no host is named", "Name some, like gpu[01-16].")
    return found


def from_file(path: Path) -> dict[str, str]:
    """Each line has a host or a range. A host may come again, as in a file with a line for each rank."""
    found: dict[str, str] = {}
    problems = []
    for number, line in enumerate(read_text(path, _MAX_BYTES).split("\n"), 1):
        entry = _SLOTS.sub(lambda match: match[1] or "", line.partition("#")[0].strip())
        try:
            if len(re.sub(r"\[[^]]*\]|\s*,\s*", "", entry).split()) > 1:
                raise ValueError(f"'{entry[:80]}' has several columns. Write one host on each line.")
            _add(found, hosts.expand(entry))
        except ValueError as error:
            problems.append(Problem(*message_and_remedy(str(error)), str(path), number))
    if problems:
        raise InputError(*counted(problems))
    if not found:
        raise bad_input("no host is named", "Write one on each line.", path)
    return found


def _add(found: dict[str, str], destinations: Iterable[str]) -> None:
    for destination in destinations:
        user, at, name = destination.rpartition("@")
        if re.fullmatch(r"[^:]+:\d+", name):
            raise ValueError(f"'{destination}' has a port. Give the host a Port in ssh's configuration.")
        if (at and not _USER.fullmatch(user)) or not (_NAME.fullmatch(name) or _is_an_address(name)):
            raise ValueError(f"'{destination[:80]}' is no host. Write a name, an address, or user@name.")
        if found.setdefault(name, destination) != destination:
            raise ValueError(f"{name} is named as both {found[name]} and {destination}. Keep one.")
        if len(found) > hosts.MAX_HOSTS:
            raise ValueError(f"more than {hosts.MAX_HOSTS:,} hosts are named. Check the ranges.")


def _is_an_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True

"""Hands each file to the reader of the tool that wrote it."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.importers import dcgm, names, nccl_json, nccl_log, pods, superbench, table
from orchestrator.importers.input_file import InputFile
from orchestrator.importers.measurement import ImportedValue
from orchestrator.importers.name_limit import NameLimit
from orchestrator.util.errors import InputError, Problem, counted
from orchestrator.util.files import read_text

MAX_BYTES = 2**29

Reader = Callable[[InputFile], list[ImportedValue] | None]

READERS: dict[str, Reader] = {
    "`dcgmi diag -j`": dcgm.read,
    "nccl-tests' JSON": nccl_json.read,
    "SuperBench's results-summary.jsonl": superbench.read,
    f"CSV with the header {','.join(table.COLUMNS)}": table.read,
    "a log of nccl-tests": nccl_log.read,
}
"""They are asked in this order. Each gives None for a file that is not its tool's."""
_NAME_HOSTS_AS_RANKS_SEE_THEM = (nccl_json.read, nccl_log.read)


def read(files: Sequence[Path], collective: str | None, hosts: Sequence[str]) -> list[ImportedValue]:
    """Returns the values in all the files. Raises InputError with the problems of all of them."""
    by_file: dict[Path, list[ImportedValue]] = {}
    logs: list[Path] = []
    problems: list[Problem] = []
    limit = NameLimit()
    distinct = list({path.resolve(): path for path in files}.values())
    for path, own_hosts in zip(distinct, names.hosts_of_files(distinct, hosts), strict=True):
        try:
            input_file = InputFile(path, read_text(path, MAX_BYTES, errors="replace"), collective, own_hosts)
            reader, values = _read(input_file)
        except InputError as error:
            problems += error.problems
            continue
        limit.allow_for(input_file.text)
        limit.add(values)
        by_file[path] = values
        if reader in _NAME_HOSTS_AS_RANKS_SEE_THEM:
            logs.append(path)
    if problems:
        raise InputError(*counted(problems))
    by_file |= pods.on_their_nodes({path: by_file[path] for path in logs}, hosts, is_one_file=len(distinct) == 1)
    return list(itertools.chain.from_iterable(by_file.values()))


def _read(input_file: InputFile) -> tuple[Reader, list[ImportedValue]]:
    for reader in READERS.values():
        if values := reader(input_file):
            _check_names(input_file, values)
            return reader, values
    raise input_file.refusal(1, "it holds no measurements", f"Give one of these: {'; '.join(READERS)}.")


def _check_names(input_file: InputFile, values: list[ImportedValue]) -> None:
    if "\ufffd" not in input_file.text:
        return
    for value in values:
        if "\ufffd" in "".join((*value.nodes, value.job, value.metric)):
            raise input_file.refusal(value.line, "a name here is not UTF-8 or UTF-16 text", "Save the file as UTF-8.")

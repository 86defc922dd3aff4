"""Reads many runs for `history`, keeping only a digest of each."""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from orchestrator.driver.folders import folder_of, read_evidence
from orchestrator.driver.signoff import read_distinct, refuse_any
from orchestrator.evidence import record
from orchestrator.history.belonging import strangers
from orchestrator.history.digest import Digest, digest_of
from orchestrator.history.judged import JudgedRun
from orchestrator.history.trends import History

_MOST_READERS = 2
_BYTES_WORTH_A_PROCESS = 2**25


def open_history(runs: Sequence[Path]) -> History:
    readers = min(_MOST_READERS, len(os.sched_getaffinity(0)))
    if readers > 1 and sum(map(_size, runs)) > _BYTES_WORTH_A_PROCESS:
        with ProcessPoolExecutor(readers, multiprocessing.get_context("fork")) as pool:
            digests = read_distinct([pool.submit(_digested, run).result for run in runs])
    else:
        digests = read_distinct(partial(_digested, run) for run in runs)
    history = History(list(digests.values()))
    refuse_any(strangers([run.signature for run in history.runs]))
    return history


def _size(run: Path) -> int:
    path = folder_of(run) / record.NAME
    return path.stat().st_size if os.path.isfile(path) else 0


def _digested(run: Path) -> tuple[Digest, str]:
    folder = folder_of(run)
    return digest_of(JudgedRun(str(folder), read_evidence(folder))), record.sha256(folder)

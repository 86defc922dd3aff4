"""What `submit` and `fetch` run on the head. It only records, so the head needs no more than a worker does."""

import sys
from pathlib import Path

from orchestrator.cli import status
from orchestrator.cli.console import Console
from orchestrator.cli.process import run_as_main
from orchestrator.driver import session
from orchestrator.driver.folders import persistent
from orchestrator.driver.listener import Listener
from orchestrator.evidence.run import Evidence
from orchestrator.launch import transfer
from orchestrator.launch.target import choose
from orchestrator.util.errors import InputError
from orchestrator.verdict.judge import judge


def _folder(job: str) -> Path:
    return persistent(Path("results", job))


def _conclude(evidence: Evidence, folder: Path, listener: Listener) -> int:
    verdict = judge(evidence).verdict
    listener.progress(f"verdict: {verdict}; the record stays on the head in {folder}")
    return status.OF_VERDICT[verdict]


def _run(job: str) -> int:
    try:
        return session.start(transfer.shipped_plan(), choose(None, None), _folder(job), Console(), _conclude)
    except InputError as error:
        for problem in error.problems:
            print(transfer.problem_as_line(problem))
        return status.BAD_INPUT


def _pack(job: str) -> int:
    if not _folder(job).is_dir():
        print(f"the head has no {_folder(job)}")
        return status.BAD_INPUT
    for line in transfer.folder_as_lines(_folder(job)):
        print(line)
    return status.PASSED


if __name__ == "__main__":
    run_as_main(lambda: {"run": _run, "pack": _pack}[sys.argv[1]](sys.argv[2]))

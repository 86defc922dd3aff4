"""`signoff` and `history`: the commands that read many runs."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import click

from orchestrator.cli import planning, reporting, status
from orchestrator.cli.publish import print_out
from orchestrator.config.load import load_cluster
from orchestrator.config.notes import NotesFile
from orchestrator.evidence import record
from orchestrator.evidence.renaming import Renamer
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.catalogue import identify
from orchestrator.history.belonging import ClusterSignature, strangers
from orchestrator.history.digest import Digest, digest_of
from orchestrator.history.identity import common_names
from orchestrator.history.judged import JudgedRun
from orchestrator.history.signoff import Signoff
from orchestrator.history.trends import History
from orchestrator.report import machine
from orchestrator.report.signoff import folder as signoff_folder
from orchestrator.report.signoff.view import SignoffView
from orchestrator.util import text
from orchestrator.util.errors import InputError, Problem

T = TypeVar("T")
_MOST_READERS = 2
_WORTH_A_PROCESS = 2**25


def open_signoff(
    runs: Sequence[Path], cluster: Path | None = None, notes: Path | None = None
) -> tuple[Signoff, dict[str, str]]:
    """With the SHA-256 of each run's record."""
    opened = _distinct(partial(_replayed, run) for run in runs)
    seen = {name for _, evidence in opened.values() for name in evidence.names}
    described = load_cluster(cluster, seen=seen) if cluster else None
    noted = NotesFile(notes) if notes else None
    renamings = common_names([evidence for _, evidence in opened.values()], (described and described.nodes) or ())
    judged = [
        JudgedRun(str(folder), _renamed(folder, evidence, names))
        for (folder, evidence), names in zip(opened.values(), renamings, strict=True)
    ]
    _refuse(strangers([ClusterSignature.of(run.name, run.evidence) for run in judged], described, str(cluster)))
    options = [word for pair in (("--cluster", cluster), ("--notes", notes)) if pair[1] for word in map(str, pair)]
    identify_gpu = partial(identify, cluster=described)
    signoff = Signoff(judged, described, noted.notes if noted else None, identify_gpu, options=options)
    _refuse(signoff.terms.contradictions())
    if noted:
        noted.check_names(signoff.known.union(signoff.names), signoff.waivable)
    return signoff, {str(folder): digest for digest, (folder, _) in opened.items()}


def _replayed(run: Path) -> tuple[tuple[Path, Evidence], str]:
    folder = planning.folder_of(run)
    return (folder, planning.open_run(folder)), record.sha256(folder)


def _renamed(folder: Path, evidence: Evidence, names: dict[str, str]) -> Evidence:
    if not names:
        return evidence
    renamed = Evidence.replay(map(Renamer(names), record.replay(folder)))
    renamed.is_running = evidence.is_running
    return renamed


def signoff(
    runs: Sequence[Path], cluster: Path | None, notes: Path | None, form: str, node: str | None, out: Path | None
) -> int:
    verdicts, digests = open_signoff(runs, cluster, notes)
    if out:
        still = (run.name for run in verdicts.runs if run.evidence.is_running)
        _refuse(
            Problem("this run is still running", "A record that is signed must not change: wait.", run) for run in still
        )
    view = SignoffView(verdicts, digests)
    shown = reporting.narrowed(view, node)
    if out:
        record.make_empty(out)
        with record.emptied_on_failure(out, "give the command again."):
            signoff_folder.write(view, out)
    code = reporting.show(shown, form, node, signoff_folder.page_of, of_signoff=True)
    if out:
        click.echo(text.printable(f"To sign: {out / 'signoff.html'}"), err=True)
    return code


def history(runs: Sequence[Path], form: str) -> int:
    from orchestrator.report import history as words

    readers = min(_MOST_READERS, len(os.sched_getaffinity(0)))
    if readers > 1 and sum(_size(run) for run in runs) > _WORTH_A_PROCESS:
        with ProcessPoolExecutor(readers, multiprocessing.get_context("fork")) as pool:
            digests = _distinct([pool.submit(_digested, run).result for run in runs])
    else:
        digests = _distinct(partial(_digested, run) for run in runs)
    found = History(list(digests.values()))
    _refuse(strangers([run.signature for run in found.runs]))
    report = words.report_of(found)
    if form == "html":
        from orchestrator.report import history_page

        print_out(history_page.render(found, report))
    else:
        print_out(machine.json_of(report) if form == "json" else words.as_text(found, report))
    return status.FAILED if report.flagged else status.PASSED


def _size(run: Path) -> int:
    path = planning.folder_of(run) / record.NAME
    return path.stat().st_size if os.path.isfile(path) else 0


def _digested(run: Path) -> tuple[Digest, str]:
    (folder, evidence), sha256 = _replayed(run)
    return digest_of(JudgedRun(str(folder), evidence)), sha256


def _distinct(readers: Iterable[Callable[[], tuple[T, str]]]) -> dict[str, T]:
    """By SHA-256, so that a run which is given twice, or with a copy of it, counts once."""
    found: dict[str, T] = {}
    problems: list[Problem] = []
    for read in readers:
        try:
            made, sha256 = read()
            found.setdefault(sha256, made)
        except InputError as error:
            problems += error.problems
    _refuse(problems)
    return found


def _refuse(problems: Iterable[Problem]) -> None:
    if found := tuple(problems):
        raise InputError(*found)

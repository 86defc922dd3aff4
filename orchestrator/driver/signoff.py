"""Reads several runs, and judges them together."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from orchestrator.config.load import load_cluster
from orchestrator.config.notes import NotesFile
from orchestrator.driver.folders import folder_of, read_evidence
from orchestrator.evidence import record
from orchestrator.evidence.renaming import Renamer
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.catalogue import identify
from orchestrator.history.belonging import ClusterSignature, strangers
from orchestrator.history.identity import common_names
from orchestrator.history.judged import JudgedRun
from orchestrator.history.signoff import Signoff
from orchestrator.util.errors import InputError, Problem

T = TypeVar("T")


def open_signoff(
    runs: Sequence[Path], cluster: Path | None = None, notes: Path | None = None
) -> tuple[Signoff, dict[str, str]]:
    """Returns the sign-off, and by run the SHA-256 of its record."""
    opened = read_distinct(partial(_replayed, run) for run in runs)
    seen = {name for _, evidence in opened.values() for name in evidence.names}
    described = load_cluster(cluster, seen=seen) if cluster else None
    noted = NotesFile(notes) if notes else None
    renamings = common_names([evidence for _, evidence in opened.values()], (described and described.nodes) or ())
    judged = [
        JudgedRun(str(folder), _renamed(folder, evidence, names))
        for (folder, evidence), names in zip(opened.values(), renamings, strict=True)
    ]
    refuse_any(strangers([ClusterSignature.of(run.name, run.evidence) for run in judged], described, str(cluster)))
    options = [*(["--cluster", str(cluster)] if cluster else []), *(["--notes", str(notes)] if notes else [])]
    identify_gpu = partial(identify, cluster=described)
    signoff = Signoff(judged, described, noted.notes if noted else None, identify_gpu, options=options)
    refuse_any(signoff.terms.contradictions())
    if noted:
        noted.check_names(signoff.known.union(signoff.names), signoff.waivable)
    return signoff, {str(folder): digest for digest, (folder, _) in opened.items()}


def _replayed(run: Path) -> tuple[tuple[Path, Evidence], str]:
    folder = folder_of(run)
    return (folder, read_evidence(folder)), record.sha256(folder)


def _renamed(folder: Path, evidence: Evidence, names: dict[str, str]) -> Evidence:
    if not names:
        return evidence
    renamed = Evidence.replay(map(Renamer(names), record.replay(folder)))
    renamed.is_running = evidence.is_running
    return renamed


def read_distinct(readers: Iterable[Callable[[], tuple[T, str]]]) -> dict[str, T]:
    """Each reader's result by its record's SHA-256, so that a run which is given twice, or with a copy, counts once."""
    found: dict[str, T] = {}
    problems: list[Problem] = []
    for read in readers:
        try:
            made, sha256 = read()
            found.setdefault(sha256, made)
        except InputError as error:
            problems += error.problems
    refuse_any(problems)
    return found


def refuse_any(problems: Iterable[Problem]) -> None:
    if found := tuple(problems):
        raise InputError(*found)

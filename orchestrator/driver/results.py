"""What the public functions return."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.evidence import record
from orchestrator.history import signoff
from orchestrator.model.severity import Verdict
from orchestrator.report import measurements
from orchestrator.report.model import NodeReport, Report, SignoffReport
from orchestrator.report.signoff import folder as signoff_folder
from orchestrator.report.signoff.view import SignoffView
from orchestrator.report.view import View
from orchestrator.util.errors import InputError, Problem


class Run(os.PathLike[str]):
    """A judged run. It stands for its folder wherever a path is wanted."""

    def __init__(self, view: View) -> None:
        self.view = view
        """For the renderers; not a public name."""
        self.folder = Path(view.folder).absolute()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Run {self.view.folder}: {self.verdict}; {self.view.headline}>"

    @property
    def report(self) -> Report:
        """The fields of `report.json`, as attributes."""
        return self.view.report

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict

    @property
    def nodes(self) -> Mapping[str, NodeReport]:
        return self.view.nodes

    def measurements(self) -> list[dict[str, Any]]:
        """One flat row for each trial, group, metric and size of a sweep, with the parameters that it ran with."""
        return list(measurements.rows_of(self.view))


@dataclass(frozen=True)
class NothingToRetest:
    """What `retest` returns when it finds nothing to run."""

    verdict: Verdict
    """That of the runs that were given."""
    reason: str


class Signoff:
    """One verdict for each node, from several runs."""

    def __init__(self, judged: signoff.Signoff, digests: Mapping[str, str]) -> None:
        self.view = SignoffView(judged, digests)
        """For the renderers; not a public name."""

    def __repr__(self) -> str:
        return f"<Signoff: {self.verdict}; {self.view.headline}>"

    @property
    def report(self) -> SignoffReport:
        """The fields of `signoff.json`, as attributes."""
        return self.view.report

    @property
    def verdict(self) -> Verdict:
        return self.report.verdict

    @property
    def nodes(self) -> Mapping[str, NodeReport]:
        return self.view.nodes

    def write(self, out: str | os.PathLike[str]) -> None:
        """Writes the document to sign, and the vendor's pages, to a new or empty folder."""
        remedy = "A record that is signed must not change: wait."
        if running := [run.name for run in self.view.signoff.runs if run.evidence.is_running]:
            raise InputError(*(Problem("this run is still running", remedy, run) for run in running))
        record.make_empty(Path(out))
        with record.emptied_on_failure(Path(out), "give the command again."):
            signoff_folder.write(self.view, Path(out))

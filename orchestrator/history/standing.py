"""The findings of several runs: those that a later run has cleared, and those that stand."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.history.clearing import Clearing, Objection
from orchestrator.history.inventory import Inventory
from orchestrator.history.judged import Carried, JudgedRun
from orchestrator.history.order import Order
from orchestrator.model.severity import Severity
from orchestrator.verdict.causes import TooFewGpus
from orchestrator.verdict.checks import excused
from orchestrator.verdict.findings import Finding


@dataclass(frozen=True)
class Standing:
    """A carried finding, and why the last run that seemed to clear it did not."""

    carried: Carried
    objection: tuple[JudgedRun, Objection] | None = None
    of_a_partner: bool = False
    waiver: str | None = None

    @property
    def finding(self) -> Finding:
        """The finding after its waiver. A failure of a retest's partner is only a doubt, as partners get no verdict."""
        finding = excused(self.carried.finding, self.waiver)
        is_a_doubt = self.of_a_partner and finding.severity == "fail"
        return dataclasses.replace(finding, severity="inconclusive") if is_a_doubt else finding


class Cleared(NamedTuple):
    """A finding that no longer stands."""

    carried: Carried
    by: JudgedRun
    gpu_was_replaced: bool = False


class Settlement:
    """Sorts the findings of all runs into those that another run has cleared, and those that stand."""

    def __init__(self, order: Order, inventory: Inventory, clearing: Clearing) -> None:
        self._order, self._inventory, self._clearing = order, inventory, clearing
        self.standing: list[Standing] = []
        self.cleared: list[Cleared] = []
        for run in order.runs:
            for standing in (*map(Standing, run.against()), *_of_partners(run)):
                self._settle(standing)
        self.standing += list(self._missing_gpus())

    def _settle(self, standing: Standing) -> None:
        carried, gpus = standing.carried, standing.carried.suspect_gpus
        if gpus and gpus.isdisjoint(self._inventory.gpus[carried.node]):
            found_replaced_by = self._inventory.changed[carried.node].run
            self._clear(standing, Cleared(carried, found_replaced_by, gpu_was_replaced=True))
            return
        last = None
        for run in self._order.runs:
            objection = self._clearing.objection(carried, run)
            if objection is None:
                self._clear(standing, Cleared(carried, run))
                return
            last = last if objection == "not_repeated" else (run, objection)
        self.standing.append(dataclasses.replace(standing, objection=last))

    def _clear(self, standing: Standing, cleared: Cleared) -> None:
        """Records it as cleared. If a GPU that gave a wrong result is now in another node, the finding moves there.

        That node fails if it has all the suspected GPUs, and is in doubt if it has some.
        """
        carried, suspects = standing.carried, standing.carried.suspect_gpus
        self.cleared.append(cleared)
        if not suspects:
            return
        for name, held in self._inventory.gpus.items():
            if held.isdisjoint(suspects) or (name,) == carried.nodes:
                continue
            severity: Severity = "fail" if suspects <= held else "inconclusive"
            found_in = self._inventory.changed.get(name, self._order.start_of(cleared.by)).run
            for device in self._inventory.nodes[name].devices:
                if device.uuid in suspects:
                    finding = dataclasses.replace(carried.finding, device=device.index, severity=severity)
                    moved = dataclasses.replace(carried, finding=finding, nodes=(name,))
                    self.standing.append(Standing(moved, (found_in, "same_gpu"), standing.of_a_partner))

    def _missing_gpus(self) -> Iterator[Standing]:
        """Doubts about nodes that now have fewer GPUs than before, which a run of one node cannot notice."""
        counted = {standing.carried.node for standing in self.standing if standing.finding.kind == "gpu_count"}
        last = {name: run for run in self._order.runs for name, node in run.evidence.nodes.items() if node.uuids}
        for name, run in last.items():
            now, had = run.evidence.nodes[name].gpus, self._inventory.most_gpus[name]
            if now is not None and now < had and name not in counted:
                finding = Finding("inconclusive", TooFewGpus(now, had, is_stated=False))
                yield Standing(Carried(finding, run, "node", (name,)))


def _of_partners(run: JudgedRun) -> Iterator[Standing]:
    """The failures and hardware doubts of a retest's partners. A doubt in a job may be the retested node's doing."""
    for name, partner in run.judgement.partners.items():
        for finding in partner.findings:
            if finding.severity == "fail" or (finding.is_about_hardware and finding.severity != "warning"):
                yield Standing(Carried(finding, run, "node", (name,)), of_a_partner=True)

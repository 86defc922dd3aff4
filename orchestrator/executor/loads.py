"""The driver's side of sampling: what the GPUs of one trial have shown, and how much of that a save must hold."""

from collections.abc import Mapping, Sequence

from orchestrator.model.events import TrialSaved
from orchestrator.model.health import GpuLoad, continued
from orchestrator.model.load_series import later_than


class TrialLoads:
    """Keeps the agents' samples. Only a trial on one node saves, so what is saved goes by UUID alone."""

    def __init__(self, saved: Sequence[TrialSaved]) -> None:
        self.by_node: dict[str, dict[str, GpuLoad]] = {}
        self._saved = saved[-1].load if saved else {}
        self.series_from = max((load.series[-1].seconds for load in self._saved.values() if load.series), default=0)
        """The second at which the series go on, after a `resume`."""

    def keep(self, node: str, as_json: Mapping[str, str]) -> None:
        if as_json:
            sampled = {uuid: GpuLoad.model_validate_json(load) for uuid, load in as_json.items()}
            self.by_node[node] = continued(self._saved, sampled)

    def to_save(self, node: str) -> dict[str, GpuLoad]:
        """The node's samples, with only those points of each series that no earlier save has."""
        if node not in self.by_node:
            return {}
        before, self._saved = self._saved, self.by_node[node]
        return {
            uuid: load.model_copy(update={"series": later_than(before.get(uuid, GpuLoad()).series, load.series)})
            for uuid, load in self._saved.items()
        }

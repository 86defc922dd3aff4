"""A record's events, with other names for some of its nodes."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import Plan
from orchestrator.model.way_in import WayIn
from orchestrator.util import hosts

M = TypeVar("M", bound=BaseModel)


class Renamer:
    """Renames nodes in an event. Each field of the record that holds a node's name must be handled here."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names

    def __call__(self, event: events.Event) -> events.Event:
        match event:
            case events.RunStarted():
                return _with(event, plan=self._plan(event.plan), way_in=self._way_in(event.way_in))
            case events.FleetFound():
                nodes = [_with(node, name=self._one(node.name)) for node in event.nodes]
                reasons = {key: self._keys(getattr(event, key)) for key in ("unusable", "left_out", "unreached")}
                others = self._all(event.bystanders)
                return _with(event, nodes=nodes, bystanders=others, way_in=self._way_in(event.way_in), **reasons)
            case events.HealthRead() | events.NodeLost():
                return _with(event, node=self._one(event.node))
            case events.TrialStarted(trial=trial):
                suspect = trial.suspect and self._one(trial.suspect)
                return _with(event, trial=_with(trial, nodes=hosts.ordered(self._all(trial.nodes)), suspect=suspect))
            case events.RankFinished(result=result):
                owner = result.reported_by and self._one(result.reported_by)
                return _with(event, result=_with(result, node=self._one(result.node), reported_by=owner))
            case events.TrialFinished():
                return _with(event, load=self._keys(event.load))
        return event

    def _one(self, name: str) -> str:
        return self._names.get(name, name)

    def _all(self, names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(self._one, names)))

    def _keys(self, by_node: Mapping[str, Any]) -> dict[str, Any]:
        return {self._one(name): value for name, value in by_node.items()}

    def _values(self, members: Mapping[str, list[str]]) -> dict[str, list[str]]:
        return {key: self._all(names) for key, names in members.items()}

    def _way_in(self, way_in: WayIn | None) -> WayIn | None:
        return way_in and _with(way_in, hosts=self._keys(way_in.hosts))

    def _plan(self, plan: Plan) -> Plan:
        retest = plan.retest and _with(
            plan.retest,
            partners=[_with(wish, among=self._all(wish.among)) for wish in plan.retest.partners],
            groups={job: list(map(self._all, groups)) for job, groups in plan.retest.groups.items()},
            passed=self._all(plan.retest.passed),
            due=self._values(plan.retest.due),
            gpus=self._keys(plan.retest.gpus),
        )
        machines = [_with(machine, name=self._one(machine.name)) for machine in plan.provenance.machines]
        return _with(
            plan,
            provenance=_with(plan.provenance, machines=machines, node_folders=self._keys(plan.provenance.node_folders)),
            cluster=self._cluster(plan.cluster),
            selected=plan.selected and self._all(plan.selected),
            excluded=self._all(plan.excluded),
            imported=[_with(file, sums=self._keys(file.sums)) for file in plan.imported],
            retest=retest,
        )

    def _cluster(self, cluster: Cluster) -> Cluster:
        topology = cluster.topology
        if topology and topology.switches:
            switches = {
                key: _with(switch, nodes=switch.nodes and self._all(switch.nodes))
                for key, switch in topology.switches.items()
            }
            topology = _with(topology, switches=switches)
        return _with(
            cluster,
            nodes=cluster.nodes and self._all(cluster.nodes),
            racks=self._values(cluster.racks),
            batches=self._values(cluster.batches),
            topology=topology,
        )


def _with(model: M, **changes: object) -> M:
    return model.model_copy(update=changes)

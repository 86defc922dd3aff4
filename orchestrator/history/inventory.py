"""Which machine each node is, and which GPUs it has, as runs come and go."""

from collections import defaultdict

from orchestrator.history.judged import JudgedRun
from orchestrator.history.order import Moment, Order
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.provenance import is_other_machine


class Inventory:
    """Each node's hardware after all the runs, and when it last changed.

    A GPU that a run does not show may only be hidden from it. It counts as gone once its node is full without it, or
    another node has it.
    """

    def __init__(self, order: Order) -> None:
        self._order = order
        self.nodes: dict[str, NodeInfo] = {}
        """As each was last found."""
        self.gpus: dict[str, set[str]] = defaultdict(set)
        """By node, the UUIDs of the GPUs that it has now."""
        self._holders: dict[str, set[str]] = defaultdict(set)
        """By UUID, every node that has had the GPU."""
        self.most_gpus: dict[str, int] = defaultdict(int)
        self.changed: dict[str, Moment] = {}
        """By node, when it was last found with another GPU, or as another machine."""
        found = [(order.start_of(run), node) for run in order.runs for node in run.evidence.nodes.values()]
        for run in order.runs:
            # A `resume` may have found other GPUs than those that the jobs ran on.
            if run.evidence.fleet and run.evidence.timeline.resumes:
                found += [(Moment(run, run.evidence.timeline.met), node) for node in run.evidence.fleet.nodes]
        for moment, node in sorted(found, key=lambda sighting: order.latest(sighting[0])):
            self._meet(node, moment)

    def _meet(self, node: NodeInfo, moment: Moment) -> None:
        known = self.nodes.get(node.name)
        if known and is_other_machine(known, node):
            self.changed[node.name] = moment
        says_less = known and (moment.run.evidence.is_imported or (known.uuids and not node.uuids))
        if node.devices and not says_less:
            self.nodes[node.name] = node
        held = self.gpus[node.name]
        if new := node.uuids - held:
            if held:
                self.changed[node.name] = moment
            self._move(new, node.name, moment)
        if node.uuids:
            most = self.most_gpus[node.name] = max(len(node.uuids), self.most_gpus[node.name])
            self.gpus[node.name] = node.uuids if len(node.uuids) == most else held | node.uuids

    def _move(self, uuids: set[str], to: str, moment: Moment) -> None:
        """Takes these GPUs from the nodes that had them."""
        for uuid in uuids:
            for name in self._holders[uuid]:
                if uuid in self.gpus[name]:
                    self.gpus[name] = self.gpus[name] - {uuid}
                    self.changed[name] = moment
            self._holders[uuid].add(to)

    def is_as_it_was(self, run: JudgedRun, job: str, name: str) -> bool:
        """Whether a reading is of this very machine, with all the GPUs that it has now."""
        then, now = run.evidence.nodes.get(name), self.nodes.get(name)
        if then is None or now is None or name not in self.changed:
            return True
        if run.evidence.is_imported:
            return self._order.is_after(self._order.span_of(run, job, [name])[0], self.changed[name])
        has_its_gpus = then.uuids <= self.gpus[name] and (then.gpus or 0) >= (now.gpus or 0)
        return not is_other_machine(then, now) and (has_its_gpus or run.evidence.on_cpu)

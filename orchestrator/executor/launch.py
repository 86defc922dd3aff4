"""One trial's ranks, which are launched and followed node by node."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.core.events import Emit, Slot, Stretch, Trial, TrialSaved
from orchestrator.core.plan import Job
from orchestrator.executor.facts import Heard, Order, Silence
from orchestrator.executor.group import Group
from orchestrator.executor.node import Node, Obstacle
from orchestrator.rank.assignment import positions


class Launch:
    """Carries orders to the nodes' agents, and their news to the groups."""

    def __init__(self, trial: Trial, job: Job, uses_device: bool, saved: Sequence[TrialSaved], emit: Emit) -> None:
        self._trial = trial
        self._job = job
        self._uses_device = uses_device
        self._saved = saved
        self._emit = emit
        nodes = () if uses_device else trial.nodes
        self._shared = json.dumps({"trial": trial.id, "job": job.model_dump(mode="json"), "nodes": nodes})

    async def run(self, groups: Sequence[Group], nodes: Mapping[str, Node]) -> None:
        """Returns when every rank has a result."""
        for group in groups:
            await group.arrange(self._uses_device)
        seats: dict[str, dict[Slot, tuple[Group, dict[str, int]]]] = defaultdict(dict)
        for group in (group for group in groups if not group.ended.done()):
            for slot, position in zip(group.slots, positions(group.slots), strict=True):
                seats[slot.node][slot] = group, position
        following = asyncio.gather(*(self._follow(nodes[name], own) for name, own in seats.items()))
        concluding = asyncio.gather(*(group.conclude() for group in groups))
        following.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait((following, concluding), return_when=asyncio.FIRST_COMPLETED)
        if following.done():
            following.result()  # An error of ours must end the run.
        await concluding
        following.cancel()

    async def _follow(self, node: Node, seats: Mapping[Slot, tuple[Group, dict[str, int]]]) -> None:
        await node.take_turn()
        order, heard = self._order(node, seats), Heard()
        try:
            await node.launch(order)
            for slot, (group, _) in seats.items():
                group.hear_launch(slot)
            while len(heard.ended) < len(seats):
                news = await node.follow(order, heard)
                for stretches in news.saves:
                    parsed = {device: Stretch.model_validate_json(one) for device, one in stretches.items()}
                    self._emit(TrialSaved(trial=self._trial.id, stretches=parsed))
                for slot, (group, _) in seats.items():
                    if outcome := news.ended.get(slot.device):
                        group.hear_end(slot, outcome)
                    elif slot.device in news.stalled ^ heard.stalled:
                        group.hear_stall(slot, is_stalled=slot.device in news.stalled)
                heard = Heard(heard.ended.union(news.ended), news.stalled, heard.saves + len(news.saves))
        except Obstacle:
            for slot, (group, _) in seats.items():
                if slot.device not in heard.ended:
                    group.hear_end(slot, Silence("unreachable"))

    def _order(self, node: Node, seats: Mapping[Slot, tuple[Group, dict[str, int]]]) -> Order:
        return Order(
            trial=self._trial.id,
            shared=self._shared,
            own={s.device: self._own(node, s.device) | group.meeting | place for s, (group, place) in seats.items()},
            rendezvous_files={slot.device: group.rendezvous_file for slot, (group, _) in seats.items()},
            processes={slot.device: node.processes[slot.device] for slot in seats},
            uuids=node.uuids,
            heeds_watchdog=self._uses_device,
        )

    def _own(self, node: Node, index: int) -> dict[str, Any]:
        threads = self._job.env.get("OMP_NUM_THREADS", "")
        return {
            "node": node.name,
            "device": node.info.devices[index].model_dump() | ({"threads": int(threads)} if threads.isdigit() else {}),
            "kind": node.kind,
            "visible_index": index,
            "node_gpus": node.info.gpus,
            "node_ranks": len(node.info.devices),
            "saved": [save.stretches[index].model_dump() for save in self._saved],
        }

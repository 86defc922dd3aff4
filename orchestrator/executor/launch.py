"""One trial's ranks, which are launched and followed node by node."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.executor.actors import first_line
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import Answer, Heard, Order, Silence
from orchestrator.executor.group import Group
from orchestrator.executor.node import Node, Obstacle, RanksFailed
from orchestrator.model.events import Emit, Slot, Stretch, Trial, TrialSaved
from orchestrator.model.health import GpuLoad
from orchestrator.model.job import Job
from orchestrator.rank.assignment import positions

_Seats = dict[Slot, tuple[Group, dict[str, Any]]]
"""Each of a node's ranks, with its group and the fields of its `Assignment` that place it there."""


class Launch:
    """Carries orders to the nodes' agents, and their news to the groups."""

    def __init__(self, trial: Trial, job: Job, uses_device: bool, saved: Sequence[TrialSaved], emit: Emit) -> None:
        self._trial = trial
        self._job = job
        self._uses_device = uses_device
        self._saved = saved
        self._emit = emit
        self.load: dict[str, dict[str, GpuLoad]] = {}
        """By node and GPU UUID."""
        nodes = () if uses_device else trial.nodes
        self._shared = json.dumps({"trial": trial.id, "job": job.model_dump(mode="json"), "nodes": nodes})

    async def run(self, groups: Sequence[Group], nodes: Mapping[str, Node]) -> None:
        """Returns when every rank has a result."""
        leader = nodes[self._trial.nodes[0]]
        try:
            meetings = await self._arrange(leader, [group.slots[0].device for group in groups], nodes)
        except (RanksFailed, Obstacle) as error:
            for group in groups:
                group.is_clean = False
                group.refuse(dict.fromkeys(nodes, Obstacle("void", f"no rendezvous: {first_line(error)}")))
            return
        seats: dict[str, _Seats] = defaultdict(dict)
        for group, meeting in zip(groups, meetings, strict=True):
            for slot, position in zip(group.slots, positions(group.slots), strict=True):
                seats[slot.node][slot] = group, position | meeting
        following = asyncio.gather(*(self._follow(nodes[name], own) for name, own in seats.items()))
        concluding = asyncio.gather(*(self._conclude(group, groups) for group in groups))
        following.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait((following, concluding), return_when=asyncio.FIRST_COMPLETED)
        if following.done():
            following.result()  # An error of ours must end the run.
        await concluding
        following.cancel()
        if not all(group.is_clean for group in groups):
            await asyncio.gather(*(self._stop_sampling(node) for node in nodes.values() if node.uuids))

    async def _stop_sampling(self, node: Node) -> None:
        await node.take_turn()
        with contextlib.suppress(Obstacle):
            self._keep_load(node, await node.ask(Agent.stop_sampling))

    def _keep_load(self, node: Node, load: Mapping[str, str]) -> None:
        if load:
            self.load[node.name] = {uuid: GpuLoad.model_validate_json(one) for uuid, one in load.items()}

    async def _conclude(self, group: Group, groups: Sequence[Group]) -> None:
        """The trial's other groups could run for hours, while the node that has stalled waits for its retest."""
        await group.ended
        for other in groups if group.has_stalled else ():
            other.call_off()
        await group.conclude()

    async def _arrange(self, leader: Node, devices: list[int], nodes: Mapping[str, Node]) -> list[dict[str, Any]]:
        """Where the ranks of each group will meet. Every group is led by one of the first node's devices."""
        one_machine = len(nodes) == 1 or all(node.info.is_on_loopback for node in nodes.values())
        address = "127.0.0.1" if one_machine else str(leader.info.address)
        if self._uses_device and one_machine:
            # A TCP store would look its callers up in the DNS.
            return [{"rendezvous_file": f"{leader.facts.scratch}/rendezvous-{self._trial.id}-{n}"} for n in devices]
        if self._uses_device:
            ports = await leader.store_ports(devices, address)
        else:
            ports = await leader.ask(Agent.free_ports, address, len(devices))
        return [{"master_address": address, "master_port": port} for port in ports]

    async def _follow(self, node: Node, seats: _Seats) -> None:
        await node.take_turn()
        order, heard = self._order(node, seats), Heard()
        try:
            await node.launch(order)
            for slot, (group, _) in seats.items():
                group.hear_launch(slot)
            while len(heard.ended) < len(seats):
                news = await node.follow(order, heard)
                self._keep_load(node, news.load)
                for stretches in news.saves:
                    parsed = {device: Stretch.model_validate_json(one) for device, one in stretches.items()}
                    self._emit(TrialSaved(trial=self._trial.id, stretches=parsed, load=self.load.get(node.name, {})))
                for slot, (group, _) in seats.items():
                    if outcome := news.ended.get(slot.device):
                        node.is_spent |= isinstance(outcome, Answer) and outcome.is_spent
                        group.hear_end(slot, outcome)
                    elif slot.device in news.stalled ^ heard.stalled:
                        group.hear_stall(slot, is_stalled=slot.device in news.stalled)
                heard = Heard(heard.ended.union(news.ended), news.stalled, heard.saves + len(news.saves))
        except Obstacle:
            for slot, (group, _) in seats.items():
                if slot.device not in heard.ended:
                    group.hear_end(slot, Silence("unreachable"))

    def _order(self, node: Node, seats: _Seats) -> Order:
        return Order(
            trial=self._trial.id,
            shared=self._shared,
            own={slot.device: self._own(node, slot.device) | place for slot, (_, place) in seats.items()},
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

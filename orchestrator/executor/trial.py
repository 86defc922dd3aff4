"""One trial, from making its nodes ready to its `TrialFinished`."""

import asyncio
import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.executor.actors import first_line
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import Answer, LaunchRequest, NoResult, PollCursor, RankUpdates, Stamp
from orchestrator.executor.filing import Filer
from orchestrator.executor.group import RankGroup
from orchestrator.executor.loads import TrialLoads
from orchestrator.executor.node import Node, Obstacle, RanksFailed
from orchestrator.model.events import Emit, RankFinished, RankResult, Slot, Stretch, Trial, TrialSaved, groups_of
from orchestrator.model.job import Job
from orchestrator.rank.assignment import positions
from orchestrator.workloads import registry
from orchestrator.workloads.burn import Burn

_Seats = dict[Slot, tuple[RankGroup, dict[str, Any]]]
"""Each of a node's ranks, with its group and the fields of its `Assignment` that place it there."""


class TrialRun:
    """Sends a launch request to each node's agent, and passes the ranks' updates on to their groups."""

    def __init__(
        self, trial: Trial, job: Job, nodes: Mapping[str, Node], saved: Sequence[TrialSaved], emit: Emit, filer: Filer
    ) -> None:
        """`job` has the trial's own parameters, env and timeout."""
        self._trial = trial
        self._job = job
        self._nodes = nodes
        self._saved = saved
        self._emit = emit
        self._filer = filer
        self._stamps: dict[str, dict[str, Stamp]] = {}
        """By node, its artifacts as they were before the trial."""
        self.left_behind: dict[str, list[str]] = {}
        """By node."""
        self._workload = registry.find(job.workload)
        self.loads = TrialLoads(saved)
        names = () if self._workload.uses_device else trial.nodes
        self._shared = json.dumps({"trial": trial.id, "job": job.model_dump(mode="json"), "nodes": names})

    async def run(self) -> None:
        """Returns when every rank's result has been delivered, and ranks that are unfit for reuse have been ended."""
        obstacles = await self._prepare_nodes()
        slots_by_group = groups_of(self._trial, self._job, {name: node.info for name, node in self._nodes.items()})
        groups = [RankGroup(self._trial, self._job, slots, self._nodes, self._deliver) for slots in slots_by_group]
        if obstacles:
            for group in groups:
                group.refuse(obstacles)
        else:
            await self._launch(groups)
        on_gpus = any(node.uuids for node in self._nodes.values())
        if not all(group.is_clean for group in groups) or (self._workload.burdens_gpu_process and on_gpus):
            # This also waits out a node that is going silent, so that its partners' errors are not held against them.
            await asyncio.gather(*map(_retire, self._nodes.values()))
        if self._job.is_a_command and not obstacles:
            await asyncio.gather(*map(self._collect, self._nodes.values()))
        for node in self._nodes.values():
            node.job = None

    def _deliver(self, result: RankResult, files: dict[str, bytes]) -> None:
        self._emit(RankFinished(trial=self._trial.id, result=self._filer.file_result(self._trial, result, files)))

    async def _collect(self, node: Node) -> None:
        """Brings a command's output and artifacts back, once none of its processes can write any more."""
        await node.take_turn()
        devices = [device.index for device in node.info.devices]
        artifacts = node.folders.work, self._job.artifacts, self._stamps.get(node.name, {})
        try:
            collected = await node.ask(Agent.collect, self._trial.id, devices, *artifacts)
        except Obstacle as obstacle:
            remarks = [f"the command's files were not brought back: {obstacle}"]
        else:
            # In a thread, since heartbeats must go on while megabytes are searched for secrets.
            remarks = await asyncio.to_thread(self._filer.file_collected, self._trial, node.name, collected)
        if remarks:
            self.left_behind[node.name] = remarks

    async def _prepare_nodes(self) -> dict[str, Obstacle]:
        """Makes each node's ranks ready. Returns, by name, why some nodes cannot take part."""
        obstacles: dict[str, Obstacle] = {}

        async def prepare(node: Node) -> None:
            node.job = self._job.name
            try:
                await node.take_turn()
                if node.lost.done():
                    raise Obstacle("void", f"{node.name} was lost")
                await node.ready(self._job, self._workload.uses_device, self._trial.fresh)
                if self._job.artifacts:
                    self._stamps[node.name] = await node.ask(Agent.stamps, node.folders.work, self._job.artifacts)
            except Obstacle as obstacle:
                obstacles[node.name] = obstacle

        await asyncio.gather(*map(prepare, self._nodes.values()))
        return obstacles

    async def _launch(self, groups: Sequence[RankGroup]) -> None:
        try:
            meetings = await self._arrange([group.slots[0].device for group in groups])
        except (RanksFailed, Obstacle) as error:
            for group in groups:
                group.is_clean = False
                group.refuse(dict.fromkeys(self._nodes, Obstacle("void", f"no rendezvous: {first_line(error)}")))
            return
        seats: dict[str, _Seats] = defaultdict(dict)
        for group, meeting in zip(groups, meetings, strict=True):
            for slot, position in zip(group.slots, positions(group.slots), strict=True):
                seats[slot.node][slot] = group, position | meeting
        following = asyncio.gather(*(self._follow(self._nodes[name], own) for name, own in seats.items()))
        concluding = asyncio.gather(*(_conclude(group, groups) for group in groups))
        following.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait((following, concluding), return_when=asyncio.FIRST_COMPLETED)
        if following.done():
            following.result()  # An error of ours must end the run.
        await concluding
        following.cancel()
        if not all(group.is_clean for group in groups):
            await asyncio.gather(*(self._stop_sampling(node) for node in self._nodes.values() if node.uuids))

    async def _arrange(self, devices: list[int]) -> list[dict[str, Any]]:
        """Where the ranks of each group will meet. Every group is led by one of the first node's devices."""
        nodes, leader = self._nodes, self._nodes[self._trial.nodes[0]]
        one_machine = len(nodes) == 1 or all(node.info.is_on_loopback for node in nodes.values())
        address = "127.0.0.1" if one_machine else str(leader.info.address)
        if self._workload.uses_device and one_machine:
            # A TCP store would look its callers up in the DNS.
            return [{"rendezvous_file": f"{leader.facts.scratch}/rendezvous-{self._trial.id}-{n}"} for n in devices]
        if self._workload.uses_device:
            ports = await leader.store_ports(devices, address)
        else:
            ports = await leader.ask(Agent.free_ports, address, len(devices))
        return [{"master_address": address, "master_port": port} for port in ports]

    async def _follow(self, node: Node, seats: _Seats) -> None:
        """Launches one node's ranks, and polls its agent until they have all ended."""
        await node.take_turn()
        request, cursor = self._request(node, seats), PollCursor()
        try:
            await node.launch(request)
            for slot, (group, _) in seats.items():
                group.on_launch(slot)
            while len(cursor.ended) < len(seats):
                updates = await node.follow(request, cursor)
                self._apply(node, seats, updates, cursor)
                cursor = cursor.after(updates)
        except Obstacle:
            for slot, (group, _) in seats.items():
                if slot.device not in cursor.ended:
                    group.on_end(slot, NoResult("unreachable"))

    def _apply(self, node: Node, seats: _Seats, updates: RankUpdates, cursor: PollCursor) -> None:
        self.loads.keep(node.name, updates.load)
        for save in updates.saves:
            stretches = {device: Stretch.model_validate_json(stretch) for device, stretch in save.items()}
            self._emit(TrialSaved(trial=self._trial.id, stretches=stretches, load=self.loads.to_save(node.name)))
        for slot, (group, _) in seats.items():
            if outcome := updates.ended.get(slot.device):
                node.is_spent |= isinstance(outcome, Answer) and outcome.is_spent
                group.on_end(slot, outcome)
            elif slot.device in updates.stalled ^ cursor.stalled:
                group.on_stall(slot, is_stalled=slot.device in updates.stalled)

    async def _stop_sampling(self, node: Node) -> None:
        await node.take_turn()
        with contextlib.suppress(Obstacle):
            self.loads.keep(node.name, await node.ask(Agent.stop_sampling))

    def _request(self, node: Node, seats: _Seats) -> LaunchRequest:
        return LaunchRequest(
            trial=self._trial.id,
            shared=self._shared,
            own={slot.device: self._own(node, slot.device) | place for slot, (_, place) in seats.items()},
            uuids=node.uuids,
            heeds_watchdog=self._workload.uses_device,
            series_from=self.loads.series_from if issubclass(self._workload, Burn) else None,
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


async def _conclude(group: RankGroup, groups: Sequence[RankGroup]) -> None:
    """Waits for a group's end. If it stalled, calls off the others, which could delay the retest for hours."""
    await group.ended
    if group.has_stalled:
        for other in groups:
            other.call_off()
    await group.conclude()


async def _retire(node: Node) -> None:
    await node.take_turn()
    await node.retire()

"""One process group, from rendezvous to a result for every rank."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from orchestrator.core import text
from orchestrator.core.events import RankResult, RankStatus, Slot, Trial
from orchestrator.core.plan import Job
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import RankState
from orchestrator.executor.node import START_UP_SECONDS, Node, Obstacle, first_line
from orchestrator.executor.worker import Worker
from orchestrator.rank.assignment import Assignment, positions

# After one rank fails, how long the others get to show their own fate.
_GRACE_SECONDS = 1.0
# Where the site lets the watchdog abort a rank, that rank is as likely a victim as not.
_WATCHDOG = re.compile("failure detected by watchdog|Watchdog caught collective operation timeout")
_Call = asyncio.Future[tuple[str, dict[str, bytes]]]
Deliver = Callable[[RankResult, dict[str, bytes]], None]


class Group:
    """Starts the ranks of one process group, and delivers one result for each, whatever happens to it."""

    def __init__(self, trial: Trial, job: Job, slots: list[Slot], nodes: Mapping[str, Node], deliver: Deliver) -> None:
        self._trial = trial
        self._job = job
        self._seats = slots
        self._nodes = {name: nodes[name] for name in trial.nodes}
        self._deliver = deliver
        self._silent: dict[Slot, tuple[RayError, float]] = {}
        self._open = set(slots)
        self._started = time.monotonic()
        self.is_clean = True
        """The ranks' processes may be used again."""

    def refuse(self, obstacles: Mapping[str, Obstacle]) -> None:
        other = next(iter(obstacles))
        for slot in self._seats:
            if obstacle := obstacles.get(slot.node):
                self._report(slot, obstacle.status, str(obstacle))
            else:
                self._report(slot, "stopped", f"{other} could not take part")

    async def run(self, uses_device: bool) -> None:
        try:
            calls = await self._launch(uses_device)
        except (RayError, Obstacle) as error:
            self.is_clean = False
            self.refuse(dict.fromkeys(self._nodes, Obstacle("void", f"no rendezvous: {first_line(error)}")))
            return
        after_a_failure = await self._collect(calls)
        if self._open:
            self.is_clean = False
            by_node = itertools.groupby(sorted(self._open), lambda slot: slot.node)
            await asyncio.gather(
                *(self._examine(self._nodes[name], list(slots), after_a_failure) for name, slots in by_node)
            )

    async def _launch(self, uses_device: bool) -> dict[_Call, Slot]:
        leader = self._nodes[self._seats[0].node]
        lead = leader.workers[self._seats[0].device]
        one_machine = len(self._nodes) == 1 or all(node.info.is_on_loopback for node in self._nodes.values())
        address = "127.0.0.1" if one_machine else str(leader.info.address)
        port, file = 0, None
        if not uses_device:
            port = await leader.within(START_UP_SECONDS, lead.call(Worker.free_port, address))
        elif one_machine:
            # A TCP store would look its callers up in the DNS.
            file = f"{leader.facts.scratch}/rendezvous-{self._trial.id}-{self._seats[0].device}"
        else:
            port = await leader.within(START_UP_SECONDS, lead.call(Worker.open_store, address))
        self._started = time.monotonic()
        threads = self._job.env.get("OMP_NUM_THREADS", "")
        calls = {}
        for slot, position in zip(self._seats, positions(self._seats), strict=True):
            node = self._nodes[slot.node]
            device = node.info.devices[slot.device]
            assignment = Assignment(
                trial=self._trial.id,
                job=self._job,
                node=slot.node,
                nodes=() if uses_device else self._trial.nodes,
                device=device.model_copy(update={"threads": int(threads)}) if threads.isdigit() else device,
                kind=node.kind,
                visible_index=slot.device,
                node_gpus=node.info.gpus,
                node_ranks=len(node.info.devices),
                master_address=address,
                master_port=port,
                **position,
            )
            call = node.workers[slot.device].call(Worker.run, assignment.model_dump_json(), file)
            calls[asyncio.wrap_future(call)] = slot
        return calls

    async def _collect(self, calls: dict[_Call, Slot]) -> bool:
        """Delivers results as they come. True if a failure cut the wait short, and False if the deadline did."""
        # A queue, since waiting on all the calls again for each result is quadratic in a large group.
        arrivals: asyncio.Queue[asyncio.Future[Any]] = asyncio.Queue()
        watched: list[asyncio.Future[Any]] = [*calls, *(node.lost for node in self._nodes.values())]
        for future in watched:
            future.add_done_callback(arrivals.put_nowait)
        deadline, waiting, failed, late = self._started + self._job.timeout, len(calls), False, False
        try:
            while waiting:
                try:
                    arrived = await asyncio.wait_for(arrivals.get(), max(0.01, deadline - time.monotonic()))
                except asyncio.TimeoutError:
                    if failed or late:
                        break
                    # A driver that was itself stalled has not yet seen what came in time.
                    late, deadline = True, time.monotonic() + 0.25
                    continue
                waiting -= arrived in calls
                if not (arrived in calls and self._accept(calls[arrived], arrived)) and not failed:
                    failed, deadline = True, time.monotonic() + _GRACE_SECONDS
        finally:
            for future in watched:
                future.remove_done_callback(arrivals.put_nowait)
            for future in calls:
                future.add_done_callback(lambda done: done.cancelled() or done.exception())
        return failed

    def _accept(self, slot: Slot, call: _Call) -> bool:
        """False if the rank failed."""
        after = round(time.monotonic() - self._started, 3)
        try:
            encoded, files = call.result()
        except RayError as error:
            self._silent[slot] = error, after
            return False
        result = RankResult.model_validate_json(encoded)
        fine = result.status in ("ok", "not_applicable")
        self.is_clean &= fine
        self._open.discard(slot)
        self._deliver(result if fine else result.model_copy(update={"ended_after": after}), files)
        return fine

    async def _examine(self, node: Node, slots: list[Slot], after_a_failure: bool) -> None:
        try:
            found = await node.ask(Agent.examine, {slot.device: node.processes[slot.device] for slot in slots})
        except Obstacle as obstacle:
            for slot in slots:
                self._report(slot, obstacle.status, str(obstacle))
            return
        for slot in slots:
            state = found[slot.device]
            error, after = self._silent.get(slot, (None, round(time.monotonic() - self._started, 3)))
            status, message = self._fate(error, state, after_a_failure)
            if status in ("died", "hung") and not state.frozen and _WATCHDOG.search(state.log):
                status, message = "link_error", "NCCL's watchdog gave up on a collective"
            self._report(
                slot,
                status,
                message + ("; its process was frozen" if state.frozen else ""),
                ended_after=after,
                frozen=state.frozen,
                phase=state.phase,
                progress=state.progress,
                stack=state.stack,
                log=state.log,
            )

    def _fate(self, error: RayError | None, state: RankState, after_a_failure: bool) -> tuple[RankStatus, str]:
        """The status of a rank that gave no result of its own."""
        if isinstance(error, RayTaskError):
            return "setup", f"a bug in orchestrator: {first_line(error)}"
        if isinstance(error, OutOfMemoryError):
            return "oom", "Ray killed the rank, as the node's memory ran low"
        if not state.alive and state.trial != self._trial.id:
            return "void", "the rank's process was gone before the trial began"
        if not state.alive:
            return "died", "the rank's process died"
        if error:
            return "link_error", "the driver lost touch with the rank"
        if after_a_failure:
            return "stopped", "stopped, since another rank had failed"
        return "hung", f"no result within the timeout of {text.duration(self._job.timeout)}"

    def _report(self, slot: Slot, status: RankStatus, message: str, **facts: Any) -> None:
        self._open.discard(slot)
        self._deliver(RankResult(node=slot.node, device=slot.device, status=status, message=message, **facts), {})

"""One process group, from rendezvous to a result for every rank."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import Answer, NoResult, RankState
from orchestrator.executor.node import Node, Obstacle
from orchestrator.model.events import RankResult, RankStatus, Slot, Trial
from orchestrator.model.job import Job
from orchestrator.rank.nccl_log import WATCHDOG
from orchestrator.util import text

# After one rank fails, the others get this long to show their own fate. It also lets in what beat the deadline.
_GRACE_SECONDS = 1.0
Deliver = Callable[[RankResult, dict[str, bytes]], None]
_Ending = Literal["results", "failure", "stall", "deadline", "called_off"]


class RankGroup:
    """Follows the ranks of one process group, and delivers one result for each, whatever happens to it."""

    def __init__(self, trial: Trial, job: Job, slots: list[Slot], nodes: Mapping[str, Node], deliver: Deliver) -> None:
        self.slots = slots
        self.is_clean = True
        """The ranks' processes may be used again."""
        self.ended: asyncio.Future[_Ending] = asyncio.get_running_loop().create_future()
        self._trial = trial
        self._job = job
        self._nodes = nodes
        self._deliver = deliver
        self._open, self._unlaunched = set(slots), set(slots)
        self._stalled: set[Slot] = set()
        self._without_result: dict[Slot, tuple[NoResult, float]] = {}
        self._began = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._has_failed = False

    def refuse(self, obstacles: Mapping[str, Obstacle]) -> None:
        """Ends the group before its launch, since these nodes cannot take part."""
        other = next(iter(obstacles))
        for slot in self.slots:
            if obstacle := obstacles.get(slot.node):
                self._report(slot, obstacle.status, str(obstacle))
            else:
                self._report(slot, "stopped", f"{other} could not take part")
        self._end("failure")

    def on_launch(self, slot: Slot) -> None:
        """Starts the timeout when the last rank has begun, so that a slow launch takes nothing from it."""
        self._unlaunched.discard(slot)
        if not self._unlaunched and not self._has_failed:
            self._end_after(self._job.timeout, "deadline")

    def on_end(self, slot: Slot, outcome: Answer | NoResult) -> None:
        if self.ended.done():
            return
        after = round(time.monotonic() - self._began, 3)
        if isinstance(outcome, NoResult):
            self._without_result[slot] = outcome, after
        else:
            result = RankResult.model_validate_json(outcome.result)
            self._open.discard(slot)
            self._deliver(
                result if outcome.is_fine else result.model_copy(update={"ended_after": after}), outcome.files
            )
        if not self._has_failed and not (isinstance(outcome, Answer) and outcome.is_fine):
            self._has_failed, self.is_clean = True, False
            self._end_after(0, "failure")
        if len(self._open) == len(self._without_result):
            self._end("failure" if self._has_failed else "results")
        self.on_stall(slot, is_stalled=False)

    def on_stall(self, slot: Slot, *, is_stalled: bool) -> None:
        """Ends the group once all its open ranks have stalled. Before that, they may wait for one that compiles."""
        (self._stalled.add if is_stalled else self._stalled.discard)(slot)
        if len(self._stalled) == len(self._open) and not self._has_failed:
            self._end("stall")

    @property
    def has_stalled(self) -> bool:
        causes = {no_result.cause for no_result, _ in self._without_result.values()}
        return self.ended.result() == "stall" or "watchdog" in causes

    def call_off(self) -> None:
        """Ends the group after the grace, in which it can still show a stall of its own."""
        if not self.ended.done() and not self._has_failed:
            self._end_after(0, "called_off")

    def _end_after(self, seconds: float, ending: _Ending) -> None:
        """Ends the group after so long plus the grace. Two timers, so that a paused driver still gives the grace."""
        if self._timer:
            self._timer.cancel()
        later = self.ended.get_loop().call_later
        self._timer = (
            later(seconds, self._end_after, 0, ending) if seconds else later(_GRACE_SECONDS, self._end, ending)
        )

    def _end(self, ending: _Ending) -> None:
        if self._timer:
            self._timer.cancel()
        if not self.ended.done():
            self.ended.set_result(ending)

    async def conclude(self) -> None:
        """After the group has ended, examines the ranks that gave no result, and delivers one for each."""
        if self._open:
            self.is_clean = False
            by_node = itertools.groupby(sorted(self._open), lambda slot: slot.node)
            await asyncio.gather(*(self._examine(self._nodes[name], list(slots)) for name, slots in by_node))

    async def _examine(self, node: Node, slots: list[Slot]) -> None:
        try:
            await node.take_turn()
            found = await node.ask(Agent.examine, {slot.device: node.processes[slot.device] for slot in slots})
        except Obstacle as obstacle:
            for slot in slots:
                self._report(slot, obstacle.status, str(obstacle))
            return
        for slot in slots:
            state = found[slot.device]
            no_result, after = self._without_result.get(slot, (None, round(time.monotonic() - self._began, 3)))
            status, message = self._fate(no_result, state)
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

    def _fate(self, no_result: NoResult | None, state: RankState) -> tuple[RankStatus, str]:
        """The status and message for a rank that gave no result of its own."""
        return self._own_fate(no_result, state) or self._fate_of_a_waiting_rank(state)

    def _own_fate(self, no_result: NoResult | None, state: RankState) -> tuple[RankStatus, str] | None:
        """What happened to the rank's own process, or None if it was still at work when the group ended."""
        cause = no_result and no_result.cause
        if no_result and cause == "our_bug":
            return "setup", f"a bug in orchestrator: {no_result.detail}"
        if cause == "killed_for_memory":
            return "oom", "Ray killed the rank, as the node's memory ran low"
        if not state.alive and state.trial != self._trial.id:
            return "void", "the rank's process was gone before the trial began"
        # The rank whose watchdog reports, or aborts it, is as likely a victim as not.
        if cause == "watchdog" or (not state.frozen and WATCHDOG.search(state.log)):
            return "link_error", "NCCL's watchdog gave up on a collective"
        if not state.alive:
            return "died", "the rank's process died"
        return ("link_error", "the driver lost touch with the rank") if cause else None

    def _fate_of_a_waiting_rank(self, state: RankState) -> tuple[RankStatus, str]:
        ending = self.ended.result()
        if ending == "failure":
            return "stopped", "stopped, since another rank had failed"
        if ending == "called_off" and not state.frozen:
            return "void", "called off, since another device of the trial had stalled"
        if ending == "deadline":
            return "hung", f"no result within the timeout of {text.duration(self._job.timeout)}"
        return "hung", "stalled: its device had stopped completing work"

    def _report(self, slot: Slot, status: RankStatus, message: str, **facts: Any) -> None:
        self._open.discard(slot)
        self._deliver(RankResult(node=slot.node, device=slot.device, status=status, message=message, **facts), {})

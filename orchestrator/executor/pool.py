"""Runs trials on the nodes' warm ranks."""

import asyncio
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, get_args

import ray

from orchestrator.evidence import record
from orchestrator.executor.filing import Filer
from orchestrator.executor.head import HeadWatch
from orchestrator.executor.marks import read_marks
from orchestrator.executor.node import Node, Obstacle
from orchestrator.executor.pacing import Turnstile
from orchestrator.executor.preflight import Preflight
from orchestrator.executor.selection import Selection, naming_of, select_nodes
from orchestrator.executor.survey import Survey
from orchestrator.executor.trial import TrialRun
from orchestrator.model import events
from orchestrator.model.events import Emit, Trial
from orchestrator.model.health import Health, HealthSource
from orchestrator.model.plan import Plan
from orchestrator.util import hosts, text
from orchestrator.util.errors import HeadLost
from orchestrator.util.secrets import Secrets, with_logins

_CLOSE_SECONDS = 1.5
_LOOK_AT_HEAD_SECONDS = 1.0
_UNREAD = Health(not_checked=dict.fromkeys(get_args(HealthSource), "no answer after the last job"))


class Pool:
    """The `Executor` on the Ray that this process is connected to. The driver calls it through `launch/attached.py`.

    Its event loop has a thread of its own, so that heartbeats and deadlines go on between calls.
    """

    def __init__(self, plan: Plan, folder: Path, holder: str, clock_offset: float) -> None:
        """`holder` describes this run to another that wants its nodes. `clock_offset` is the driver's."""
        self._plan = plan
        self._holder = holder
        self._clock_offset = clock_offset
        self._jobs = {job.name: job for job in plan.jobs}
        environments = os.environ, plan.cluster.env, *(job.env for job in plan.jobs)
        self._secrets = Secrets(*with_logins([job.params for job in plan.jobs], *environments))
        self._filer = Filer(folder, self._secrets)
        self.nodes: dict[str, Node] = {}
        self.loop = asyncio.new_event_loop()
        self._turnstile = Turnstile()
        self._head = HeadWatch()
        self._is_surveyed = False
        self._marks: dict[str, list[str]] = {}
        self._tasks: set[futures.Future[None]] = set()
        """Those that have not ended. The event loop itself keeps only weak references."""
        self._outbox: queue.SimpleQueue[events.Event | futures.Future[None]] = queue.SimpleQueue()
        """Events, and tasks that have ended, for the caller's thread."""
        self._emit = self._outbox.put
        threading.Thread(target=self.loop.run_forever, daemon=True, name="executor").start()

    def now(self) -> float:
        return self._clock_offset + time.monotonic()

    def _begin(self, work: Coroutine[Any, Any, None]) -> futures.Future[None]:
        task = asyncio.run_coroutine_threadsafe(work, self.loop)
        self._tasks.add(task)
        task.add_done_callback(self._outbox.put)
        return task

    def wait(self, emit: Emit, until: float | None) -> None:
        patience = _LOOK_AT_HEAD_SECONDS if until is None else min(_LOOK_AT_HEAD_SECONDS, until - self.now())
        with contextlib.suppress(queue.Empty):
            for turn in range(max(1, self._outbox.qsize())):
                item = self._outbox.get(timeout=0 if turn else max(0, patience))
                if isinstance(item, futures.Future):
                    self._tasks.discard(item)
                    item.result()
                else:
                    emit(item)
        if self._head.is_dead:
            raise HeadLost(f"Ray's head at {self._head.address} has stopped answering. No node is to blame for that")

    def wait_for_lines(self, until: float | None, deliver: Callable[[list[bytes]], None]) -> None:
        """Like `wait`, for another process: it gets all the events at once, as lines of the record.

        Unpickled results would each keep their own copies of the field names, which is a fifth more memory.
        """
        lines: list[bytes] = []
        try:
            self.wait(lambda event: lines.append(record.line_of(event)), until)
        finally:
            deliver(lines)

    def _complete(self, work: Coroutine[Any, Any, None], emit: Emit) -> None:
        task = self._begin(work)
        while task in self._tasks:
            self.wait(emit, None)

    async def _select(self) -> Selection:
        nodes = ray.nodes()
        unread = [node for node in naming_of(nodes, self._plan).in_doubt() if node["NodeID"] not in self._marks]
        self._marks |= await read_marks(unread)
        return select_nodes(nodes, self._plan, self._marks)

    def wait_for(self, names: set[str], say: Callable[[str], None]) -> None:
        """Waits up to `resource_wait` for these nodes, since those of a restarted cluster join one by one."""

        async def missing() -> set[str]:
            found = await self._select()
            return names.difference(found.tested, found.spares)

        async def wait() -> None:
            patience = self._plan.cluster.resource_wait
            deadline = time.monotonic() + patience
            if late := await missing():
                say(f"waiting up to {text.duration(patience)} for {hosts.fold(late)} to join")
                while await missing() and time.monotonic() < deadline:
                    await asyncio.sleep(0.5)

        self._complete(wait(), lambda event: None)

    def survey(self, emit: Emit) -> None:
        self._complete(self._survey(), emit)

    async def _survey(self) -> None:
        selection = await self._select()
        survey = Survey(self._plan, selection, self.nodes, self._new_preflight, self._secrets)
        await survey.run()
        self._emit(survey.fleet(self.now()))
        for name, snapshot in survey.health.items():
            self._emit(events.HealthRead(node=name, health=snapshot))
        self._is_surveyed = True

    def _new_preflight(self, selection: Selection) -> Preflight:
        return Preflight(self._plan, selection, self._holder, self._turnstile, self._watch)

    def _watch(self, node: Node) -> None:
        self._begin(node.heartbeat(self._on_loss))

    def _on_loss(self, node: Node, silence: float) -> None:
        if self._is_surveyed and node.name in self.nodes:
            self._emit(events.NodeLost(node=node.name, time=self.now(), silent_for=round(silence, 1), job=node.job))

    def start(self, trial: Trial, saved: Sequence[events.TrialSaved]) -> None:
        self._begin(self._run_trial(trial, saved))

    async def _run_trial(self, trial: Trial, saved: Sequence[events.TrialSaved]) -> None:
        await self._turnstile.wait()
        job = self._jobs[trial.job]
        changes = {"params": job.params | trial.params, "env": self._plan.cluster.env | job.env}
        job = job.model_copy(update=changes | {"timeout": trial.timeout(job)})

        run = TrialRun(trial, job, {name: self.nodes[name] for name in trial.nodes}, saved, self._emit, self._filer)
        await run.run()
        load = run.loads.by_node
        self._emit(events.TrialFinished(trial=trial.id, time=self.now(), load=load, left_behind=run.left_behind))

    def read_health(self, emit: Emit) -> None:
        self._complete(self._read_health(), emit)

    async def _read_health(self) -> None:
        async def read(node: Node) -> Health | None:
            await node.take_turn()
            with contextlib.suppress(Obstacle):
                return await node.read_health()
            return None

        claimed = [node for node in self.nodes.values() if node.is_claimed]
        for node, health in zip(claimed, await asyncio.gather(*map(read, claimed)), strict=True):
            if health or not node.lost.done():
                self._emit(events.HealthRead(node=node.name, health=health or _UNREAD))

    def close(self) -> None:
        """Ends every rank's process tree. Ray ends the actors when the driver leaves."""
        self._head.close()
        self.loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks()])
        futures.wait([call for node in list(self.nodes.values()) if (call := node.close())], _CLOSE_SECONDS)

"""Runs trials on the nodes' warm ranks."""

import asyncio
import contextlib
import dataclasses
import os
import queue
import socket
import threading
import time
import zlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, get_args

import ray

from orchestrator.evidence import record
from orchestrator.executor.actors import Result
from orchestrator.executor.group import Group
from orchestrator.executor.head import HeadWatch
from orchestrator.executor.launch import Launch
from orchestrator.executor.marks import read_marks
from orchestrator.executor.node import Node, Obstacle
from orchestrator.executor.pacing import Turnstile
from orchestrator.executor.preflight import LOST_EARLY, Preflight, free_nodes
from orchestrator.executor.selection import Selection, lacking_partners, naming_of, select_nodes
from orchestrator.executor.target import Target
from orchestrator.model import events
from orchestrator.model.events import Emit, RankResult, Trial, groups_of
from orchestrator.model.health import Health, HealthSource
from orchestrator.model.plan import Plan
from orchestrator.util import clock, hosts, text
from orchestrator.util.errors import HeadLost
from orchestrator.util.secrets import Secrets, with_logins
from orchestrator.workloads import registry

_CLOSE_SECONDS = 1.5
_LOOK_AT_HEAD_SECONDS = 1.0
_UNREAD = Health(not_checked=dict.fromkeys(get_args(HealthSource), "no answer after the last job"))


class Pool:
    """The `Executor` for a real Ray cluster.

    Its event loop has a thread of its own, so that heartbeats and deadlines go on while the caller judges.
    """

    def __init__(self, plan: Plan, target: Target, folder: Path) -> None:
        self._plan = plan
        self._target = target
        self._folder = folder
        self._jobs = {job.name: job for job in plan.jobs}
        environments = os.environ, plan.cluster.env, *(job.env for job in plan.jobs)
        self._secrets = Secrets(*with_logins([job.params for job in plan.jobs], *environments))
        self.nodes: dict[str, Node] = {}
        self.loop = asyncio.new_event_loop()
        self._turnstile = Turnstile()
        self._head = HeadWatch()
        self._is_surveyed = False
        self._marks: dict[str, list[str]] = {}
        self._tasks: set[futures.Future[None]] = set()
        self._outbox: queue.SimpleQueue[events.Event | futures.Future[None]] = queue.SimpleQueue()
        """Events, and tasks that have ended, for the caller's thread."""
        self._emit = self._outbox.put
        threading.Thread(target=self.loop.run_forever, daemon=True, name="executor").start()

    def now(self) -> float:
        return clock.now()

    def _begin(self, work: Coroutine[Any, Any, None]) -> futures.Future[None]:
        task = asyncio.run_coroutine_threadsafe(work, self.loop)
        self._tasks.add(task)
        task.add_done_callback(self._outbox.put)
        return task

    def wait(self, emit: Emit, until: float | None) -> None:
        patience = _LOOK_AT_HEAD_SECONDS if until is None else min(_LOOK_AT_HEAD_SECONDS, until - self.now())
        with contextlib.suppress(queue.Empty):
            for turn in range(max(1, self._outbox.qsize())):
                news = self._outbox.get(timeout=0 if turn else max(0, patience))
                if isinstance(news, futures.Future):
                    self._tasks.discard(news)
                    news.result()
                else:
                    emit(news)
        if self._head.is_dead:
            raise HeadLost(f"Ray's head at {self._head.address} has stopped answering. No node is to blame for that")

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
        """The nodes of a restarted cluster join one by one."""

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
        holder = f"the run in {self._folder.absolute()} (process {os.getpid()} on {socket.gethostname()})"
        selection = await self._select()
        unusable: dict[str, str] = {}
        health: dict[str, Health] = {}
        spares, left_out = dict(selection.spares), dict(selection.left_out)
        batch, partners = dict(selection.tested), set[str]()
        # A partner that turns out to be in use is given back, and the next is tried.
        while batch := batch | {
            name: spares.pop(name)
            for name in lacking_partners(self._plan, partners, free_nodes(spares, selection.kind))
        }:
            preflight = Preflight(
                self._plan, dataclasses.replace(selection, tested=batch), holder, self._turnstile, self._watch
            )
            self.nodes |= preflight.nodes
            await preflight.run()
            for name, node in preflight.nodes.items():
                if node.lost.done():
                    preflight.unusable[name] = LOST_EARLY
                if name in selection.spares and name in preflight.unusable:
                    left_out[name] = f"cannot be a partner: {self._secrets.hide(preflight.unusable.pop(name))}"
                    preflight.health.pop(name, None)
                    await self.nodes.pop(name).release()
                elif name in selection.spares:
                    partners.add(name)
                    del left_out[name]
            unusable |= preflight.unusable
            health |= preflight.health
            batch = {}
        # The nodes of an earlier batch have waited for the partners' checks.
        unusable |= {name: LOST_EARLY for name, node in self.nodes.items() if node.lost.done()}
        found = events.FleetFound(
            time=self.now(),
            ray=self._target.description,
            address=self._target.address,
            local_nodes=self._target.local_nodes,
            device=selection.kind,
            nodes=[self.nodes[name].info for name in hosts.ordered(self.nodes)],
            unusable={name: self._secrets.hide(reason) for name, reason in unusable.items()},
            left_out=left_out,
            bystanders=[name for name in selection.spares if name not in partners],
        )
        self._emit(found)
        for name, snapshot in health.items():
            self._emit(events.HealthRead(node=name, health=snapshot))
        self._is_surveyed = True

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
        workload = registry.find(job.workload)
        nodes = {name: self.nodes[name] for name in trial.nodes}
        obstacles: dict[str, Obstacle] = {}

        def deliver(result: RankResult, files: dict[str, bytes]) -> None:
            self._emit(events.RankFinished(trial=trial.id, result=self._file(trial, result, files)))

        async def prepare(node: Node) -> None:
            node.job = job.name
            try:
                await node.take_turn()
                if node.lost.done():
                    raise Obstacle("void", f"{node.name} was lost")
                await node.ready(job, workload.uses_device, trial.fresh)
            except Obstacle as obstacle:
                obstacles[node.name] = obstacle

        await asyncio.gather(*map(prepare, nodes.values()))
        slots_by_group = groups_of(trial, job, {name: node.info for name, node in nodes.items()})
        groups = [Group(trial, job, slots, nodes, deliver) for slots in slots_by_group]
        for group in groups if obstacles else ():
            group.refuse(obstacles)
        launch = Launch(trial, job, workload.uses_device, saved, self._emit)
        if not obstacles:
            await launch.run(groups, nodes)
        on_gpus = any(node.uuids for node in nodes.values())
        if not all(group.is_clean for group in groups) or (workload.burdens_gpu_process and on_gpus):
            # This also waits out a node that is going silent, so that its partners' errors are not held against them.
            await self._ask_all(list(nodes.values()), Node.retire)
        for node in nodes.values():
            node.job = None
        self._emit(events.TrialFinished(trial=trial.id, time=self.now(), load=launch.load))

    def _file(self, trial: Trial, result: RankResult, files: dict[str, bytes]) -> RankResult:
        """Writes a rank's output to the run folder. The record keeps it too only where the rank failed."""
        said = {part: self._secrets.hide(getattr(result, part)) for part in ("message", "log", "stack")}
        node = text.file_name(result.node)
        try:
            if said["log"] or said["stack"]:
                with (self._folder / "logs" / f"{node}.ranks.log").open("a", encoding="utf-8") as log:
                    log.write(f"--- trial {trial.id}, {trial.job!r}, device {result.device}: {result.status}\n")
                    log.writelines(text.printable(line) + "\n" for line in (said["log"] + said["stack"]).splitlines())
            for name, content in files.items():
                path = self._folder / "traces" / f"{text.file_name(trial.job)}-{node}-{result.device}-{trial.id}.{name}"
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(zlib.decompress(content))
        except OSError as error:
            raise record.cannot_write(self._folder, error) from None
        return result.model_copy(update=said | ({"log": ""} if result.status == "ok" else {}))

    async def _ask_all(self, nodes: Sequence[Node], question: Callable[[Node], Awaitable[Result]]) -> dict[str, Result]:
        """The answers of those nodes that give one, by name."""
        answers = {}

        async def ask(node: Node) -> None:
            await node.take_turn()
            with contextlib.suppress(Obstacle):
                answers[node.name] = await question(node)

        await asyncio.gather(*map(ask, nodes))
        return answers

    def read_health(self, emit: Emit) -> None:
        async def read() -> None:
            claimed = [node for node in self.nodes.values() if node.is_claimed]
            answers = await self._ask_all(claimed, Node.read_health)
            for node in claimed:
                if node.name in answers:
                    self._emit(events.HealthRead(node=node.name, health=answers[node.name]))
                elif not node.lost.done():
                    self._emit(events.HealthRead(node=node.name, health=_UNREAD))

        self._complete(read(), emit)

    def close(self) -> None:
        """Ends every rank's process tree. Ray ends the actors when the driver leaves."""
        self._head.close()
        self.loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks()])
        futures.wait([call for node in list(self.nodes.values()) if (call := node.close())], _CLOSE_SECONDS)

"""Runs trials on the nodes' warm ranks, each as soon as its own nodes are free."""

import asyncio
import contextlib
import dataclasses
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, get_args

import ray

from orchestrator.core import events, hosts, text
from orchestrator.core.errors import CannotRun
from orchestrator.core.events import Emit, RankResult, Trial, groups_of
from orchestrator.core.health import Health, HealthSource
from orchestrator.core.plan import Plan
from orchestrator.core.secrets import Secrets
from orchestrator.executor.actors import Result
from orchestrator.executor.agent import Agent
from orchestrator.executor.group import Group
from orchestrator.executor.node import Node, Obstacle
from orchestrator.executor.preflight import Preflight, free_nodes
from orchestrator.executor.selection import lacking_partners, select_nodes
from orchestrator.executor.target import Target
from orchestrator.workloads import registry

_CLOSE_SECONDS = 1.5
_UNREAD = Health(not_checked=dict.fromkeys(get_args(HealthSource), "no answer after the last job"))


class Pool:
    """The `Executor` for a real Ray cluster."""

    def __init__(self, plan: Plan, target: Target, folder: Path) -> None:
        self._plan = plan
        self._target = target
        self._folder = folder
        self._jobs = {job.name: job for job in plan.jobs}
        self._secrets = Secrets(os.environ, plan.cluster.env, *(job.env for job in plan.jobs))
        self._loop = asyncio.new_event_loop()
        self.nodes: dict[str, Node] = {}
        self._machines: dict[str | None, list[str]] = defaultdict(list)
        self._heartbeats: list[asyncio.Task[None]] = []
        self._emit: Emit | None = None

    def wait_for(self, names: set[str], say: Callable[[str], None]) -> None:
        """The nodes of a restarted cluster join one by one."""

        def missing() -> set[str]:
            found = select_nodes(ray.nodes(), self._plan)
            return names.difference(found.tested, found.spares)

        patience = self._plan.cluster.resource_wait
        deadline = time.monotonic() + patience
        if late := missing():
            say(f"waiting up to {text.duration(patience)} for {hosts.fold(late)} to join")
            while missing() and time.monotonic() < deadline:
                time.sleep(0.5)

    def survey(self, emit: Emit) -> None:
        self._loop.run_until_complete(self._survey(emit))

    async def _survey(self, emit: Emit) -> None:
        selection = select_nodes(ray.nodes(), self._plan)
        unusable: dict[str, str] = {}
        health: dict[str, Health] = {}
        spares, left_out = dict(selection.spares), dict(selection.left_out)
        batch, partners = dict(selection.tested), set[str]()
        # A partner that turns out to be in use is given back, and the next is tried.
        while batch := batch | {
            name: spares.pop(name)
            for name in lacking_partners(self._plan, partners, free_nodes(spares, selection.kind))
        }:
            preflight = Preflight(self._plan, dataclasses.replace(selection, tested=batch), self._watch)
            self.nodes |= preflight.nodes
            await preflight.run()
            for name, node in preflight.nodes.items():
                if node.lost.done():
                    preflight.unusable[name] = "stopped answering before any job ran. Check its power and network."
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
        for name, node in self.nodes.items():
            self._machines[node.info.boot_id].append(name)
        found = events.FleetFound(
            time=time.time(),
            ray=self._target.description,
            address=self._target.address,
            local_nodes=self._target.local_nodes,
            device=selection.kind,
            nodes=[self.nodes[name].info for name in hosts.ordered(self.nodes)],
            unusable={name: self._secrets.hide(reason) for name, reason in unusable.items()},
            left_out=left_out,
            bystanders=[name for name in selection.spares if name not in partners],
        )
        emit(found)
        for name, snapshot in health.items():
            emit(events.HealthRead(node=name, health=snapshot))
        self._emit = emit

    def _watch(self, node: Node) -> None:
        self._heartbeats.append(asyncio.ensure_future(node.heartbeat(self._on_loss)))

    def _on_loss(self, node: Node, silence: float) -> None:
        if self._emit and node.name in self.nodes:
            self._emit(events.NodeLost(node=node.name, time=time.time(), silent_for=round(silence, 1), job=node.job))

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        self._loop.run_until_complete(work)
        for heartbeat in self._heartbeats:
            if heartbeat.done():
                heartbeat.result()  # A loss that could not be recorded must end the run.

    def execute(self, trials: Sequence[Trial], emit: Emit) -> None:
        self._run(self._execute(trials, emit))

    async def _execute(self, trials: Sequence[Trial], emit: Emit) -> None:
        latest: dict[str, asyncio.Task[None]] = {}
        tasks = []
        for trial in trials:
            held = set(trial.nodes)
            if trial.alone:
                held.update(*(self._machines[self.nodes[name].info.boot_id] for name in trial.nodes))
            before = {latest[name] for name in held if name in latest}
            tasks.append(asyncio.ensure_future(self._run_trial(trial, before, emit)))
            latest |= dict.fromkeys(held, tasks[-1])
        await asyncio.gather(*tasks)

    async def _run_trial(self, trial: Trial, before: set[asyncio.Task[None]], emit: Emit) -> None:
        await asyncio.gather(*before)
        job = self._jobs[trial.job]
        job = job.model_copy(update={"params": job.params | trial.params, "env": self._plan.cluster.env | job.env})
        workload = registry.find(job.workload)
        uses_device = workload.uses_device
        nodes = [self.nodes[name] for name in trial.nodes]
        obstacles: dict[str, Obstacle] = {}

        def deliver(result: RankResult, files: dict[str, bytes]) -> None:
            emit(events.RankFinished(trial=trial.id, result=self._file(trial, result, files)))

        async def prepare(node: Node) -> None:
            node.job = job.name
            try:
                if node.lost.done():
                    raise Obstacle("void", f"{node.name} was lost")
                await node.ready(job, uses_device, trial.fresh)
                if node.uuids:
                    await node.ask(Agent.start_sampling, node.uuids)
            except Obstacle as obstacle:
                obstacles[node.name] = obstacle

        emit(events.TrialStarted(trial=trial, time=time.time()))
        await asyncio.gather(*map(prepare, nodes))
        slots_by_group = groups_of(trial, job, {node.name: node.info for node in nodes})
        groups = [Group(trial, job, slots, self.nodes, deliver) for slots in slots_by_group]
        if obstacles:
            for group in groups:
                group.refuse(obstacles)
        else:
            await asyncio.gather(*(group.run(uses_device) for group in groups))
        load = await self._ask_all([node for node in nodes if node.uuids], Node.stop_sampling)
        if not all(group.is_clean for group in groups) or (workload.burdens_gpu_process and nodes[0].uuids):
            # This also waits out a node that is going silent, so that its partners' errors are not held against them.
            await asyncio.gather(*(node.retire() for node in nodes))
        for node in nodes:
            node.job = None
        emit(events.TrialFinished(trial=trial.id, time=time.time(), load={k: v for k, v in load.items() if v}))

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
            raise CannotRun.writing(self._folder, error) from None
        return result.model_copy(update=said | ({"log": ""} if result.status == "ok" else {}))

    async def _ask_all(self, nodes: Sequence[Node], question: Callable[[Node], Awaitable[Result]]) -> dict[str, Result]:
        """The answers of those nodes that give one, by name."""
        answers = {}

        async def ask(node: Node) -> None:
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
                    emit(events.HealthRead(node=node.name, health=answers[node.name]))
                elif not node.lost.done():
                    emit(events.HealthRead(node=node.name, health=_UNREAD))

        self._run(read())

    def close(self) -> None:
        """Ends every rank's process tree. Ray ends the actors when the driver leaves."""
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        futures.wait([call for node in self.nodes.values() if (call := node.close())], _CLOSE_SECONDS)
        self._loop.run_until_complete(asyncio.sleep(0))

"""One node as the driver sees it: its agent, its heartbeat and its warm ranks.

Ranks are kept between jobs, since a new process group costs far less than a new process. They are replaced after a
failure, before a retest, and when `env` changes.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, Concatenate

import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.executor.actors import Actor, Arguments, Result, first_line
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import (
    Folders,
    LaunchRequest,
    MachineFacts,
    PollCursor,
    ProcessId,
    RankUpdates,
    Trouble,
)
from orchestrator.executor.matching import ascending, showing
from orchestrator.executor.pacing import Turnstile
from orchestrator.executor.settings import default_settings
from orchestrator.executor.worker import Worker, start_arguments
from orchestrator.model.cluster import DeviceKind
from orchestrator.model.events import RankStatus
from orchestrator.model.fleet import VISIBLE_DEVICES, NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.job import Job

START_UP_SECONDS = 300
_BEAT_SECONDS = 2
_MISSED_BEATS = 8
_ANSWER_SECONDS = 60
# All runs on one Ray name their agents here, so no two can claim a node.
_NAMESPACE = "orchestrator"
# The loader and the interpreter read these before any of our code runs.
_READ_AT_START = ("LD_", "PYTHON")

_Agent: Any = ray.remote(max_concurrency=8, max_restarts=-1)(Agent)  # type: ignore[call-overload]
_Worker: Any = ray.remote(num_cpus=0)(Worker)


class Obstacle(Exception):
    """Why a node cannot take part in a trial."""

    def __init__(self, status: RankStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class RanksFailed(Exception):
    """A rank raised or died while it was being made ready."""

    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble.reason)
        self.trouble = trouble


class Node:
    """The driver's side of one node: it starts, asks and replaces the actors there."""

    facts: MachineFacts
    """This and the agent exist once the node is claimed."""
    _agent: Actor[Agent]

    def __init__(self, info: NodeInfo, ray_id: str, kind: DeviceKind, patience: float, turnstile: Turnstile) -> None:
        self.info = info
        self.ray_id = ray_id
        self.kind = kind
        self.is_claimed = False
        self.visible_gpus: list[str] = []
        """What the ranks get as CUDA_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES."""
        self.nics_per_gpu = 0
        self.folders = Folders()
        self.is_spent = False
        """Its ranks have ended a trial well, but could not begin another."""
        self.workers: list[Actor[Worker]] = []
        self.processes: list[ProcessId] = []
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.job: str | None = None
        """That of the trial which the node is in."""
        self.take_turn = turnstile.wait
        self._patience = patience
        self._store_ports: dict[int, int] = {}
        self._is_adopted = False
        self._pinned = NodeAffinitySchedulingStrategy(ray_id, soft=False)
        self._started_with: tuple[dict[str, str], dict[str, str]] | None = None
        """The ranks' env, and our defaults under it."""
        self._loaded: set[str] = set()
        self._holds_context = False

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def uuids(self) -> list[str]:
        return [device.uuid for device in self.info.devices if device.uuid]

    def reserve(self, run: str, holder: str, resources: dict[str, float]) -> bool:
        """Starts the agent, which holds the node's Ray resources for the whole run. False if another run has it."""
        agent = _Agent.options(name=self.ray_id, namespace=_NAMESPACE, scheduling_strategy=self._pinned, **resources)
        try:
            self._agent = Actor(agent.remote(f"{run}-{self.ray_id[:8]}", holder))
        except ValueError as error:
            if "already" not in str(error):
                raise
            return False
        return True

    async def holder(self) -> str | None:
        """Describes the other run that has the node. None if no run of ours has it."""
        with contextlib.suppress(ValueError, RayError, Obstacle):
            agent: Actor[Agent] = Actor(ray.get_actor(self.ray_id, _NAMESPACE))
            return await self.within(_ANSWER_SECONDS, agent.call(Agent.holder))
        return None

    async def claim(self) -> None:
        self.facts = await self.within(START_UP_SECONDS, self._agent.call(Agent.describe, str(self.info.address)))
        self.is_claimed = True

    async def heartbeat(self, on_loss: Callable[["Node", float], None]) -> None:
        """Gives the node up when its agent has missed eight pings in a row."""
        # Counts beats and not seconds, so that a stalled driver condemns nobody.
        missed, ping, answered_at = 0, None, time.monotonic()
        while missed < _MISSED_BEATS:
            await self.take_turn()
            ping = ping or self._agent.call(Agent.ping)
            await asyncio.sleep(_BEAT_SECONDS)
            missed += 1
            if ping.done():
                if ping.exception() is None:
                    missed, answered_at = 0, time.monotonic() - _BEAT_SECONDS
                ping = None
        self.lost.set_result(None)
        on_loss(self, time.monotonic() - answered_at)

    async def within(self, seconds: float | None, call: Future[Result] | asyncio.Future[Result]) -> Result:
        """A call's result. Raises Obstacle if it takes too long, or if the node is lost first."""
        pending = asyncio.wrap_future(call)
        either: list[asyncio.Future[Any]] = [pending, self.lost]
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if pending.done():
            await self.take_turn()
            return pending.result()
        pending.cancel()
        if self.lost.done():
            raise Obstacle("void", f"{self.name} was lost")
        raise Obstacle("setup", f"no answer from {self.name} within {seconds:g} s. Check its load and its GPU driver.")

    async def ask(
        self,
        method: Callable[Concatenate[Agent, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        """Asks the agent, across its restarts, until it answers or the node is lost."""
        return await self._ask_within(
            _ANSWER_SECONDS, method.__name__, lambda: self._agent.call(method, *arguments, **keywords)
        )

    async def _ask_within(self, seconds: float | None, what: str, call: Callable[[], Future[Result]]) -> Result:
        while not self.lost.done():
            try:
                return await self.within(seconds, call())
            except (RayActorError, ActorUnschedulableError):  # The latter comes once Ray has given the node up.
                await asyncio.sleep(0.5)
            except RayError as error:
                raise Obstacle("setup", f"{what} failed on {self.name}: {first_line(error)}") from None
        raise Obstacle("void", f"{self.name} was lost")

    async def _with_ranks(self, question: Callable[[], Awaitable[Result | None]]) -> Result:
        """Asks the agent, after giving it the ranks' handles if they are new or it has been restarted."""
        while not self._is_adopted or (answer := await question()) is None:
            await self.ask(Agent.adopt, self.workers)
            self._is_adopted = True
        return answer

    async def ask_ranks(self, method: Callable[..., Result], arguments: dict[int, tuple[Any, ...]]) -> list[Result]:
        """Calls a method of `Worker` on the ranks that have arguments here, by one call to the agent."""
        call = partial(self._agent.call, Agent.ask_ranks, method, arguments)
        answers = await self._with_ranks(lambda: self._ask_within(START_UP_SECONDS, method.__name__, call))
        if isinstance(answers, Trouble):
            raise RanksFailed(answers)
        return list(answers.values())

    async def store_ports(self, devices: list[int], address: str) -> list[int]:
        """The ports of these ranks' rendezvous stores. A rank opens one store, for every group that it leads."""
        if new := {device: (address,) for device in devices if device not in self._store_ports}:
            self._store_ports |= zip(new, await self.ask_ranks(Worker.open_store, new), strict=True)
        return [self._store_ports[device] for device in devices]

    async def launch(self, request: LaunchRequest) -> None:
        """Starts the ranks' trial, and returns when they have begun."""
        await self._with_ranks(lambda: self.ask(Agent.launch, request))

    async def follow(self, request: LaunchRequest, cursor: PollCursor) -> RankUpdates:
        """Waits for the ranks' next updates, with no time limit: `RankGroup` enforces the trial's."""
        call = partial(self._agent.call, Agent.follow, request.trial, cursor)
        while (updates := await self._ask_within(None, "follow", call)) is None:
            await self.launch(request)
        return updates

    async def read_health(self) -> Health:
        return Health.model_validate_json(await self.ask(Agent.health))

    async def locate_gpus(self, env: dict[str, str]) -> dict[str, str | None]:
        """The PCI address of each of Ray's GPUs, as torch finds them. None for one that it cannot open."""
        ids = ascending(self.facts.gpu_ids)
        scout, shown = self._new_worker(env), dict.fromkeys(VISIBLE_DEVICES, ",".join(ids))
        try:
            call = scout.call(Worker.locate_gpus, env | shown, len(ids))
            process, addresses = await self.within(START_UP_SECONDS, call)
            await self.ask(Agent.end, [process])
        finally:
            scout.kill()
        return dict(zip(ids, addresses, strict=True))

    def spawn(self, count: int, env: dict[str, str]) -> None:
        self.workers = [self._new_worker(env) for _ in range(count)]

    def _new_worker(self, env: dict[str, str]) -> Actor[Worker]:
        early = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
        options = {"runtime_env": {"env_vars": early}} if early else {}
        return Actor(_Worker.options(scheduling_strategy=self._pinned, **options).remote())

    async def ready(self, job: Job, uses_device: bool, fresh: bool) -> None:
        """Makes the ranks fit for a job: its env, its imports, and their GPUs to themselves."""
        # A rail should test one NIC, but a GPU that has several of its own needs them all to reach its floor.
        is_rail = job.layout.per_device and job.layout.span != "one"
        defaults = default_settings(self.info, self.kind, one_nic_each=is_rail and self.nics_per_gpu == 1)
        for is_last_try in (False, True):
            try:
                await self._renew_if_unfit(job.env, defaults, uses_device, fresh)
                await self._load(job.workload)
                self._holds_context |= uses_device and self.kind == "cuda"
                return
            except RanksFailed as error:
                await self.retire()
                if is_last_try:
                    await self.ask(Agent.ping)  # Only a node that still answers can have a fault in its set-up.
                    reason = str(error) if error.trouble.has_remedy else f"its ranks do not start: {error}"
                    raise Obstacle("setup", reason) from None
            except Obstacle:
                await self.retire()
                raise

    async def _renew_if_unfit(
        self, env: dict[str, str], defaults: dict[str, str], uses_device: bool, fresh: bool
    ) -> None:
        blocks_a_command = self._holds_context and not uses_device
        is_stale = fresh or self.is_spent or blocks_a_command or self._started_with != (env, defaults)
        if self.processes and (is_stale or await self._shares_a_gpu()):
            await self.retire()
        if not self.processes:
            await self.start(env, defaults)

    async def _load(self, workload: str) -> None:
        if workload not in self._loaded:
            problems = await self.ask_ranks(Worker.load, dict.fromkeys(range(len(self.workers)), (workload,)))
            if problem := next(filter(None, problems), None):
                raise Obstacle("setup", problem)
            self._loaded.add(workload)

    async def _shares_a_gpu(self) -> bool:
        """Whether a GPU has more processes on it than our own rank accounts for."""
        return bool(self.uuids) and max(await self.ask(Agent.processes, self.uuids)) > self._holds_context

    async def start(self, env: dict[str, str], defaults: dict[str, str]) -> None:
        # Looked at while we hold no context, since in a container NVML's process ids are not ours.
        deadline = time.monotonic() + self._patience
        while self.uuids and any(counts := await self.ask(Agent.processes, self.uuids)):
            if time.monotonic() > deadline:
                used = ", ".join(uuid for uuid, count in zip(self.uuids, counts, strict=True) if count)
                raise Obstacle("busy", f"another process is on {used}. Free the GPU, or raise resource_wait.")
            await asyncio.sleep(1)
        if not self.workers:
            self.spawn(len(self.info.devices), env)
        late = {name: value for name, value in env.items() if not name.startswith(_READ_AT_START)}
        starts = start_arguments(self.info, self.facts.scratch, late | self._visible_devices(), defaults, self.folders)
        self.processes = await self.ask_ranks(Worker.start, starts)
        self._started_with = env, defaults

    def _visible_devices(self) -> dict[str, str]:
        return dict.fromkeys(VISIBLE_DEVICES, "") if self.kind == "cpu" else showing(self.visible_gpus)

    async def retire(self) -> None:
        """Ends the ranks, so that the next trial gets new ones. After a failure, a rank's next rendezvous fails."""
        workers, processes = self.workers, self.processes
        self.workers, self.processes, self._loaded, self._holds_context = [], [], set(), False
        self._store_ports, self._is_adopted, self.is_spent = {}, False, False
        try:
            if processes:
                await self.ask(Agent.end, processes)  # Ray cannot kill a frozen process.
        except Obstacle:
            pass
        finally:
            for worker in workers:
                worker.kill()

    async def release(self) -> None:
        """Gives the node back before the run's end."""
        await self.retire()
        if closing := self.close():
            with contextlib.suppress(Obstacle, RayError):
                await self.within(_ANSWER_SECONDS, closing)
            self._agent.kill()

    def close(self) -> Future[None] | None:
        """Has the agent end the ranks and remove their files. None where there is no agent to ask."""
        return self._agent.call(Agent.close, self.processes) if self.is_claimed and not self.lost.done() else None

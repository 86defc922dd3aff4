"""Before any job: claim the nodes, take their inventory, and set aside those that cannot be tested."""

import asyncio
import contextlib
import statistics
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError

from orchestrator.config.switches import left_out
from orchestrator.executor import open_files
from orchestrator.executor.actors import trouble_of
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import Folders
from orchestrator.executor.matching import as_found, by_address, in_pci_order, mismatch
from orchestrator.executor.naming import RayNode
from orchestrator.executor.node import Node, Obstacle, RanksFailed
from orchestrator.executor.pacing import Turnstile
from orchestrator.executor.ray_job import job_has_working_dir
from orchestrator.executor.selection import Selection, count, default_cpu_ranks, place_labels
from orchestrator.executor.settings import default_settings
from orchestrator.executor.worker import Worker
from orchestrator.hardware.catalogue import identify
from orchestrator.hardware.health.gpu_links import are_still_training
from orchestrator.hardware.inventory import as_built, device_of, placed, versions_in
from orchestrator.hardware.machine import Machine
from orchestrator.model.cluster import DeviceKind
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.plan import Plan
from orchestrator.util.errors import InputError

LOST_EARLY = "stopped answering before any job ran. Restore its power or network."
_PROBERS = 3
_LOOK_AT_LINKS_SECONDS = 2


class Preflight:
    """Checks each selected node. One that fails a check is put in `unusable`, with the reason and the remedy."""

    def __init__(
        self, plan: Plan, selection: Selection, holder: str, turnstile: Turnstile, watch: Callable[[Node], None]
    ) -> None:
        """`holder` is how this run is described to another that wants its nodes."""
        self._holder = holder
        self._plan = plan
        self._selection = selection
        self._watch = watch
        self._run = uuid.uuid4().hex[:12]
        self._first_jobs_env = plan.jobs[0].env if plan.jobs else {}
        self._env = plan.cluster.env | self._first_jobs_env
        self.unusable: dict[str, str] = {}
        self.health: dict[str, Health] = {}
        own = ray.get_runtime_context().get_node_id()
        self.nodes = {
            name: Node(
                NodeInfo(
                    name=name,
                    host=found["NodeManagerHostname"],
                    address=found["NodeManagerAddress"],
                    hosts_driver=found["NodeID"] == own,
                    gpus=count(found, "GPU") if selection.kind == "cuda" else None,
                    labels=place_labels(found, plan.cluster),
                ),
                found["NodeID"],
                selection.kind,
                plan.cluster.resource_wait,
                turnstile,
            )
            for name, found in selection.tested.items()
        }

    @property
    def usable(self) -> list[Node]:
        return [node for name, node in self.nodes.items() if name not in self.unusable]

    async def run(self) -> None:
        if problems := left_out(self._plan.cluster, [node.info for node in self.nodes.values()]):
            raise InputError(*problems)
        open_files.check_head(actors=sum(1 + self._ranks(node) for node in self.nodes.values()))
        await self._reserve()
        await self._on_each(self._take_inventory)
        await asyncio.gather(self._check_addresses(), self._on_each(self._start_ranks))
        self._check_gpus_are_distinct()

    async def _on_each(self, step: Callable[[Node], Awaitable[None]]) -> None:
        async def guarded(node: Node) -> None:
            try:
                await node.take_turn()
                await step(node)
            except Obstacle as obstacle:
                self.unusable[node.name] = LOST_EARLY if obstacle.status == "void" else str(obstacle)
            except (RayError, RanksFailed) as error:
                reason, has_remedy = error.trouble if isinstance(error, RanksFailed) else trouble_of(error)
                remedy = "" if has_remedy else " Check that it has the driver's Python and Ray versions, and torch."
                self.unusable[node.name] = f"set-up error: {reason.rstrip('.')}.{remedy}"

        await asyncio.gather(*map(guarded, self.usable))

    @property
    def _resource(self) -> str:
        return "GPU" if self._selection.kind == "cuda" else "CPU"

    def _total(self, node: Node) -> int:
        return count(self._selection.tested[node.name], self._resource)

    def _ranks(self, node: Node) -> int:
        total = self._total(node)
        return self._plan.cluster.ranks_per_node or (total if node.kind == "cuda" else default_cpu_ranks(total))

    async def _reserve(self) -> None:
        """Takes each node's Ray resources, waiting up to `resource_wait` in all for those that someone else holds."""
        for node in self.usable:
            if lack := self._lack_of_devices(node):
                self.unusable[node.name] = lack
        deadline = time.monotonic() + self._plan.cluster.resource_wait
        while (held := self._held_by_others()) and time.monotonic() <= deadline:
            await asyncio.sleep(0.1)
        # Runs that start together both find the nodes free. They take them in one order, so the first takes them all.
        for node in sorted(set(self.usable).difference(held), key=lambda node: node.ray_id):
            if not await self._reserve_by(deadline, node):
                held.append(node)
            await node.take_turn()
        await asyncio.gather(*map(self._set_aside_as_in_use, held))

    def _lack_of_devices(self, node: Node) -> str | None:
        total, ranks = self._total(node), self._ranks(node)
        if not total and node.kind == "cuda":
            return "Ray sees no GPU on it. Load the GPU driver, so that the GPUs can be seen where Ray runs."
        if not total:
            return "Ray sees no CPU on it. Start its Ray with --num-cpus above 0."
        if node.kind == "cuda" and ranks > total:
            return f"it has {total} GPUs for {ranks} ranks. Lower ranks_per_node, or find the rest."
        return None

    def _held_by_others(self) -> list[Node]:
        free = free_nodes(self._selection.tested, self._selection.kind)
        return [node for node in self.usable if node.name not in free]

    async def _reserve_by(self, deadline: float, node: Node) -> bool:
        wanted = {"num_cpus": 0.0, f"num_{self._resource.lower()}s": self._total(node)}
        while not (is_ours := node.reserve(self._run, self._holder, wanted)) and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        return is_ours

    async def _set_aside_as_in_use(self, node: Node) -> None:
        await node.take_turn()
        if holder := await node.holder():
            remedy = "Wait for that run, then `orchestrator resume` this one."
        else:
            holder, remedy = "someone else", "Free the node, or raise resource_wait."
        patience = self._plan.cluster.resource_wait
        self.unusable[node.name] = f"in use: {holder} held its {self._resource}s for {patience:g} s. {remedy}"

    async def _take_inventory(self, node: Node) -> None:
        total, ranks, on_gpu = self._total(node), self._ranks(node), node.kind == "cuda"
        node.spawn(ranks, self._env)  # Their interpreters start while the agent's does.
        await node.claim()
        self._watch(node)
        _update(node, machine_ids=node.facts.machine_ids)
        if not self._plan.working_dir and not job_has_working_dir():
            await self._choose_folders(node)
        health = self.health[node.name] = await self._read_when_trained(node)
        if on_gpu:
            # Named at once: a node that is in use never starts a rank.
            devices = [identify(gpu, self._plan.cluster) for gpu in await self._gpus(node, health, ranks)]
        else:
            # More threads than cores spin against each other, and run ten times slower.
            cores = node.facts.cores // self._selection.at_address[str(node.info.address)]
            threads = max(1, min(total, cores) // ranks)
            devices = [DeviceInfo(index=index, name=node.facts.cpu, threads=threads) for index in range(ranks)]
        _update(
            node,
            boot_id=node.facts.boot_id,
            cpu=node.facts.cpu,
            interface=node.facts.interface,
            devices=devices,
            versions=versions_in(health, on_gpu),
        )
        node.info = as_built(node.info, health, self._plan.cluster)
        node.nics_per_gpu = Machine(node.info, health, self._plan.cluster).nics_per_gpu

    async def _choose_folders(self, node: Node) -> None:
        """Picks the ranks' current folder: the earlier run's if there is one, so that relative paths still work."""
        provenance = self._plan.provenance
        own = provenance.node_folders.get(node.name)
        # A node that was absent before is likeliest to be laid out like the others.
        earlier = own or statistics.mode(provenance.node_folders.values() or [None])
        folder = node.facts.folder
        is_there = await node.ask(Agent.has_folder, earlier) if earlier else False
        if is_there:
            folder = earlier
        elif own and any(job.runs_own_code for job in self._plan.jobs):
            remedy = "Restore it, or name a copy of it with --working-dir."
            raise Obstacle("setup", f"set-up error: its jobs ran in {own}, which is gone. {remedy}")
        node.folders = Folders(work=folder, imports=provenance.started_in)
        _update(node, folder=folder)

    async def _read_when_trained(self, node: Node) -> Health:
        """Reads the node's health, waiting for NVLinks that still train after a boot. CUDA may not start before."""
        cluster = self._plan.cluster
        deadline = time.monotonic() + cluster.resource_wait
        while True:
            health = await node.read_health()
            if node.kind != "cuda" or not are_still_training(health, cluster) or time.monotonic() > deadline:
                return health
            await asyncio.sleep(_LOOK_AT_LINKS_SECONDS)

    async def _gpus(self, node: Node, health: Health, ranks: int) -> list[DeviceInfo]:
        if any(gpu.amd for gpu in health.gpus):
            gpus = by_address(await node.locate_gpus(self._env), health.gpus)
            node.visible_gpus = [given for given, _ in gpus]
        else:
            gpus = in_pci_order(node.facts.gpu_ids, health.gpus)
            # By UUID where NVML knows it: CUDA renumbers the rest when one GPU is lost.
            node.visible_gpus = [gpu.uuid or given for given, gpu in gpus]
        places = await node.ask(Agent.numa, [gpu.pci for _, gpu in gpus[:ranks]])
        return placed([device_of(gpu, index) for index, (_, gpu) in enumerate(gpus[:ranks])], places)

    async def _start_ranks(self, node: Node) -> None:
        await node.start(self._env, default_settings(node.info, node.kind))
        seen = await node.ask_ranks(Worker.describe, {n: (node.kind, n) for n in range(len(node.workers))})
        devices = []
        for device, found in zip(node.info.devices, seen, strict=True):
            if message := mismatch(device, found):
                raise Obstacle(
                    "setup", f"set-up error: {message}. Check CUDA_VISIBLE_DEVICES and MIG where Ray starts."
                )
            devices.append(identify(as_found(device, found), self._plan.cluster))
        # The first job's own env is in the plan, and is not the node's.
        settings = {name: value for name, value in seen[0].settings.items() if name not in self._first_jobs_env}
        _update(
            node,
            devices=devices,
            versions=seen[0].versions | node.info.versions,
            settings=settings,
            warnings=sorted({found.problem for found in seen if found.problem}),
        )

    async def _check_addresses(self) -> None:
        """Has a few other nodes connect to each node, and sets it aside if none gets through."""
        for node in self.usable:
            if node.facts.probe is None:
                self.unusable[node.name] = _bad_address(node, "which is none of its own")
        nodes = self.usable
        answered: dict[str, list[bool]] = {node.name: [] for node in nodes}

        async def call(index: int) -> None:
            others = [nodes[(index + step) % len(nodes)] for step in range(1, min(_PROBERS + 1, len(nodes)))]
            targets = [other.facts.probe for other in others if other.facts.probe]
            with contextlib.suppress(Obstacle):
                for other, answer in zip(others, await nodes[index].ask(Agent.reaches, targets), strict=True):
                    answered[other.name].append(answer)

        await asyncio.gather(*map(call, range(len(nodes))))
        for node in nodes:
            if answered[node.name] and not any(answered[node.name]):
                self.unusable[node.name] = _bad_address(node, "where other nodes cannot reach it")

    def _check_gpus_are_distinct(self) -> None:
        uses = Counter(gpu for node in self.usable for gpu in node.uuids)
        for node in self.usable:
            if shared := [gpu for gpu in node.uuids if uses[gpu] > 1]:
                self.unusable[node.name] = (
                    f"set-up error: two ranks would share {shared[0]}. Give each Ray node GPUs of its own."
                )


def free_nodes(nodes: Mapping[str, RayNode], kind: DeviceKind) -> set[str]:
    """The nodes on which nobody holds any GPU in Ray or, in a run on CPUs, any CPU."""
    resource, free = "GPU" if kind == "cuda" else "CPU", available_resources_per_node()
    return {
        name for name, node in nodes.items() if free.get(node["NodeID"], {}).get(resource, 0) >= count(node, resource)
    }


def _bad_address(node: Node, why: str) -> str:
    return (
        f"set-up error: it advertises {node.info.address}, {why}. Check --node-ip-address, /etc/hosts and the firewall."
    )


def _update(node: Node, **facts: Any) -> None:
    node.info = NodeInfo(**dict(node.info) | facts)

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pydantic import Field

from orchestrator.hardware import numa
from orchestrator.model.events import PartValue
from orchestrator.model.job import Subject
from orchestrator.util import text
from orchestrator.util.errors import SetupError
from orchestrator.util.units import GB, Size
from orchestrator.workloads.base import FullRank, TimedParams, Workload, higher, lower

if TYPE_CHECKING:
    from orchestrator.compute.cores import Cores, LocalMemory

_LEAST_SIZE, _TIMES_THE_CACHE = 2**28, 4
_LEAST_LOCAL_SHARE = 0.95
_CACHED_WORDS = 512
_LAUNCHES = 200
_SECTIONS = 3


class HostParams(TimedParams):
    """The parameters of `host`."""

    size: Size | None = Field(
        None, description="Bytes in each buffer. Default: four times the caches, and at least 256MiB."
    )


class Host(Workload):
    """Measures memory and CPU speed on each NUMA node, and reports the worst.

    The latencies include Python's own time, so compare them only between nodes.
    """

    Params = HostParams
    params: HostParams
    scopes = ("node",)
    imports = ("torch", "orchestrator.compute.cores")
    metrics = {
        "memory_gb_per_sec": higher("Bytes read plus written by all cores.", shared=True),
        "memory_latency_ns": lower("One dependent load.", shared=True),
        "core_hash_gb_per_sec": higher("BLAKE2b on the slowest core.", shared=True),
        "launch_latency_us": lower("Launching one tiny kernel."),
        "cores": higher("Physical cores that were tested.", shared=True),
    }

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "host"

    def run(self, rank: FullRank) -> dict[str, float]:
        with _alone_on_the_machine(rank):
            metrics = self._worst_of_numa_nodes(rank) if rank.local_rank == 0 else {}
            if rank.hardware.is_gpu:
                metrics["launch_latency_us"] = self._launch_latency(rank)
            else:
                rank.not_applicable("launch_latency_us", "a CPU launches no kernels")
        return metrics

    def _worst_of_numa_nodes(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.compute.cores import pinned

        nodes, left_out = numa.survey(numa.allowed_cpus())
        if not nodes:
            reasons = "; ".join(f"{number}: {reason}" for number, reason in left_out.items())
            raise SetupError(
                f"no NUMA node can be measured ({reasons})", "Start Ray with the CPUs and memory of a whole NUMA node."
            )
        rank.details |= {"numa_nodes": {}, "numa_nodes_left_out": left_out}
        # The launches of all GPUs together get a quarter of the duration.
        sections = (_SECTIONS + rank.hardware.is_gpu) * len(nodes)
        for node in nodes:
            with pinned(node.cores) as cores:
                values = self._measure(rank, node, cores, sections)
            rank.parts += [PartValue(metric, "numa_node", node.number, value) for metric, value in values.items()]
        worst = {"higher": min, "lower": max}
        return {"cores": sum(len(node.cores) for node in nodes)} | {
            metric: worst[self.metrics[metric].better](part.value for part in rank.parts if part.metric == metric)
            for metric in values
        }

    def _measure(self, rank: FullRank, node: numa.NumaNode, cores: Cores, sections: int) -> dict[str, float]:
        from orchestrator.compute.cores import LOADS, Chain

        where = f"NUMA node {node.number}"
        memory = self._allocate(rank, node, cores)
        copying = self._median(rank, f"copies on {where}", memory.copy, sections)
        wrong = memory.wrong_words()
        rank.check(not wrong, f"{text.plural(wrong, 'word')} of host memory changed in copies on {where}")

        digests: set[bytes] = set()
        hashing = self._median(rank, f"hashes on {where}", lambda: digests.update(memory.hash()), sections)
        rank.check(len(digests) == 1, f"the cores of {where} gave {len(digests)} different hashes of the same bytes")

        cached = Chain(memory.words[:_CACHED_WORDS])
        own_time = rank.time_on_host(
            lambda: cores.on_one(cached.walk), name=f"cached loads on {where}", together=False, steps=3
        )
        rank.details["numa_nodes"][node.number]["cached_load_ns"] = round(1e9 * own_time.percentile(50) / LOADS, 1)
        chain = cores.on_one(lambda: Chain(memory.words))
        walking = self._median(rank, f"loads on {where}", lambda: cores.on_one(chain.walk), sections)
        return {
            "memory_gb_per_sec": memory.moved_bytes / copying / GB,
            "memory_latency_ns": 1e9 * walking / LOADS,
            "core_hash_gb_per_sec": memory.hashed_bytes / hashing / GB,
        }

    def _allocate(self, rank: FullRank, node: numa.NumaNode, cores: Cores) -> LocalMemory:
        from orchestrator.compute.cores import LocalMemory
        from orchestrator.compute.device import Device

        rank.phase(f"filling NUMA node {node.number}")
        size = self.params.size or max(_LEAST_SIZE, _TIMES_THE_CACHE * node.cache_bytes)
        if 2 * size > (free := Device().free_memory()):
            raise SetupError(
                f"two buffers of {text.size(size)} do not fit the host's {text.size(free)} of free memory",
                "Lower `size`.",
            )
        memory = LocalMemory(cores, size, self.params.seed)
        share = numa.local_share(memory.words.ctypes.data, node.number)
        # Another NUMA node's memory is slower from here, and would make a healthy node look faulty.
        if share is not None and share < _LEAST_LOCAL_SHARE:
            raise SetupError(
                f"only {share:.0%} of the buffers for NUMA node {node.number} were placed on it",
                "Free its memory (`sysctl vm.drop_caches=1`), and start Ray without numactl's memory options.",
            )
        rank.details["numa_nodes"][node.number] = {
            "threads": cores.count,
            "size": memory.size,
            "cache_bytes": node.cache_bytes,
            "local_share": share,
        }
        return memory

    def _launch_latency(self, rank: FullRank) -> float:
        import torch

        counter = torch.zeros(1, dtype=torch.int64, device=rank.device)

        def launch() -> None:
            for _ in range(_LAUNCHES):
                counter.add_(1)
            rank.hardware.synchronize()

        return 1e6 * self._median(rank, "launches", launch, (_SECTIONS + 1) * rank.local_world_size) / _LAUNCHES

    def _median(self, rank: FullRank, name: str, step: Callable[[], object], sections: int) -> float:
        """Times a step, and returns the median seconds. A mean would suffer when Ray's own processes take a core."""
        timing = rank.time_on_host(step, name=name, together=False, **self.params.length(sections))
        rank.keep(name, timing.seconds)
        return timing.percentile(50)


@contextlib.contextmanager
def _alone_on_the_machine(rank: FullRank) -> Iterator[None]:
    """Lets the ranks in one at a time, rank 0 first. The others sleep, where a collective would spin a core."""
    if rank.local_rank:
        rank.gather(0)
    with rank.turn("the host"):
        if not rank.local_rank:
            rank.gather(0)
        yield

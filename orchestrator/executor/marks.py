"""Reads the marks of nodes' hardware before they are named, and so before any is claimed."""

import asyncio
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.executor.naming import Marks, RayNode
from orchestrator.hardware import identity

_ANSWER_SECONDS = 60

_machine_ids: Any = ray.remote(num_cpus=0, max_retries=0)(identity.machine_ids)


async def read_marks(nodes: Sequence[RayNode]) -> Marks:
    """Each node's `machine_ids`. One that gives no answer gets none, and is then known by its address."""

    async def read(node: RayNode) -> Any:
        pinned = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        return await asyncio.wait_for(_machine_ids.options(scheduling_strategy=pinned).remote(), _ANSWER_SECONDS)

    answers = await asyncio.gather(*map(read, nodes), return_exceptions=True)
    return {
        node["NodeID"]: answer if isinstance(answer, list) else [] for node, answer in zip(nodes, answers, strict=True)
    }

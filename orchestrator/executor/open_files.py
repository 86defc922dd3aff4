"""Whether Ray's head can hold a connection to every process of a run."""

import resource

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.util.errors import CannotRun, bad_input
from orchestrator.util.text import plural

# Measured on the head's GCS server, which keeps a connection each way.
_AT_REST = 100
_FOR_A_NODE = 5
_FOR_AN_ACTOR = 2
# Linux's default. A fleet that fits in it is spared the process that asks the head.
_USUAL_LIMIT = 1024
_ANSWER_SECONDS = 120


def check_head(actors: int) -> None:
    """Refuses a run that needs more open files than the head may have, since it would then drop healthy nodes."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    needed = _AT_REST + _FOR_A_NODE * len(alive) + _FOR_AN_ACTOR * actors
    if needed <= _USUAL_LIMIT:
        return
    head = next(node for node in alive if "node:__internal_head__" in node["Resources"])
    # A worker inherits the limit of the `ray start` that also started the GCS server.
    ask = ray.remote(lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    there = NodeAffinitySchedulingStrategy(head["NodeID"], soft=False)
    try:
        limit = ray.get(ask.options(num_cpus=0, scheduling_strategy=there).remote(), timeout=_ANSWER_SECONDS)
    except ray.exceptions.RayError as error:
        raise CannotRun(f"Ray's head cannot start a process ({type(error).__name__}). Check its logs.") from None
    if limit < needed:
        raise bad_input(
            f"Ray's head may open {limit:,} files, and needs about {needed:,} for {plural(len(alive), 'node')} "
            f"with {actors:,} of our processes",
            f"Restart Ray on the head after `ulimit -n {max(65536, 2 * needed)}`, or test fewer nodes with --nodes.",
        )

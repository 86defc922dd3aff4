"""Which of Ray's nodes are tested, and on what device."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from orchestrator.executor.naming import Marks, Naming, RayNode, own_name
from orchestrator.model.cluster import Cluster, DeviceKind
from orchestrator.model.plan import Plan
from orchestrator.model.topology import topology_labels


@dataclass(frozen=True)
class Selection:
    """Ray's nodes by name: those that are tested, and why each other one is not."""

    kind: DeviceKind
    tested: dict[str, RayNode]
    spares: dict[str, RayNode]
    """Those left out only because they were not asked for. A retest takes its partners from them."""
    left_out: dict[str, str]
    at_address: Counter[str]
    """How many Ray nodes share each address, and so its cores."""


def count(node: RayNode, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


def default_cpu_ranks(cpus: float) -> int:
    return 2 if cpus >= 2 else 1


def place_labels(node: RayNode, cluster: Cluster) -> dict[str, str]:
    """Those of a node's labels that the topology asks for. An empty one names no switch."""
    carried = {label: value for label, value in node.get("Labels", {}).items() if value}
    return {label: carried[label] for label in topology_labels(cluster, carried) if label in carried}


def _listed(plan: Plan) -> set[str]:
    return set(plan.expected or ()).union(plan.excluded, plan.possible_partners)


def naming_of(ray_nodes: Sequence[RayNode], plan: Plan) -> Naming:
    return Naming([node for node in ray_nodes if node["Alive"]], _listed(plan), plan.provenance.machines)


def select_nodes(ray_nodes: Sequence[RayNode], plan: Plan, marks: Marks) -> Selection:
    """Selects the expected nodes. Where none are named, selects those with GPUs or, if none has any, with CPUs."""
    cluster, expected = plan.cluster, set(plan.expected or ())
    listed = _listed(plan)
    alive = naming_of(ray_nodes, plan).named(marks)
    dead = {own_name(node, listed) for node in ray_nodes if not node["Alive"]} - alive.keys() - expected
    left_out = dict.fromkeys(dead, "Ray lists it as dead")
    any_gpus = any(count(node, "GPU") for node in alive.values())
    wants_gpus = any_gpus or cluster.gpu or cluster.gpus_per_node
    kind: DeviceKind = cluster.device if cluster.device != "auto" else "cuda" if wants_gpus else "cpu"
    resource = "GPU" if any_gpus and kind == "cuda" else "CPU"
    able = {name: node for name, node in alive.items() if count(node, resource) or name in expected}
    tested = {name: able[name] for name in able if name in expected or not (expected or name in plan.excluded)}
    unlisted = "not retested" if plan.retest else "not in --nodes" if plan.selected else "not in the cluster file"
    for name in alive.keys() - tested.keys():
        left_out[name] = unlisted if name in able else f"has no {resource}s"
    for name in plan.excluded:
        left_out[name] = "named in --exclude" + ("" if name in alive else ", and not in the Ray cluster")
    spares = {name: node for name, node in able.items() if name not in tested}
    addresses = Counter(node["NodeManagerAddress"] for node in alive.values())
    return Selection(kind, tested, spares, dict(sorted(left_out.items())), addresses)


def lacking_partners(plan: Plan, had: Container[str], to_be_had: Container[str]) -> list[str]:
    """The nodes to add to those that a retest has, so that each of its wishes is met as far as it can be."""
    picked: list[str] = []
    for wish in plan.retest.partners if plan.retest else ():
        wanted = [name for name in wish.among if name in had or name in to_be_had][: wish.count]
        picked += [name for name in wanted if name not in had and name not in picked]
    return picked

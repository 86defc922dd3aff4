"""`discover`: a commented cluster file that states what most nodes have, and marks those that differ."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any

import yaml

from orchestrator.evidence.run import Evidence
from orchestrator.hardware.machine import Machine
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import COMPONENTS, NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.machine import HostAudit
from orchestrator.model.topology import topology_of
from orchestrator.report.tables import wrap
from orchestrator.report.wording import of_detail
from orchestrator.util import hosts, text

_REMINDER = (
    "This is what most nodes have, and not what was promised. Hold each line against your contract, and correct it: "
    "a GPU, link or port that every node lacks is missing here too."
)
_OWN_SOFTWARE = ("torch", "cuda", "nccl")
# Kernels and firmware reserve slightly different amounts of the same memory.
_SAME_MEMORY = 0.02


def _traits(node: NodeInfo, health: Health) -> dict[str, Hashable]:
    """What a node is compared by. None is something that it does not have, or does not tell."""
    host, machine = health.host or HostAudit(), Machine(node, health, Cluster())
    gpus = node.devices if node.gpus is not None else []
    links = [gpu.nvlinks_up for gpu in health.gpus if gpus and gpu.nvlinks_up is not None and not gpu.amd]
    ports = [port for port in machine.counted_ports if port.active]
    return {
        "machine": host.platform.name if host.platform else None,
        "CPU": node.cpu,
        "GiB of memory": host.memory_gib,
        "GPU": " + ".join(sorted({gpu.name for gpu in gpus})) or None,
        "GPUs": node.gpus,
        "GPU link": " + ".join(sorted({str(link) for gpu in gpus if (link := machine.gpu_link(gpu))})) or None,
        "NVLinks of a GPU": min(links, default=None),
        "active compute ports": len(ports) or None,
        "Gb/s of a port": min((port.gbps for port in ports), default=None),
        "Gb/s of its make's network": machine.network_gbps if machine.platform.gbps_per_gpu else None,
        **{component: node.versions.get(component) for component in COMPONENTS},
    }


class _Fleet:
    """The traits of the nodes that were looked at."""

    def __init__(self, evidence: Evidence) -> None:
        self.nodes = {name: evidence.nodes[name] for name in hosts.ordered(evidence.health)}
        self._traits = {name: _traits(node, evidence.health[name][0]) for name, node in self.nodes.items()}
        self.usual: dict[str, Any] = {trait: self._usual(trait) for trait in next(iter(self._traits.values()))}

    def _usual(self, trait: str) -> Any:
        """A tie goes to the highest, since a fault lowers a count or a rate."""
        values: list[Any] = [own[trait] for own in self._traits.values()]
        return max(set(values), key=lambda value: (values.count(value), value is not None, value or 0))

    def differences(self, name: str) -> Iterator[str]:
        for trait, value in self._traits[name].items():
            usual = self.usual[trait]
            if (
                trait == "GiB of memory"
                and isinstance(value, float)
                and abs(value - (usual or 0)) < _SAME_MEMORY * value
            ):
                continue
            if value != usual:
                yield f"{trait}: {_shown(value)}, where most have {_shown(usual)}"


def _shown(value: object) -> str:
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _comment(words: str, first: str = "# ", rest: str = "# ") -> list[str]:
    return wrap(words, first=first, rest=rest)


def _keys(**values: object) -> list[str]:
    """The YAML of those that have a value."""
    stated = {key: value for key, value in values.items() if value not in (None, {})}
    return yaml.safe_dump(stated, sort_keys=False, width=float("inf")).splitlines() if stated else []


def render(evidence: Evidence) -> str:
    fleet = _Fleet(evidence)
    sections = [
        [
            *_comment(f"Found by `orchestrator discover` on {text.plural(len(fleet.nodes), 'node')}."),
            *_comment(_REMINDER),
        ],
        [*_keys(nodes=hosts.fold(evidence.names)), *_odd_nodes(evidence, fleet)],
        _machine(fleet.usual),
        _gpus(fleet),
        _network(fleet.usual, evidence.on_cpu),
        _versions(fleet.usual),
        _topology(fleet.nodes, evidence.names),
        _unreadable_log(evidence),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _odd_nodes(evidence: Evidence, fleet: _Fleet) -> list[str]:
    assert evidence.fleet
    names_with = defaultdict(list)
    for name in hosts.ordered(evidence.names):
        if name in fleet.nodes:
            remarks = [f"differs in {difference}" for difference in fleet.differences(name)]
            remarks += [f"cannot be tested: {of_detail(evidence.unusable[name])}"] if name in evidence.unusable else []
        else:
            why = evidence.unusable.get(name) or evidence.fleet.unreached.get(name) or "it is not in the Ray cluster."
            remarks = [f"was not looked at: {of_detail(why)}"]
        for remark in remarks:
            names_with[remark].append(name)
    for name, why in evidence.fleet.left_out.items():
        names_with[f"is left out: {why}"].append(name)
    lines = (_comment(f"{hosts.fold(names)} {remark}", rest="#     ") for remark, names in names_with.items())
    return [line for own in lines for line in own] or _comment("No node differs from the others.")


def _machine(usual: Mapping[str, Any]) -> list[str]:
    memory = usual["GiB of memory"] and f"{usual['GiB of memory']:,.0f} GiB of memory"
    return _comment(f"The machine: {', '.join(filter(None, (usual['machine'], usual['CPU'], memory)))}.")


def _gpus(fleet: _Fleet) -> list[str]:
    usual = fleet.usual
    if not usual["GPUs"]:
        return [*_comment("No GPU was found. If there should be some, check their driver."), *_keys(device="cpu")]
    models = {gpu.model for node in fleet.nodes.values() for gpu in node.devices if gpu.name == usual["GPU"]}
    model = next(iter(models), None)
    lines = _comment(f"{usual['GPU']}" + (f", on {usual['GPU link']}." if usual["GPU link"] else "."))
    if not model:
        lines += _comment("The catalogue lacks this model. Give its peaks under gpu_catalogue, or it has no floors.")
    links = usual["NVLinks of a GPU"]
    if links == 0:
        # Stating 0 would pass a fleet whose links are all down.
        lines += _comment("No NVLink is up. Only if the nodes have none by design, write `nvlinks_per_gpu: 0`.")
    return lines + _keys(device="cuda", gpu=model, gpus_per_node=usual["GPUs"], nvlinks_per_gpu=links or None)


def _network(usual: Mapping[str, Any], on_cpu: bool) -> list[str]:
    lines = []
    if count := usual["active compute ports"]:
        ports = {"active_ports": count} | ({"rate_gbps": _whole(rate)} if (rate := usual["Gb/s of a port"]) else {})
        lines += [*_comment("The RDMA ports that are nearest to a GPU, and up."), *_keys(infiniband=ports)]
    if gbps := usual["Gb/s of its make's network"]:
        # Stated ports would otherwise set the peak, and such a machine's can add up to more than it carries.
        lines += [*_comment(f"What is published for {usual['machine']}."), *_keys(network_gbps=_whole(gbps))]
    needed = "" if on_cpu else " Without it, the network has no floor and cannot pass."
    return lines or [*_comment(f"No RDMA port is up. State one node's network rate.{needed}"), "# network_gbps: 100"]


def _whole(value: float) -> float:
    return int(value) if value == int(value) else value


def _versions(usual: Mapping[str, Any]) -> list[str]:
    delivered = {part: usual[part] for part in COMPONENTS if usual[part] and part not in _OWN_SOFTWARE}
    own = ", ".join(f"{part} {usual[part]}" for part in _OWN_SOFTWARE if usual[part])
    lines = _comment("A node with another version fails, so keep only those that were agreed.") if delivered else []
    return lines + _keys(versions=delivered) + (_comment(f"Your own software is not stated: {own}.") if own else [])


def _topology(nodes: Mapping[str, NodeInfo], every: Collection[str]) -> list[str]:
    domains = defaultdict(list)
    for name, node in nodes.items():
        if node.nvlink_domain:
            domains[node.nvlink_domain].append(name)
    lines = [line for names in domains.values() for line in _comment(f"An NVLink domain joins {hosts.fold(names)}.")]
    topology = topology_of(Cluster(), nodes)
    if not topology:
        hint = "The nodes do not tell their racks. State them, so that a bad switch can be told from bad nodes:"
        return lines + ([*_comment(hint), "# racks:", "#   a1: gpu[01-08]"] if len(nodes) > 1 else [])
    below: dict[str, dict[str, set[str]]] = {}
    for name in nodes:
        for level, (switch, child) in enumerate(zip(topology.above(name), (name, *topology.above(name)), strict=False)):
            below.setdefault(switch, {}).setdefault("switches" if level else "nodes", set()).add(child)
    if unplaced := {name for name in every if not topology.above(name)}:
        below["unknown"] = {"nodes": unplaced}  # A topology must name every node, and this name is no rack.
    switches = {
        switch: {key: hosts.fold(names) if key == "nodes" else list(hosts.ordered(names)) for key, names in own.items()}
        for switch, own in below.items()
    }
    return [*lines, *_comment("As the scheduler gives it."), *_keys(topology={"switches": switches})]


def _unreadable_log(evidence: Evidence) -> list[str]:
    names = [name for name, (snapshot, *_) in evidence.health.items() if "kernel_log" in snapshot.not_checked]
    if not names or evidence.on_cpu:
        return []
    words = f"{hosts.fold(names)} cannot pass, since this user may not read /dev/kmsg. Allow that, or do without it:"
    return [*_comment(words), "# waive: [kernel_log]"]

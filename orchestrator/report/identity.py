"""What a vendor knows a node and its parts by: serials, UUIDs, PCI addresses and GUIDs."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.report.markdown import bullets
from orchestrator.report.sparse_table import cells, sparse_table
from orchestrator.report.view import View

UNREAD = "could not be read"


def identity(view: View, name: str) -> list[tuple[str, str]]:
    """Labels and values: the chassis, each GPU that has a finding, the NICs and the software."""
    node = view.evidence.nodes.get(name)
    if node is None:
        return [("Chassis serial", f"{UNREAD}, since the node was never reached")]
    models = Counter(device.name for device in node.devices)
    facts = [
        ("Chassis serial", chassis_serial(view, node)),
        ("Host", ", ".join(known for known in (node.host, node.address) if known and known != name)),
        ("Devices", ", ".join(f"{count} x {model}" for model, count in models.items())),
    ]
    # A rail is numbered by its GPU, but its fault is the NIC's.
    faulty = {finding.device for finding in view.nodes[name].findings if not finding.gist.part.startswith("NIC")}
    facts += [(f"GPU {gpu.index}", of_gpu(gpu)) for gpu in node.devices if gpu.index in faulty and node.gpus]
    facts += [
        ("NIC GUIDs", guids(view, name)),
        ("Software", ", ".join(f"{part} {version}" for part, version in node.versions.items())),
    ]
    return [(label, value) for label, value in facts if value]


def chassis_serial(view: View, node: NodeInfo) -> str:
    if view.evidence.is_imported:
        return node.chassis_serial or "not in the imported files"
    return node.chassis_serial or f"{UNREAD} (as root: dmidecode -s chassis-serial-number)"


def of_gpu(gpu: DeviceInfo) -> str:
    known_by = {"serial": gpu.serial, "UUID": gpu.uuid, "PCI": gpu.pci}
    return ", ".join(f"{label} {value or UNREAD}" for label, value in known_by.items())


def guids(view: View, name: str) -> str:
    """Of each RDMA port, those that are down too. Empty where the node has none."""
    found: dict[str, str | None] = dict.fromkeys(view.evidence.nodes[name].rdma_ports)
    for snapshot in view.evidence.health.get(name, ()):
        found |= {port.name: port.guid or found.get(port.name) for port in snapshot.ports if not port.is_management}
    if found and not any(found.values()):
        return f"{UNREAD} (ibstat prints them)"
    return ", ".join(f"{port} {guid or UNREAD}" for port, guid in found.items())


def inventory(node: NodeInfo) -> Iterator[str]:
    """Markdown blocks with all that is known of the node and of each device."""
    facts = {
        "chassis serial": node.chassis_serial,
        "host": node.host,
        "CPU": node.cpu,
        "address": node.address,
        "interface": node.interface,
        **node.versions,
        **node.settings,
    }
    yield "## Inventory"
    yield bullets(f"{key}: {value}" for key, value in facts.items() if value)
    headers = ("device", "name", "UUID", "serial", "PCI", "memory GiB", "NUMA node", "CPUs", "threads")
    rows = [
        cells(one.index, one.name, one.uuid, one.serial, one.pci, one.memory_gib, one.numa_node, one.cpus, one.threads)
        for one in node.devices
    ]
    if rows:
        yield sparse_table(headers, rows)

"""Which of a node's RDMA ports are for computing. The others serve storage or management, or are not cabled."""

from collections.abc import Sequence

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import Health
from orchestrator.core.machine import Port
from orchestrator.core.plan import Infiniband


def is_among(port: Port, *names: str) -> bool:
    """An adapter's name, like mlx5_0, stands for each of its ports."""
    return port.name in names or port.adapter in names


def on_the_fabric(ports: Sequence[Port], expected: Infiniband) -> list[Port]:
    """Those that the cluster file names. Otherwise Ethernet's where they carry the most, which is RoCE, or the rest."""
    if expected.ports:
        return [port for port in ports if is_among(port, *expected.ports)]
    ethernet = [port for port in ports if port.is_ethernet]
    others = [port for port in ports if not port.is_ethernet]
    return ethernet if _is_roce(ethernet, others, expected) else others


def _is_roce(ethernet: list[Port], others: list[Port], expected: Infiniband) -> bool:
    """A port that is down shows no real rate, so it is taken to be as fast as its kind's fastest.

    Where all InfiniBand ports are down, they are the fabric only if they suit the cluster file, and Ethernet does not.
    """
    if fastest := max((port.gbps for port in others), default=0):
        return sum(port.gbps for port in ethernet) > sum(port.gbps or fastest for port in others)
    if others and expected.rate_gbps:
        return any(port.gbps >= expected.rate_gbps for port in ethernet)
    return len(others) < (expected.active_ports or max(1, sum(port.active for port in ethernet)))


def _is_even(ports: int, gpus: int) -> bool:
    return ports % gpus == 0 or gpus % ports == 0


def compute_ports(ports: Sequence[Port], expected: Infiniband, gpus: int) -> list[Port]:
    """The fabric's active ports, less those that are slower than the rate which carries the most.

    The slower ones count too where they make up just the cluster file's number or, without one, where only they make
    the ports divide evenly among the GPUs.
    """
    fabric = on_the_fabric(ports, expected)
    rates = [port.gbps for port in fabric]
    usual = max(rates, key=lambda rate: (rate * rates.count(rate), rate), default=0)
    fast = [port for port in fabric if not port.active or port.gbps >= usual]
    active = [port for port in fabric if port.active]
    if expected.active_ports:
        needs_all = len(fast) < len(active) == expected.active_ports
    else:
        needs_all = _is_even(len(fabric), gpus) and not _is_even(len(fast), gpus)
    return active if expected.ports or needs_all else [port for port in fast if port.active]


def ports_in_use(snapshot: Health, node: NodeInfo, expected: Infiniband | None) -> list[Port]:
    return compute_ports(snapshot.ports, expected or Infiniband(), max(1, len(snapshot.gpus), node.gpus or 0))


def network_gbps(ports: Sequence[Port], expected: Infiniband, gpus: int) -> float:
    """What the compute ports carry together, or zero where they do not show what was sold.

    Ports of mixed rates, or too few for the GPUs, may be a mistake on every node, which must not lower its own floor.
    """
    rates = [port.gbps for port in compute_ports(ports, expected, gpus)]
    count = len(rates)
    if not rates or (len(set(rates)) > 1 and not expected.rate_gbps):
        return 0
    if expected.active_ports and not expected.ports:
        count = expected.active_ports
    elif count >= gpus and not expected.ports:
        count -= count % gpus  # Those that are left over, such as two of ten, are taken to be for storage.
    elif not expected.ports and (gpus % count or not all(port.active for port in on_the_fabric(ports, expected))):
        return 0
    return count * max(min(rates), expected.rate_gbps or 0)

"""Judges the InfiniBand, RoCE and EFA ports."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.hardware import rdma
from orchestrator.hardware.health.port_counters import FATAL_COUNTERS, judge_counters
from orchestrator.hardware.health.port_faults import (
    ComputeNicsDown,
    FewerPortsThanPeers,
    MembersDown,
    PortDown,
    PortLack,
    SlowPort,
    TooFewPorts,
    UnusedPortsDown,
)
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source, most_common
from orchestrator.hardware.machine import Machine
from orchestrator.model.cluster import Cluster, Infiniband
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.machine import UNREADABLE, Port
from orchestrator.model.severity import Severity

# Mellanox's adapters, and AWS's EFA. Other makers also sell NICs without RDMA under the same vendor id.
_RDMA_ADAPTERS = ("15b3:", "1d0f:efa")


class InfinibandSource(Source):
    """Compares the ports with the cluster file, like nodes and the run's start, and watches their counters."""

    expectations = ("infiniband",)

    def read(self, root: Path) -> Health:
        return Health(ports=rdma.read_ports(root / "sys/class/infiniband"))

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        now = checkup.now
        # "No ports" may mean that the last one has gone. Any other reason for not reading them leaves nothing to judge.
        why_not = now.not_checked.get("infiniband")
        if why_not and not why_not.startswith(rdma.NO_PORTS):
            return
        machine, faults = checkup.machine(now), [*_against_the_start(checkup)]
        if not why_not:
            faults += _against_the_file(checkup, machine)
        if checkup.is_first or (now is checkup.first_since_resume and not why_not):
            faults += _members_down(machine)
            # These would describe the same ports, so only the most exact of them is kept.
            faults = faults or [*_against_peers(checkup, machine)] or [*_unexpectedly_down(checkup, machine)]
        yield from faults
        yield from judge_counters(checkup)

    def typical(self, like: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> list[Port]:
        """Returns the compute ports of a node that has the commonest number and total rate."""
        found = (Machine(node, health, cluster).ports_in_use for node, health in like)
        by_rates = [((sum(port.gbps for port in ports), len(ports)), ports) for ports in found]
        return dict(by_rates)[most_common(rates for rates, _ in by_rates)]

    def display(self, first: Health, last: Health) -> Display:
        before = {port.name: port.counters for port in first.ports}
        return Display(
            headers=("port", "state", "link layer", "Gb/s", "firmware", "error counters"),
            rows=[_row(port, before.get(port.name, {})) for port in last.ports],
        )

    def is_required_by(self, cluster: Cluster) -> bool:
        return cluster.infiniband is not None

    def has_nothing_to_read(self, snapshot: Health) -> bool:
        """True if there is neither a port nor an RDMA adapter.

        An adapter without a port lacks its driver, or is hidden from this container.
        """
        devices = snapshot.host.devices if snapshot.host else []
        has_adapters = any((device.pci_id or "").startswith(_RDMA_ADAPTERS) for device in devices)
        return snapshot.not_checked.get("infiniband", "").startswith(rdma.NO_PORTS) and not has_adapters

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        lacking = {
            "state": ("sysfs does not give that of", [port for port in snapshot.ports if not port.is_readable]),
            "bonds": ("sysfs hides the members of", [port for port in snapshot.ports if port.hides_members]),
            # EFA always says that it is active, so only its counters can show a fault.
            "counters": (
                "the driver has none for",
                [port for port in snapshot.ports if port.is_efa and not port.counters],
            ),
        }
        return {
            f"infiniband.{part}": f"{why} {', '.join(port.name for port in ports)}"
            for part, (why, ports) in lacking.items()
            if ports
        }


def _row(port: Port, counters_before: dict[str, int]) -> tuple[object, ...]:
    return _label(port), port.state, port.link_layer, port.rate_gbps, port.firmware, _counted(port, counters_before)


def _label(port: Port) -> str:
    what = "management" if port.is_management else " + ".join(member.name for member in port.members)
    return f"{port.name} ({what})" if what else port.name


def _about(*names: str) -> dict[str, Any]:
    return {"part": ", ".join(names) or None, "adapters": tuple(name.partition("/")[0] for name in names)}


def _down(name: str, port: Port | None) -> PortDown:
    state = port.state if port else None
    return PortDown(severity="inconclusive" if state == UNREADABLE else "fail", code=state, **_about(name))


def _against_the_start(checkup: Checkup) -> Iterator[HardwareFault]:
    now, named = {port.name: port for port in checkup.now.ports}, (checkup.cluster.infiniband or Infiniband()).ports
    for was in checkup.machine(checkup.first_since_resume).ports_in_use:
        port = now.get(was.name)
        if not port or not port.active:
            yield _down(was.adapter if was.adapter in named else was.name, port)
        elif port.gbps < was.gbps:
            yield SlowPort(severity="fail", value=port.gbps, limit=was.gbps, **_about(was.name))


def _against_the_file(checkup: Checkup, machine: Machine) -> Iterator[HardwareFault]:
    """Compares the ports with the cluster file.

    Where that only counts ports, a slow one just does not count, since it may be for storage.
    """
    expected, ports = checkup.cluster.infiniband or Infiniband(), checkup.now.ports
    for name in expected.ports:
        matches = [port for port in ports if port.is_among(name)]
        if not any(port.active for port in matches):
            yield _down(name, next(iter(matches), None))
    rate, compute = expected.rate_gbps, machine.counted_ports
    slow = [port for port in compute if port.active and port.gbps < (rate or 0) and not port.hides_members]
    short = {port.name: PortLack(port.name, port, rate) for port in compute if not port.active or port in slow}
    if expected.active_ports and (count := len(compute) - len(short)) < expected.active_ports:
        unread = sum(not port.is_readable for port in compute)
        severity: Severity = "fail" if count + unread < expected.active_ports else "inconclusive"
        lacking = _lacking(ports, checkup.typical or ()) or short
        numbers: dict[str, Any] = {"value": count, "limit": expected.active_ports, "rate_gbps": rate}
        yield TooFewPorts(severity=severity, lacking=tuple(lacking.values()), **numbers, **_about(*lacking))
    if expected.ports or not expected.active_ports:
        for port in slow:
            yield SlowPort(severity="fail", value=port.rate_gbps, limit=rate, **_about(port.name))


def _members_down(machine: Machine) -> Iterator[HardwareFault]:
    for port in (port for nic in machine.compute_nics for port in nic.whole_ports if port.active):
        if down := tuple(member.name for member in port.members if not member.active):
            total = len(port.members)
            yield MembersDown(severity="fail", down=down, value=total - len(down), limit=total, **_about(port.name))


def _against_peers(checkup: Checkup, machine: Machine) -> Iterator[HardwareFault]:
    """Compares the ports with like nodes', by number and rate, since their names may differ."""
    expected, usual = checkup.cluster.infiniband or Infiniband(), checkup.typical or []
    if expected.ports and expected.rate_gbps:
        return
    own = sorted((port.gbps for port in machine.ports_in_use), reverse=True)
    wanted = sorted((port.gbps for port in usual), reverse=True)
    if len(own) < len(wanted) or any(has < wants for has, wants in zip(own, wanted, strict=False)):
        lacking = _lacking(checkup.now.ports, usual)
        states = tuple(lacking.values())
        yield FewerPortsThanPeers(severity="inconclusive", usual=len(usual), lacking=states, **_about(*lacking))


def _unexpectedly_down(checkup: Checkup, machine: Machine) -> Iterator[HardwareFault]:
    """Yields a fault for ports that are down: inconclusive for a compute NIC that may be needed, else a warning."""
    cluster, ports = checkup.cluster, checkup.now.ports
    expected = cluster.infiniband or Infiniband()
    if expected.ports:
        return
    carried = sum(port.gbps for port in machine.ports_in_use)
    is_enough = expected.active_ports or (cluster.network_gbps and cluster.network_gbps <= carried)
    # With no compute port up, a machine may never have been cabled. Jobs across nodes then have no peak.
    matters = not checkup.on_cpu and not is_enough and machine.ports_in_use
    if matters and (dead := [port.name for nic in machine.compute_nics if not nic.is_up for port in nic.whole_ports]):
        yield ComputeNicsDown(severity="inconclusive", **_about(*dead))
    elif down := [port.name for port in ports if not port.active and port.is_readable]:
        yield UnusedPortsDown(severity="warning", part=", ".join(down))


def _lacking(ports: list[Port], usual: Sequence[Port]) -> dict[str, PortLack]:
    """Returns, by name, each usual port that is missing here, slower, or of another link layer."""
    own = {port.name: port for port in ports}
    lacking = {}
    for expected in usual:
        port = own.get(expected.name)
        if not port or port.gbps < expected.gbps or port.is_ethernet != expected.is_ethernet:
            lacking[expected.name] = PortLack(expected.name, port, expected.gbps)
    return lacking


def _counted(port: Port, before: dict[str, int]) -> str:
    counted = [f"{name} {before.get(name, '?')} to {count}" for name, count in port.counters.items() if count]
    expected = () if port.is_efa and port.counters else ("symbol_error", *FATAL_COUNTERS)
    unread = [f"{name} not checked" for name in expected if name not in port.counters]
    return ", ".join(counted + unread) or "0"

"""InfiniBand and RoCE ports, from sysfs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import Health
from orchestrator.core.machine import Port
from orchestrator.core.plan import Cluster, Infiniband
from orchestrator.hardware import Unreadable, value_of
from orchestrator.hardware.health.port_counters import FATAL_COUNTERS, TOP_OF, judge_counters
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source, most_common
from orchestrator.hardware.pci import physical_function
from orchestrator.hardware.ports import is_among, on_the_fabric, ports_in_use

_NO_PORTS = "no ports"
_NAME_THE_PORTS = "If that is by design, name the compute ports under infiniband.ports in the cluster file."


class PortDown(HardwareFault):
    """A port that the cluster file names, or that was in use, is not active. `code` is its state, if it is there."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)

    def describe(self) -> str:
        return f"{self.part} is {self.code or 'missing'}"


@dataclass(frozen=True, kw_only=True)
class TooFewPorts(HardwareFault):
    """Fewer compute ports are active, at the expected rate, than the cluster file counts on."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)
    remedy = (
        "Check the cable, the transceiver and the adapter. If other ports are meant, name them in the cluster file."
    )
    rate_gbps: float | None
    lacking: tuple[str, ...]
    """What is wrong with each port that could have counted."""

    def describe(self) -> str:
        rate = f" at {self.rate_gbps:g} Gb/s" if self.rate_gbps else ""
        return "; ".join([f"active compute ports{rate}: {self.value} of {self.limit}", *self.lacking])

    def in_short(self) -> str:
        return ", ".join(self.lacking) or self.describe()


@dataclass(frozen=True, kw_only=True)
class FewerPortsThanPeers(HardwareFault):
    """The ports of like nodes only hint at what this one should have."""

    kind = "infiniband"
    slows = ("network",)
    remedy = f"Check the cable, the transceiver and the adapter. {_NAME_THE_PORTS}"
    usual: int
    lacking: tuple[str, ...]

    def describe(self) -> str:
        return f"{', '.join(self.lacking)}, where most like nodes have {self.usual} active compute ports"


class SlowPort(HardwareFault):
    """A port runs at less than the expected rate, or than it did at the start."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)

    def describe(self) -> str:
        return f"{self.part} runs at {self.value or 0:g} Gb/s, under the expected {self.limit:g} Gb/s"


class UnusedPortsDown(HardwareFault):
    """Ports are down, and nothing says that they should be up."""

    kind = "infiniband"
    remedy = _NAME_THE_PORTS

    def describe(self) -> str:
        return f"ports that are down, and taken to be unused: {self.part}"


class InfinibandSource(Source):
    """Holds the ports against the cluster file, like nodes' and their own at the start, and watches their counters."""

    expectations = ("infiniband",)

    def read(self, root: Path) -> Health:
        return Health(ports=read(root / "sys/class/infiniband"))

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        now, expected = checkup.now, checkup.cluster.infiniband or Infiniband()
        # Where the last port has gone, the source reads as not checked. Any other such reason says nothing of them.
        why_not = now.not_checked.get("infiniband")
        faults = [] if why_not and not why_not.startswith(_NO_PORTS) else [*_against_the_start(checkup, expected)]
        if not why_not:
            faults += _against_the_file(checkup, expected)
        is_a_start = now is checkup.first or (now is checkup.first_since_resume and not why_not)
        if is_a_start and not faults and checkup.typical and not (expected.ports and expected.rate_gbps):
            faults += _against_peers(
                on_the_fabric(now.ports, expected) if expected.ports else now.ports, checkup.typical
            )
        down = [port.name for port in now.ports if not port.active]
        if is_a_start and not faults and down and not expected.ports:
            faults.append(UnusedPortsDown(severity="warning", part=", ".join(down)))
        yield from faults
        yield from judge_counters(checkup)

    def typical(self, like: Sequence[tuple[NodeInfo, Health]], cluster: Cluster) -> list[Port]:
        """The compute ports of a node that has the usual ones."""
        found = (ports_in_use(health, node, cluster.infiniband) for node, health in like)
        by_rates = [((sum(port.gbps for port in ports), len(ports)), ports) for ports in found]
        return dict(by_rates)[most_common(rates for rates, _ in by_rates)]

    def display(self, first: Health, last: Health) -> Display:
        before = {port.name: port.counters for port in first.ports}
        return Display(
            headers=("port", "state", "link layer", "Gb/s", "firmware", "error counters"),
            rows=[
                (p.name, p.state, p.link_layer, p.rate_gbps, p.firmware, _counted(p, before.get(p.name, {})))
                for p in last.ports
            ],
        )

    def is_required_by(self, cluster: Cluster) -> bool:
        return cluster.infiniband is not None


def _state(port: Port) -> str:
    return f"{port.name} runs at {port.gbps:g} Gb/s" if port.active else f"{port.name} is {port.state}"


def _about(*names: str) -> dict[str, Any]:
    return {"part": ", ".join(names) or None, "adapters": tuple(name.partition("/")[0] for name in names)}


def _against_the_start(checkup: Checkup, expected: Infiniband) -> Iterator[HardwareFault]:
    now = {port.name: port for port in checkup.now.ports}
    for was in ports_in_use(checkup.first_since_resume, checkup.node, expected):
        port = now.get(was.name)
        if not port or not port.active:
            name = was.adapter if was.adapter in expected.ports else was.name
            yield PortDown(severity="fail", code=port.state if port else None, **_about(name))
        elif port.gbps < was.gbps:
            yield SlowPort(severity="fail", value=port.gbps, limit=was.gbps, **_about(was.name))


def _against_the_file(checkup: Checkup, expected: Infiniband) -> Iterator[HardwareFault]:
    """Where the file only counts ports, a slow one is not counted, and is no fault by itself: it may be for storage."""
    ports, named, rate = checkup.now.ports, expected.ports, expected.rate_gbps
    for name in named:
        matches = [port for port in ports if is_among(port, name)]
        if not any(port.active for port in matches):
            yield PortDown(severity="fail", code=matches[0].state if matches else None, **_about(name))
    fabric = on_the_fabric(ports, expected)
    slow = [port for port in fabric if port.active and port.gbps < (rate or 0)]
    usable = [port for port in fabric if port.active] if rate else ports_in_use(checkup.now, checkup.node, expected)
    counted = [port for port in usable if port not in slow]
    if expected.active_ports and len(counted) < expected.active_ports:
        in_plain_sight = {port.name: _state(port) for port in fabric if not port.active or port in slow}
        lacking = _lacking(ports, checkup.typical or ()) or in_plain_sight
        numbers: dict[str, Any] = {"value": len(counted), "limit": expected.active_ports, "rate_gbps": rate}
        yield TooFewPorts(severity="fail", lacking=tuple(lacking.values()), **numbers, **_about(*lacking))
    if named or not expected.active_ports:
        for port in slow:
            yield SlowPort(severity="fail", value=port.rate_gbps, limit=rate, **_about(port.name))


def _against_peers(ports: list[Port], usual: list[Port]) -> Iterator[HardwareFault]:
    """Ports are compared by number and rate, since like nodes may give them other names."""
    kinds = {port.is_ethernet for port in usual}
    own = sorted((port.gbps for port in ports if port.is_ethernet in kinds), reverse=True)
    wanted = sorted((port.gbps for port in usual), reverse=True)
    if len(own) < len(wanted) or any(has < wants for has, wants in zip(own, wanted, strict=False)):
        lacking = _lacking(ports, usual)
        states = tuple(lacking.values())
        yield FewerPortsThanPeers(severity="inconclusive", usual=len(usual), lacking=states, **_about(*lacking))


def _lacking(ports: list[Port], usual: Sequence[Port]) -> dict[str, str]:
    """By name, the ports that a usual node has and this one does not have in the same state."""
    own = {port.name: port for port in ports}
    return {
        one.name: _state(port) if port else f"{one.name} is missing"
        for one in usual
        if not (port := own.get(one.name)) or port.gbps < one.gbps or port.is_ethernet != one.is_ethernet
    }


def _counted(port: Port, before: dict[str, int]) -> str:
    counted = [f"{name} {before.get(name, '?')} to {count}" for name, count in port.counters.items() if count]
    unread = [f"{name} not checked" for name in ("symbol_error", *FATAL_COUNTERS) if name not in port.counters]
    return ", ".join(counted + unread) or "0"


def read(root: Path) -> list[Port]:
    folders = sorted(root.glob("*/ports/*"))
    if not folders:
        raise Unreadable(f"{_NO_PORTS} in {root}")
    # The virtual functions of an adapter share its cable, so each cable is counted once, by its physical function.
    cables: dict[tuple[Path, str], Path] = {}
    for folder in sorted(folders, key=lambda folder: (folder.parents[1] / "device" / "physfn").exists()):
        cables.setdefault((physical_function(folder.parents[1] / "device"), folder.name), folder)
    return [_port(folder) for folder in sorted(cables.values())]


def _port(folder: Path) -> Port:
    adapter = folder.parents[1]
    state = value_of(folder / "state")
    if state is None:
        raise Unreadable(f"cannot read {folder / 'state'}")
    rate = re.match(r"[\d.]+", value_of(folder / "rate") or "")
    counters = {name: value_of(folder / "counters" / name) for name in TOP_OF}
    return Port(
        name=f"{adapter.name}/{folder.name}",
        active=state.endswith("ACTIVE"),
        state=state.rpartition(" ")[2],
        link_layer=value_of(folder / "link_layer"),
        rate_gbps=float(rate[0]) if rate else None,
        firmware=value_of(adapter / "fw_ver"),
        counters={name: int(text) for name, text in counters.items() if text and text.isdigit()},
    )

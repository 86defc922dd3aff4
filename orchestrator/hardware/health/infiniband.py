"""InfiniBand and RoCE ports, from sysfs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.health import Health, Port
from orchestrator.core.plan import Cluster, Infiniband
from orchestrator.hardware import Unreadable
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source

SYSFS = Path("/sys/class/infiniband")
ERROR_COUNTERS = (
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "port_rcv_errors",
    "port_xmit_discards",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_remote_physical_errors",
)
FATAL_COUNTERS = ("link_downed", "symbol_error")


class PortDown(HardwareFault):
    """A port that the cluster file names is not active. `code` is its state, or None if there is no such port."""

    kind = "infiniband"

    def describe(self) -> str:
        return f"{self.part} is {self.code or 'missing'}"


@dataclass(frozen=True, kw_only=True)
class TooFewPorts(HardwareFault):
    """Fewer ports are active, at the expected rate, than the cluster file counts on."""

    kind = "infiniband"
    rate_gbps: float | None

    def describe(self) -> str:
        rate = f" at {self.rate_gbps:g} Gb/s" if self.rate_gbps else ""
        return f"active ports{rate}: {self.value} of {self.limit}"


class SlowPort(HardwareFault):
    """A port has come up at less than the expected rate."""

    kind = "infiniband"

    def describe(self) -> str:
        return f"{self.part} runs at {self.value or 0:g} Gb/s, under the expected {self.limit:g} Gb/s"


@dataclass(frozen=True, kw_only=True)
class CounterRose(HardwareFault):
    """A port has counted errors. `code` is the counter's name."""

    kind = "infiniband"
    rise: int
    while_paused: bool

    def describe(self) -> str:
        when = "while the run was paused" if self.while_paused else "during the run"
        return f"{self.part}: its {self.code} counter rose by {self.rise} {when}"


class InfinibandSource(Source):
    """Holds the ports against the cluster file, and watches their error counters."""

    expected_kinds = ("infiniband",)

    def read(self) -> Health:
        return Health(ports=read())

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        now, expected = checkup.now, checkup.cluster.infiniband or Infiniband()
        if "infiniband" not in now.not_checked:
            yield from _ports(now.ports, expected)
        if checkup.before_pause:
            yield from _counters(checkup.before_pause, now, expected, while_paused=True)
        yield from _counters(checkup.first_since_resume, now, expected, while_paused=False)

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


def _is_among(port: Port, *names: str) -> bool:
    """An adapter's name, like mlx5_0, stands for each of its ports."""
    return port.name in names or port.name.partition("/")[0] in names


def _ports(ports: list[Port], expected: Infiniband) -> Iterator[HardwareFault]:
    """Where the file only counts ports, a slow one is not counted, and is no fault by itself: it may be for storage."""
    named, rate = expected.ports, expected.rate_gbps
    for name in named:
        matches = [port for port in ports if _is_among(port, name)]
        if not any(port.active for port in matches):
            yield PortDown(severity="fail", part=name, code=matches[0].state if matches else None)
    active = [port for port in ports if port.active and (not named or _is_among(port, *named))]
    slow = [port for port in active if rate and (port.rate_gbps or 0) < rate]
    if expected.active_ports and (count := len(active) - len(slow)) < expected.active_ports:
        yield TooFewPorts(severity="fail", value=count, limit=expected.active_ports, rate_gbps=rate)
    if named or not expected.active_ports:
        for port in slow:
            yield SlowPort(severity="fail", part=port.name, value=port.rate_gbps, limit=rate)


def _counters(before: Health, now: Health, expected: Infiniband, *, while_paused: bool) -> Iterator[HardwareFault]:
    """A fatal counter fails the node if its port is in use. During a pause someone may have been at the cables."""
    earlier = {port.name: port for port in before.ports}
    for port in now.ports:
        first = earlier.get(port.name, port)
        in_use = _is_among(port, *expected.ports) if expected.ports else first.active
        for counter, count in port.counters.items():
            if (rise := count - first.counters.get(counter, count)) > 0:
                fatal = in_use and counter in FATAL_COUNTERS and not while_paused
                yield CounterRose(
                    severity="fail" if fatal else "warning",
                    part=port.name,
                    code=counter,
                    rise=rise,
                    while_paused=while_paused,
                )


def _counted(port: Port, before: dict[str, int]) -> str:
    counted = [f"{name} {before.get(name, '?')} to {count}" for name, count in port.counters.items() if count]
    return ", ".join(counted + [f"{name} not checked" for name in FATAL_COUNTERS if name not in port.counters]) or "0"


def read(root: Path = SYSFS) -> list[Port]:
    folders = sorted(root.glob("*/ports/*"))
    if not folders:
        raise Unreadable(f"no ports in {root}")
    return [_port(folder) for folder in folders]


def _port(folder: Path) -> Port:
    adapter = folder.parents[1]
    state = _value(folder / "state")
    if state is None:
        raise Unreadable(f"cannot read {folder / 'state'}")
    rate = re.match(r"[\d.]+", _value(folder / "rate") or "")
    counters = {name: _value(folder / "counters" / name) for name in ERROR_COUNTERS}
    return Port(
        name=f"{adapter.name}/{folder.name}",
        active=state.endswith("ACTIVE"),
        state=state.rpartition(" ")[2],
        link_layer=_value(folder / "link_layer"),
        rate_gbps=float(rate[0]) if rate else None,
        firmware=_value(adapter / "fw_ver"),
        counters={name: int(text) for name, text in counters.items() if text and text.isdigit()},
    )


def _value(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None

"""What can be wrong with an InfiniBand, RoCE or EFA port. `infiniband` has the rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.machine import UNREADABLE, Port

_RESEAT = "Reseat the cable at both ends, and the adapter. If that does not help, replace the cable and transceivers."
# A port in one of these states has a physical link, and no subnet manager has brought it up.
_LINKED = ("INIT", "ARMED")
_START_THE_MANAGER = "Start the subnet manager, then retest"
_NAME_THE_PORTS = "If that is by design, name the compute ports under infiniband.ports in the cluster file."


class PortLack(NamedTuple):
    """A port that is missing, is not active, or is slower than it should be."""

    name: str
    port: Port | None
    expected_gbps: float | None

    def __str__(self) -> str:
        if self.port and self.port.active:
            return f"{self.name} runs at {self.port.gbps:g} Gb/s"
        return f"{self.name} is {self.port.state if self.port else 'missing'}"

    def in_short(self) -> str:
        if not (self.port and self.port.active):
            return f"NIC port {self.name} is {_in_words(self.port and self.port.state)}"
        is_slow = self.port.gbps < (self.expected_gbps or 0)
        return f"NIC port {self}" + (
            f"; it should run at {self.expected_gbps:g}" if is_slow else ", on another link layer"
        )


def _in_words(state: object) -> str:
    return f"in the state {state}, not ACTIVE" if state in _LINKED else str(state or "missing").lower()


def _first_of(lacking: Sequence[PortLack]) -> str:
    return lacking[0].in_short() + f" (1 of {len(lacking)} bad ports)" * (len(lacking) > 1)


def _await_the_manager(lacking: Sequence[PortLack]) -> bool:
    return bool(lacking) and all(lack.port and lack.port.state in _LINKED for lack in lacking)


def _ports_down(names: str | None) -> str:
    return f"NIC ports {names} are down" if ", " in str(names) else f"NIC port {names} is down"


class PortDown(HardwareFault):
    """A port that the cluster file names, or that was in use, is not active. `code` is its state, if it is there."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)
    action = "Reseat its cable and adapter, then retest"
    remedy = f"{_RESEAT} A port in the state INIT needs only a subnet manager."

    def describe(self) -> str:
        return f"{self.part} is {self.code or 'missing'}"

    def in_short(self) -> str:
        return f"NIC port {self.part} is {_in_words(self.code)}"

    def what_to_do(self) -> str:
        if self.code == UNREADABLE:
            return "Reload the NIC's driver, then retest"
        return _START_THE_MANAGER if self.code in _LINKED else self.action


@dataclass(frozen=True, kw_only=True)
class MembersDown(HardwareFault):
    """A compute port is up, and some of the planes or bonded links that make it up are not."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)
    action = "Reseat the cables of those links, then retest"
    remedy = "Reseat the cables of those links at both ends. If a link stays down, replace its cable and transceivers."
    down: tuple[str, ...]

    def describe(self) -> str:
        return f"{self.part} has {self.value} of its {self.limit} links up; down: {', '.join(self.down)}"

    def in_short(self) -> str:
        return f"NIC port {self.part} has {self.value} of its {self.limit} links up"


class ComputeNicsDown(HardwareFault):
    """NICs that are nearest to a GPU have no port up, and no cluster file says whether they should."""

    kind = "infiniband"
    slows = ("network",)
    action = "Reseat its cable and adapter, then retest"
    remedy = f"{_RESEAT} {_NAME_THE_PORTS}"

    def describe(self) -> str:
        return f"ports that are nearest to a GPU, and not up: {self.part}"

    def in_short(self) -> str:
        return _ports_down(self.part)


@dataclass(frozen=True, kw_only=True)
class TooFewPorts(HardwareFault):
    """Fewer compute ports are active, at the expected rate, than the cluster file counts on."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)
    action = "Reseat its cable and adapter, then retest"
    remedy = (
        "Reseat the cable at both ends, and the adapter. If that does not help, replace the cable and transceivers."
        " If other ports are meant, name them in the cluster file."
    )
    rate_gbps: float | None
    lacking: tuple[PortLack, ...]
    """What is wrong with each port that could have counted."""

    def describe(self) -> str:
        rate = f" at {self.rate_gbps:g} Gb/s" if self.rate_gbps else ""
        return "; ".join([f"active compute ports{rate}: {self.value} of {self.limit}", *map(str, self.lacking)])

    def in_short(self) -> str:
        return _first_of(self.lacking) if self.lacking else self.describe()

    def what_to_do(self) -> str:
        return _START_THE_MANAGER if _await_the_manager(self.lacking) else self.action


@dataclass(frozen=True, kw_only=True)
class FewerPortsThanPeers(HardwareFault):
    """The node has fewer or slower compute ports than most like nodes."""

    kind = "infiniband"
    slows = ("network",)
    action = "Reseat its cable and adapter, then retest"
    remedy = f"{_RESEAT} {_NAME_THE_PORTS}"
    usual: int
    lacking: tuple[PortLack, ...]

    def describe(self) -> str:
        return f"{', '.join(map(str, self.lacking))}, where most like nodes have {self.usual} active compute ports"

    def in_short(self) -> str:
        return _first_of(self.lacking) if self.lacking else self.describe()

    def what_to_do(self) -> str:
        return _START_THE_MANAGER if _await_the_manager(self.lacking) else self.action


class SlowPort(HardwareFault):
    """A port runs at less than the expected rate, or than it did at the start."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)
    action = "Reseat or replace its cable, then retest"
    remedy = _RESEAT

    def describe(self) -> str:
        return f"{self.part} runs at {self.value or 0:g} Gb/s, under the expected {self.limit:g} Gb/s"

    def in_short(self) -> str:
        return f"NIC port {self.part} runs at {self.value or 0:g} Gb/s; it should run at {self.limit:g}"


class UnusedPortsDown(HardwareFault):
    """Ports are down, and nothing says that they should be up."""

    kind = "infiniband"
    action = "Cable them, or name the compute ports"
    remedy = _NAME_THE_PORTS

    def describe(self) -> str:
        return f"ports that are down, and taken to be unused: {self.part}"

    def in_short(self) -> str:
        return _ports_down(self.part)

"""The error counters of InfiniBand, RoCE and EFA ports."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.hardware.health.source import Checkup, HardwareFault
from orchestrator.hardware.rdma import FLAPS, TOP_OF
from orchestrator.model.health import Health

FATAL_COUNTERS = ("link_downed", "local_link_integrity_errors", "excessive_buffer_overrun_errors")
_SYMBOL_ERRORS_AN_HOUR = 120  # From NVIDIA/NVSentinel.


@dataclass(frozen=True, kw_only=True)
class CounterRose(HardwareFault):
    """A port has counted errors. `code` is the counter's name."""

    kind = "infiniband"
    expected_of = "infiniband"
    slows = ("network",)
    action = "Clean or replace its cable, then retest"
    remedy = "Clean and reseat the cable at both ends. If the counter still rises, replace the cable and transceivers."
    rise: int
    while_paused: bool

    def describe(self) -> str:
        when = "while the run was paused" if self.while_paused else self.period.during
        return f"{self.part}: its {self.code} counter rose by {self.rise} {when}"

    def in_short(self) -> str:
        return f"NIC port {self.part}: {self.code} rose by {self.rise:,}"


class CounterAtItsTop(HardwareFault):
    """A counter cannot rise any more, so it would hide new errors."""

    kind = "infiniband"
    action = "Reset the port's counters, then retest"
    remedy = "Reset the port's counters, for example with `perfquery -R`, and test the node again."

    def describe(self) -> str:
        return f"{self.part}: its {self.code} counter is stuck at its top of {self.value}, so new errors go unseen"

    def in_short(self) -> str:
        return f"NIC port {self.part}: {self.code} is stuck at {self.value}"


def judge_counters(checkup: Checkup) -> Iterator[HardwareFault]:
    if checkup.before_pause:
        yield from _rises(checkup.before_pause, checkup, while_paused=True)
    yield from _rises(checkup.first_since_resume, checkup, while_paused=False)
    for port in checkup.now.ports:
        for counter, count in port.counters.items():
            if port.active and count == TOP_OF.get(counter):
                yield CounterAtItsTop(severity="warning", part=port.name, code=counter, value=count)


def _rises(before: Health, checkup: Checkup, *, while_paused: bool) -> Iterator[HardwareFault]:
    """Yields each counter that rose.

    It fails the node only on a compute port, and not during a pause, when someone may have moved cables.
    """
    now, earlier = checkup.now, {port.name: port.counters for port in before.ports}
    # A shorter run gets a whole hour's allowance, or one error in a few seconds would be a high rate.
    hours = max(1, ((now.uptime or 0) - (before.uptime or 0)) / 3600)
    allowed = dict.fromkeys((*FATAL_COUNTERS, FLAPS), 0.0) | {"symbol_error": _SYMBOL_ERRORS_AN_HOUR * hours}
    machine = checkup.machine(before)
    for port in now.ports:
        for counter, count in port.counters.items():
            if (rise := count - earlier.get(port.name, {}).get(counter, count)) > 0:
                in_use = any(port.name == used.name for used in machine.ports_in_use)
                is_too_many = counter in allowed and rise > allowed[counter]
                yield CounterRose(
                    severity="fail" if in_use and is_too_many and not while_paused else "warning",
                    part=port.name,
                    adapters=(port.adapter,),
                    code=counter,
                    rise=rise,
                    while_paused=while_paused,
                )

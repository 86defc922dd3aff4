"""What a node's actors tell the driver.

These are plain dataclasses, and pydantic models travel as JSON, since the driver and a node may have different
versions of pydantic.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class ProcessId(NamedTuple):
    """A process id, with the start time that tells it from a later process with the same id."""

    pid: int
    started: int
    """In clock ticks since the machine booted."""


class Folders(NamedTuple):
    """Where ranks find the user's files when no working folder is shipped. None leaves it to Ray."""

    work: str | None = None
    imports: str | None = None


class Probe(NamedTuple):
    """Where other nodes can call an agent to prove that its address works, and what it will answer."""

    address: str
    port: int
    greeting: str


@dataclass(frozen=True)
class MachineFacts:
    """What an agent finds on its node when it starts."""

    boot_id: str
    cpu: str
    cores: int
    gpu_ids: list[str]
    """As Ray gives them: indices or UUIDs."""
    interface: str | None
    """The network interface that has the address which the node advertises."""
    scratch: str
    """The folder for the ranks' files."""
    probe: Probe | None
    """None if the advertised address is not one of the node's own."""
    machine_ids: list[str] = field(default_factory=list)
    folder: str | None = None
    """The one that Ray gives its workers."""


@dataclass(frozen=True)
class RankFacts:
    """What a rank's process sees of its software and its device, before any job."""

    versions: dict[str, str]
    settings: dict[str, str]
    """The variables of NCCL, gloo and their transports."""
    name: str | None
    """This and the next three are a GPU's. CUDA gives its UUID, and ROCm its PCI address."""
    uuid: str | None
    pci: str | None
    memory_gib: float | None
    problem: str | None
    """Why its GPU cannot be opened."""


@dataclass(frozen=True)
class RankState:
    """What a rank that gave no result was doing."""

    trial: int
    """The last that it began."""
    alive: bool
    frozen: bool
    phase: str
    progress: tuple[int, int]
    """How many phases and steps it had completed, and how many collectives it had begun."""
    stack: str
    log: str


class Trouble(NamedTuple):
    """Why an actor could not do as it was asked."""

    reason: str
    has_remedy: bool


class LaunchRequest(NamedTuple):
    """One node's share of a trial. Its dictionaries are by device."""

    trial: int
    shared: str
    """As JSON, the fields of `Assignment` that are the same for all ranks of the trial."""
    own: dict[int, dict[str, Any]]
    """Each rank's other fields."""
    uuids: list[str]
    heeds_watchdog: bool
    """The ranks' logs are our own NCCL's, and not a command's."""
    series_from: int | None
    """For a burn, the second at which its GPUs' series begin. Other trials keep none."""


class Answer(NamedTuple):
    """What a rank returns."""

    is_fine: bool
    result: str
    """A `RankResult`, as JSON."""
    files: dict[str, bytes]
    is_spent: bool = False
    """Its process could not join another group."""


Stamp = tuple[int, int]
"""When a file last changed, in nanoseconds, and its size."""


class Collected(NamedTuple):
    """What a command has left on one node. Each content is compressed."""

    outputs: dict[int, bytes]
    """By device."""
    artifacts: dict[str, bytes]
    """By path in the working folder."""
    remarks: list[str]
    """On what was left behind."""


class NoResult(NamedTuple):
    """Why a rank will return nothing."""

    cause: Literal["our_bug", "killed_for_memory", "unreachable", "watchdog"]
    detail: str = ""


class PollCursor(NamedTuple):
    """What the driver already knows of one node's ranks. Each poll carries it, so a lost answer is given again."""

    ended: frozenset[int] = frozenset()
    stalled: frozenset[int] = frozenset()
    saves: int = 0

    def after(self, updates: "RankUpdates") -> "PollCursor":
        return PollCursor(self.ended.union(updates.ended), updates.stalled, self.saves + len(updates.saves))


class RankUpdates(NamedTuple):
    """What has happened to one node's ranks, by device."""

    ended: dict[int, Answer | NoResult]
    stalled: frozenset[int]
    """Those that are overdue now."""
    saves: list[dict[int, str]]
    """Each `Stretch` that all of them have saved, as JSON."""
    load: dict[str, str]
    """With a save or the last result, each GPU's `GpuLoad` as JSON, by UUID."""

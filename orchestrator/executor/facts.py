"""What a node's actors tell the driver.

These are plain dataclasses, and pydantic models travel as JSON, since the driver and a node may have different
versions of pydantic.
"""

from dataclasses import dataclass
from typing import NamedTuple


class ProcessId(NamedTuple):
    """A process. The time of its creation tells it from a later one that got the same id."""

    pid: int
    created: float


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


@dataclass(frozen=True)
class RankFacts:
    """What a rank's process sees of its software and its device, before any job."""

    versions: dict[str, str]
    settings: dict[str, str]
    """The variables of NCCL, gloo and their transports."""
    name: str | None
    """This and the next two are a GPU's, as CUDA gives them."""
    uuid: str | None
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
    """How many phases and steps it had begun, and how many collectives."""
    stack: str
    log: str

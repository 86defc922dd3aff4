"""What a source of hardware health provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from orchestrator.core.fleet import NodeInfo
from orchestrator.core.health import Health, HealthKind
from orchestrator.core.plan import Cluster
from orchestrator.core.severity import Severity


@dataclass(frozen=True, kw_only=True)
class HardwareFault(ABC):
    """Something that a source found wrong. Each subclass is one rule, and its fields are the facts."""

    kind: ClassVar[HealthKind]
    remedy: ClassVar[str | None] = None

    severity: Severity
    device: int | None = None
    part: str | None = None
    """What it concerns where that is not one of our devices, such as a port's name or a switch's address."""
    code: str | int | None = None
    """Which error, counter or state of that part it concerns."""
    value: float | None = None
    limit: float | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Faults with the same identity are one fault, seen in several snapshots."""
        return type(self), self.severity, self.device, self.part, self.code

    @abstractmethod
    def describe(self) -> str:
        """The words for a report. Policy never calls this."""


@dataclass(frozen=True)
class Checkup:
    """One snapshot of a node, with all that it can be held against."""

    node: NodeInfo
    cluster: Cluster
    on_cpu: bool
    now: Health
    is_last: bool
    first: Health
    first_since_boot: Health
    first_since_resume: Health
    """The same as `first_since_boot`, unless the run was resumed since then."""
    before_pause: Health | None
    """Where this is the first snapshot after a `resume`, the last one before it."""
    typical: Mapping[str, float]
    """What the source's `typical` made of the fleet."""


@dataclass(frozen=True)
class Display:
    """What a node's page shows of a source: any of a summary, a table and lines of a log."""

    summary: str = ""
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    log: Sequence[str] = ()


class Source(Protocol):
    """Subclass it with `read`, `judge` and `display`. Only `read` may touch the machine."""

    expected_kinds: tuple[HealthKind, ...] = ()
    """The kinds of fault that a mistake in the cluster file could cause on every node."""

    @abstractmethod
    def read(self) -> Health:
        """Runs on the node, and sets this source's fields alone. Raises Unreadable."""

    @abstractmethod
    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        """Is called for every snapshot, also for one in which this source was not checked."""

    @abstractmethod
    def display(self, first: Health, last: Health) -> Display:
        """For the node's page, from its first and last snapshots."""

    def typical(self, fleet: Sequence[Health]) -> Mapping[str, float]:
        """Figures from every node's first snapshot, for rules that compare a node with the others."""
        return {}

    def is_required_by(self, cluster: Cluster) -> bool:
        """Whether the cluster file expects something that only this source can confirm."""
        return False

    def unseen_devices(self, node: NodeInfo, snapshot: Health) -> list[int]:
        """GPUs of the node that this source, though readable, said nothing about."""
        return []

"""Why a trial or a node gave no evidence. `report/wording` puts each of these into words."""

from dataclasses import dataclass
from enum import Enum, auto


class Reason(Enum):
    """The reasons that we work out ourselves, and do not quote from the record."""

    NEEDS_TWO_NODES = auto()
    NO_NVLINK_DOMAIN = auto()
    DEVICES_CHANGED = auto()
    NEVER_READ = auto()
    NO_CLOSING_SNAPSHOT = auto()
    NO_NICS_TO_LOOP_THROUGH = auto()
    LOOPBACK_OVER_SOCKETS = auto()
    LOOPBACK_NAMED_NO_NIC = auto()
    NOTHING_TO_JUDGE = auto()
    MEASURED_NOWHERE = auto()
    OUT_OF_MEMORY_EVERYWHERE = auto()
    SAME_AS_ANOTHER_POINT = auto()
    TOO_FEW_ALIKE = auto()


@dataclass(frozen=True)
class MetricsNotPrinted:
    """A command ended well, and yet no rank printed a metric that it must."""

    metrics: tuple[str, ...]


@dataclass(frozen=True)
class RdmaUnused:
    """NCCL fell back to sockets on a node whose RDMA ports are active."""

    network: str


@dataclass(frozen=True)
class TransportChanged:
    """A rank's NCCL used other transports than its node had used under the same env."""

    earlier: tuple[str, ...]
    now: tuple[str, ...]


@dataclass(frozen=True)
class TooFewNodes:
    """A point of a study needs a larger group than the run can form."""

    in_the_run: int
    would_be_enough: bool
    """The run has enough nodes, but some have failed or are missing."""


Detail = str | Reason | MetricsNotPrinted | RdmaUnused | TransportChanged | TooFewNodes
"""A `str` is quoted from the record, such as a rank's error. No verdict depends on its words."""

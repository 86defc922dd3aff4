"""A bound on one metric, and where it comes from."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.evidence.peaks import Peak
from orchestrator.evidence.site import Setting


@dataclass(frozen=True)
class Stated:
    """The suite gives the bound as a `min` or a `max`."""

    source: str | None
    oversubscription: float = 1
    """The bound is this many times laxer than the suite's, for pairs that leave their racks."""


@dataclass(frozen=True)
class ShareOfPeak:
    """The bound is a share of the hardware's peak or, where that is lower, of what healthy hardware reaches."""

    percent: float
    peak: Peak
    of_healthy: bool
    source: str | None
    """The rule's own."""


@dataclass(frozen=True)
class PeerLevel:
    """What like hardware reaches. A `peers` rule puts its bound a tolerance beyond this."""

    value: float
    basis: Literal["baseline", "peers", "pairs", "reference", "fast_nodes", "inside_racks"]
    """Whose readings the value is the median of; for a reference, the best."""
    count: int = 1
    nodes: tuple[str, ...] = ()
    """Those of a reference."""


@dataclass(frozen=True)
class NearPeers:
    """The bound allows a value to be this many percent worse than that of its peers."""

    percent: float
    level: PeerLevel


@dataclass(frozen=True)
class Limit:
    """What one of a job's rules comes to for one setting."""

    metric: str
    rule: Literal["min", "max", "of_peak", "peers"]
    side: Literal["min", "max"]
    bound: float
    origin: Stated | ShareOfPeak | NearPeers
    setting: Setting

    def holds(self, value: float) -> bool:
        return value >= self.bound if self.side == "min" else value <= self.bound

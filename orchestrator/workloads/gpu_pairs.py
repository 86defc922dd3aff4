from typing import Any

from pydantic import Field

from orchestrator.core.errors import NotApplicable
from orchestrator.core.events import PartValue
from orchestrator.core.plan import Subject
from orchestrator.core.units import GB, Size
from orchestrator.workloads.base import FullRank, TimedParams, Workload, higher

_OF_A_LINK: dict[str, Any] = {"shared": True, "peak": "busbw", "collective": "send_recv"}
_ONE_WAY, _BOTH_WAYS = "one_way_gb_per_sec", "both_ways_gb_per_sec"


class GpuPairsParams(TimedParams):
    """The parameters of `gpu_pairs`."""

    size: Size = Field(2**22, ge=8, description="Bytes in each transfer.")


class GpuPairs(Workload):
    """Bandwidth between every two devices of a node, one way and both; what arrives is checked."""

    Params = GpuPairsParams
    params: GpuPairsParams
    scopes = ("node",)
    metrics = {
        _ONE_WAY: higher("Of the slowest pair, in its slower direction.", **_OF_A_LINK),
        _BOTH_WAYS: higher("In each direction, while both devices send.", **_OF_A_LINK),
    }

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "any_device"

    def run(self, rank: FullRank) -> dict[str, float]:
        if rank.world_size == 1:
            raise NotApplicable("a pair needs two devices")
        rank.gather(0)  # NCCL lets ranks sit a transfer out only after a call in which all took part.
        partners = _partners(rank.rank, rank.world_size)
        for partner in partners:
            is_lower = partner is not None and rank.rank < partner
            turns = ((_ONE_WAY, is_lower, not is_lower), (_ONE_WAY, not is_lower, is_lower), (_BOTH_WAYS, True, True))
            for metric, sends, receives in turns:
                rate = self._measure(rank, partner, sends, receives, len(turns) * len(partners))
                if receives and partner is not None:
                    rank.parts.append(PartValue(metric, "partner", partner, rate))
        return {name: min(part.value for part in rank.parts if part.metric == name) for name in self.metrics}

    def _measure(self, rank: FullRank, partner: int | None, sends: bool, receives: bool, sections: int) -> float:
        """The rate at which this device received. Every device is timed in every section, so all keep in step."""
        from torch import distributed as dist

        from orchestrator.compute.hashing import random_bits

        words = self.params.size // 8
        sent, expected = (
            random_bits(words, self.params.seed << 32 | one, rank.device) for one in (rank.rank, partner or 0)
        )
        received = ~expected
        wanted = [(dist.isend, sent)] * sends + [(dist.irecv, received)] * receives
        operations = [dist.P2POp(call, tensor, partner) for call, tensor in wanted if partner is not None]

        def transfer() -> None:
            for request in dist.batch_isend_irecv(operations) if operations else ():
                request.wait()

        timing = rank.time(transfer, name="transfers", **self.params.length(sections))
        wrong = int((received != expected).sum()) if receives and operations else 0
        rank.check(not wrong, f"device {rank.rank} received {wrong} wrong words from device {partner}")
        return 8 * words / timing.mean / GB


def _partners(own: int, devices: int) -> list[int | None]:
    """In each round of a round robin. Of an odd number of devices, one has none."""
    circle = devices - 1 + devices % 2
    if own == circle:
        return [turn * (circle + 1) // 2 % circle for turn in range(circle)]
    facing = ((turn - own) % circle for turn in range(circle))
    return [other if other != own else circle if circle < devices else None for other in facing]

import itertools
from typing import Any

from pydantic import Field

from orchestrator.model.events import PartValue
from orchestrator.model.job import Subject
from orchestrator.util.units import GB, Size
from orchestrator.workloads.base import FullRank, StepCheck, TimedParams, Workload, higher, require_a_partner

_OF_A_LINK: dict[str, Any] = {"shared": True, "peak": "busbw", "collective": "send_recv"}
_ONE_WAY, _BOTH_WAYS = "one_way_gb_per_sec", "both_ways_gb_per_sec"
_TURNS = (_ONE_WAY, True, False), (_ONE_WAY, False, True), (_BOTH_WAYS, True, True)
"""A pair's measurements, with whether its lower device sends, and whether its higher one does."""


class GpuPairsParams(TimedParams):
    """The parameters of `gpu_pairs`."""

    size: Size = Field(2**22, ge=8, description="Bytes in each transfer.")


class GpuPairs(Workload):
    """Measures the bandwidth between every two GPUs of a node, and checks what arrives."""

    Params = GpuPairsParams
    params: GpuPairsParams
    scopes = ("node",)
    metrics = {
        _ONE_WAY: higher("The slowest pair, in its slower direction.", **_OF_A_LINK),
        _BOTH_WAYS: higher("One direction of the slowest pair, while both GPUs send.", **_OF_A_LINK),
    }

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "any_device"

    def run(self, rank: FullRank) -> dict[str, float]:
        require_a_partner(rank, "a pair needs two devices")
        rank.gather(0)  # NCCL lets ranks sit a transfer out only after a call in which all took part.
        partners = _partners(rank.rank, rank.world_size)
        length = self.params.length(len(_TURNS) * len(partners))
        for partner, (metric, lower_sends, higher_sends) in itertools.product(partners, _TURNS):
            if partner is None:
                rank.time(lambda: None, name="no partner", **length)  # Every rank must take part in every timing.
                continue
            sends, receives = (lower_sends, higher_sends) if rank.rank < partner else (higher_sends, lower_sends)
            rate = self._measure(rank, partner, sends, receives, length)
            if receives:
                rank.parts.append(PartValue(metric, "partner", partner, rate))
        return {name: min(part.value for part in rank.parts if part.metric == name) for name in self.metrics}

    def _measure(self, rank: FullRank, partner: int, sends: bool, receives: bool, length: dict[str, Any]) -> float:
        """Times transfers with one partner, and returns the GB/s of one direction."""
        import torch
        from torch import distributed as dist

        from orchestrator.compute.hashing import random_bits

        words = self.params.size // 8
        sent, expected = (
            random_bits(words, self.params.seed << 32 | sender, rank.device) for sender in (rank.rank, partner)
        )
        received, wrong = ~expected, torch.zeros((), dtype=torch.int64, device=rank.device)
        send, receive = dist.P2POp(dist.isend, sent, partner), dist.P2POp(dist.irecv, received, partner)
        operations = [send] * sends + [receive] * receives

        def transfer() -> None:
            for request in dist.batch_isend_irecv(operations):
                request.wait()

        def tally() -> None:
            wrong.add_((received != expected).any())
            received.bitwise_not_()  # A transfer that writes nothing is then wrong too.

        def verify() -> None:
            rank.check(not wrong, f"data changed on its way from device {partner} to device {rank.rank}")

        timing = rank.time(transfer, name="transfers", check=StepCheck(verify, tally) if receives else None, **length)
        return 8 * words / timing.mean / GB


def _partners(own: int, devices: int) -> list[int | None]:
    """Returns a device's partner in each round of a round robin, or None for a round that it sits out."""
    circle = devices - 1 + devices % 2
    if own == circle:
        return [turn * (circle + 1) // 2 % circle for turn in range(circle)]
    # A device that faces itself meets the one outside the circle, if there is one.
    outside = circle if circle < devices else None
    facing = ((turn - own) % circle for turn in range(circle))
    return [outside if other == own else other for other in facing]

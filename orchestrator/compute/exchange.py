"""One collective at one size, on data whose right answer every rank can work out alone."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch import distributed as dist

from orchestrator.compute.bandwidth import CHUNKED

# torch 2.13 renamed these two.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
_IN_PLACE = ("all_reduce", "reduce", "broadcast")
# Bytes, as in nccl-tests. NCCL copies chunks that start elsewhere by a slower path.
_CHUNK_ALIGNMENT = 16
# A prime, so that a misplaced power-of-two slice does not line up with the pattern.
_PATTERN = 1_048_573


class Exchange:
    """Rank r sends `pattern + tag(r, chunk)`. Small whole numbers add up exactly, in any order."""

    def __init__(self, op: str, size: int, seed: int, device: torch.device) -> None:
        self.op = op
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        chunks = self.world if op in CHUNKED else 1
        unit = _CHUNK_ALIGNMENT // 4 if op in CHUNKED else 1
        self.chunk = unit * max(1, size // 4 // chunks // unit)
        self.size = 4 * self.chunk * chunks
        generator = torch.Generator().manual_seed(seed)
        self.pattern = torch.randint(1, 128, (min(self.chunk, _PATTERN),), generator=generator).float().to(device)
        self.sent = torch.empty(self.chunk * (1 if op == "all_gather" else chunks), device=device)
        received = self.chunk * (1 if op == "reduce_scatter" else chunks)
        self.received = self.sent if op in _IN_PLACE else torch.empty(received, device=device)

    @property
    def is_in_place(self) -> bool:
        return self.received is self.sent

    @staticmethod
    def _tag(sender: int, chunk: int) -> int:
        return (sender + 17 * chunk) % 251

    def _pieces(self, buffer: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        for index, chunk in enumerate(buffer.split(self.chunk)):
            for piece in chunk.split(_PATTERN):
                yield index, piece, self.pattern[: len(piece)]

    def fill(self) -> None:
        self.received.zero_()
        for chunk, piece, pattern in self._pieces(self.sent):
            torch.add(pattern, self._tag(self.rank, chunk), out=piece)

    def call(self) -> None:
        if self.op == "all_reduce":
            dist.all_reduce(self.sent)
        elif self.op == "reduce":
            dist.reduce(self.sent, 0)
        elif self.op == "broadcast":
            dist.broadcast(self.sent, 0)
        elif self.op == "all_gather":
            _all_gather(self.received, self.sent)
        elif self.op == "reduce_scatter":
            _reduce_scatter(self.received, self.sent)
        elif self.op == "all_to_all":
            dist.all_to_all_single(self.received, self.sent)
        else:
            send = dist.P2POp(dist.isend, self.sent, (self.rank + 1) % self.world)
            receive = dist.P2POp(dist.irecv, self.received, (self.rank - 1) % self.world)
            for request in dist.batch_isend_irecv([send, receive]):
                request.wait()

    def _origin(self, chunk: int) -> tuple[range | list[int], int]:
        """Whose data makes up a received chunk, and which of their chunks it was."""
        everyone = range(self.world)
        origins: dict[str, tuple[range | list[int], int]] = {
            "all_reduce": (everyone, 0),
            "reduce": (everyone, 0),
            "broadcast": ([0], 0),
            "all_gather": ([chunk], 0),
            "reduce_scatter": (everyone, self.rank),
            "all_to_all": ([chunk], self.rank),
            "send_recv": ([(self.rank - 1) % self.world], 0),
        }
        return origins[self.op]

    def count_wrong(self) -> int:
        if self.op == "reduce" and self.rank:
            return 0
        wrong = torch.zeros((), dtype=torch.int64, device=self.sent.device)
        for chunk, piece, pattern in self._pieces(self.received):
            senders, their_chunk = self._origin(chunk)
            tags = sum(self._tag(sender, their_chunk) for sender in senders)
            wrong += torch.count_nonzero(piece != pattern * len(senders) + tags)
        return int(wrong)

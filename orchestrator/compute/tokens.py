"""Seeded synthetic tokens."""

import ctypes
import itertools
import signal
from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

_RESIDENT_BATCHES = 32
_LOADER_BATCHES = 256
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Tokens(Dataset[Tensor]):
    """One rank's share of an endless stream of random token sequences."""

    vocab_size: int
    seq_len: int
    batch_size: int
    seed: int
    rank: int = 0
    world_size: int = 1

    def draw(self, stream: int, *shape: int) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed * 1_000_003 + stream)
        return torch.randint(self.vocab_size, (*shape, self.seq_len + 1), generator=generator)

    def __len__(self) -> int:
        return _LOADER_BATCHES * self.batch_size * self.world_size

    def __getitem__(self, index: int) -> Tensor:
        return self.draw(index)

    def resident(self, device: torch.device) -> Generator[Tensor, None, None]:
        yield from itertools.cycle(self.draw(self.rank, _RESIDENT_BATCHES, self.batch_size).to(device))

    def loaded(self, device: torch.device, workers: int, pin: bool) -> Generator[Tensor, None, None]:
        """Yields batches through a DataLoader. Closing the generator ends its workers."""
        sampler: DistributedSampler[Tensor] = DistributedSampler(self, self.world_size, self.rank, seed=self.seed)
        loader = DataLoader(
            self,
            self.batch_size,
            sampler=sampler,
            num_workers=workers,
            pin_memory=pin,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,
            worker_init_fn=_die_with_parent,
        )
        for epoch in itertools.count():
            sampler.set_epoch(epoch)
            for rows in loader:
                yield rows.to(device, non_blocking=True)


def _die_with_parent(worker: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

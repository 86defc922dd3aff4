"""Which experts each token visits, and the plan by which tokens travel to them and back."""

from typing import NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestrator.compute.architecture import LEAST_POPULAR, MOST_POPULAR

Indices = NDArray[numpy.int64]

_POOL = 4096


def popularities(count: int, random: numpy.random.Generator) -> NDArray[numpy.float64]:
    return random.permutation(numpy.linspace(LEAST_POPULAR, MOST_POPULAR, count))


class SeededRouting:
    """Choices of experts that depend only on a seed, so that any rank can work out those of any other."""

    def __init__(self, experts: int, top_k: int, seed: int) -> None:
        self._seed = seed
        random = numpy.random.default_rng(seed)
        # The top k of these scores are a draw without replacement, in proportion to popularity.
        scores = numpy.log(popularities(experts, random)) + random.gumbel(size=(_POOL, experts))
        self._pool = numpy.argsort(-scores)[:, :top_k].copy()

    def choices(self, sender: int, tokens: int) -> Indices:
        """For each of a sender's tokens, the experts that it visits."""
        return self._pool[numpy.random.default_rng([self._seed, sender]).integers(_POOL, size=tokens)]


class Plan(NamedTuple):
    """How one rank's visits are sorted and sent. A visit is one token's to one expert, and takes one row."""

    choices: Tensor
    """The experts of each token."""
    tokens_to_send: Tensor
    """The token of each visit, with the visits sorted by expert, and so by the rank that holds it."""
    to_tokens: Tensor
    """Puts those visits back in the order of their tokens."""
    sent: list[int]
    """Rows, by rank. So is the next."""
    received: list[int]
    to_experts: Tensor
    """Sorts the received rows, which come sender by sender, by expert."""
    to_senders: Tensor
    """Undoes that."""
    loads: list[int]
    """The rows for each of this rank's experts."""


def count_visits(choices: Indices, experts: int) -> Indices:
    return numpy.bincount(choices.flatten(), minlength=experts)


def plan_for(choices: Indices, visits: Indices, rank: int, device: torch.device) -> Plan:
    """`visits` has a row for each rank that shares the experts, with the visits that it pays to each expert."""
    ranks = len(visits)
    by_holder = visits.reshape(ranks, ranks, -1)
    arriving = by_holder[:, rank]
    by_expert = numpy.argsort(choices.flatten(), kind="stable")
    expert_of_each_row = numpy.repeat(numpy.tile(numpy.arange(arriving.shape[1]), ranks), arriving.flatten())
    to_experts = numpy.argsort(expert_of_each_row, kind="stable")

    def on_device(indices: Indices) -> Tensor:
        return torch.from_numpy(indices).to(device, non_blocking=True)

    return Plan(
        choices=on_device(choices),
        tokens_to_send=on_device(by_expert // choices.shape[1]),
        to_tokens=on_device(numpy.argsort(by_expert)),
        sent=by_holder[rank].sum(1).tolist(),
        received=arriving.sum(1).tolist(),
        to_experts=on_device(to_experts),
        to_senders=on_device(numpy.argsort(to_experts)),
        loads=arriving.sum(0).tolist(),
    )

"""The words that collectives carry."""

import pytest
import torch

from orchestrator.compute import payload
from orchestrator.compute.payload import TAGS, Payload

CPU = torch.device("cpu")
EXTREME_TAGS = torch.tensor([0.0, TAGS - 1])


def filled(words, *part):
    rows = torch.empty(2, words)
    Payload(words, 0, CPU, *part).fill(rows, EXTREME_TAGS)
    return rows


@pytest.mark.parametrize("ranks", [2, 3, 1024])
def test_the_sum_is_exact_in_the_orders_that_make_the_largest_partial_sums(ranks, monkeypatch):
    monkeypatch.setattr(payload, "_SHIFTS", 1)
    monkeypatch.setattr(payload, "_EXPONENTS", (payload._EXPONENTS[0], payload._EXPONENTS[-1]))
    parts = torch.stack([filled(32, rank, ranks) for rank in range(ranks)])
    for descending in (False, True):
        # In double precision, each partial sum shows whether a float could hold it.
        sums = parts.sort(0, descending=descending).values.double().cumsum(0)
        assert torch.equal(sums.float().double(), sums)
        assert Payload(32, 0, CPU, 0, ranks).count_wrong(sums[-1].float(), EXTREME_TAGS) == 0


def test_every_bit_of_every_word_is_checked_and_no_right_word_is_left(monkeypatch):
    monkeypatch.setattr(payload, "_PERIOD", 101)
    checker = Payload(250, 0, CPU)
    for bit in range(32):
        rows = filled(250)
        rows.view(torch.int32).bitwise_xor_(torch.tensor(1, dtype=torch.int32) << bit)
        assert checker.count_wrong(rows, EXTREME_TAGS) == 500
    rows = filled(250)
    assert [checker.count_wrong(rows, EXTREME_TAGS) for _ in range(2)] == [0, 500]

"""One fault in one step, anywhere in a timed section, is caught; and the checks are not timed."""

import itertools
from functools import partial
from typing import get_args

import pytest
import torch

from orchestrator.compute.bandwidth import Op
from tests.support import plants
from tests.support.ranks import run

MEMORY = {"size": "4KiB", "share": "0.001%"}


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (plants.bit_in_one_middle_product, {}),
        (plants.one_entry_of_one_product_is_not_written, {"dtype": "bf16"}),
        (plants.later_products_are_never_written, {"dtype": "fp8", "device": "cuda"}),
    ],
)
def test_matmul_checks_every_product(plant, options):
    run("matmul", plant=plant, size=64, steps=12, **options).fails("wrong", "another checksum")


@pytest.mark.parametrize("plant", [plants.bit_in_one_middle_product, plants.later_products_are_never_written])
def test_burn_checks_every_product(plant):
    run("burn", plant=plant, size=64, duration="1m", check_every=0.1).fails("wrong", "another checksum")


def test_a_check_is_part_of_the_duration_and_not_of_the_steps():
    seconds = run("matmul", plant=plants.slow_tallies, size=16, warmup_steps=0, duration=0.5).ranks[0].samples["step"]
    assert len(seconds) <= 2
    assert min(seconds) < 0.25


def test_a_check_may_not_make_the_host_wait_for_the_gpu():
    run("matmul", plant=plants.sum_is_read_in_every_tally, size=16, device="cuda").fails("setup", "the host waits")


@pytest.mark.parametrize("fault", [plants.lowest_bit, plants.word_not_written])
# Each route has five copies, and each of those to the host is read back by another.
@pytest.mark.parametrize(("route", "which"), [("device", 2), ("device-to-host", 9), ("host-to-device", 17)])
def test_memory_checks_every_copy(fault, route, which):
    plant = partial(plants.one_bad_copy, fault, which)
    outcome = run("memory", plant=plant, **MEMORY, warmup_steps=0, steps=5, device="cuda")
    outcome.fails("wrong", f"the {route} copy differs from its source, 1 time")


def test_memory_without_a_duration_makes_one_pass():
    run("memory", plant=partial(plants.bit_in_memory, 3), **MEMORY).fails("wrong", "1 words")
    assert len(run("memory", **MEMORY).ranks[0].samples["pattern test"]) == 1


def test_memory_finds_a_fault_that_comes_after_the_first_pass():
    run("memory", plant=partial(plants.bit_in_memory, 6), **MEMORY, duration=1).fails("wrong", "1 words")


def test_ranks_that_are_timed_together_make_the_same_passes():
    outcome = run("memory", 2, **MEMORY, duration=0.2, device="cuda")
    assert outcome.metrics["tested_gib"] > 0
    assert len({len(rank.samples["pattern test"]) for rank in outcome.ranks}) == 1


@pytest.mark.parametrize("op", get_args(Op))
def test_collectives_catch_the_lowest_bit_in_one_call(op):
    plant = partial(plants.one_bad_collective, plants.lowest_bit, 6)
    run("collective", 2, plant, op=op, sizes=[256], steps=8).fails("wrong", f"{op} of 256 B gave 1 wrong values")


@pytest.mark.parametrize("op", ["all_reduce", "send_recv"])
def test_a_long_collective_ends_soon_after_a_word_that_did_not_arrive(op):
    plant = partial(plants.one_bad_collective, plants.word_not_written, 20)
    run("collective", 2, plant, op=op, sizes=[256], duration="1h", device="cuda").fails("wrong", "1 wrong values")


def test_the_words_on_the_wire_stay_finite_use_every_bit_and_differ_from_call_to_call(tmp_path):
    assert run("collective", 2, partial(plants.wire_is_tapped, tmp_path), sizes=[1024], steps=300).metrics
    for rank in "01":
        calls = torch.frombuffer(bytearray((tmp_path / rank).read_bytes()), dtype=torch.float32).view(-1, 256)
        assert calls.isfinite().all()
        assert len(calls.unique(dim=0)) == len(calls) > 300
        shares = ((calls.view(torch.int32)[..., None] >> torch.arange(32)) & 1).float().mean(1)
        assert 0.1 < shares.min() < shares.max() < 0.9


def test_a_slow_link_gets_one_untimed_call_and_a_slow_reading(tmp_path):
    outcome = run("collective", 2, partial(plants.slow_link, tmp_path), sizes=[256], duration=0.2)
    assert outcome.metrics["latency_us"] >= 300_000
    assert len((tmp_path / "0").read_text().split()) == 2


def test_power_steps_rest_before_each_stretch_and_start_all_ranks_together(tmp_path):
    plant = partial(plants.products_are_logged, tmp_path)
    outcome = run("burn", 2, plant, size=16, duration=0.9, check_every=0.45, idle="90%", device="cuda")
    early, late = ([float(line) for line in (tmp_path / rank).read_text().split()] for rank in "01")
    steps = outcome.ranks[0].samples["step"]
    assert outcome.metrics["tflops"] > 0
    assert min(sum(rank.samples["step"]) for rank in outcome.ranks) < 0.8
    assert len(early) == len(late) == len(steps) + 4  # Two references, and the warm-up.
    assert early[2] - early[1] >= 0.4
    # Rank 1 rests for 0.3 s longer, and rank 0 must wait for it.
    assert max(b - a for a, b in itertools.pairwise(early[4:])) >= 0.6

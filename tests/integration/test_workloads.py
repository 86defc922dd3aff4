"""Each workload through the real harness, and each check against the fault that it is there for."""

import json
import statistics
import zlib

import pytest

from orchestrator.model.events import Stretch
from tests.support import plants
from tests.support.ranks import run

TINY = {"seq_len": 16, "batch_size": 2}
OPS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv")


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
def test_matmul_reports_the_rate_of_its_timed_steps(dtype):
    outcome = run("matmul", size=65, dtype=dtype, warmup_steps=2, steps=7)
    seconds = outcome.ranks[0].samples["step"]
    assert len(seconds) == 7
    assert outcome.metrics["tflops"] == pytest.approx(2 * 65**3 / statistics.fmean(seconds) / 1e12, rel=1e-4)
    assert outcome.ranks[0].threads == 1


@pytest.mark.parametrize("dtype", ["fp8", "tf32"])
def test_what_a_cpu_cannot_do_is_not_a_number(dtype):
    assert run("matmul", size=64, dtype=dtype).fails("not_applicable", dtype).metrics == {}


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_matmul_catches_a_product_that_is_always_wrong(dtype):
    run("matmul", plant=plants.exponent_bit_of_every_product, size=64, dtype=dtype).fails("wrong", "1 entries")


def test_ranks_agree_on_the_number_of_steps_in_a_duration():
    outcome = run("train", 2, plants.rank_1_computes_slowly, **TINY, warmup_steps=1, duration="1s")
    assert len({len(rank.samples["step"]) for rank in outcome.ranks}) == 1
    assert max(sum(rank.samples["step"]) for rank in outcome.ranks) > 0.999


def test_a_job_too_big_for_memory_is_told_as_such():
    run("matmul", size=10**7).fails("oom", "memory")


def test_burn_gives_like_devices_one_checksum_and_the_odd_one_another():
    ranks = run("burn", 3, plants.lowest_bit_of_every_product_on_rank_1, size=64, duration="0.2s").ranks
    assert ranks[0].checksum == ranks[2].checksum != ranks[1].checksum


def test_burn_sees_droop():
    outcome = run("burn", plant=plants.products_get_slower, size=64, duration="1s")
    seconds = outcome.ranks[0].samples["step"]
    tenth = max(1, len(seconds) // 10)
    first, last = statistics.fmean(seconds[:tenth]), statistics.fmean(seconds[-tenth:])
    assert outcome.metrics["droop_pct"] == pytest.approx(max(0, 100 - 100 * first / last), abs=0.01)
    assert outcome.metrics["final_tflops"] == pytest.approx(2 * 64**3 / last / 1e12, rel=1e-4)


def test_a_resumed_burn_runs_only_what_is_left_and_keeps_the_droop_that_it_had_saved():
    cold = Stretch(seconds=1800, steps=1800, means=[1], began_cold=True)
    hot = Stretch(seconds=1800, steps=900, means=[2, 2])
    outcome = run("burn", size=512, duration=3600.2, saved=(cold, hot))
    assert outcome.metrics["droop_pct"] == pytest.approx(50)
    assert outcome.metrics["final_tflops"] == pytest.approx(2 * 512**3 / 2 / 1e12)
    assert outcome.ranks[0].checksum == run("burn", size=512, duration=0.1).ranks[0].checksum


def test_memory_counts_bytes_read_and_written():
    outcome = run("memory", size="1MiB", share="0.01%", steps=3)
    seconds = statistics.fmean(outcome.ranks[0].samples["device"])
    assert outcome.metrics["copy_gb_per_sec"] == pytest.approx(2 * 2**20 / seconds / 1e9, rel=1e-4)
    assert outcome.ranks[0].not_applicable.keys() == {"host_to_device_gb_per_sec", "device_to_host_gb_per_sec"}
    assert outcome.metrics.keys() == {"copy_gb_per_sec", "tested_gib"}


def test_ranks_that_are_timed_together_cannot_take_turns():
    run("memory", 2, size="1MiB", take_turns=True).fails("setup", "cannot take turns")


def test_settling_loads_the_device_and_takes_no_training_step():
    plain, settled = (run("train", seq_len=16, steps=2, **more) for more in ({}, {"settle": 0.1}))
    assert settled.metrics["final_loss"] == plain.metrics["final_loss"]
    assert settled.ranks[0].samples.keys() - plain.ranks[0].samples.keys() == {"settling"}


@pytest.mark.parametrize(("op", "factor"), list(zip(OPS, (4 / 3, 2 / 3, 2 / 3, 2 / 3, 1, 1, 1), strict=True)))
def test_collectives_on_three_ranks(op, factor):
    outcome = run("collective", 3, op=op, sizes=["15MB", 120], warmup_steps=1, steps=2)
    small, large = outcome.ranks[0].details["sweep"]
    # Each rank's chunk is cut to a multiple of 16 bytes, as in nccl-tests: from 40 to 32.
    assert (small["bytes"], large["bytes"]) == (96 if factor == 2 / 3 else 120, 15 * 10**6)
    assert outcome.metrics["algbw_gb_per_sec"] == pytest.approx(15e-3 / (large["time_us"] / 1e6))
    assert outcome.metrics["busbw_gb_per_sec"] == pytest.approx(factor * outcome.metrics["algbw_gb_per_sec"])
    assert outcome.metrics["latency_us"] == small["time_us"]


def test_leaving_a_group_never_deadlocks():
    """On torch 2.7, which `make compat` runs, about one in ten did on a busy machine."""
    assert not run("collective", 2, times=60, sizes=[64], warmup_steps=0, steps=1).failure


def test_a_chunk_is_never_cut_to_nothing():
    assert run("collective", 2, op="all_gather", sizes=[4], steps=1).ranks[0].details["sweep"][0]["bytes"] == 32


def test_a_collective_of_one_rank_is_not_applicable():
    run("collective").fails("not_applicable", "two ranks")


@pytest.mark.parametrize(("route", "world", "fraction"), [("ddp", 2, 1), ("fsdp", 2, 0.5), ("hsdp", 4, 0.5)])
def test_parity_of_distributed_gradients(route, world, fraction):
    metrics = run("parity", world, route=route, **TINY).metrics
    assert metrics["gradient_error"] < 1e-5
    assert metrics["shard_fraction"] == fraction


def test_parity_of_the_other_routes():
    assert run("parity", route="compile", compile_backend="eager", **TINY).metrics["graph_breaks"] == 0
    assert run("parity", route="flops", **TINY).metrics["flops_error"] == 0
    assert (
        run("parity", route="flops", model="encoder-1.5b", layers=1, width=32, vocab_size=99, **TINY).metrics[
            "flops_error"
        ]
        == 0
    )
    metrics = run("parity", route="checkpointing", **TINY).metrics
    assert metrics["saved_bytes"] > 0
    assert 10 < metrics["added_flops_pct"] < 34


@pytest.mark.parametrize(
    ("route", "plant"),
    [
        ("ddp", plants.dropped_gradient_sync),
        ("fsdp", plants.dropped_shard_reduction),
        ("compile", plants.miscompiled),
        ("checkpointing", plants.broken_recomputation),
        ("flops", plants.wrong_formula),
    ],
)
def test_parity_catches_each_fault(route, plant):
    run("parity", 2, plant, route=route, compile_backend="eager", **TINY).fails("wrong", "_error is")


@pytest.mark.parametrize("checkpointing", [False, True])
def test_profile_phases_add_up_to_the_step(checkpointing):
    outcome = run("profile", seq_len=128, steps=5, ceiling_size=64, activation_checkpointing=checkpointing)
    metrics, details = outcome.metrics, outcome.ranks[0].details
    assert all(time > 0 for time in details["phases_ms"].values())
    assert (
        0.5 * metrics["profiled_step_time_ms"] < sum(details["phases_ms"].values()) <= metrics["profiled_step_time_ms"]
    )
    assert metrics["of_ceiling_pct"] == pytest.approx(100 * metrics["tflops"] / metrics["ceiling_tflops"])
    assert "aten::mm" in [operator["name"] for operator in details["top_operators"]]
    assert details["copy_operators"]
    assert all(operator["overlaps_phases"] for operator in details["copy_operators"])
    assert "backward" in {
        event.get("name") for event in json.loads(zlib.decompress(outcome.files["trace.json"]))["traceEvents"]
    }


@pytest.mark.parametrize("options", [{}, {"dtype": "bf16"}, {"compile": True, "compile_backend": "eager"}])
def test_decode_counts_generated_tokens(options):
    outcome = run("decode", **TINY, prompt_len=6, warmup_steps=1, steps=2, **options)
    seconds = statistics.fmean(outcome.ranks[0].samples["step"])
    assert outcome.metrics["tokens_per_sec"] == pytest.approx(2 * 10 / seconds, rel=1e-4)
    assert outcome.metrics.get("recompilations") == (0 if "compile" in options else None)


def test_decode_catches_a_stale_cache():
    run("decode", plant=plants.stale_cache, **TINY, prompt_len=6, steps=1).fails("wrong", "cached logits")

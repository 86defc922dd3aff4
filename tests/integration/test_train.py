import json
import statistics
import subprocess
import sys

import pytest

from orchestrator.compute.architecture import MODELS
from tests.support import plants
from tests.support.ranks import run

TINY = {"seq_len": 16, "warmup_steps": 1, "steps": 4}
# The 32 batches come round again, and the last step sees the first for the third time. Guessing scores ln 512, or 6.2.
MEMORISING = {"seq_len": 4, "batch_size": 1, "layers": 1, "warmup_steps": 0, "steps": 65, "learning_rate": 0.001}
LEARNT = 6.0


def test_metrics_follow_from_the_raw_samples():
    outcome = run("train", 2, peaks={"fp32": 0.5}, **TINY, global_batch_size=12, grad_accum_steps=3)
    metrics, steps = outcome.metrics, [rank.samples["step"] for rank in outcome.ranks]
    means = [statistics.fmean(seconds) for seconds in steps]
    assert [len(seconds) for seconds in steps] == [4, 4]
    assert metrics["tokens_per_sec"] == pytest.approx(sum(6 * 16 / mean for mean in means), rel=1e-4)
    assert metrics["samples_per_sec"] == pytest.approx(metrics["tokens_per_sec"] / 16)
    assert metrics["tflops"] == pytest.approx(
        6 * 16 * MODELS["gpt-tiny"].flops_per_token(16) / max(means) / 1e12, rel=1e-4
    )
    assert metrics["mfu_pct"] == pytest.approx(200 * metrics["tflops"])
    jitters = [100 * max(abs(t - mean) for t in seconds) / mean for seconds, mean in zip(steps, means, strict=True)]
    assert metrics["step_jitter_pct"] == pytest.approx(max(jitters), abs=0.01)
    assert metrics["devices_used_pct"] == 100
    assert "peak_reserved_gib" in outcome.ranks[0].not_applicable


def test_every_route_trains_the_same_model():
    common = TINY | {"steps": 6, "learning_rate": 0.01}
    plain = run("train", 2, **common).metrics["final_loss"]
    for options in (
        {"strategy": "fsdp", "activation_checkpointing": True},
        {"strategy": "hsdp", "fused_optimizer": False, "attention": "reference", "grad_clip": 1e6},
        {"strategy": "fsdp", "compile": True, "compile_backend": "eager"},
    ):
        assert run("train", 2, **common, **options).metrics["final_loss"] == pytest.approx(plain, rel=1e-4)


def test_hsdps_groups_get_the_jobs_timeout():
    assert not run("train", 4, plants.groups_must_have_our_timeout, **TINY, strategy="hsdp").failure


def test_training_learns():
    metrics = run("train", seq_len=8, batch_size=1, steps=600, learning_rate=0.001).metrics
    assert metrics["final_loss"] < metrics["first_loss"] / 2


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
@pytest.mark.parametrize("cast_weights", [False, True])
def test_half_precision(strategy, dtype, cast_weights):
    options = {"strategy": strategy, "dtype": dtype, "cast_weights": cast_weights, "grad_clip": 1}
    metrics = run("train", 2, **MEMORISING, **options).metrics
    assert 5 < metrics["first_loss"] < 7
    assert metrics["final_loss"] < LEARNT


def test_without_the_optimizers_update_nothing_counts_as_learnt():
    assert run("train", 2, plants.no_update, **MEMORISING, dtype="bf16").metrics["final_loss"] > LEARNT


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_epochs_with_a_loader_write_and_remove_checkpoints(strategy, tmp_path):
    options = {"epochs": 2, "checkpoint_dir": str(tmp_path), "data": "loader", "loader_workers": 1}
    outcome = run("train", 2, **TINY, strategy=strategy, **options)
    written = [
        r.metrics.get("checkpoint_gb_per_sec", 0) * r.metrics.get("checkpoint_time_sec", 0) * 1e9 for r in outcome.ranks
    ]
    state = 12 * MODELS["gpt-tiny"].parameters
    assert written == pytest.approx([state, 0] if strategy == "ddp" else [state / 2] * 2, rel=0.05)
    assert len(outcome.ranks[0].samples["step"]) == 8
    assert outcome.metrics["data_wait_ms"] > 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_the_slow_rank_shows_in_its_own_compute_time(strategy):
    outcome = run("train", 2, plants.rank_1_computes_slowly, **TINY, strategy=strategy)
    quick, slow = (rank.metrics for rank in outcome.ranks)
    assert quick["compute_time_ms"] < slow["compute_time_ms"] >= 300
    assert quick["wait_time_ms"] > slow["wait_time_ms"]


@pytest.mark.parametrize(
    ("plant", "options", "words"),
    [
        (plants.nan_loss_once_on_rank_1, {"strategy": "single"}, "loss was not finite"),
        (plants.dropped_gradient_sync, {}, "not synchronised"),
        (plants.infinite_gradient_in_the_third_step, {"steps": 2, "grad_clip": 1}, "norm was not finite"),
        (plants.infinite_gradient_in_the_third_step, {"steps": 2}, "weights are not finite"),
        (plants.infinite_gradient_always, {"dtype": "fp16", "steps": 20, "batch_size": 1}, "even without loss scaling"),
        (plants.bit_in_a_checkpoint, {"epochs": 1}, "checkpoint read back"),
    ],
)
def test_each_check_catches_its_fault(plant, options, words):
    run("train", 2, plant, **TINY | options).fails("wrong", words)


def test_an_overflow_that_the_scaler_skips_is_no_fault():
    options = {"dtype": "fp16", "grad_clip": 1, "batch_size": 1}
    assert run("train", 2, plants.infinite_gradient_in_the_third_step, **TINY, **options).metrics["skipped_steps"] >= 1


def test_a_hugging_face_config_in_a_folder(tmp_path):
    config = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_attention_heads": 2, "vocab_size": 100}))
    outcome = run("train", 2, model=f"hf:{tmp_path}", strategy="fsdp", activation_checkpointing=True, **TINY)
    flops = 6 * (2 * (4 * 32 * 32 + 3 * 32 * 64) + 100 * 32) + 12 * 2 * 16 * 32
    own = outcome.ranks[0].metrics
    assert own["tflops"] * 1e12 / own["tokens_per_sec"] == pytest.approx(flops)
    assert outcome.metrics["first_loss"] == pytest.approx(4.6, abs=0.2)


def test_a_hugging_face_model_by_name():
    fetch = (
        "import huggingface_hub as hub; "
        "hub.snapshot_download('distilbert/distilgpt2', allow_patterns=['config.json', 'model.safetensors'])"
    )
    fetched = subprocess.run([sys.executable, "-c", fetch], capture_output=True, text=True, timeout=600)
    if fetched.returncode:
        pytest.skip(f"distilbert/distilgpt2 cannot be downloaded from here: {fetched.stderr[-500:]}")
    metrics = run(
        "train", model="hf:distilbert/distilgpt2", strategy="single", seq_len=8, batch_size=1, warmup_steps=0, steps=1
    ).metrics
    weights = 6 * 12 * 768**2 + 50_257 * 768
    assert metrics["tflops"] * 1e12 / metrics["tokens_per_sec"] == pytest.approx(6 * weights + 12 * 6 * 8 * 768)


def test_a_model_that_will_not_load_is_an_error(tmp_path):
    run("train", model=f"hf:{tmp_path}").fails("setup", "cannot load")

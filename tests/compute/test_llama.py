import math

import pytest
from pydantic import ValidationError

from orchestrator.compute.architecture import MODELS
from orchestrator.compute.budget import USABLE_SHARE
from orchestrator.config.load import load_plan
from orchestrator.util.units import GIB
from orchestrator.workloads.train import TrainParams

# Heads of 16 have a pair in each of the three bands that Llama 3.2 stretches differently.
SMALL = {"layers": 2, "width": 96, "heads": 6, "kv_heads": 2, "feed_forward": 80, "vocab_size": 50}
# As the models' published config.json files have them.
ROPE = {
    "llama-8b": {"rope_type": "default"},
    "llama-1b": {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    | {"original_max_position_embeddings": 8192},
}
THEIR_NAMES = {
    "tokens": "model.embed_tokens",
    "blocks": "model.layers",
    "attention_norm": "input_layernorm",
    "mlp_norm": "post_attention_layernorm",
    "attention": "self_attn",
    "norm": "model.norm",
    "head": "lm_head",
    **{name: f"{name[0]}_proj" for name in ("query", "key", "value", "out")},
    **{name: f"{name}_proj" for name in ("gate", "up", "down")},
}


def built(model, **options):
    import torch

    from orchestrator.compute import models

    torch.manual_seed(0)
    return models.build(TrainParams(model=model, **SMALL).architecture, 16, torch.device("cpu"), **options).network


@pytest.mark.parametrize("model", ROPE)
def test_logits_are_those_of_transformers(model):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    ours = built(model)
    for weight in ours.parameters():  # Large enough for attention to be sharp, and for norms to differ.
        torch.nn.init.normal_(weight, std=0.3 if weight.dim() > 1 else 1)
    config = LlamaConfig(
        num_hidden_layers=2,
        hidden_size=96,
        num_attention_heads=6,
        num_key_value_heads=2,
        intermediate_size=80,
        vocab_size=50,
        rms_norm_eps=1e-5,
        max_position_embeddings=MODELS[model].positions,
        tie_word_embeddings=model == "llama-1b",
        rope_parameters=ROPE[model] | {"rope_theta": 500_000.0},
    )
    theirs = LlamaForCausalLM(config)
    theirs.load_state_dict(
        {".".join(THEIR_NAMES.get(part, part) for part in name.split(".")): w for name, w in ours.state_dict().items()}
    )
    tokens = torch.randint(50, (2, 200))
    with torch.no_grad():
        expected = theirs(tokens).logits
        assert (ours(tokens) - expected).abs().max() < 1e-4 * expected.abs().max()
    assert sum(weight.numel() for weight in ours.parameters()) == theirs.num_parameters()


def test_late_positions_turn_accurately_under_cast_weights():
    import torch

    network, seen = built("llama-8b", cast_to=torch.bfloat16), []
    network.blocks[0].register_forward_pre_hook(lambda _, arguments: seen.extend(arguments[2]))
    assert network(torch.zeros(1, 1, dtype=torch.long), torch.tensor([8191])).dtype == torch.bfloat16
    cos, sin = (table.flatten().tolist() for table in seen)
    angles = [8191 * 500_000 ** (-pair / 8) for pair in range(8)]
    assert cos + sin == pytest.approx([*map(math.cos, angles), *map(math.sin, angles)], abs=1e-3)


@pytest.mark.parametrize(("heads", "kv_heads"), [(None, 8), (2, 2), (12, 4), (16, 8), (3, 1)])
def test_kv_heads_follow_the_heads(heads, kv_heads):
    assert TrainParams(model="llama-8b", width=192, heads=heads).architecture.kv_heads == kv_heads


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"model": "llama-1b", "kv_heads": 5}, "32 heads do not divide among 5 kv_heads"),
        ({"model": "llama-1b", "width": 32}, "need an even width / heads"),
        ({"model": "llama-8b", "seq_len": 8193}, "has 8192 positions"),
        ({"model": "gpt-tiny", "kv_heads": 2}, "Remove kv_heads"),
        ({"model": "hf:some/model", "only_if_it_fits": True}, "cannot be estimated"),
    ],
)
def test_parameters_that_cannot_work_are_refused(params, words):
    with pytest.raises(ValidationError, match=words):
        TrainParams(**params)


@pytest.mark.parametrize(
    ("gpus", "gib", "fits"),
    [(8, 79, True), (4, 140, True), (8, 40, False), (8, 48, False), (4, 80, False), (1, 96, False)],
)
def test_where_acceptances_llama_fits(gpus, gib, fits):
    (job,) = (job for job in load_plan("acceptance").jobs if job.name == "llama")
    assert job.params["only_if_it_fits"]
    assert (TrainParams(**job.params).estimated_bytes(gpus, gpus) <= USABLE_SHARE * gib * GIB) == fits

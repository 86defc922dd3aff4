"""`budget`: a model's size, FLOPs, memory and training time on a GPU of the catalogue."""

from typing import Any

from orchestrator.compute.architecture import MODELS
from orchestrator.compute.budget import memory_gib
from orchestrator.hardware.catalogue import catalogue
from orchestrator.util.errors import bad_input, suggest


def work_out(
    model: str, seq_len: int, batch_size: int, gpu: str, gpus: int, tokens: float | None, mfu: float
) -> dict[str, Any]:
    size = MODELS.get(model.lower())
    if not size:
        raise bad_input(f"unknown model '{model}'", suggest(model, MODELS))
    cards = catalogue()
    key = next((key for key, card in cards.items() if gpu.lower() == key or gpu in card.names), None)
    if not key:
        raise bad_input(f"unknown GPU '{gpu}'", suggest(gpu, cards))
    flops, peak = size.flops_per_token(seq_len), cards[key].rates["bf16"]
    rate = gpus * peak * 1e12 * mfu / 100 / flops
    return {
        "model": model.lower(),
        "parameters": size.parameters,
        "seq_len": seq_len,
        "batch_size": batch_size,
        "flops_per_token": flops,
        "memory_per_gpu_gib": memory_gib(size, seq_len, batch_size, gpus),
        "gpu": key,
        "gpus": gpus,
        "peak_tflops": peak,
        "assumed_mfu_pct": mfu,
        "tokens_per_sec": rate,
        "tokens": tokens and round(tokens),
        "time_sec": tokens and tokens / rate,
    }

"""Prints the result of `budget`."""

import json
from typing import Any

from orchestrator.report.tables import table
from orchestrator.util import text


def render(budget: dict[str, Any], form: str) -> str:
    if form == "json":
        return json.dumps(budget, indent=2)
    basis = f"estimated for bf16 autocast, AdamW and {text.plural(budget['batch_size'], 'sequence')} a GPU"
    hardware = f"{budget['gpus']} x {budget['gpu']} at an assumed {budget['assumed_mfu_pct']:g}% MFU"
    rows = [
        ("parameters", f"{budget['parameters']:,}", ""),
        ("FLOPs a token", f"{budget['flops_per_token']:,}", f"at a sequence of {budget['seq_len']:,}"),
        *(
            (f"memory a GPU, {name.upper()}", f"{text.number(gib)} GiB", basis)
            for name, gib in budget["memory_per_gpu_gib"].items()
        ),
        ("tokens a second", text.number(budget["tokens_per_sec"]), hardware),
    ]
    if budget["tokens"]:
        rows.append(("time", text.duration(budget["time_sec"]), f"for {budget['tokens']:,} tokens"))
    return table((budget["model"], "", ""), rows)

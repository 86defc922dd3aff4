"""Runs every CUDA path on this machine's GPUs, and holds the rates against bare loops. Prints a table, writes JSON."""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import get_args

import yaml
from tabulate import tabulate

from orchestrator.cli.folders import run_name
from orchestrator.compute.bandwidth import Op
from orchestrator.hardware.host import read_health

# What is held against a bare loop: the workload, its metric, the loop, and the parameters on a GPU and in rehearsal.
PACED = {
    "matmul": (
        "matmul",
        "tflops",
        "matmul",
        {"size": 8192, "dtype": "bf16", "warmup_steps": 10, "steps": 100},
        {"size": 64},
    ),
    "copy": ("memory", "copy_gb_per_sec", "copy", {"size": 2**32, "warmup_steps": 3, "steps": 15}, {"size": 2**20}),
    "encoder": (
        "train",
        "tokens_per_sec",
        "train",
        {"model": "encoder-1.5b", "dtype": "bf16", "batch_size": 8, "seq_len": 2048, "warmup_steps": 3, "steps": 10},
        {"model": "gpt-tiny", "seq_len": 8},
    ),
}
_REPEATS = 3


def paced_params(name, on_gpu):
    return PACED[name][3] | ({} if on_gpu else PACED[name][4])


def new_groups(gpus):
    """A communicator of several GPUs takes seconds to build."""
    return 20 if gpus == 1 else 5


def suite(gpus):
    on_gpu = gpus > 0

    def job(name, workload, scope=None, **params):
        return {"name": name, "workload": workload, "params": params, "retests": 0, "timeout": "4m"} | (
            {"scope": scope} if scope else {}
        )

    tiny = {"seq_len": 64, "batch_size": 2}
    few = tiny | {"warmup_steps": 1, "steps": 3}
    backend = {"compile_backend": "inductor" if on_gpu else "eager"}
    size = 4096 if on_gpu else 64
    extra = {"copy": {"share": "50%" if on_gpu else "0.01%"}, "encoder": {"strategy": "single", "cast_weights": True}}
    jobs = [job("health", "health")]
    jobs += [
        job(f"{name}-{turn}", workload, "device", **paced_params(name, on_gpu), **extra.get(name, {}))
        for name, (workload, *_) in PACED.items()
        for turn in range(_REPEATS)
    ]
    jobs += [job(f"matmul-{dtype}", "matmul", size=size, dtype=dtype) for dtype in ("fp32", "tf32", "fp16", "fp8")]
    jobs += [job(op, "collective", op=op, sizes=["1KiB", "256MiB" if on_gpu else "64KiB"]) for op in get_args(Op)]
    jobs += [job(f"new-group-{number}", "train", **few) for number in range(new_groups(gpus))]
    jobs += [
        job(
            "fsdp", "train", **few, strategy="fsdp", dtype="bf16", activation_checkpointing=True, epochs=1, grad_clip=1
        ),
        job("hsdp", "train", **few, strategy="hsdp", dtype="fp16", grad_accum_steps=2),
        job("loader", "train", **few, data="loader", dtype="fp16", cast_weights=True, attention="reference"),
        *(job(f"parity-{route}", "parity", **tiny, route=route) for route in ("ddp", "fsdp", "checkpointing", "flops")),
        job("parity-compile", "parity", **tiny, route="compile", compile_backend="aot_eager"),
        job("profile", "profile", **few, ceiling_size=size, dtype="bf16"),
        job("decode", "decode", **few, compile=True, compile_backend="aot_eager"),
        job("burn", "burn", size=size, dtype="bf16", duration="10s" if on_gpu else "0.2s"),
    ]
    gpt = {"model": "gpt-135m", "cast_weights": True, "batch_size": 64, "seq_len": 1024} if on_gpu else few
    jobs.append(job("compiled", "train", "device", **gpt, **backend, strategy="single", dtype="bf16", compile=True))
    script = "import os, torch; torch.ones(1, device=f\"cuda:{os.environ['LOCAL_RANK']}\")" if on_gpu else "pass"
    jobs.append(job("command", "command", argv=["python", "-c", script]))
    return {"name": "gpu-check", "device": "cuda" if on_gpu else "cpu", "jobs": jobs}


def _bare(on_gpu):
    from benchmarks import bare

    plain = {"encoder": {"fused": False}}
    device = "cuda" if on_gpu else "cpu"
    rates = {name: [] for name in PACED}
    for name, (_, _, loop, *_) in PACED.items():
        for _ in range(1 if name == "encoder" else _REPEATS):
            time.sleep(on_gpu)  # As a job's set-up does: a burst's rate depends on how long the GPU has rested.
            rates[name].append(getattr(bare, loop)(**paced_params(name, on_gpu), **plain.get(name, {}), device=device))
    return rates


def bare_rates(on_gpu):
    """In a process of its own: a CUDA context here would be a tenant on the GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_bare, on_gpu).result()


def rows_of(report, bare, health, on_gpu):
    """Each is a check, its result, its target, and whether it held; None where there is no target here."""
    (node,) = report["nodes"]
    h100 = node["inventory"]["devices"][0]["model"] == "h100-sxm"

    def measured(prefix, metric):
        found = [
            m["metrics"][metric]
            for m in report["measurements"]
            if m["job"] in (prefix, *(f"{prefix}-{n}" for n in range(_REPEATS)))
            and m["device"] == 0
            and metric in m["metrics"]
        ]
        return statistics.median(found) if found else float("nan")

    broken = [job for job, status in node["jobs"].items() if status not in ("pass", "warning", "not_applicable")]
    skipped = ", ".join(node["not_applicable"]) or "none"
    yield (
        "every workload",
        f"not passed: {', '.join(broken) or 'none'}; not applicable: {skipped}",
        "all pass",
        not broken,
    )
    renewed = [status == "pass" for job, status in node["jobs"].items() if job.startswith("new-group")]
    yield "new groups in warm actors", sum(renewed), len(renewed), all(renewed)
    if len(node["inventory"]["devices"]) == 1:
        yield "NCCL between GPUs, sharding, own compute time", "not checked", "needs two GPUs", None
    matched = {device["uuid"] for device in node["inventory"]["devices"]} <= {gpu.uuid for gpu in health.gpus}
    yield (
        "NVML",
        health.not_checked.get("nvml") or f"{len(health.gpus)} GPUs, driver {health.driver}",
        "matches the ranks",
        matched if on_gpu else None,
    )
    for name, (_, metric, *_) in PACED.items():
        ours, theirs = measured(name, metric), statistics.median(rate for rates in bare for rate in rates[name])
        held = ours >= theirs if name == "encoder" else abs(ours / theirs - 1) <= 0.02
        target = "at least the bare loop's" if name == "encoder" else "within 2%"
        yield f"{name} {metric}", f"{ours:.5g}, bare {theirs:.5g}", target, held if on_gpu else None
    memory, mfu = measured("encoder", "peak_memory_gib"), measured("compiled", "mfu_pct")
    yield "encoder peak_memory_gib", f"{memory:.3g}", "under 70", memory < 70 if on_gpu else None
    yield (
        "compiled gpt-135m mfu_pct, bf16 weights",
        f"{mfu:.3g}",
        "at least 40 on an H100 SXM",
        mfu >= 40 if h100 else None,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run what a CPU can, at tiny sizes; checks no GPU")
    parser.add_argument("--out", type=Path, default=Path("results", run_name("gpu-check")))
    options = parser.parse_args()
    on_gpu, started, health = not options.rehearse, time.monotonic(), read_health()
    if on_gpu and not health.gpus:
        sys.exit(
            f"gpu-check: no NVIDIA GPU here ({health.not_checked.get('nvml', 'NVML lists none')}); nothing was checked."
        )
    options.out.mkdir(parents=True)
    (options.out / "suite.yaml").write_text(yaml.safe_dump(suite(len(health.gpus) * on_gpu)))
    bare = [bare_rates(on_gpu)]
    run = ["run", options.out / "suite.yaml", "--local-nodes", "1", "--out", options.out / "run"]
    status = subprocess.run([sys.executable, "-m", "orchestrator", *run], stdout=sys.stderr).returncode
    bare.append(bare_rates(on_gpu))
    report = json.loads((options.out / "run" / "report.json").read_text())
    rows = [("orchestrator run", f"exit {status}", "exit 0", status == 0), *rows_of(report, bare, health, on_gpu)]
    seconds = time.monotonic() - started
    inventory = report["nodes"][0]["inventory"]
    print(
        f"{inventory['devices'][0]['name']}, torch {inventory['versions']['torch']}, "
        f"{seconds:.0f} s{'' if on_gpu else '; a rehearsal on CPU'}"
    )
    words = {True: "ok", False: "MISSED", None: "-"}
    print(
        tabulate(
            [(*row[:3], words[row[3]]) for row in rows],
            ("check", "result", "target", ""),
            maxcolwidths=45,
            disable_numparse=True,
        )
    )
    checks = [dict(zip(("check", "result", "target", "held"), row, strict=True)) for row in rows]
    (options.out / "gpu-check.json").write_text(
        json.dumps({"gpu": on_gpu, "seconds": seconds, "inventory": inventory, "checks": checks}, indent=2)
    )
    print(f"Written: {options.out / 'gpu-check.json'}")
    sys.exit(any(row[3] is False for row in rows))


if __name__ == "__main__":
    main()

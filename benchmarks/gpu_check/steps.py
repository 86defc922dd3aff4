"""The steps of the check. Each yields its rows, and needs no other step."""

import statistics
from typing import NamedTuple

from benchmarks.gpu_check import suites
from benchmarks.gpu_check.bench import Broke
from orchestrator.hardware.health import read_health

# For each of eight H100s, compiled (pytorch/torchtitan, docs/performance.md).
_TORCHTITAN_TOKENS_PER_SEC = 6667
# One machine has no peers, and its GPU may not be in the catalogue. Neither is a fault of the CUDA path.
_OF_A_LONE_MACHINE = "few_peers", "unknown_peak"


class Row(NamedTuple):
    check: str
    result: str
    target: str
    held: bool | None
    """None where there is no target on this machine."""


def _jobs_row(check, report, excused=()):
    """Whether every job that applies was measured, with no finding but those of the excused kinds."""
    problems, skipped = {}, {}
    for node in report["nodes"]:
        problems |= {f["job"] or f["kind"]: f["message"] for f in node["findings"] if f["kind"] not in excused}
        skipped |= node["not_applicable"]
    problems |= {} if report["complete"] else {"the run": "it did not finish"}
    broken = "; ".join(f"{job} ({message})" for job, message in problems.items())
    result = f"not passed: {broken or 'none'}; not applicable: {', '.join(skipped) or 'none'}"
    return Row(check, result, "all pass", not problems)


def _values(report, jobs, metric):
    found = (m["metrics"] for m in report["measurements"] if m["job"] in jobs and not m["device"])
    return [metrics[metric] for metrics in found if metric in metrics]


def _median(values):
    return statistics.median(values) if values else float("nan")


def workloads(bench):
    report = bench.run(bench.write(suites.workloads(len(bench.gpus))))
    (node,) = report["nodes"]
    yield _jobs_row("every workload", report)
    renewed = [status == "pass" for job, status in node["jobs"].items() if job.startswith("new-group")]
    yield Row("new groups in warm actors", str(sum(renewed)), str(len(renewed)), all(renewed))
    seen = sum(_values(report, ["changed-env"], "ranks_with_ring"))
    yield Row("ranks that get a changed env", f"{seen:g}", str(len(bench.gpus)), seen == len(bench.gpus))
    health, used = read_health(), {device["uuid"] for device in node["inventory"]["devices"]}
    matched = bool(used) and used <= {gpu.uuid for gpu in health.gpus}
    yield Row("NVML or amdsmi", f"{len(health.gpus)} GPUs, driver {health.driver}", "matches the ranks", matched)


def quick(bench):
    yield _jobs_row("the bundled quick", bench.run(bench.write("quick")), _OF_A_LONE_MACHINE)


def acceptance(bench):
    yield _jobs_row("acceptance, shortened", bench.run(bench.write(suites.acceptance())), _OF_A_LONE_MACHINE)


def store(bench):
    ranks = bench.probe("across_tcp_store", gpus=len(bench.gpus))
    failures = [f"{rank['status']}: {rank.get('message')}" for rank in ranks if rank["status"] != "ok"]
    yield Row("all-reduce after the TCP store", "; ".join(failures) or "right on both ranks", "right", not failures)
    routes = "; ".join(f"{rank.get('network')}, GPUDirect: {rank.get('gpu_direct')}" for rank in ranks)
    yield Row("NICs in NCCL's log", routes, "some for each rank", all("network" in rank for rank in ranks))


def pairs(bench):
    if len(bench.gpus) < 2:
        yield Row("pair, rail, sharding and own compute time", "not checked", "needs two GPUs", None)
        return
    report = bench.run(bench.write(suites.two_nodes()), nodes=2)
    yield _jobs_row("pair and rail", report)
    for job in report["jobs"]:
        yield Row(f"NICs of {job['name']}", ", ".join(job["networks"]) or "none", "some", bool(job["networks"]))


def speed(bench):
    # A rehearsal tries the job on however many stand-ins it has, and Inductor can compile nothing for those.
    with_llama_8b = len(bench.gpus) == 8 or not bench.is_real
    suite = bench.write(suites.speed("inductor" if bench.is_real else "eager", with_llama_8b))
    bare = {name: [] for name in suites.PACED}

    def run_bare_loops():
        try:
            for name, rates in bench.probe("bare_rates", suite=suite, rest=int(bench.is_real)).items():
                bare[name] += rates
        except Broke as error:
            yield Row("bare loops", str(error), "they run", False)

    def judged(held):
        return held if bench.is_real else None

    yield from run_bare_loops()
    report = bench.run(suite)
    yield _jobs_row("the timed jobs", report)
    yield from run_bare_loops()
    turns = {name: [f"{name}-{turn}" for turn in range(suites.REPEATS)] for name in suites.PACED}
    for name, (workload, metric, *_) in suites.PACED.items():
        ours, theirs = _median(_values(report, turns[name], metric)), _median(bare[name])
        target, held = "within 2%", abs(ours / theirs - 1) <= 0.02
        if workload == "train":
            target, held = "at least the bare loop's", ours >= theirs
        yield Row(f"{name} {metric}", f"{ours:.5g}, bare {theirs:.5g}", target, judged(held))
    sizes = suites.FINGERPRINT if bench.is_real else {"width": 64, "batch_size": 1, "seq_len": 32}
    cost = _median(bench.probe("cost_of_hashing", **sizes))
    yield Row("cost of fingerprint's hashes", f"{cost:.0%}", "at most 25%", judged(cost <= 0.25))
    memory = _median(_values(report, turns["encoder"], "peak_memory_gib"))
    yield Row("encoder peak_memory_gib", f"{memory:.3g}", "under 70", judged(memory < 70))
    is_h100 = any(device["model"] == "h100-sxm" for device in report["nodes"][0]["inventory"]["devices"])
    for job, model, least in (("compiled", "gpt-135m", 40), ("llama-1b", "llama-1b", 45)):
        mfu = _median(_values(report, [job], "mfu_pct"))
        held = judged(mfu >= least) if is_h100 else None
        yield Row(f"compiled {model} mfu_pct, bf16 weights", f"{mfu:.3g}", f"at least {least} on an H100 SXM", held)
    check = "compiled llama-8b tokens_per_sec a GPU"
    if with_llama_8b:
        rate = _median(_values(report, ["llama-8b"], "tokens_per_sec")) / len(bench.gpus)
        held = judged(rate >= _TORCHTITAN_TOKENS_PER_SEC) if is_h100 else None
        yield Row(check, f"{rate:.0f}", f"at least {_TORCHTITAN_TOKENS_PER_SEC} on eight H100 SXMs", held)
    else:
        yield Row(check, "not checked", "needs eight GPUs", None)


STEPS = {step.__name__: step for step in (workloads, quick, acceptance, store, pairs, speed)}

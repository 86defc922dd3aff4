"""What the tool itself costs, beside an alternative or a target. Name one comparison to run it alone.

Both sides run in turns, and the figures are medians with their quartiles. The tiny job is `gpt-tiny` under DDP on two
ranks: one warm-up and three timed steps of one 16-token sequence. `cold_suite` scales torchrun's time up from two
launches. `bias` divides each rate that we report by that of a plain torch loop, 21 times on two ranks, with health
sampling on against a stand-in for NVML. Its target is the machine's own noise: the median difference between two runs
of the plain loop.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import types
import uuid
from pathlib import Path
from statistics import median, quantiles

import yaml

from benchmarks.bare import TINY_JOB
from benchmarks.rig import ROOT, interleaved, rig, shown, timed

ORCHESTRATOR = [sys.executable, "-m", "orchestrator"]
SAME_WORK = {
    "matmul": ("matmul", "tflops", {"size": 512, "warmup_steps": 5, "steps": 600}),
    "all_reduce": ("collective", "busbw_gb_per_sec", {"sizes": [2**24], "warmup_steps": 3, "steps": 150}),
    "train": ("train", "tokens_per_sec", TINY_JOB | {"batch_size": 8, "seq_len": 128, "warmup_steps": 3, "steps": 40}),
}


def say(what, ours, theirs, ratio, target, met):
    print(
        f"{what}\n  ours {ours}; against {theirs}\n  {ratio}; target {target}: {'met' if met else 'MISSED'}", flush=True
    )


def quietly(*argv):
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True, cwd=ROOT, env=env).stdout


def tiny_jobs(count):
    return [{"name": f"tiny{number}", "workload": "train", "params": TINY_JOB} for number in range(count)]


def bare_pair():
    """A function that runs one of `bare`'s on two warm actors."""
    import ray

    from benchmarks.bare import Actor

    actors = [
        ray.remote(num_cpus=0)(Actor).options(runtime_env={"env_vars": {"GLOO_SOCKET_IFNAME": "lo"}}).remote()
        for _ in range(2)
    ]

    def run(name, params):
        with tempfile.TemporaryDirectory() as folder:
            return ray.get(
                [actor.run.remote(f"{folder}/store", rank, name, params) for rank, actor in enumerate(actors)]
            )

    run("train", TINY_JOB)
    return run


def one_more_job():
    names = [job["name"] for job in tiny_jobs(10)]
    # The second node is left free for Ray Train.
    with rig(tiny_jobs(10), nodes=2, ranks=2, selected=[f"{socket.gethostname()}-1"]) as ours:
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from benchmarks.bare import train

        def fit():
            with tempfile.TemporaryDirectory() as folder:
                run = RunConfig(
                    name=uuid.uuid4().hex,
                    storage_path=folder,
                    worker_runtime_env={"env_vars": {"GLOO_SOCKET_IFNAME": "lo"}},
                )
                TorchTrainer(
                    lambda: train(**TINY_JOB), scaling_config=ScalingConfig(num_workers=2), run_config=run
                ).fit()

        bare = bare_pair()
        ours.run(names)
        times = interleaved(
            5,
            ours=lambda: timed(lambda: ours.run(names)) / 10,
            floor=lambda: timed(lambda: [bare("train", TINY_JOB) for _ in names]) / 10,
            trainer=lambda: timed(fit),
        )
    own, floor, trainer = (median(times[side]) for side in ("ours", "floor", "trainer"))
    what = "One more tiny 2-rank DDP job"
    say(
        what,
        shown(times["ours"], " s"),
        f"TorchTrainer.fit() {shown(times['trainer'], ' s')}",
        f"{trainer / own:.0f} times faster",
        "100",
        trainer >= 100 * own,
    )
    say(
        what,
        shown(times["ours"], " s"),
        f"bare warm actors {shown(times['floor'], ' s')}",
        f"{own / floor:.2f} times the floor",
        "3",
        own <= 3 * floor,
    )


def one_more_point():
    """The same ten pieces of work, as a matrix and written out."""
    seeds = list(range(10))
    study = {"name": "study", "workload": "train", "params": TINY_JOB, "matrix": {"params.seed": seeds}}
    jobs = [job | {"params": TINY_JOB | {"seed": seed}} for seed, job in zip(seeds, tiny_jobs(10), strict=True)]
    with rig([study, *jobs], nodes=1, ranks=2) as ours:
        points = [job.name for job in ours.plan.jobs if job.study]
        ours.run(points)
        times = interleaved(
            21,
            points=lambda: timed(lambda: ours.run(points)) / 10,
            jobs=lambda: timed(lambda: ours.run([job["name"] for job in jobs])) / 10,
        )
    point, job = median(times["points"]), median(times["jobs"])
    say(
        "One more point of a study",
        shown(times["points"], " s"),
        f"one more job {shown(times['jobs'], ' s')}",
        f"{point / job:.2f} times as long",
        "within the job's quartiles, or less",
        point <= quantiles(times["jobs"], n=4, method="inclusive")[2],
    )


def cold_suite():
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "suite.yaml")
        suite.write_text(yaml.safe_dump({"device": "cpu", "jobs": tiny_jobs(20)}))
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
        times = interleaved(
            5,
            ours=lambda: timed(
                lambda: quietly(
                    *ORCHESTRATOR, "run", suite, "--local-nodes", 1, "--out", Path(folder, uuid.uuid4().hex)
                )
            ),
            torchrun=lambda: 10 * timed(lambda: [quietly(*torchrun, "-m", "benchmarks.bare") for _ in range(2)]),
        )
    ratio = median(times["torchrun"]) / median(times["ours"])
    say(
        "20 such jobs, from a cold start to the reports",
        shown(times["ours"], " s"),
        f"torchrun for each {shown(times['torchrun'], ' s')}",
        f"{ratio:.1f} times faster",
        "5",
        ratio >= 5,
    )


def sample_health(node):
    """Has the node's agent sample a GPU for each rank, as it would real ones, from the stand-in for NVML."""
    import ray

    def install(agent):
        from tests.support import fake_nvml

        fake_nvml.install(types.SimpleNamespace(setattr=setattr), [fake_nvml.gpu()] * 2)

    ray.get(node._agent._handle.__ray_call__.remote(install))
    devices = [device.model_copy(update={"uuid": f"GPU-{device.index}"}) for device in node.info.devices]
    node.info = node.info.model_copy(update={"devices": devices})


def bias():
    jobs = [
        {"name": name, "workload": workload, "scope": "node", "params": params}
        for name, (workload, _, params) in SAME_WORK.items()
    ]
    with rig(jobs, nodes=1, ranks=2) as ours:
        bare = bare_pair()
        sample_health(*ours.pool.nodes.values())
        for name, (_, metric, params) in SAME_WORK.items():
            sampled = []

            def plain(name=name, params=params):
                return {"matmul": min, "all_reduce": median, "train": sum}[name](bare(name, params))

            def reported(name=name, metric=metric, sampled=sampled):
                (observation,) = ours.run([name]).observations[name]
                sampled.append(bool(observation.load))
                return observation.metrics[metric]

            reported(), plain()
            rates = interleaved(21, ours=reported, bare=plain, again=plain)
            own, control = (
                [a / b for a, b in zip(rates[side], rates["bare"], strict=True)] for side in ("ours", "again")
            )
            spread = median(abs(ratio - 1) for ratio in control)
            off = median(own) - 1
            say(
                f"Reported {name} rate over the bare loop's; health was sampled in {sum(sampled)} of {len(sampled)}",
                shown(own),
                f"the bare loop over itself {shown(control)}",
                f"{off:+.1%}",
                f"within {spread:.1%}",
                abs(off) <= spread,
            )


def scale_out():
    with rig(
        [{"name": "burn", "workload": "burn", "scope": "node", "params": {"size": 256, "duration": "5s"}}],
        nodes=8,
        ranks=1,
    ) as ours:
        ours.run(["burn"])
        times = interleaved(
            5, eight=lambda: timed(lambda: ours.run(["burn"])), one=lambda: timed(lambda: ours.run(["burn"], 1))
        )
    ratio = median(times["eight"]) / median(times["one"])
    say(
        "A 5 s node-scope job on 8 nodes",
        shown(times["eight"], " s"),
        f"1 node {shown(times['one'], ' s')}",
        f"{ratio:.2f} times",
        "1.2",
        ratio <= 1.2,
    )


def large_fleet():
    def simulate(nodes):
        return json.loads(quietly(sys.executable, "-m", "benchmarks.large_fleet", nodes))

    runs = interleaved(3, large=lambda: simulate(1280), small=lambda: simulate(128))
    large, small = ([run["seconds"] for run in runs[side]] for side in ("large", "small"))
    ratio, gib = median(large) / median(small), max(run["peak_gib"] for run in runs["large"])
    ours = f"{shown(large, ' s')}, {gib:.2f} GiB, HTML of {runs['large'][0]['html_mb']:.1f} MB"
    say(
        "1,280 simulated nodes x 8 ranks x 20 jobs",
        ours,
        f"128 nodes {shown(small, ' s')}",
        f"{ratio:.1f} times",
        "12, and 2 GiB",
        ratio <= 12 and gib < 2,
    )


def driver_at_scale():
    for ending, options in (("to its end", ()), ("with Ctrl-C in its last job", ("--interrupt",))):
        run = json.loads(quietly(sys.executable, "-m", "benchmarks.driver_at_scale", *options))
        ms, blocked, gib = run["ms_a_rank"], run["blocked_while_measuring_s"], run["peak_gib"]
        say(
            f"burn-in on 1,024 stand-in nodes x 8 ranks, {ending}",
            f"{ms:.2f} ms a rank, the loop blocked for at most {blocked:.2f} s, {gib:.2f} GiB",
            f"{run['ms_a_rank_with_heartbeats']:.2f} ms with the heartbeats",
            f"which take {run['cores_for_heartbeats']:.2f} cores",
            "1 ms, 1 s and 2 GiB",
            ms < 1 and blocked <= 1 and gib < 2,
        )


def start_up():
    commands = {
        name: [*ORCHESTRATOR, *name.split()] for name in ("--help", "validate acceptance", "report results/example")
    }
    commands["import torch"] = [sys.executable, "-c", "import torch"]
    times = interleaved(
        9,
        **{
            name: lambda argv=argv: timed(lambda: subprocess.run(argv, capture_output=True, cwd=ROOT))
            for name, argv in commands.items()
        },
    )
    torch = times.pop("import torch")
    for name, own in times.items():
        ratio = median(own) / median(torch)
        say(
            f"orchestrator {name}",
            shown(own, " s"),
            f"import torch {shown(torch, ' s')}",
            f"{ratio:.2f} times",
            "0.5",
            ratio <= 0.5,
        )


def main():
    os.environ["RES_OPTIONS"] = "attempts:0"  # torchrun and TorchTrainer would ask DNS for loopback's name.
    comparisons = one_more_job, one_more_point, cold_suite, bias, scale_out, large_fleet, driver_at_scale, start_up
    every = {one.__name__: one for one in comparisons}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=every)
    if name := parser.parse_args().name:
        every[name]()
    else:
        # A process each, since Ray reads an embedded cluster's token only once.
        for name in every:
            subprocess.run([sys.executable, "-m", "benchmarks.speed", name], check=True, cwd=ROOT)


if __name__ == "__main__":
    main()

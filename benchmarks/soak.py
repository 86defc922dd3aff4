"""500 jobs on four embedded nodes, while one node's rank, and any node's agent, are killed at random."""

import contextlib
import itertools
import json
import random
import statistics
import sys
import threading
from collections import Counter, defaultdict

import psutil

from benchmarks.bare import TINY_JOB
from benchmarks.rig import rig, timed
from orchestrator.verdict.judge import judge

KINDS = (
    {"workload": "matmul", "params": {"size": 128}},
    {"workload": "train", "params": TINY_JOB},
    {"workload": "command", "params": {"argv": ["sleep", "0.05"]}},
    {"workload": "train", "params": TINY_JOB | {"strategy": "fsdp"}},
    {"workload": "collective", "scope": "pair", "rounds": 1, "params": {"sizes": [4096]}},
    {"workload": "train", "scope": "cluster", "params": TINY_JOB},
)
_KILLS = 16
# Each kind of job has then run twice in a process, and has imported and allocated what it needs.
_SETTLING_JOBS = 2 * len(KINDS)


def main(count=500):
    jobs = [{"name": f"job{number}"} | kind for number, kind in zip(range(count), itertools.cycle(KINDS))]
    dice, done, kills, history = random.Random(0), threading.Event(), Counter(), defaultdict(list)
    # A kill also replaces the partners' ranks, so the last jobs are left in peace, to show one long life.
    due = sorted(dice.sample(range(count * 3 // 5), _KILLS))
    with rig(jobs, nodes=4, ranks=1) as ours:
        *healthy, victim = ours.pool.nodes.values()

        def actors(word):
            found = []
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found += [process] * process.name().startswith(f"ray::{word}")
            return found

        def meddle():
            while not done.wait(0.5):
                with contextlib.suppress(psutil.Error, IndexError, ValueError):
                    number = max(int(node.job.removeprefix("job")) for node in healthy if node.job)
                    for kind in ("Worker", "Agent"):
                        for process in actors(kind):
                            history[kind, process.pid].append(
                                (number, process.memory_info().rss / 2**20, process.num_fds())
                            )
                    # By job and not by the clock, since each kill slows the run and would earn more kills.
                    if due and number >= due[0]:
                        del due[0]
                        kind = dice.choice(["rank", "rank", "rank", "agent"])
                        (
                            psutil.Process(victim.processes[0][0]) if kind == "rank" else dice.choice(actors("Agent"))
                        ).kill()
                        kills[kind] += 1

        meddler, found = threading.Thread(target=meddle), []
        meddler.start()
        try:
            seconds = timed(lambda: found.append(ours.run({job["name"] for job in jobs})))
        finally:
            done.set()
            meddler.join()
        lines = [json.loads(line) for line in ours.writer.path.read_text().splitlines()]
    found[0].complete = True
    verdicts = judge(found[0]).nodes
    started = {line["trial"]["id"]: len(line["trial"]["nodes"]) for line in lines if line["event"] == "trial_started"}
    finished = {line["trial"] for line in lines if line["event"] == "trial_finished"}
    results = Counter(line["trial"] for line in lines if line["event"] == "rank_finished")
    accounted = sum(trial in finished and results[trial] == ranks for trial, ranks in started.items())
    print(f"{count} jobs in {seconds:.0f} s; killed {dict(kills)}; {accounted} of {len(started)} trials accounted for")
    print(
        f"healthy nodes: {[verdicts[node.name].verdict for node in healthy]}; "
        f"the victim: {verdicts[victim.name].verdict}"
    )
    for kind in ("Worker", "Agent"):
        life = max(
            (life for (own, _), life in history.items() if own == kind), key=lambda life: life[-1][0] - life[0][0]
        )
        settled = [sample for sample in life if sample[0] >= life[0][0] + _SETTLING_JOBS]
        quarter = len(settled) // 4
        for part in (settled[:quarter], settled[-quarter:]):
            _, mib, descriptors = map(statistics.median, zip(*part, strict=True))
            print(f"oldest {kind}, jobs {part[0][0]} to {part[-1][0]}: {mib:.1f} MiB, {descriptors:.0f} descriptors")
    return accounted < len(started) or any(verdicts[node.name].verdict == "fail" for node in healthy)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

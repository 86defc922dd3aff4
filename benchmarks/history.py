"""How fast `history` is, how often it names a healthy node, and what it catches. The fleets are simulated.

`speed` times it once on 30 runs of 128 nodes, against a target of 30 s and 1 GiB. These records hold no step times, so
real ones take longer.

`accuracy` runs `quick` 7 or 30 times on fleets of 8 and of 128 nodes. In the series of seven, one GPU in each 16 nodes,
or in the fleet of 8, loses 1.5% a night. The target is to name at most 1 healthy node in 1,000. The noise is
independent from night to night, and a real fleet's may not be.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from benchmarks.accuracy import REAL_FLEETS
from benchmarks.dozen_faults import write_run
from benchmarks.worlds.fleet import PhysicalFleet
from benchmarks.worlds.noise import Gaussian, noise_from
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.config.load import load_plan
from orchestrator.history.digest import digest_of
from orchestrator.history.judged import JudgedRun
from orchestrator.history.trends import History
from orchestrator.report.history import report_of

NIGHT = 86_400


def nightly(fleet, suite):
    return fleet.plan(load_plan(suite).jobs, network_gbps=400 * fleet.gpus).model_copy(update={"suite": suite})


def findings(fleet, plan, nights, drifting=(), loss=0.015):
    """By node, the kinds of its findings after so many nights, in which one GPU of each drifting node loses a share."""
    digests = []
    for night in range(nights):
        fleet.slow_gpus = {(name, 1): (1 - loss) ** night for name in drifting}
        digests.append(digest_of(JudgedRun(str(night), fleet.run(plan, time=night * NIGHT))))
        fleet.trials.clear()
    return {node.name: {finding.kind for finding in node.findings} for node in report_of(History(digests)).flagged}


def _count(draws, size, nights, seed):
    collect_garbage_rarely()
    fleet = PhysicalFleet(size, rack_size=min(16, size), seed=seed, draws=draws)
    drifting = fleet.names[5::16] if nights == 7 else []
    found = findings(fleet, nightly(fleet, "quick"), nights, drifting)
    count = Counter(healthy=size - len(drifting), drifting=len(drifting))
    count.update(f"healthy, {kind}" for name in found.keys() - {*drifting} for kind in found[name])
    count.update(caught=sum("drift" in found.get(name, ()) for name in drifting))
    return count


def accuracy(real_fleets, seeds):
    with ProcessPoolExecutor(2) as pool:
        for draws in {str(one): one for one in (Gaussian(), noise_from(real_fleets))}.values():
            print(f"Noise: {draws}")
            for size, nights, fleets in (
                (8, 7, 16 * seeds),
                (128, 7, 2 * seeds),
                (8, 30, 4 * seeds),
                (128, 30, seeds // 2),
            ):
                count = sum(pool.map(partial(_count, draws, size, nights), range(fleets)), Counter())
                print(f"  {fleets} fleets of {size} nodes, {nights} runs of quick: {dict(count)}", flush=True)


def speed(suite):
    """The memory is the most that the command and its readers held together."""
    with tempfile.TemporaryDirectory() as scratch:
        fleet = PhysicalFleet(128, rack_size=16)
        runs = [Path(scratch, str(night)) for night in range(30)]
        for night, folder in enumerate(runs):
            write_run(fleet, nightly(fleet, suite), folder, night * NIGHT)
            fleet.trials.clear()
        size = sum((run / "events.jsonl").stat().st_size for run in runs)
        for form in ("table", "html"):
            began, most = time.perf_counter(), 0
            argv = [sys.executable, "-m", "orchestrator", "history", *runs, "--format", form]
            with psutil.Popen(argv, stdout=subprocess.DEVNULL) as command:
                while command.poll() is None:
                    most = max(most, sum(map(_memory, (command, *command.children()))))
                    time.sleep(0.2)
            assert command.returncode in (0, 1)
            took = f"{time.perf_counter() - began:.1f} s, {most / 2**30:.2f} GiB"
            print(f"30 runs of {suite} on 128 nodes, {size / 1e6:.0f} MB, as {form}: {took}")


def _memory(process):
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "accuracy"))
    parser.add_argument("--suite", default="quick", help="for speed")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--real-fleets", type=Path, default=REAL_FLEETS)
    options = parser.parse_args()
    collect_garbage_rarely()
    speed(options.suite) if options.what == "speed" else accuracy(options.real_fleets, options.seeds)


if __name__ == "__main__":
    main()

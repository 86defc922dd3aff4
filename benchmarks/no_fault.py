"""Ten runs on four healthy hosts, idle and then busy; then how soon a lost node is noticed. Needs root."""

import contextlib
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.integration.test_four_hosts import FABRIC, GEMM
from tests.integration.test_real_speeds import against_peers
from tests.support import hosts
from tests.support.commands import cli, events, finish, shell_job, start, wait_until, write_yaml


def _work_in_fits(seed):
    dice = random.Random(seed)
    while True:
        until = time.monotonic() + dice.uniform(0.2, 3)
        while time.monotonic() < until:
            pass
        time.sleep(dice.uniform(0.2, 3))


@contextlib.contextmanager
def busy():
    """Twice as many processes as cores, each at work half of the time."""
    processes = [multiprocessing.Process(target=_work_in_fits, args=[n]) for n in range(2 * os.cpu_count())]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def main():
    if reason := hosts.why_not():
        sys.exit(reason)
    cluster, failed = hosts.Hosts(), False
    with tempfile.TemporaryDirectory() as scratch:
        folder, on_head = Path(scratch), ("--address", cluster.address)
        jobs = [against_peers(job, "15%") for job in (GEMM, FABRIC)]
        suite = write_yaml(folder / "suite.yaml", jobs=jobs)
        try:
            cluster.start_ray()
            for state, load in (("idle", contextlib.nullcontext), ("busy", busy)):
                with cluster.shaped(400), load():
                    outs = [folder / f"{state}{number}" for number in range(10)]
                    reports = [cli("run", suite, *on_head, "--out", out, host=cluster.head).report for out in outs]
                verdicts = Counter(node["verdict"] for report in reports for node in report["nodes"])
                links = sum(len(report["links"]) for report in reports)
                print(f"ten runs while {state}: {dict(verdicts)}; {links} links failed", flush=True)
                failed |= bool(verdicts["fail"] or links)
            suite = write_yaml(suite, jobs=[shell_job("waits", f"touch {folder}/$(hostname); sleep 5; echo speed=1")])
            process = start("run", suite, *on_head, "--out", folder / "lost", host=cluster.head)
            wait_until(lambda: (folder / "n3").exists() and (folder / "n4").exists())
            with cluster.cut("n3", ["n1", "n2", "n4"]):
                moment = time.time()
                cluster.stop_ray(["n4"])
                finish(process)
            for event in events(folder / "lost", "node_lost"):
                fate = "cut off" if event["node"] == "n3" else "killed"
                print(f"a node that was {fate}: noticed after {event['time'] - moment:.1f} s")
        finally:
            cluster.close()
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""Ten runs on four healthy hosts that share this machine's cores; then how soon a lost node is noticed. Needs root."""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests import hosts
from tests.support import cli, events, finish, shell_job, start, wait_until, write_yaml
from tests.test_four_hosts import FABRIC, GEMM


def main():
    if reason := hosts.why_not():
        sys.exit(reason)
    cluster, verdicts, warnings = hosts.Hosts(), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder, on_head = Path(scratch), ("--address", cluster.address)
        jobs = [job | {"accept": {metric: {"peers": "15%"} for metric in job["accept"]}} for job in (GEMM, FABRIC)]
        suite = write_yaml(folder / "suite.yaml", jobs=jobs)
        try:
            cluster.start_ray()
            with cluster.shaped(400):
                for number in range(10):
                    result = cli("run", suite, *on_head, "--out", folder / str(number), host=cluster.head)
                    verdicts.update(result.verdicts.values())
                    warnings += sum(len(node["warnings"]) for node in result.report["nodes"])
            print(f"ten runs of four nodes: {dict(verdicts)}, with {warnings} warnings", flush=True)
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
    sys.exit(verdicts["fail"] > 0)


if __name__ == "__main__":
    main()

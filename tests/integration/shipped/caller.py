"""A user's program, with a Ray connection and signal handlers of its own. Prints one line if all is as it was."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import ray

import orchestrator


@ray.remote(num_cpus=0)
class Tally:
    count = 0

    def add(self):
        self.count += 1
        return self.count


def state():
    return {
        "handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        "streams": [sys.stdin, sys.stdout, sys.stderr, sys.excepthook],
        "descriptors": [os.readlink(f"/proc/self/fd/{number}") for number in range(3)],
        "environment": dict(os.environ),
        "paths": [os.getcwd(), *sys.path],
        "ray job": ray.get_runtime_context().get_job_id(),
        "children": psutil.Process().children(recursive=True),
    }


def main(suite, out):
    ray.init("auto", logging_level="ERROR", log_to_driver=False)
    signal.signal(signal.SIGHUP, lambda *_: None)
    tally = Tally.remote()
    counts = [ray.get(tally.add.remote())]
    before = state()
    address = ray.get_runtime_context().gcs_address
    with ThreadPoolExecutor() as threads:
        on_its_own_ray = threads.submit(orchestrator.run, suite, address=address, out=f"{out}/attached")
        embedded = orchestrator.run(suite, local_nodes=1, out=f"{out}/embedded")
    counts.append(ray.get(tally.add.remote()))
    assert state() == before
    print(on_its_own_ray.result().verdict, embedded.verdict, counts)


if __name__ == "__main__":
    main(*sys.argv[1:])

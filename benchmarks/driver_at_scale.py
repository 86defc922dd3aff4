"""The real driver runs `burn-in` on 1,024 nodes of 8 GPUs, whose agents and ranks are stand-ins.

One Ray actor answers for all of them, at once and with full samples, so every call costs the driver what a real one
does. Starting 9,216 processes is not part of it. Prints its figures as JSON.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks.simulator import QUIET
from benchmarks.worlds.fleet import PhysicalFleet
from benchmarks.worlds.noise import Gaussian
from orchestrator.cli.console import Console
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.config.load import load_plan
from orchestrator.driver import session
from orchestrator.driver.reports import publish
from orchestrator.executor.facts import Answer, MachineFacts, ProcessId, RankUpdates
from orchestrator.launch import connection
from orchestrator.launch.sidecar import Sidecar
from orchestrator.launch.target import choose
from orchestrator.model import events
from orchestrator.model.health import GpuLoad
from orchestrator.rank.timing import MAX_SAMPLES

ROOT = Path(__file__).resolve().parents[1]
_SECTIONS = {"health": (), "memory": ("device", "device-to-host", "host-to-device")}
_STRETCH_SECONDS = 300
_TICK = 0.05
_IDLE_SECONDS = 6


class StandIn:
    """The agent of every node. A request says which node it is for."""

    def __init__(self, metrics, health):
        self._metrics, self._health, self._requests = metrics, health, {}
        self._samples = [round(random.gauss(0.1, 0.001), 6) for _ in range(MAX_SAMPLES)]

    def launch(self, request):
        self._requests.setdefault(request.trial, []).append(request)
        return True

    def follow(self, trial, cursor):
        """It may answer for another node of the same trial, which comes to the same results in all."""
        request = self._requests[trial].pop(0)
        job = json.loads(request.shared)["job"]
        samples = dict.fromkeys(_SECTIONS.get(job["workload"], ("step",)), self._samples)
        facts = {"status": "ok", "metrics": self._metrics[job["name"]], "samples": samples}
        stretch = json.dumps({"seconds": _STRETCH_SECONDS, "steps": 10**5, "means": self._samples[:10]})
        saves = int(job["params"]["duration"] // _STRETCH_SECONDS) - 1 if job["workload"] == "burn" else 0
        ended = {
            n: Answer(True, json.dumps(facts | {"node": own["node"], "device": n}), {})
            for n, own in request.own.items()
        }
        load = dict.fromkeys(request.uuids, GpuLoad(samples=7200, throttled={"power cap": 7000}).model_dump_json())
        return RankUpdates(ended, frozenset(), [dict.fromkeys(ended, stretch)] * saves, load)

    def processes(self, uuids):
        return [0] * len(uuids)

    def health(self):
        return self._health

    def ask_ranks(self, method, arguments):
        answers = {"start": ProcessId(1, 1), "load": None, "open_store": 29500}
        return dict.fromkeys(arguments, answers[method.__name__])

    def free_ports(self, address, count):
        return [29500] * count

    def ping(self, *_):
        pass

    adopt = end = close = ping


def processor_seconds():
    """Call it in the sidecar, for its own time and the driver's."""
    driver = psutil.Process(os.getppid()).cpu_times()
    return time.process_time() + driver.user + driver.system


def sound_metrics(plan):
    """Each job's metrics on a small fleet without noise."""
    observations = PhysicalFleet(8, rack_size=8, draws=Gaussian(QUIET), seed=1).run(plan).observations
    return {
        job: max((one.results[0].metrics for one in found), key=lambda metrics: next(iter(metrics.values())))
        for job, found in observations.items()
    }


def stand_in_for_the_nodes(fleet, plan, figures):
    """In the sidecar, replaces the survey, which would claim real nodes. All else is the product's own."""
    import ray

    from orchestrator.executor import node, pool
    from orchestrator.executor.actors import Actor

    async def watch_the_loop():
        while True:
            before = time.monotonic()
            await asyncio.sleep(_TICK)
            figures["blocked_s"] = max(figures.get("blocked_s", 0), time.monotonic() - before - _TICK)

    async def survey(self):
        health = fleet.health(fleet.names[0])
        actor = Actor(ray.remote(num_cpus=0)(StandIn).remote(metrics, health.model_dump_json()))
        await asyncio.wrap_future(actor.call(StandIn.ping))
        Actor.kill = lambda _: None
        node.Node.spawn = lambda own, count, env: setattr(own, "workers", [actor] * count)
        ray_id = ray.get_runtime_context().get_node_id()
        facts = {"address": "10.0.0.1", "rdma_ports": [port.name for port in health.ports]}
        found = [info.model_copy(update=facts) for info in fleet.nodes()]
        self._emit(events.FleetFound(time=self.now(), device="cuda", nodes=found))
        for info in found:
            own = self.nodes[info.name] = node.Node(info, ray_id, "cuda", 60, self._turnstile)
            own._agent, own.is_claimed, own.facts = actor, True, MachineFacts(info.name, "", 8, [], None, "", None)
            self._watch(own)
            self._emit(events.HealthRead(node=info.name, health=health))
        self._is_surveyed = True
        self._begin(watch_the_loop())
        await asyncio.sleep(_IDLE_SECONDS)
        before = processor_seconds()
        await asyncio.sleep(_IDLE_SECONDS)
        figures["began"] = processor_seconds(), time.monotonic()
        figures["cores_for_heartbeats"] = (processor_seconds() - before) / _IDLE_SECONDS

    def start(self, trial, saved):
        figures["ranks"] = figures.get("ranks", 0) + fleet.gpus * len(trial.nodes)
        real_start(self, trial, saved)

    metrics, real_start = sound_metrics(plan), pool.Pool.start
    pool.Pool._survey, pool.Pool.start = survey, start


def open_pool(nodes, plan, *more):
    """Takes the place of `connection.open_pool`. The pool gets a method `figures`."""
    from orchestrator.executor.pool import Pool

    figures = {}
    stand_in_for_the_nodes(PhysicalFleet(nodes, rack_size=32), plan, figures)

    def so_far():
        processor, wall = figures["began"]
        spent = processor_seconds() - processor
        # Heartbeats cost by the hour, however many ranks run in it.
        heartbeats = figures["cores_for_heartbeats"] * (time.monotonic() - wall)
        return {
            "ranks": figures["ranks"],
            "cores_for_heartbeats": figures["cores_for_heartbeats"],
            "ms_a_rank": 1000 * (spent - heartbeats) / figures["ranks"],
            "ms_a_rank_with_heartbeats": 1000 * spent / figures["ranks"],
            "blocked_while_measuring_s": figures["blocked_s"],
            "sidecar_gib": peak_gib(),
        }

    pool = Pool(plan, *more)
    pool.figures = so_far
    return pool


def peak_gib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


class Onlooker(Console):
    """Keeps stdout for the figures, and presses Ctrl-C at the start of a job."""

    def __init__(self, interrupt_at):
        super().__init__()
        self._interrupt_at = interrupt_at

    def progress(self, message):
        super().progress(message)
        if self._interrupt_at and message.startswith(f"{self._interrupt_at}: "):
            os.kill(os.getpid(), signal.SIGINT)

    def judged(self, view):
        print(view.headline, file=sys.stderr)


def main():
    from benchmarks import driver_at_scale  # The sidecar cannot import from this process's __main__.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--interrupt", action="store_true", help="press Ctrl-C at the start of the last job")
    arguments = parser.parse_args()
    collect_garbage_rarely()
    os.environ["PYTHONPATH"] = str(ROOT)
    plan = PhysicalFleet(arguments.nodes, rack_size=32).plan(load_plan("burn-in").jobs, device="cuda")
    connection.open_pool = partial(driver_at_scale.open_pool, arguments.nodes)
    figures, sidecars, create, close = {}, [], Sidecar.create, Sidecar.close

    def take_figures():
        """Once: before the reports, or before the sidecar ends if that is sooner."""
        if sidecars:
            figures.update(sidecars.pop().call("figures"))

    def weigh_and_close(sidecar):
        take_figures()
        figures["both_gib"] = peak_gib() + figures["sidecar_gib"]
        close(sidecar)

    def conclude(evidence, folder, listener):
        take_figures()
        figures["record_mb"] = (folder / "events.jsonl").stat().st_size / 1e6
        figures["verdict"] = publish(evidence, folder, listener).verdict

    Sidecar.create = lambda sidecar, *given: (sidecars.append(sidecar), create(sidecar, *given))
    Sidecar.close = weigh_and_close
    listener = Onlooker(plan.jobs[-1].name if arguments.interrupt else None)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(KeyboardInterrupt):
        session.start(plan, choose(None, 1), Path(scratch, "run"), listener, conclude)
    print(json.dumps(figures | {"peak_gib": max(peak_gib(), figures["both_gib"])}))


if __name__ == "__main__":
    main()

"""The product's own engine, record and actors on an embedded Ray, kept up between measurements.

The pool is in this process and not in a sidecar, so that a benchmark can reach its nodes.
"""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

import yaml

from orchestrator import __version__
from orchestrator.config.load import load_plan
from orchestrator.driver.engine import Engine
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.launch import connection
from orchestrator.launch.embedded import embedded_ray
from orchestrator.launch.target import choose
from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.util import clock

ROOT = Path(__file__).resolve().parents[1]


class Rig:
    def __init__(self, pool, plan, writer, fleet):
        self.pool, self.plan, self.writer, self.fleet = pool, plan, writer, fleet
        self._last_trial = 0

    def run(self, names, nodes=None):
        """Runs some of the plan's jobs, on the first so many nodes. Returns the evidence."""
        plan = self.plan.model_copy(update={"jobs": [job for job in self.plan.jobs if job.name in names]})
        evidence = Evidence(events.RunStarted(format=events.FORMAT, version=__version__, time=time.time(), plan=plan))
        evidence.add(self.fleet.model_copy(update={"nodes": self.fleet.nodes[:nodes]}))
        evidence.last_trial = self._last_trial
        Engine(evidence, self.writer.append).run(self.pool)
        self._last_trial = evidence.last_trial
        return evidence


@contextlib.contextmanager
def rig(jobs, nodes, ranks, selected=None):
    target = choose(None, nodes)
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        stack.callback(lambda: (os.environ.clear(), os.environ.update(before)))
        os.environ["PYTHONPATH"] = str(ROOT)
        suite, folder = Path(scratch, "suite.yaml"), Path(scratch, "run")
        suite.write_text(yaml.safe_dump({"jobs": jobs}))
        cluster = Cluster(device="cpu", ranks_per_node=ranks)
        plan = load_plan(str(suite)).model_copy(update={"cluster": cluster, "selected": selected})
        writer = stack.enter_context(contextlib.closing(record.Writer(folder)))
        (folder / "logs").mkdir()
        embedded = stack.enter_context(embedded_ray(nodes, folder / "logs" / "driver.log"))
        os.environ.clear()
        os.environ.update(embedded.env)
        import ray

        connection.connect(target, embedded.wait_for_address(), None)
        stack.callback(ray.shutdown)
        pool = stack.enter_context(contextlib.closing(connection.open_pool(plan, folder, "a benchmark", clock.OFFSET)))
        found = []
        pool.survey(lambda event: (found.append(event), writer.append(event)))
        yield Rig(pool, plan, writer, found[0])


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(repeats, **sides):
    """Each side's results, taken in turns, and starting with another side each time."""
    results, names = {name: [] for name in sides}, list(sides)
    for turn in range(repeats):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            results[name].append(sides[name]())
    return results


def shown(values, unit=""):
    """The median, and the quartiles."""
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:.3g}{unit} ({low:.3g} to {high:.3g})"

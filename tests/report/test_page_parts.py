"""What report.html is given to show. tests/report/test_page.py opens it in a browser."""

from benchmarks.simulator import job
from orchestrator.model.health import GpuLoad
from orchestrator.report import folder, page
from orchestrator.report.page import nodes, promised
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, fleet
from tests.support.runs import ran, retested
from tests.support.scenarios import sick


def test_a_retest_lists_for_each_node_only_the_jobs_that_it_owed(tmp_path):
    machines = fleet(6)
    machines.slow_gpus["gpu0001", 0] = 0.5
    machines.slow_links["gpu0003", "gpu0004"] = 0.5
    view = View(retested(machines, ran(machines, [job("gemm"), job("net", "pair")])).evidence)
    folder.write(view, tmp_path)
    owed = {name: [result.job for result in own] for name, own in nodes.results_by_node(view).items()}
    assert (owed["gpu0001"], owed["gpu0003"]) == (["gemm", "net"], ["net"])


def test_a_limit_is_not_said_to_be_met_by_nodes_without_a_reading():
    view = View(sick(6, {1: "setup", 2: "busy", 3: "error"}).run([job(accept=FLOOR)]))
    (row,) = promised.areas_of(view)[0].leading
    assert (row.missing, row.unmeasured) == (0, 3)
    assert "all meet it" not in page.render(view)
    assert "all meet it" in page.render(View(fleet(3).run([job(accept=FLOOR)])))


def test_the_burn_that_is_shown_is_one_that_was_throttled():
    def load(trial, *_):
        reasons = ["hardware thermal slowdown"] * (trial.purpose == "retest")
        sampled = GpuLoad().with_sample(reasons, 90, 500, 1000, seconds=60)
        return {name: {f"GPU-{name}-0": sampled} for name in trial.nodes}

    machines = fleet(4)
    machines.slow_gpus["gpu0001", 0] = 0.5
    machines.load = load
    view = View(machines.run([job()]))
    (slow,), (healthy,) = nodes.burns_of(view, "gpu0001"), nodes.burns_of(view, "gpu0002")
    assert slow.title.endswith("throttling: GPU 0 from minute 1 (hardware thermal slowdown)")
    assert healthy.title.endswith("No GPU was throttled in it")

"""What belongs to no node shows in every format, and so does what a pass covers."""

import pytest

from benchmarks.simulator import Fleet, Noise, job
from orchestrator.history.compare import compare
from orchestrator.report import formats
from orchestrator.report.view import View
from tests.support.scenarios import run

WORDS = "the median pair between racks reaches 200"


def slow_spine():
    return run(8, {"r0": "slow"}, "pair", rack_size=4)


@pytest.mark.parametrize(
    ("name", "shows"),
    [
        *((name, WORDS) for name in ("markdown", "html", "json", "csv", "junit")),
        ("table", "INCONCLUSIVE the run fabric: the job test reaches 200 between racks, and 350 inside one"),
        (
            "prometheus",
            'orchestrator_run_finding{cause="slow_level",job_name="job",kind="slow_level",severity="inconclusive"',
        ),
    ],
)
def test_a_finding_of_the_run_is_in_every_format(name, shows):
    assert shows in " ".join(formats.renderer(name)(View(slow_spine())).split())


def test_the_loss_that_a_job_catches_is_that_of_its_tightest_limit():
    printed = formats.renderer("table")(View(run(8, {}, "node", {"min": 350, "peers": "10%"})), verbose=True)
    assert "smallest loss that a job catches: job 10%" in printed


def test_a_new_finding_of_the_run_is_a_regression():
    changes = compare(run(8, {}, "pair", rack_size=4), slow_spine(), 10).changes
    assert [(change.node, change.direction) for change in changes] == [("the run", "worse")]


def test_a_fault_of_the_size_that_the_report_says_it_catches_misses_the_limit():
    noise = Noise(between_devices=0.03, hiccups=0)
    (limit,) = View(Fleet(64, noise=noise).run([job()])).report.jobs[0].limits
    assert 15 < limit.catches_pct < 18
    machines = Fleet(64, noise=noise, seed=1)
    machines.slow_gpus = {(name, 0): 1 - limit.catches_pct / 100 for name in machines.names}
    firsts = View(machines.run([job(retests=0)])).firsts["gemm"]
    assert sum(one.metrics["speed"] < limit.bound for one in firsts if one.device == 0) >= 60

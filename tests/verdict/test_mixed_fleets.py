"""Two generations of GPU in one run of the bundled suites, with no cluster file."""

import pytest

from benchmarks.simulator import A100, H100, QUIET
from benchmarks.worlds import fleet as hardware
from benchmarks.worlds.noise import Gaussian
from orchestrator.config.load import load_plan
from orchestrator.report.view import View

B200 = "NVIDIA B200"


@pytest.fixture(autouse=True)
def without_hiccups(monkeypatch):
    monkeypatch.setattr(hardware, "HICCUPS", 0)


def fleet_of(*models):
    fleet = hardware.PhysicalFleet(len(models), draws=Gaussian(QUIET))
    fleet.model = dict(zip(fleet.names, models, strict=True))
    return fleet


@pytest.mark.parametrize("suite", ["quick", "acceptance"])
@pytest.mark.parametrize(
    "models",
    [[H100] * 3 + [A100] * 3, [H100] * 3 + [B200] * 3, [H100] * 4 + [A100], [B200] + [A100] * 4, [H100, A100]],
    ids=["with A100s", "with B200s", "a lone older node", "a lone newer node", "one of each"],
)
def test_a_healthy_fleet_passes_without_a_retest_or_a_search(suite, models):
    fleet = fleet_of(*models)
    assert View(fleet.run(load_plan(suite).jobs)).report.verdict == "pass"
    assert {(trial.purpose, trial.split) for batch in fleet.trials for trial in batch} == {("first", False)}


@pytest.mark.parametrize("older", [1, 4, 7])
@pytest.mark.parametrize("culprit", ["gpu0001", "gpu0008"])
@pytest.mark.parametrize("fault", ["gpu", "large groups"])
def test_a_node_that_slows_the_cluster_job_is_found_whichever_its_generation(older, culprit, fault):
    fleet = fleet_of(*[H100] * (8 - older), *[A100] * older)
    if fault == "gpu":
        fleet.slow_gpus[culprit, 2] = 0.1
    else:
        fleet.slow_in_groups[culprit] = 0.02, 3
    view = View(fleet.run([job for job in load_plan("acceptance").jobs if job.name == "cluster-hsdp"]))
    assert (view.to_drain, len(view.named("pass"))) == ([culprit], 7)

"""Studies on a simulated fleet, with planted speeds."""

import tempfile
from pathlib import Path

from orchestrator.config.load import load_plan
from orchestrator.report.view import View
from tests.support.commands import write_yaml
from tests.support.fleets import fleet
from tests.support.scenarios import number

TOTAL = {"speed": {"pattern": "speed=(.*)", "total": True}}


def study(matrix, metrics=TOTAL, **more):
    entry = {"name": "study", "workload": "command", "params": {"metrics": metrics}, "matrix": matrix}
    return entry | ({"scope": "group"} if "group" in matrix else {}) | more


def plan_of(*jobs, **options):
    with tempfile.TemporaryDirectory() as folder:
        plan = load_plan(str(write_yaml(Path(folder, "suite.yaml"), jobs=list(jobs))), **options)
    return plan.model_copy(update={"requires_own_health": False})


def planted(size, plan, speed, **options):
    """`speed(job, nodes, trial)` gets node numbers. It gives the first metric, a status or a rank's fields."""
    machines, jobs = fleet(size, **options), {job.name: job for job in plan.jobs}

    def override(trial, slot):
        job = jobs[trial.job]
        outcome = speed(job, list(map(number, trial.nodes)), trial)
        if isinstance(outcome, str):
            return {"status": outcome, "message": "planted"}
        return outcome if isinstance(outcome, dict) else {"metrics": {next(iter(job.metrics)): outcome}}

    machines.override = override
    return machines


def studied(size, jobs, speed, **options):
    plan = plan_of(*jobs) if isinstance(jobs, list) else jobs
    return View(planted(size, plan, speed, **options).run(plan))


def column(view, field, study=0):
    return [getattr(point, field) for point in view.report.studies[study].points]

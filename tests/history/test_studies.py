import json

from orchestrator.history.compare import compare
from orchestrator.report import comparison
from tests.support.runs import ran, retest_plan, standing
from tests.support.studies import TOTAL, plan_of, planted, study

SIZES = {"group": [1, 2, 4]}
RULED = study(SIZES, accept={"efficiency_pct": {"min": 80}})


def run_of(plan, speeds, slow=None):
    def speed(job, nodes, trial):
        return 1 if slow in nodes else speeds[len(nodes)]

    return ran(planted(4, plan, speed), plan)


def compared(old, new):
    result = compare(old.evidence, new.evidence, 10)
    return result, " ".join(comparison.render(result, 10).split())


def test_compare_shows_each_point_before_and_after():
    plan = plan_of(study(SIZES))
    result, said = compared(run_of(plan, {1: 100, 2: 180, 4: 300}), run_of(plan, {1: 100, 2: 200, 4: 200}))
    assert said.startswith("REGRESSION")
    assert said.endswith(
        "1 100 100 +0.0% 100% -> 100% same 2 180 200 +11.1% 90% -> 100% better 4 300 200 -33.3% 75% -> 50% WORSE"
    )
    assert "gpu0001" not in said
    (points,) = (own["points"] for own in json.loads(comparison.as_json(result))["studies"])
    assert [(point["point"]["group"], point["direction"]) for point in points] == [
        (1, "same"),
        (2, "better"),
        (4, "worse"),
    ]


def test_a_point_that_no_longer_fits_is_a_regression():
    plan = plan_of(study(SIZES))
    result, said = compared(run_of(plan, {1: 100, 2: 180, 4: 300}), run_of(plan, {1: "oom", 2: 180, 4: 300}))
    assert result.has_regression
    assert "1 100 out of memory 100% -> ? WORSE" in said


def test_points_are_matched_by_their_values_and_other_work_is_not_compared():
    old = plan_of(study({"env.A": [1], "group": [1, 2]}))
    new = plan_of(study({"group": [2, 4, 1], "env.A": [1]}), overrides=["study[group=1].params.seed=5"])
    result, _ = compared(run_of(old, {1: 100, 2: 200}), run_of(new, {1: 10, 2: 200, 4: 400}))
    assert [point.direction for point in result.points] == ["other_work", "same", "not_compared"]
    assert not result.has_regression


def test_a_low_efficiency_stands_until_a_retest_measures_the_point_and_its_base_again():
    first = run_of(plan_of(RULED), {1: 100, 2: 180, 4: 300})
    assert standing(first) == {"run": "fail limit"}
    plan = retest_plan(first)
    assert [job.name for job in plan.jobs] == ["study[group=1]", "study[group=4]"]
    assert standing(first, run_of(plan, {1: 100, 4: 300})) == {"run": "fail limit"}
    assert standing(first, run_of(retest_plan(first, only=["study[group=4]"]), {4: 400})) == {"run": "fail limit"}
    assert standing(first, run_of(plan, {1: 100, 4: 400})) == {}


def test_a_point_that_a_failed_node_spoiled_is_measured_by_the_retest():
    gate = {"name": "gate", "workload": "command", "params": {"metrics": TOTAL}, "accept": {"speed": {"min": 50}}}
    speeds = {1: 100, 2: 200, 3: 300, 4: 400}
    first = run_of(plan_of(gate, RULED), speeds, slow=3)
    assert standing(first) == {3: "fail limit", "run": "inconclusive unmeasured"}
    assert standing(first, run_of(retest_plan(first), speeds)) == {}


def test_a_sign_off_holds_every_run_to_the_strictest_efficiency():
    speeds = {1: 100, 2: 180, 4: 300}
    lax = plan_of(RULED, overrides=["study.accept.efficiency_pct.min=50"])
    assert standing(run_of(plan_of(RULED), speeds), run_of(lax, speeds)) == {"run": "fail limit"}

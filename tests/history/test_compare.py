import pytest

from benchmarks.simulator import job
from orchestrator.history.compare import compare
from orchestrator.model.job import Metric, Rule
from orchestrator.report import comparison
from tests.support.fleets import FLOOR, N1, N2, N3, fleet
from tests.support.runs import ran
from tests.support.scenarios import TIMED_RANKS, each, imported, run, sick


def test_compare_sees_regressions_swaps_and_versions_and_spares_partners():
    jobs = [job(), job("fabric", "pair")]
    later = fleet()
    later.slow_nics[N1] = 0.7
    nodes = later.nodes()
    swapped = [nodes[1].devices[0].model_copy(update={"uuid": "GPU-new"}), nodes[1].devices[1]]
    nodes[1] = nodes[1].model_copy(update={"devices": swapped, "versions": {"driver": "590.1"}})
    changes = compare(fleet().run(jobs), later.run(jobs, nodes=nodes), 10).changes
    assert [(change.node, change.direction, change.subject) for change in changes] == [
        (N1, "worse", "verdict"),
        (N1, "worse", "fabric speed"),
        (N2, "changed", "GPU swapped"),
        (N2, "changed", "driver"),
    ]


def changes(old, new):
    return [(change.node, change.direction, change.subject) for change in compare(old, new, 10).changes]


def test_a_repair_is_better():
    assert changes(run(4, {2: "slow"}, "node"), run(4, {}, "node")) == [
        (N2, "better", "verdict"),
        (N2, "better", "job speed"),
    ]


def test_a_link_is_mended_only_if_its_pair_was_tried_again():
    def pairs(faults):
        return run(6, faults, "pair", FLOOR, rounds="all")

    assert changes(pairs({}), pairs({(2, 3): "slow"})) == [(f"{N2} - {N3}", "worse", "job fabric")]
    assert changes(pairs({(2, 3): "slow"}), pairs({})) == [(f"{N2} - {N3}", "better", "job fabric")]
    assert changes(pairs({(2, 3): "slow"}), pairs({(2, 3): "void"})) == []


@pytest.mark.parametrize("other", [{"params": {"size": 2}}, {"workload": "matmul"}])
def test_other_work_is_listed_and_not_compared(other):
    result = compare(run(3, {}, "node", params={"size": 1}), run(3, each(3, 400), "node", **other), 10)
    assert (result.changes, result.jobs_compared) == ([], [])
    assert comparison.not_compared(result) == ["job 'job' does other work in the two runs"]


def test_jobs_of_one_run_alone_are_listed():
    result = compare(fleet().run([job("both"), job("gone")]), fleet().run([job("both"), job("added")]), 10)
    assert result.jobs_compared == ["both"]
    assert comparison.not_compared(result) == [
        "job 'gone' is only in the old run",
        "job 'added' is only in the new run",
    ]


def test_only_metrics_with_rules_are_compared():
    def timed(own_ms):
        return run(3, each(3, {"metrics": {"speed": 700, "compute_time_ms": own_ms}}), "node", metrics=TIMED_RANKS)

    assert changes(timed(10), timed(90)) == []


@pytest.mark.parametrize("ruled", ["old", "new"])
def test_a_rule_in_either_run_has_its_metric_compared(ruled):
    def timed(own_ms, has_rule):
        rules = {"compute_time_ms": Rule(max=100)} if has_rule else {}
        machines = sick(1, {1: {"metrics": {"speed": 700, "compute_time_ms": own_ms}}})
        return machines.run([job("job", "node", metrics=TIMED_RANKS).model_copy(update={"accept": rules})])

    assert changes(timed(10, ruled == "old"), timed(90, ruled == "new")) == [(N1, "worse", "job compute_time_ms")]


def test_a_job_without_rules_is_compared_by_its_first_metric():
    unruled = [job("job", "node").model_copy(update={"accept": {}})]
    assert changes(fleet(1).run(unruled), sick(1, {1: "slow"}).run(unruled)) == [(N1, "worse", "job speed")]


def test_where_lower_is_better_a_rise_is_worse_and_the_partners_are_spared():
    def latency(faults):
        return run(4, faults, "pair", {"max": 1000}, metrics={"speed": Metric(better="lower")})

    assert changes(latency({}), latency({2: 900})) == [(N2, "worse", "job speed")]
    assert changes(latency({2: 900}), latency({})) == [(N2, "better", "job speed")]


def test_imported_repeats_of_one_node_are_compared_by_their_median():
    old, new = (imported([((1,), speed) for speed in speeds]) for speeds in ([700] * 3, [700, 400, 400]))
    assert (N1, "worse", "job speed") in changes(old, new)


def test_another_gpu_model_is_a_change_and_an_absent_node_has_none():
    assert (N3, "changed", "devices") in changes(run(3, {}, "node"), run(3, {}, "node", older=1))
    machines = fleet(3)
    plan = machines.plan([job(accept=FLOOR)], nodes=machines.names)
    complete, short = machines.run(plan), machines.run(plan, nodes=machines.nodes()[:2])
    assert changes(complete, short) == [(N3, "worse", "verdict")]
    assert changes(short, complete) == [(N3, "better", "verdict")]


def test_a_failure_is_not_called_better_unless_its_job_ran_again_and_those_not_run_again_are_listed():
    jobs = [job(), job("other", "node", {"min": 1})]
    result = compare(
        ran(sick(5, each((1, 2), "slow")), jobs).evidence, ran(fleet(5), jobs, [2], only=["other"]).evidence, 10
    )
    assert [change for change in result.changes if change.subject == "verdict"] == []
    shown = comparison.render(result, 10)
    assert f"failed in the old run, and not run again: {N1}" in shown
    assert f"{N2}: the new run does not clear the finding in gemm" in shown

"""A study's figures and verdicts, on simulated fleets with planted speeds."""

import collections
import random

import pytest

from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.report import terminal
from orchestrator.report.view import View
from tests.support.fleets import not_passed
from tests.support.scenarios import name, resumed, trials_of
from tests.support.studies import TOTAL, column, plan_of, planted, studied, study

SIZES = {"group": [1, 2, 4]}
SPEEDS = {1: 100, 2: 180, 3: 250, 4: 300}
GATE = {"name": "gate", "workload": "command", "params": {"metrics": TOTAL}, "accept": {"speed": {"min": 50}}}


def by_size(job, nodes, trial):
    return SPEEDS[len(nodes)]


def with_a_slow_node(slow):
    return lambda job, nodes, trial: SPEEDS[len(nodes)] * (0.1 if slow in nodes else 1)


def said(view):
    return " ".join(terminal.render(view, verbose=True).split())


def test_efficiencies_are_exact_and_each_series_has_its_own_base():
    def speed(job, nodes, trial):
        return SPEEDS[len(nodes)] if job.env["WAY"] == "a" else 50 * len(nodes)

    view = studied(4, [study({"env.WAY": ["a", "b"]} | SIZES)], speed)
    assert view.report.verdict == "pass"
    assert column(view, "nodes") == [1, 2, 4] * 2
    assert column(view, "groups") == [4, 2, 1] * 2
    assert column(view, "speedup") == [1, 1.8, 3, 1, 2, 4]
    assert column(view, "efficiency_pct") == [100, 90, 75, 100, 100, 100]
    assert column(view, "best") == [False, False, True, False, False, False]


@pytest.mark.parametrize(
    ("metric", "batch", "values", "scaling"),
    [
        ("tokens_per_sec", "batch_size", [100, 180, 300], "weak"),
        ("tokens_per_sec", "global_batch_size", [100, 180, 300], "strong"),
        ("tflops", "batch_size", [100, 90, 75], "weak"),
        ("step_time_ms", "batch_size", [90, 100, 120], "weak"),
        ("step_time_ms", "global_batch_size", [360, 200, 120], "strong"),
    ],
)
def test_the_batch_says_whether_scaling_is_weak_or_strong(metric, batch, values, scaling):
    def speed(job, nodes, trial):
        ranks = 2 * len(nodes) if metric == "tokens_per_sec" else 1
        return {"metrics": {metric: values[len(nodes) // 2] / ranks}}

    entry = study(SIZES, workload="train", params={batch: 8}, accept={metric: {"min": 1}})
    view = studied(4, [entry], speed)
    assert (column(view, "value"), column(view, "efficiency_pct")) == (values, [100, 90, 75])
    assert column(view, "speedup") == pytest.approx([1, 1.8, 3])
    assert set(column(view, "scaling")) == {scaling}
    assert f"{scaling.capitalize()} scaling" in said(view)


def test_a_scripts_own_global_batch_makes_its_scaling_strong():
    def speed(job, nodes, trial):
        return {"metrics": {"seconds": 8 / len(nodes)}, "details": {"tracked": {"global_batch_size": 64}}}

    view = studied(4, [study(SIZES, {"seconds": {"pattern": "(.*)", "better": "lower"}})], speed)
    assert (column(view, "efficiency_pct"), column(view, "best")) == ([100] * 3, [False, False, True])


def test_a_metric_that_is_no_speed_has_no_efficiency_and_does_not_take_the_place_of_one():
    entry = study(SIZES, workload="train", params={}, accept={"final_loss": {"max": 7}})
    view = studied(4, [entry], lambda *_: {"metrics": {"tokens_per_sec": 5, "final_loss": 6}})
    assert [report.metric for report in view.report.studies] == ["tokens_per_sec", "final_loss"]
    assert (column(view, "efficiency_pct"), column(view, "efficiency_pct", 1)) == ([100] * 3, [None] * 3)


@pytest.mark.parametrize("group", [1, 2, 4, "all", "rack"])
def test_a_value_is_the_median_of_the_groups_and_repeats_give_its_spread(group):
    turns = collections.Counter()

    def speed(job, nodes, trial):
        turns[tuple(nodes), trial.id] = 1
        return 100 * nodes[0] + [0, 30, 10][sum(own == tuple(nodes) for own, _ in turns) - 1]

    (point,) = studied(4, [study({"group": [group]}, repeats=3)], speed).report.studies[0].points
    value, highest, groups = {1: (260, 430, 4), 2: (210, 330, 2)}.get(group, (110, 130, 1))
    assert (point.value, point.lowest, point.highest) == (value, 100, highest)
    assert (point.groups, point.readings) == (groups, 3 * groups)


@pytest.mark.parametrize("group", [2, 4, "all"])
@pytest.mark.parametrize("good_repeats", [0, 1, 2])
def test_a_node_that_turns_slow_in_any_repeat_is_found_and_the_healthy_ones_pass(group, good_repeats):
    its_trials = set()

    def speed(job, nodes, trial):
        its_trials.update([trial.id] * (3 in nodes))
        return 10 if 3 in nodes and len(its_trials) > good_repeats else 100

    entry = study({"group": [group]}, {"speed": {"pattern": "(.*)"}}, repeats=3, accept={"speed": {"min": 50}})
    view = studied(8, [entry], speed)
    assert not_passed(view) == {name(3): "fail"}


def test_the_nodes_that_are_left_after_a_search_get_all_the_repeats():
    view = studied(
        6, [study({"env.A": [1]}, scope="cluster", repeats=3)], lambda _, nodes, t: "error" if 2 in nodes else 9
    )
    assert (not_passed(view), column(view, "nodes"), column(view, "readings")) == ({name(2): "fail"}, [5], [3])


def test_a_rate_of_one_rank_is_best_on_the_largest_group_and_not_on_the_smallest():
    def speed(job, nodes, trial):
        return {1: 100, 4: 80 if job.env else 40}[len(nodes)]

    view = studied(4, [study({"env.ALGO": [None, "tree"], "group": [1, 4]}, {"speed": {"pattern": "(.*)"}})], speed)
    assert column(view, "best") == [False, False, False, True]
    assert "Best on the largest group: ALGO=tree, group=4" in said(view)
    assert said(view).endswith("for +100% against the defaults: export ALGO=tree")


def test_a_point_with_more_nodes_than_there_are_fails_nobody_and_is_not_run():
    view = studied(3, [study(SIZES)], by_size)
    assert (view.report.verdict, column(view, "state")) == ("pass", ["measured", "measured", "impossible"])
    assert {trial.job for trial in trials_of(view.evidence)} == {"study[group=1]", "study[group=2]"}
    assert "Cannot exist (group 4): more nodes than the 3 that the run has." in said(view)


@pytest.mark.parametrize(("size", "nodes"), [(1, [1, 2, 4]), (3, [1, 2, 4, 3]), (4, [1, 2, 4])])
def test_all_is_a_size_of_its_own_only_where_no_other_point_has_it(size, nodes):
    view = studied(size, [study({"group": [1, 2, 4, "all"]})], by_size)
    assert (view.report.verdict, column(view, "nodes")) == ("pass", nodes)


@pytest.mark.parametrize("ending", ["oom", {"status": "setup", "lacked_memory": True}])
@pytest.mark.parametrize("place", [{"scope": scope} for scope in ("device", "node", "pair", "group", "cluster")])
def test_a_point_that_is_out_of_memory_everywhere_is_not_retested_and_the_study_goes_on(place, ending):
    entry = study({"env.BATCH": [1, 64, 2]}, **place)
    view = studied(6, [entry], lambda job, *_: ending if job.env["BATCH"] == "64" else 100)
    assert column(view, "state") == ["measured", "out_of_memory", "measured"]
    assert (view.report.verdict, [node.warnings for node in view.report.nodes]) == ("pass", [[]] * 6)
    assert {(trial.purpose, trial.split) for trial in trials_of(view.evidence)} == {("first", False)}
    assert "64 - out of memory" in said(view)


def test_a_node_that_alone_runs_out_of_memory_still_fails():
    view = studied(4, [study({"env.BATCH": [1]})], lambda job, nodes, trial: "oom" if nodes == [2] else 100)
    assert not_passed(view) == {name(2): "fail"}


def out_of_memory_on(size, entry, is_short):
    plan = plan_of(entry)
    machines = planted(size, plan, lambda *_: 100)
    plain = machines.override
    machines.override = lambda trial, slot: {"status": "oom"} if is_short(trial, slot.node) else plain(trial, slot)
    return View(machines.run(plan))


@pytest.mark.parametrize(("size", "place"), [(4, {"scope": "cluster"}), (5, {"scope": "group", "group": 4})])
def test_a_node_that_lacks_memory_is_found_although_it_ends_every_group(size, place):
    view = out_of_memory_on(size, study({"env.BATCH": [1]}, **place), lambda trial, node: node == name(2))
    assert not_passed(view) == {name(2): "fail"}


def test_a_point_whose_first_rank_always_runs_out_of_memory_fails_nobody():
    entry = study({"env.BATCH": [1, 64]}, scope="cluster")
    view = out_of_memory_on(6, entry, lambda trial, node: "64" in trial.job and node == trial.nodes[0])
    assert (view.report.verdict, column(view, "state")) == ("pass", ["measured", "out_of_memory"])


def test_all_nodes_of_a_mixed_fleet_are_no_size_of_its_commonest_kind():
    entry = study({"group": [1, 2, "all"]}, accept={"efficiency_pct": {"min": 50}})
    view = studied(6, [entry], lambda job, nodes, trial: 100 * len(nodes), older=2)
    assert (view.report.verdict, column(view, "state")) == ("pass", ["measured", "measured", "impossible"])


def test_nodes_that_fit_no_point_do_not_pass():
    assert set(not_passed(studied(3, [study({"env.BATCH": [1, 2]})], lambda *_: "oom")).values()) == {"inconclusive"}


def test_smaller_gpus_that_are_out_of_memory_are_not_blamed_and_do_not_count():
    def speed(job, nodes, trial):
        return 100 if nodes[0] < 4 else "oom" if job.env["BATCH"] == "2" else 30

    view = studied(5, [study({"env.BATCH": [1, 2]})], speed, older=2)
    assert (view.report.verdict, column(view, "lowest")) == ("pass", [100, 100])
    assert "Of other hardware than most, and left out of these figures: gpu[0004-0005]." in said(view)


def test_where_one_node_is_out_of_memory_the_base_is_the_next_size():
    entry = study(SIZES, accept={"efficiency_pct": {"min": 80}})
    view = studied(4, [entry], lambda job, nodes, trial: "oom" if len(nodes) == 1 else SPEEDS[len(nodes)])
    assert (view.report.verdict, column(view, "efficiency_pct")) == ("pass", [None, 100, pytest.approx(250 / 3)])
    assert "against the same point on 2 nodes" in said(view)


@pytest.mark.parametrize("jobs", [[GATE, study(SIZES)], [study(SIZES), GATE]], ids=["before", "after"])
@pytest.mark.parametrize(("size", "values"), [(8, [100, 180, 300]), (4, [100, 180, None])])
def test_a_failed_node_is_left_out_of_the_figures_whenever_it_fails(jobs, size, values):
    view = studied(size, jobs, with_a_slow_node(3))
    assert not_passed(view) == {name(3): "fail"}
    assert column(view, "value") == column(view, "lowest") == values
    assert column(view, "state")[-1] == ("measured" if size == 8 else "spoiled")
    assert view.report.studies[0].left_out == [name(3)]
    assert "Failed, and left out of these figures: gpu0003." in said(view)


def test_a_peers_rule_judges_the_sizes_that_have_peers_and_needs_one_that_has():
    entry = study(SIZES, accept={"speed": {"peers": "10%"}})
    assert studied(8, [entry], by_size).report.verdict == "pass"
    assert not_passed(studied(8, [entry], with_a_slow_node(3))) == {name(3): "fail"}
    assert set(not_passed(studied(4, [entry], by_size)).values()) == {"inconclusive"}


@pytest.mark.parametrize("size", [4, 5, 8])
@pytest.mark.parametrize("sizes", [[2], [1, 2, 4]])
@pytest.mark.parametrize("fault", [1, "error", "hung"])
def test_a_fault_in_a_group_of_two_is_followed_to_its_node_and_the_partner_passes(size, sizes, fault):
    entry = study({"group": sizes}, accept={"speed": {"min": 50}})
    view = studied(size, [entry], lambda job, nodes, trial: fault if 3 in nodes and len(nodes) > 1 else 100)
    assert not_passed(view) == {name(3): "fail"}
    assert column(view, "lowest")[sizes.index(2)] == 100


def test_a_node_whose_only_partner_is_lost_gets_another():
    plan = plan_of(study({"group": [2]}))
    machines = planted(4, plan, lambda *_: 100)
    machines.broken[name(3)] = "lost"
    assert not_passed(View(machines.run(plan))) == {name(3): "fail"}


def test_a_failed_link_is_left_out_of_the_figures():
    def speed(job, nodes, trial):
        return 10 if nodes == [1, 2] else 100

    pairs = GATE | {"scope": "pair", "rounds": "all", "params": {"metrics": {"speed": {"pattern": "(.*)"}}}}
    view = studied(6, [pairs, study({"group": [2]})], speed)
    assert (column(view, "lowest"), column(view, "left_out")) == ([100], [["link gpu0001 - gpu0002"]])


@pytest.mark.parametrize(("least", "failed"), [(75, []), (80, [4]), (95, [2, 4])])
def test_a_rule_on_efficiency_fails_the_run_and_no_node(least, failed):
    view = studied(4, [study(SIZES, accept={"efficiency_pct": {"min": least}})], by_size)
    assert (view.report.verdict, not_passed(view)) == ("fail" if failed else "pass", {})
    assert [(found.job, found.metric, found.value, found.limit) for found in view.report.findings] == [
        (f"study[group={size}]", "efficiency_pct", 100 * SPEEDS[size] / 100 / size, least) for size in failed
    ]
    assert "repair" not in said(view)


@pytest.mark.parametrize("skip", [["study[group=1]"], ["study[group=1]", "study[group=2]"]])
def test_a_rule_on_efficiency_is_not_met_without_its_base(skip):
    plan = plan_of(study(SIZES, accept={"efficiency_pct": {"min": 80}}), skip=skip)
    report = studied(4, plan, by_size).report
    assert (report.verdict, {finding.kind for finding in report.findings}) == ("inconclusive", {"unmeasured"})


@pytest.mark.parametrize("fits", [1, 4])
def test_a_rule_on_efficiency_is_not_met_where_no_two_sizes_were_compared(fits):
    entry = study(SIZES, accept={"efficiency_pct": {"min": 80}})
    view = studied(4, [entry], lambda job, nodes, trial: 100 if len(nodes) == fits else "oom")
    assert (view.report.verdict, not_passed(view)) == ("inconclusive", {})


def test_a_study_is_waived_by_its_name():
    plan = plan_of(study(SIZES, accept={"efficiency_pct": {"min": 95}}))
    plan = plan.model_copy(update={"cluster": plan.cluster.model_copy(update={"waive": ["study"]})})
    assert studied(4, plan, by_size).report.verdict == "pass"


def test_a_study_that_is_cut_anywhere_resumes_to_the_same_figures_and_repeats_nothing():
    def speed(job, nodes, trial):
        return "oom" if job.env["BATCH"] == "2" else SPEEDS[len(nodes)]

    plan, record = plan_of(study({"env.BATCH": [2, 1], "group": [1, 2, 4, 8]}, repeats=2)), []
    whole = View(planted(4, plan, speed).run(plan, record.append))
    for cut in (n for n, event in enumerate(record, 1) if isinstance(event, events.TrialFinished)):
        part = Evidence.replay(record[:cut])
        assert View(part).report.verdict == "inconclusive"
        again = View(resumed(part, planted(4, plan, speed)))
        assert (again.report.verdict, again.report.studies) == ("pass", whole.report.studies)


@pytest.mark.parametrize(
    ("first", "second", "tied"),
    [
        ([100, 104], [102, 106], True),
        ([100, 110], [200, 220], False),
        ([100, 100], [100, 100], True),
        ([100, 100], [100.5, 100.5], True),
        ([100, 100], [103, 103], False),
        ([100], [103], True),
        ([100], [120], False),
    ],
)
def test_points_that_differ_by_no_more_than_their_noise_are_a_tie(first, second, tied):
    def speed(job, nodes, trial):
        return (first if job.env["WAY"] == "a" else second)[nodes[0] - 1]

    view = studied(len(first), [study({"env.WAY": ["a", "b"]})], speed)
    assert (any(column(view, "tied")), "cannot be told apart" in said(view)) == (tied, tied)


def exported(speeds, noise=0, seed=0):
    def speed(job, nodes, trial):
        luck = random.Random(f"{seed}/{trial.id}").gauss(1, noise)
        return speeds.get((job.env.get("ALGO"), job.env.get("QPS")), 100) * luck

    matrix = {"env.ALGO": [None, "ring", "tree;x y"], "env.QPS": [None, 2, 4, 8]}
    return terminal.render(studied(2, [study(matrix, scope="cluster", repeats=3)], speed)).splitlines()[-1]


def test_a_study_of_variables_ends_with_those_to_export():
    assert exported({("tree;x y", "4"): 120}) == "export ALGO='tree;x y' QPS=4"
    assert exported({(None, "2"): 120}) == "export QPS=2"
    assert exported({(None, "2"): 120, ("ring", "2"): 120.5}) == "export QPS=2"
    assert exported({(None, None): 120}).startswith("Nothing to export")


def test_nothing_is_exported_where_a_failed_node_spoiled_the_defaults():
    def speed(job, nodes, trial):
        return "error" if 2 in nodes and job.env else 50 if job.env else 100

    view = studied(6, [study({"env.ALGO": [None, "ring"]}, scope="cluster")], speed)
    assert said(view).endswith("the defaults have no figure to compare with. Run the study again.")


def test_noise_alone_seldom_gives_a_setting_to_export():
    assert sum(exported({}, 0.03, seed).startswith("export") for seed in range(100)) <= 5

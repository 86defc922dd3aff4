import pytest

from benchmarks.simulator import job
from orchestrator.model.job import Metric
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, fleet, judged, not_passed
from tests.support.imports import csv_of, from_texts, standing
from tests.support.scenarios import SLOW, blamed, each, findings_of, imported, number, rejudged, run, sick, verdicts


def test_peers_are_like_hardware():
    assert not_passed(judged(fleet(10, older=4), job(), job("fabric", "pair"))) == {}


def test_too_few_peers_is_inconclusive_unless_another_rule_judges():
    assert set(not_passed(judged(fleet(2), job(scope="node"))).values()) == {"inconclusive"}
    view = judged(fleet(2), job(scope="node", accept={"peers": "10%", "min": 1}))
    assert (view.report.verdict, view.nodes[N1].warnings[0].kind) == ("pass", "few_peers")


def test_of_peak_uses_the_models_own_figure_or_none():
    machines = fleet(3)
    nodes = machines.nodes()
    stranger = [
        device.model_copy(update={"name": "NVIDIA H800", "model": None, "peaks": {}}) for device in nodes[2].devices
    ]
    nodes[2] = nodes[2].model_copy(update={"devices": stranger})
    machines.slow_gpus[N1, 0] = 0.8
    view = judged(machines, job(accept={"of_peak": "60%"}), nodes=nodes)
    assert not_passed(view) == {N1: "fail", N3: "inconclusive"}
    assert view.nodes[N1].findings[0].limit == pytest.approx(593.4)


@pytest.mark.parametrize("scope", ["device", "pair"])
def test_a_slow_majority_does_not_pass_on_its_own_median(scope):
    machines = fleet(12)
    slow = machines.names[:8]
    machines.slow_nics = dict.fromkeys(slow, 0.7)
    machines.slow_gpus = {(name, index): 0.7 for name in slow for index in range(2)}
    if scope == "pair":  # So that each fast node's median is fast.
        machines.rack = {name: str(name in slow) for name in machines.names}
    view = judged(machines, job(scope=scope, rounds=1))
    assert set(not_passed(view)) >= set(slow)
    assert view.named("fail") == []
    assert "is suspect" in view.report.notes[0]


@pytest.mark.parametrize("scope", ["pair", "rail"])
def test_the_only_node_of_its_kind_is_not_its_own_peer(scope):
    machines = fleet(8, older=1)
    machines.slow_nics["gpu0008"] = 0.1
    view = judged(machines, job(scope=scope))
    assert not_passed(view) == {"gpu0008": "inconclusive"}
    assert {finding.kind for finding in view.nodes["gpu0008"].findings} == {"few_peers"}


LOWER = {"speed": Metric(better="lower")}


def test_a_max_is_a_limit_too():
    assert verdicts(4, {2: 900}, "node", {"max": 800}, metrics=LOWER) == {2: "fail limit"}


@pytest.mark.parametrize(("scope", "usual"), [("node", 700), ("pair", 350)])
def test_where_lower_is_better_peers_catch_a_high_value_and_spare_a_low_one(scope, usual):
    assert verdicts(12, {"2:1": 1.2 * usual, 3: usual / 2}, scope, metrics=LOWER) == {2: "fail limit"}


def test_a_value_exactly_at_the_limit_passes():
    assert verdicts(4, {2: 300}, "node", FLOOR) == {}


def test_retests_do_not_outvote_the_first_readings():
    (finding,) = findings_of(run(3, {2: "slow"}, "node"), 2)
    assert (finding.severity, finding.limit) == ("fail", 630)


def test_slow_nodes_are_set_aside_before_the_median_of_pairs_is_taken():
    evidence = run(20, each(range(1, 20, 3), "slow"), "pair")
    assert blamed(evidence) == each(range(1, 20, 3), "fail limit")
    assert [limit.bound for limit in View(evidence).report.jobs[0].limits] == [315]


def test_a_metric_that_was_not_measured_does_not_pass():
    assert verdicts(4, {2: {"metrics": {}}}, "node") == {2: "inconclusive unmeasured"}
    assert verdicts(1, {1: {"metrics": {}}}, "node") == {1: "inconclusive unmeasured"}


def test_a_metric_that_the_device_cannot_have_is_a_warning():
    assert verdicts(4, {2: {"metrics": {}, "not_applicable": {"speed": "no units"}}}, "node") == {
        2: "warning not_applicable"
    }


def test_a_pair_that_could_not_be_judged_does_not_clear_a_node_that_was_slow():
    faults = each([(1, 2), (2, 1)], {"metrics": {}}) | {(2, 3): "slow", (2, 4): "void"}
    assert verdicts(4, faults, "pair", FLOOR, rounds="all") == {2: "inconclusive limit"}


def test_a_median_is_suspect_from_a_quarter_of_the_nodes_and_two():
    assert verdicts(12, each(3, 800), "node") == each(range(4, 13), "inconclusive suspect_median")
    assert verdicts(13, each(3, 800), "node") == {}
    assert verdicts(6, each(2, 800), "node") == each(range(3, 7), "inconclusive suspect_median")
    assert verdicts(4, {1: 800}, "node") == {}


@pytest.mark.parametrize("hiccups", [{1: [400], 2: [500]}, {1: [400], 2: 300}])
def test_hiccups_that_pull_down_the_median_of_four_nodes_are_cleared_by_a_retest(hiccups):
    found = verdicts(4, hiccups, "node")
    steady = {node: "fail limit" for node, speed in hiccups.items() if speed == 300}
    assert found == steady


@pytest.mark.parametrize("scope", ["device", "node", "rail", "pair"])
def test_four_of_six_nodes_that_are_16_percent_slow_do_not_pass(scope):
    slow = 0.84 * (700 if scope in ("device", "node") else 350)
    found = verdicts(6, each((1, 3, 4, 6), slow), scope, rounds="all")
    assert found == each((1, 3, 4, 6), "inconclusive suspect_median")


@pytest.mark.parametrize(
    ("size", "lucky"), [(3, [(1, 2)]), (3, [(1, 2), (1, 3)]), (4, [(1, 2), (3, 4)]), (4, [(1, 2), (1, 3), (2, 3)])]
)
def test_pairs_that_happen_to_be_11_percent_fast_on_one_rail_blame_nobody(size, lucky):
    machines = fleet(size, gpus=8)

    def speed(trial, slot):
        is_lucky = slot.device == 0 and tuple(map(number, trial.nodes)) in lucky
        return {"metrics": {"speed": 350 * (1.11 if is_lucky else 0.98)}}

    machines.override = speed
    assert blamed(machines.run([job(scope="rail", rounds="all")])) == {}


def test_a_median_is_suspect_where_a_tenth_of_the_devices_beat_it_by_twice_the_tolerance():
    assert verdicts(10, {1: 850}, "device") == each(range(2, 11), "inconclusive suspect_median")
    assert verdicts(11, {1: 850}, "device") == {}


def test_a_median_of_zero_is_no_reference(tmp_path):
    assert blamed(imported([((node,), 0.0) for node in range(1, 5)])) == each(4, "inconclusive unmeasured")
    counts = csv_of([(node, 0) for node in "abcd"]).replace("speed", "errors")
    assert standing(from_texts(tmp_path, counts)) == dict.fromkeys("abcd", "inconclusive zero_median")


def test_a_batch_is_held_only_to_itself():
    machines = sick(8, each((6, 7, 8), 500))
    assert blamed(machines.run([job()])) == each((6, 7, 8), "fail limit")
    assert blamed(machines.run(machines.plan([job()], batches={"b": machines.names[5:]}))) == {}


def test_an_imported_fleet_needs_one_slow_reading_or_one_failure():
    speeds = [((1,), 700), ((2,), 700), ((3,), 700), ((4,), SLOW), ((5,), None)]
    assert blamed(imported(speeds)) == {4: "fail limit", 5: "fail crash"}


def test_by_other_rules_one_slow_reading_fails_and_one_crash_still_does_not():
    evidence = run(4, {2: 500, 3: "died"}, "node", FLOOR, retests=0)
    assert blamed(rejudged(evidence, {"min": 600})) == {2: "fail limit", 3: "inconclusive crash"}


def test_the_same_rules_again_change_nothing():
    assert blamed(rejudged(run(4, {2: "slow"}, "node", FLOOR, retests=0), FLOOR)) == {2: "inconclusive limit"}


def test_where_lower_is_better_a_high_majority_does_not_pass_on_its_own_median():
    assert verdicts(8, each(5, 900), "node", metrics=LOWER) == each(5, "inconclusive suspect_median")


def test_where_lower_is_better_a_high_pair_is_set_aside_before_the_median_is_taken():
    high = range(1, 20, 3)
    assert verdicts(20, each(high, 500), "pair", metrics=LOWER) == each(high, "fail limit")


def test_where_lower_is_better_a_references_highest_turn_shows_other_load():
    def with_reference(turns):
        return verdicts(4, {1: [None, *turns * 9], 2: 900}, "node", metrics=LOWER, gpus=1, on_cpu=True)

    assert with_reference([700]) == {2: "fail limit"}
    assert with_reference([700, 900, 700]) == {2: "inconclusive limit"}


def test_a_value_that_misses_both_its_floor_and_its_peers_is_one_finding():
    machines = fleet(4)
    machines.override = lambda trial, slot: {"metrics": {"speed": 100}} if slot == (N2, 1) else None
    node = judged(machines, job(scope="node", accept={"min": 300, "peers": "10%"})).nodes[N2]
    assert [(finding.severity, finding.limit) for finding in node.findings] == [("fail", 630)]

"""A warning is rare enough to be read: a slow reading that was cleared is none."""

import pytest

from benchmarks.simulator import job
from benchmarks.worlds.fleet import PhysicalFleet
from orchestrator.config.load import load_plan
from orchestrator.report.view import View
from orchestrator.verdict.findings import Forgiven
from orchestrator.verdict.judge import judge
from tests.support.fleets import FLOOR, N1, N2, N3
from tests.support.scenarios import SLOW, blamed, each, findings_of, run, sick


def test_a_slow_reading_that_its_retest_cleared_shows_only_among_the_measurements():
    view = View(run(3, {1: ["slow"]}, "node", FLOOR))
    own = [(one.purpose, one.metrics["speed"] == SLOW) for one in view.report.measurements if one.nodes == [N1]]
    assert own == [("first", True), ("retest", False)]
    assert (view.nodes[N1].warnings, view.nodes[N1].jobs) == ([], {"job": "pass"})


def test_what_was_forgiven_is_kept_for_history_with_its_device_and_partner():
    nodes = judge(run(6, {"2:1": ["slow"]}, "device")).nodes
    assert nodes[N2].forgiven == {Forgiven("job", 1, None)}
    nodes = judge(run(6, {(2, 3): ["slow"]}, "pair", FLOOR, rounds="all")).nodes
    assert (nodes[N2].forgiven, nodes[N3].forgiven) == ({Forgiven("job", None, N3)}, {Forgiven("job", None, N2)})


@pytest.mark.parametrize(
    ("ending", "found"), [("died", "inconclusive crash"), ("hung", "inconclusive hang"), ("wrong", "fail wrong")]
)
def test_a_crash_a_hang_or_a_wrong_result_is_no_hiccup(ending, found):
    assert blamed(run(4, {2: [ending]}, "node")) == {2: found}


def test_a_node_that_is_slow_too_often_for_chance_and_too_seldom_for_proof_is_warned_of():
    evidence = run(8, {2: ["slow", None, None] * 4}, "node", FLOOR, repeats=12, retests=0)
    (warning,) = findings_of(evidence, 2)
    assert blamed(evidence) == {2: "warning limit"}
    assert "4 of its 12 trials" in warning.message


def test_only_a_node_that_has_not_failed_is_told_that_it_has_too_few_peers():
    jobs = [job("first", "node", FLOOR), job("second", "node", FLOOR | {"peers": "10%"})]
    assert blamed(sick(2, {}).run(jobs)) == each(2, "warning few_peers")
    assert blamed(sick(2, {2: ["wrong"]}).run(jobs)) == {1: "warning few_peers", 2: "fail wrong"}


@pytest.mark.parametrize("seed", range(3))
def test_no_node_of_a_healthy_fleet_has_a_warning_although_most_had_a_hiccup(seed):
    judgement = judge(PhysicalFleet(32, rack_size=8, seed=seed).run(load_plan("acceptance").jobs))
    assert judgement.verdict == "pass"
    assert sum(bool(node.forgiven) for node in judgement.nodes.values()) > 16
    assert [name for name, node in judgement.nodes.items() if node.findings] == []

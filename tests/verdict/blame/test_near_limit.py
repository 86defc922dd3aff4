"""A node that only just meets its limit takes some of its pairs, and its group, beyond it. Nothing else is blamed."""

import pytest

from benchmarks.simulator import job
from orchestrator.report.view import View
from tests.support.fleets import fleet
from tests.support.scenarios import blamed, number, trials_of

LIMIT = 315
ACCEPT = {"min": LIMIT}
SURVEY = job("survey", "pair", accept=ACCEPT, rounds="all")


def with_a_weak_node(later):
    """Node 1 is within 1% of the limit in `survey`. In other jobs, `later` gives its speed from the other nodes."""
    machines = fleet(12, rack_size=6)

    def override(trial, slot):
        first, *others = map(number, trial.nodes)
        if first != 1:
            return None
        speed = LIMIT + (2 if others[0] % 3 else -2) if trial.job == "survey" else later(others)
        return {"metrics": {"speed": speed}}

    machines.override = override
    return machines


@pytest.mark.parametrize(("speed", "expected"), [(0.98 * LIMIT, {}), (0.8 * LIMIT, {(1, 2): "fail limit"})])
def test_a_link_of_a_node_near_its_limit_is_blamed_only_for_a_clear_miss(speed, expected):
    machines = with_a_weak_node(lambda others: speed if others == [2] else 1.07 * LIMIT)
    assert blamed(machines.run([SURVEY, job("later", "pair", accept=ACCEPT)])) == expected


def test_the_same_narrow_miss_is_the_links_where_both_ends_are_well_within_the_limit():
    machines = with_a_weak_node(lambda others: 0.98 * LIMIT if others == [2] else 350)
    assert blamed(machines.run([job("later", "pair", accept=ACCEPT)])) == {(1, 2): "fail limit"}


def test_a_hiccup_on_a_narrow_miss_does_not_keep_the_pair_running():
    runs = {}
    machines = with_a_weak_node(None)
    usual = machines.override

    def with_a_hiccup(trial, slot):
        if list(map(number, trial.nodes)) == [1, 3] and runs.setdefault(trial.id, len(runs)) == 0:
            return {"metrics": {"speed": 200}}
        return usual(trial, slot)

    machines.override = with_a_hiccup
    assert blamed(machines.run([SURVEY])) == {}
    assert len(runs) <= 4


def test_a_group_runs_again_without_a_node_that_holds_it_just_beyond_the_limit():
    machines = with_a_weak_node(lambda others: 0.98 * LIMIT if len(others) > 1 else 1.01 * LIMIT)
    evidence = machines.run([SURVEY, job("racks", "group", accept=ACCEPT, group="rack")])
    assert list(map(number, View(evidence).named("inconclusive"))) == [1]
    assert View(evidence).named("fail") == []
    assert list(map(number, trials_of(evidence)[-1].nodes)) == [2, 3, 4, 5, 6]

"""Which pairs run, and how many."""

import itertools

import pytest

from benchmarks.simulator import job
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N2, fleet
from tests.support.scenarios import blamed, name, number, run, trials_of


def pairs_by_round(evidence):
    rounds = itertools.groupby(trials_of(evidence), lambda trial: trial.round)
    return [[tuple(map(number, trial.nodes)) for trial in trials] for _, trials in rounds]


def partners(evidence, node):
    return [
        other
        for trial in trials_of(evidence)
        if name(node) in trial.nodes
        for other in map(number, trial.nodes)
        if other != node
    ]


@pytest.mark.parametrize(("size", "rounds"), [(8, 1), (8, 2), (16, 4), (9, 2), (7, 3)])
def test_every_node_meets_its_number_of_new_partners_in_rounds_of_disjoint_pairs(size, rounds):
    evidence = run(size, {}, "pair", rounds=rounds)
    pairs = [pair for found in pairs_by_round(evidence) for pair in found]
    assert all(len(partners(evidence, node)) >= rounds for node in range(1, size + 1))
    assert len(set(pairs)) == len(pairs) <= size * rounds / 2 + 1
    assert all(len({*itertools.chain(*found)}) == 2 * len(found) for found in pairs_by_round(evidence))
    assert len(pairs_by_round(evidence)) <= rounds + 2


@pytest.mark.parametrize("options", [{"rounds": "all"}, {"rounds": 7}, {"rounds": "all", "older": 4}])
def test_all_rounds_try_every_pair_once_in_the_fewest_rounds(options):
    rounds = pairs_by_round(run(8, {}, "pair", **options))
    assert sorted(itertools.chain(*rounds)) == list(itertools.combinations(range(1, 9), 2))
    assert len(rounds) == 7


def test_odd_rounds_stay_inside_racks_and_even_ones_cross_them():
    rounds = pairs_by_round(run(16, {}, "pair", rack_size=8))
    assert [{(a - 1) // 8 == (b - 1) // 8 for a, b in pairs} for pairs in rounds] == [{True}, {False}]


def test_a_node_that_hangs_is_found_before_it_costs_every_partner_a_timeout():
    evidence = run(12, {2: "hung"}, "pair", rounds="all")
    assert blamed(evidence) == {2: "fail hang"}
    assert len(partners(evidence, 2)) == 3


def test_slow_readings_wait_for_the_planned_rounds():
    trials = trials_of(run(12, {2: "slow"}, "pair", rounds=4))
    assert min(trial.round for trial in trials if trial.purpose == "retest") == 5


@pytest.mark.parametrize(("retests", "most"), [(0, 0), (1, 2), (2, 5)])
def test_a_suspect_gets_at_most_the_square_of_the_jobs_retests_and_one_to_confirm(retests, most):
    # Misses that are all unlike, of a node with one partner at first, leave it in doubt for as long as can be.
    evidence = run(8, {2: [100, 280, 160, 220] * 9}, "pair", FLOOR, retests=retests, rounds=1)
    assert min(1, most) <= sum(trial.suspect == N2 for trial in trials_of(evidence)) <= most


def test_a_suspect_is_retested_in_its_own_rack():
    evidence = run(16, {10: "slow"}, "pair", rack_size=8)
    assert partners(evidence, 10)[-1] > 8


def test_a_node_whose_partner_was_lost_gets_another():
    machines = fleet(8)
    machines.broken[N2] = "lost"
    evidence = machines.run([job(scope="pair")])
    assert all(len(set(partners(evidence, node)) - {2}) >= 2 for node in (1, *range(3, 9)))


def test_a_bad_uplink_is_convicted_by_two_retests():
    evidence = run(16, {"r1": "slow"}, "pair", rack_size=4)
    assert blamed(evidence) == {"r1": "fail limit"}
    assert [trial.purpose for trial in trials_of(evidence)].count("retest") == 2


def test_the_report_says_what_share_of_the_links_was_tried():
    (report,) = View(run(8, {}, "pair", rounds=1)).report.jobs
    assert (report.links_tried, report.links_possible) == (4, 28)

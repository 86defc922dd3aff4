"""Verdicts on networks that are not flat, whether a file declares them or not."""

import itertools
import random
from collections import Counter

import pytest

from benchmarks.simulator import job
from orchestrator.model.cluster import Cluster
from orchestrator.model.plan import Plan
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, fleet
from tests.support.scenarios import (
    SHORT_RETESTS,
    SLOW,
    blamed,
    each,
    findings_of,
    imported,
    name,
    number,
    sick,
    trials_of,
)

BOTH_RULES = pytest.mark.parametrize("accept", [None, FLOOR], ids=["peers", "min"])


def undeclared(machines, *jobs):
    return machines.run(Plan(suite="simulated", jobs=list(jobs)))


def every_two(size):
    return itertools.combinations(range(1, size + 1), 2)


def behind_a_spine(size, rack_size, faults=None):
    machines = sick(size, faults or {}, rack_size=rack_size)
    machines.slow_racks = dict.fromkeys(machines.rack.values(), 0.5)
    return machines


@BOTH_RULES
@pytest.mark.parametrize("behind", list(itertools.combinations(range(1, 7), 2)))
def test_two_of_six_behind_an_undeclared_uplink_are_named_wherever_they_stand(behind, accept):
    machines = fleet(6)
    machines.rack = {node: "in" if number(node) in behind else "out" for node in machines.names}
    machines.slow_racks["in"] = 0.5
    report = View(undeclared(machines, job(scope="pair", accept=accept))).report
    assert {node.verdict for node in report.nodes} == {"pass"}
    assert ([rack.nodes for rack in report.racks], report.links) == ([list(map(name, behind))], [])


@pytest.mark.parametrize("scope", ["pair", "rail"])
@pytest.mark.parametrize(("size", "rack_size"), [(12, 4), (40, 8), (35, 5), (64, 16)])
def test_an_undeclared_rack_with_a_bad_uplink_is_named_whole_beside_a_slow_node(size, rack_size, scope):
    evidence = undeclared(sick(size, {"r1": "slow", size: "slow"}, rack_size=rack_size), job(scope=scope))
    assert blamed(evidence) == {f"gpu[{rack_size + 1:04}-{2 * rack_size:04}]": "fail limit", size: "fail limit"}
    assert max(trial.round for trial in trials_of(evidence)) <= 8


@BOTH_RULES
@pytest.mark.parametrize(("size", "rack_size"), [(4, 2), (8, 4), (15, 5), (64, 8)])
def test_a_slow_spine_is_one_finding_of_the_run_unless_it_is_declared(size, rack_size, accept):
    machines, jobs = behind_a_spine(size, rack_size), [job("rails", "rail", accept), job("fabric", "pair", accept)]
    assert blamed(machines.run(machines.plan(jobs, oversubscription=2))) == {}
    for evidence in (machines.run(jobs), undeclared(machines, *jobs)):
        report = View(evidence).report
        assert (list(blamed(evidence)), len(report.findings), report.verdict) == (["run"], 1, "inconclusive")


@pytest.mark.parametrize("slow", range(1, 16))
def test_a_slow_spine_hides_no_slow_nic(slow):
    machines = behind_a_spine(15, 5, {slow: 175})
    assert blamed(machines.run(machines.plan([job(scope="pair")], oversubscription=2))) == {slow: "fail limit"}
    found = blamed(undeclared(machines, job(scope="pair")))
    assert found.keys() == {slow, "run"}
    assert found[slow] == ("fail limit" if slow % 5 > 1 else "inconclusive limit")


@pytest.mark.parametrize("slow", [(10, 12), (11, 14), (19, 22)])
def test_two_slow_nodes_in_one_undeclared_rack_fail_and_its_uplink_is_not_blamed(slow):
    machines = behind_a_spine(32, 8)
    machines.slow_rails = {(name(node), rail): 0.5 for node in slow for rail in range(2)}
    found = blamed(undeclared(machines, job(scope="rail", rounds=16)))
    assert found == each(slow, "fail limit") | {"run": "inconclusive limit"}


def test_a_node_that_may_have_an_undeclared_rack_to_itself_is_not_blamed_for_the_spine():
    found = blamed(undeclared(behind_a_spine(13, 4), job(scope="pair")))
    assert found == {13: "inconclusive limit", "run": "inconclusive limit"}


def test_oversubscription_does_not_excuse_an_uplink_that_is_slower_still():
    machines = behind_a_spine(16, 4)
    machines.slow_racks["r2"] = 0.25
    assert blamed(machines.run(machines.plan([job(scope="pair")], oversubscription=2))) == {"r2": "fail limit"}


def test_an_uplink_is_judged_by_its_median_pair():
    racks = {"a": (1, 2, 3), "b": (4, 5, 6), "c": (7, 8, 9), "d": (10, 11, 12), "e": (13, 14, 15)}
    speeds = [(pair, SLOW if pair[0] <= 3 < pair[1] and pair != (1, 4) else 350) for pair in every_two(15)]
    assert blamed(imported(speeds, racks)) == {"a": "fail limit"}


def test_a_few_fast_pairs_between_two_racks_single_out_neither():
    speeds = [(p, SLOW if p[0] <= 5 < p[1] and p not in ((1, 6), (2, 7), (3, 8)) else 350) for p in every_two(10)]
    assert blamed(imported(speeds, {"a": range(1, 6), "b": range(6, 11)})) == {"run": "inconclusive limit"}


def test_the_uplink_of_a_switch_above_racks_is_named_and_not_its_racks():
    machines = fleet(24, rack_size=8)
    machines.slow_racks["r1"] = 0.5
    leaves = {f"leaf{n}": {"nodes": machines.names[4 * n : 4 * n + 4]} for n in range(6)}
    pods = {f"pod{n}": {"switches": [f"leaf{2 * n}", f"leaf{2 * n + 1}"]} for n in range(3)}
    cluster = Cluster(topology={"switches": leaves | pods | {"core": {"switches": list(pods)}}})
    for rounds in (2, 6, "all"):
        evidence = machines.run(Plan(suite="simulated", jobs=[job(scope="pair", rounds=rounds)], cluster=cluster))
        assert blamed(evidence) == {"pod1": "fail limit"}


@pytest.mark.parametrize(("place", "device"), [("{}", None), ("{}:1", 1)])
def test_a_bad_leaf_or_one_rail_of_it_is_named_and_its_nodes_are_inconclusive(place, device):
    machines = sick(16, {place.format(node): "slow" for node in range(5, 9)}, rack_size=4)
    evidence = machines.run([job(scope="rail")])
    assert blamed(evidence) == {"r1": "fail limit"} | each(range(5, 9), "inconclusive limit")
    assert [rack.device for rack in View(evidence).report.racks] == [device]
    assert "in the switch of r1" in findings_of(evidence, 5)[0].message


def test_four_neighbours_that_miss_alike_are_named_as_a_group_and_three_fail():
    evidence = undeclared(sick(16, each(range(5, 9), "slow")), job(scope="pair"))
    assert blamed(evidence) == each(range(5, 9), "inconclusive limit") | {"gpu[0005-0008]": "fail limit"}
    assert blamed(undeclared(sick(16, each((5, 6, 7), "slow")), job(scope="pair"))) == each((5, 6, 7), "fail limit")


def test_neighbours_that_miss_by_different_amounts_fail_each_for_itself():
    evidence = undeclared(sick(16, {5: 100, 6: 280, 7: 160, 8: 220}), job(scope="pair", rounds=6))
    assert blamed(evidence) == each(range(5, 9), "fail limit")


def test_a_rail_that_is_slower_on_every_node_is_held_to_itself():
    machines = fleet(8, gpus=4)
    machines.slow_rails = {(node, 3): 0.5 for node in machines.names} | {(name(2), 3): 0.3}
    evidence = machines.run([job(scope="rail")])
    assert blamed(evidence) == {2: "fail limit", "run": "warning slow_rail"}
    assert [finding.device for finding in View(evidence).report.findings] == [3]


def test_flows_that_collide_are_one_finding_with_their_rate_and_hide_no_bad_link():
    machines, dice = fleet(48, gpus=4), random.Random(1)
    machines.slow_links[name(1), name(2)] = 0.5
    machines.override = lambda t, slot: {"metrics": {"speed": 175}} if dice.random() < 0.03 else None
    evidence = machines.run([job(scope="rail", rounds=6)])
    assert blamed(evidence) == {(1, 2): "fail limit", "run": "inconclusive congestion"}
    assert 4 < float(View(evidence).report.findings[0].message.partition("%")[0]) < 8


def test_a_link_is_held_to_the_rate_of_collisions_at_its_own_distance():
    machines, dice, tries = fleet(48, rack_size=8), random.Random(1), Counter()

    def collide(trial, slot):
        """A third of the pairs across racks collide once, and the first of them ten times in a row."""
        if len({machines.rack[node] for node in trial.nodes}) == 1:
            return None
        if trial.nodes not in unlucky:
            unlucky[trial.nodes] = (dice.random() < 1 / 3) if unlucky else 10
        tries[trial.nodes, slot] += 1
        return {"metrics": {"speed": 1}} if tries[trial.nodes, slot] <= unlucky[trial.nodes] else None

    unlucky, machines.override = {}, collide
    assert blamed(machines.run([job(scope="pair", rounds=4)])) == {"run": "inconclusive congestion"}


def test_the_report_says_which_switches_and_uplinks_carried_a_trial():
    machines = fleet(8, rack_size=4)
    report = View(machines.run([job("one"), job("near", "pair", rounds=1), job("far", "pair")])).report
    assert [(one.switches, one.uplinks, one.idle_uplinks) for one in report.jobs] == [
        (None, None, None),
        (["r0", "r1"], [], ["r0", "r1"]),
        (["r0", "r1"], ["r0", "r1"], []),
    ]


@pytest.mark.parametrize("rack_size", [5, 9, 20])
def test_groups_follow_the_racks_that_pairs_have_found(rack_size):
    jobs = [job("pairs", "pair", rounds=4), job("groups", "group"), job("all", "cluster", FLOOR)]
    bad_uplink = sick(5 * rack_size, {"r0": "slow"}, rack_size=rack_size)
    assert blamed(undeclared(bad_uplink, *jobs)) == {f"gpu[0001-{rack_size:04}]": "fail limit"}
    assert blamed(undeclared(behind_a_spine(5 * rack_size, rack_size), *jobs)) == {"run": "inconclusive limit"}


def test_a_ring_through_an_undeclared_bad_uplink_names_the_rack_and_not_two_links():
    evidence = undeclared(sick(24, {"r1": "slow"}, rack_size=8), job(scope="cluster", accept=FLOOR))
    assert blamed(evidence) == {"gpu[0009-0016]": "fail limit"}


def test_an_uplink_is_probed_at_full_length():
    evidence = undeclared(sick(12, {"r1": "slow"}, rack_size=4), job(scope="pair", **SHORT_RETESTS))
    assert blamed(evidence) == {"gpu[0005-0008]": "fail limit"}


def test_a_pair_that_could_not_be_judged_vouches_for_no_uplink():
    assert "fail" not in str(blamed(sick(4, {"r1": "slow"}, rack_size=2, older=3).run([job(scope="rail")])))


@pytest.mark.parametrize(("size", "older"), [(32, 8), (32, 9), (64, 20)])
def test_a_slow_spine_under_mixed_hardware_fails_nothing(size, older):
    machines = fleet(size, rack_size=8, older=older)
    machines.slow_racks = dict.fromkeys(machines.rack.values(), 0.5)
    found = blamed(undeclared(machines, job(scope="pair", rounds=4)))
    assert (found["run"], "fail" in str(found)) == ("inconclusive limit", False)


def test_many_slow_neighbours_do_not_queue_for_one_partner():
    machines = sick(192, {"r1": "slow"} | each(range(145, 193), "slow"), rack_size=8)
    assert max(trial.round for trial in trials_of(undeclared(machines, job(scope="pair")))) <= 8


def test_a_pair_between_racks_that_is_as_fast_as_one_inside_clears_its_nodes():
    machines = sick(9, {6: 140, 7: 140}, rack_size=3)
    evidence = machines.run(machines.plan([job(scope="rail")], oversubscription=2))
    assert blamed(evidence) == each((6, 7), "fail limit")


@pytest.mark.parametrize("oversubscription", [None, 2])
def test_a_node_that_alone_takes_its_group_through_a_slow_spine_is_not_blamed(oversubscription):
    machines = behind_a_spine(20, 7)
    plan = machines.plan([job(scope="group", group=4)], oversubscription=oversubscription)
    found = blamed(machines.run(plan))
    assert "fail" not in str(found)
    assert bool(found) == (oversubscription is None)


def test_a_level_is_not_slow_where_pairs_that_go_further_are_fast():
    machines = sick(20, {"r0": "slow"}, rack_size=7)
    racks = {rack: {"nodes": [n for n in machines.names if machines.rack[n] == rack]} for rack in ("r0", "r1", "r2")}
    above = {"p0": {"switches": ["r0", "r1"]}, "p1": {"switches": ["r2"]}, "core": {"switches": ["p0", "p1"]}}
    plan = Plan(suite="simulated", jobs=[job(scope="pair")], cluster=Cluster(topology={"switches": racks | above}))
    assert blamed(machines.run(plan)) == {"r0": "fail limit"}


def test_a_slow_level_vouches_for_no_uplink_at_another():
    machines = fleet(17, rack_size=5)
    machines.slow_racks = {"r0": 0.3, "r2": 0.3}
    racks = {f"r{n}": {"nodes": machines.names[5 * n : 5 * n + 5]} for n in range(4)}
    above = {"p0": {"switches": ["r0", "r1"]}, "p1": {"switches": ["r2", "r3"]}, "core": {"switches": ["p0", "p1"]}}
    cluster = Cluster(topology={"switches": racks | above}, oversubscription=2)
    view = View(machines.run(Plan(suite="simulated", jobs=[job(scope="pair")], cluster=cluster)))
    assert (view.named("fail"), view.report.links, view.report.verdict) == ([], [], "fail")


def test_slow_pairs_across_an_undeclared_spine_and_one_hiccup_convict_nobody():
    machines, hiccup = behind_a_spine(48, 8), iter([{"metrics": {"speed": SLOW}}])
    machines.slow_nics = dict.fromkeys((name(45), name(48)), 0.5)
    machines.override = lambda trial, slot: next(hiccup, None) if trial.suspect == name(46) else None
    assert 46 not in {
        place for place, what in blamed(undeclared(machines, job(scope="pair", rounds=4))).items() if "fail" in what
    }

"""Slowness that passes, or that comes from what runs beside a trial, is no node's fault."""

import pytest

from benchmarks.simulator import QUIET, job
from benchmarks.worlds import fleet as hardware
from benchmarks.worlds.busy import BusyFleet
from benchmarks.worlds.noise import Gaussian
from benchmarks.worlds.outcome import acceptance
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.model.plan import Plan
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, fleet, not_passed
from tests.support.scenarios import SLOW, blamed, each, forgiven, name, sick, trials_of

SHORT = job("short", params={"duration": 10})
FILLER = job("filler", accept=FLOOR, params={"duration": 100}, repeats=18)
"""Half an hour of other work, so that slowness is confirmed after six minutes."""


@pytest.fixture(autouse=True)
def without_hiccups(monkeypatch):
    monkeypatch.setattr(hardware, "HICCUPS", 0)


def slow_until(seconds):
    machines = fleet(6)

    def result(trial, slot):
        is_slow = trial.job == "short" and slot.node == N2 and machines.clock < seconds
        return {"metrics": {"speed": SLOW}} if is_slow else None

    machines.override = result
    return machines


def busy(size=12, **options):
    return BusyFleet(size, rack_size=4, draws=Gaussian(QUIET), **options)


def of_acceptance(*names):
    return [one for one in acceptance().jobs if one.name in names]


def test_five_slow_minutes_are_forgiven():
    assert forgiven(slow_until(300).run([SHORT, FILLER])) == {2}


def test_a_slow_node_is_confirmed_six_minutes_later_and_runs_other_jobs_meanwhile():
    evidence = slow_until(10**6).run([SHORT, FILLER])
    first, *retests = (one for one in evidence.observations["short"] if one.group == ((N2,), 0))
    meanwhile = [one for one in evidence.observations["filler"] if one.nodes == (N2,) and one.began < 360]
    assert blamed(evidence) == {2: "fail limit"}
    assert [one.began - first.ended >= 360 for one in retests] == [False, True, True]
    assert meanwhile


def test_a_run_that_is_cut_before_the_confirmation_is_inconclusive_and_its_resume_waits_for_it():
    record = []
    slow_until(10**6).run([SHORT, FILLER], record.append)
    cut = next(n for n, event in enumerate(record) if isinstance(event, events.TrialFinished) and event.time > 100)
    evidence = Evidence.replay(record[:cut])
    assert "inconclusive limit" in blamed(evidence)[2]
    assert blamed(slow_until(10**6).finish(Engine(evidence, lambda event: None))) == {2: "fail limit"}


def test_a_confirmation_is_waited_for_when_nothing_else_is_left_to_run():
    machines = slow_until(1900 + 300)
    assert forgiven(machines.run([FILLER, SHORT])) == {2}
    assert machines.clock > 1900 + 300


def test_one_hiccup_in_the_confirmation_does_not_confirm():
    assert forgiven(sick(6, {2: ["slow"] * 3}).run([SHORT, FILLER])) == {2}


def test_a_spell_is_waited_out_although_the_node_had_hiccups_long_before():
    machines, began = fleet(24), []

    def result(trial, slot):
        """Two hiccups in twelve repeats and a retest, and a spell from the first trial that follows them up."""
        if trial.job != "short" or slot != (N2, 0):
            return None
        began.append(machines.clock)
        is_slow = len(began) in (2, 5) or (len(began) > 13 and machines.clock < began[13] + 300)
        return {"metrics": {"speed": SLOW}} if is_slow else None

    machines.override = result
    evidence = machines.run([job("short", params={"duration": 10}, repeats=12), FILLER])
    assert len(began) > 14
    assert forgiven(evidence) == {2}


@pytest.mark.parametrize(
    ("speeds", "trials"), [([400, 400, 400], 3), ([300, 550, 550, 550], 4), ([400, 550, 300, 480], 4)]
)
def test_misses_that_are_unlike_take_more_retests_than_those_that_are_alike(speeds, trials):
    evidence = sick(6, {2: speeds * 3}).run([job(scope="node")])
    assert blamed(evidence) == {2: "fail limit"}
    assert sum(N2 in trial.nodes for trial in trials_of(evidence)) >= trials
    assert (sum(N2 in trial.nodes for trial in trials_of(evidence)) == 3) == (trials == 3)


@pytest.mark.parametrize("declared", [True, False])
def test_a_rack_that_is_slow_only_under_load_is_named_once_a_node_is_good_at_rest(declared):
    machines, jobs = busy(), of_acceptance("gemm-bf16", "gemm-fp8")
    machines.power_caps["r1"] = 0.85
    evidence = machines.run(machines.plan(jobs) if declared else Plan(suite="simulated", jobs=jobs))
    view = View(evidence)
    assert view.named("fail") == []
    assert {(*rack.nodes, rack.device) for rack in view.report.racks} == {(*machines.names[4:8], None)}
    assert "while the others rest" in view.report.racks[0].message
    assert [trial.job for trial in trials_of(evidence) if trial.at_rest] == ["gemm-bf16"]


def test_a_racks_nodes_that_are_slow_at_rest_too_fail():
    machines = busy()
    machines.slow_gpus = {(node, index): 0.85 for node in machines.names[4:8] for index in range(8)}
    view = View(machines.run(of_acceptance("gemm-fp8")))
    assert (view.named("fail"), view.report.racks) == (machines.names[4:8], [])


def test_nothing_else_runs_in_the_rack_during_a_trial_at_rest():
    machines = busy()
    machines.power_caps["r1"] = 0.85
    evidence = machines.run(of_acceptance("gemm-fp8", "memory"))
    every = [one for own in evidence.observations.values() for one in own if one.nodes[0] in machines.names[4:8]]
    at_rest = next(one for one in every if one.trial.at_rest)
    assert {one.trial.id for one in every if one.began < at_rest.ended and one.ended > at_rest.began} == {
        at_rest.trial.id
    }


def test_a_rail_that_misses_its_floor_everywhere_is_named_and_fails_no_node():
    machines = busy()
    machines.slow_rails = {(node, 3): 0.5 for node in machines.names}
    view = View(machines.run(of_acceptance("rails", "fabric", "nic-loopback", "rack-all-reduce")))
    assert (view.report.verdict, view.named("fail"), view.report.links) == ("fail", [], [])
    assert {(rack.rack, rack.device) for rack in view.report.racks} == {("rail 3", 3)}


def test_a_nic_at_its_limit_leaves_its_links_and_partners_alone():
    machines = fleet(8)
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": 312 if trial.nodes[1] in (name(3), name(5)) else 318}} if N1 in trial.nodes else None
    )
    view = View(machines.run([job(scope="pair", rounds="all")]))
    assert (not_passed(view), view.report.links) == ({}, [])


def test_a_link_is_not_blamed_while_one_of_its_ends_has_no_other_good_pair():
    faults = {(1, 2): "slow", (2, 3): "void", (2, 4): "void"}
    assert blamed(sick(4, faults).run([job(scope="pair", accept=FLOOR, rounds="all")])) == each(
        [2], "inconclusive limit"
    )


def test_a_bad_link_on_a_congested_network_is_confirmed_with_the_network_at_rest():
    machines = busy(16)
    machines.collisions, machines.slow_links[N1, N2] = 0.06, 0.3
    evidence = machines.run(of_acceptance("rails"))
    assert blamed(evidence) == {(1, 2): "fail limit", "run": "inconclusive congestion"}
    assert (N1, N2) in {trial.nodes for trial in trials_of(evidence) if trial.at_rest}


def test_a_bad_rail_is_confirmed_although_hiccups_on_other_rails_have_used_up_its_retests():
    machines, seen = fleet(24), set()
    machines.slow_rails = {(node, 0): 0.5 for node in machines.names}

    def hiccup(trial, slot):
        is_chosen = trial.purpose == "first" and trial.round == 1 and slot.device == 1 and len(seen) < 4
        seen.update([trial.nodes] if is_chosen else [])
        return {"metrics": {"speed": SLOW}} if is_chosen else None

    machines.override = hiccup
    view = View(machines.run([job(scope="rail", accept=FLOOR, rounds=16, retests=2)]))
    assert ([rack.rack for rack in view.report.racks], view.named("fail")) == (["rail 0"], [])


@pytest.mark.parametrize(("is_broken", "named"), [(False, []), (True, ["r1"])])
def test_on_a_congested_network_an_uplink_is_named_only_if_later_jobs_find_it_slow_too(is_broken, named):
    machines = busy(24)
    # The tenants of r1 stay for the first job, and those of r0 come when it is to be confirmed.
    machines.tenants = {"r0": [(1300, 1450)], "r1": [(0, 300)], "r4": [(0, 100)]}
    machines.slow_racks = {"r1": 0.5} if is_broken else {}
    view = View(machines.run([*of_acceptance("rails"), *of_acceptance("burn"), *of_acceptance("fabric")]))
    assert ([finding.kind for finding in view.report.findings], view.report.links) == (["congestion"], [])
    assert sorted({rack.rack for rack in view.report.racks}) == named


def test_a_rack_whose_uplink_was_only_busy_is_still_named_for_its_power():
    machines = busy(24)
    machines.tenants = {"r0": [(1300, 1450)], "r1": [(0, 300)], "r4": [(0, 100)]}
    machines.power_caps["r1"] = 0.85
    view = View(machines.run([*of_acceptance("rails"), *of_acceptance("burn"), *of_acceptance("fabric")]))
    assert {(rack.rack, rack.job) for rack in view.report.racks} == {("r1", "burn")}


def test_of_many_links_that_are_slow_only_under_load_six_are_tried_at_rest():
    machines = fleet(32)
    busy_links = {(name(first), name(first + 2)) for first in range(1, 31) if first % 4 in (1, 2)}
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": SLOW}} if trial.nodes in busy_links and not trial.at_rest else None
    )
    evidence = machines.run([job(scope="pair", rounds="all")])
    assert blamed(evidence) == {"run": "inconclusive congestion"}
    assert sum(trial.at_rest for trial in trials_of(evidence)) == 6

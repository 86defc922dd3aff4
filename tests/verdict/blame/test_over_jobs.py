"""Faults that come and go, and nodes that are a little low in everything."""

from collections import Counter

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from tests.support.fleets import FLOOR, N2, fleet
from tests.support.scenarios import SLOW, blamed, each, findings_of, forgiven, rejudged, run, sick, trials_of

JOBS = [job(f"job{index}") for index in range(6)]


def one_in_three():
    """In an uneven pattern, which taking turns with partners cannot mistake for one link's."""
    return ["slow", None, None, "slow", None, "slow", None, None, None, "slow", None, None, None] * 30


def slow_at_first(size):
    """One GPU is slow in the first trial of each job, and in no other."""
    machines = fleet(size)
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": SLOW}} if slot == (N2, 1) and trial.purpose == "first" else None
    )
    return machines


def test_one_hiccup_costs_one_retest():
    evidence = sick(8, {"2:1": ["slow"]}).run(JOBS)
    assert (forgiven(evidence), len(trials_of(evidence))) == ({2}, 8 * 6 + 1)


def test_a_gpu_that_is_slow_once_in_each_job_fails_by_device():
    evidence = slow_at_first(8).run(JOBS)
    (finding, *_) = findings_of(evidence, 2)
    assert (list(blamed(evidence)), finding.severity, finding.device) == ([2], "fail", 1)
    assert "slow in 6 of its 12 trials" in finding.message


@pytest.mark.parametrize(("place", "scope"), [("2:1", "device"), (2, "node"), ("2:1", "rail"), (2, "pair")])
@pytest.mark.parametrize("size", [5, 32])
def test_further_trials_convict_a_part_that_is_slow_in_one_trial_of_three_and_spare_its_partners(place, scope, size):
    found = blamed(sick(size, {place: one_in_three()}).run([job("one", scope), job("two", scope), job("three", scope)]))
    assert found.pop(2).startswith("fail limit")
    assert found == {}


def test_several_nics_that_are_slow_at_times_are_not_taken_for_congestion_in_a_later_job():
    nodes = {3, 9, 14, 20, 27, 33, 38, 44}
    machines = sick(48, {f"{node}:1": [None] * (node % 4) + ["slow", None, None, None] * 99 for node in nodes})
    assert blamed(machines.run([job("rails", "rail", rounds=16), job("fabric", "pair", rounds=4)])).keys() == nodes


@pytest.mark.parametrize("start", range(4))
def test_a_nic_that_is_slow_at_times_is_tried_with_other_partners_and_not_again_and_again_with_one(start):
    script = ([SLOW, SLOW - 20, None, None, None, None, None, None] * 40)[start:]
    evidence = sick(24, {"2:1": script}).run([job("rails", "rail", rounds=16)])
    assert blamed(evidence).keys() == {2}
    assert max(Counter(trial.nodes for trial in trials_of(evidence) if not trial.suspect).values()) <= 6


def test_a_spell_in_one_job_counts_against_a_nic_that_goes_on_being_slow_at_times():
    script = ["slow"] * 3 + [None] * 16 + one_in_three()
    jobs = [job("filler", params={"duration": 1800}), job("rails", "rail", rounds=16), job("fabric", "pair", rounds=4)]
    assert blamed(sick(24, {"2:1": [None, *script]}).run(jobs)).keys() == {2}


def test_further_trials_clear_two_hiccups_and_are_run_in_the_shorter_job():
    jobs = [job("long", params={"duration": 300}), job("short", params={"duration": 10})]
    evidence = slow_at_first(8).run(jobs)
    assert forgiven(evidence) == {2}
    assert {trial.job for trial in trials_of(evidence) if trial.suspect} == {"short"}


def test_three_hiccups_are_forgiven_only_after_many_good_trials():
    evidence = slow_at_first(32).run(JOBS[:3])
    assert forgiven(evidence) == {2}
    assert sum(trial.suspect == N2 for trial in trials_of(evidence)) > 24


def test_hiccups_of_different_gpus_do_not_add_up():
    evidence = sick(8, {"2:0": ["slow"], "2:1": [None, None, "slow"]}).run(JOBS)
    assert not any(trial.suspect for trial in trials_of(evidence))


def test_a_finished_run_that_lacks_the_further_trials_keeps_its_pass_with_a_warning():
    record = []
    slow_at_first(32).run(JOBS[:3], record.append)
    further = {e.trial.id for e in record if isinstance(e, events.TrialStarted) and e.trial.suspect}
    kept = [e for e in record if not hasattr(e, "trial") or getattr(e.trial, "id", e.trial) not in further]
    assert further
    assert blamed(Evidence.replay(kept)) == {2: "warning limit"}


@pytest.mark.parametrize(("speed", "jobs", "warned"), [(644, 4, True), (644, 3, False), (679, 6, False)])
def test_a_node_that_is_a_little_low_in_everything_gets_a_warning(speed, jobs, warned):
    assert blamed(sick(8, {2: speed}).run(JOBS[:jobs])) == each([2] * warned, "warning low_in_everything")


def test_stricter_rules_do_not_turn_a_fault_that_comes_and_goes_into_a_pass():
    evidence = run(6, {2: ["slow", None] * 99}, "device", FLOOR, repeats=6)
    assert blamed(evidence)[2].startswith("fail limit")
    assert blamed(rejudged(evidence, {"min": 310}))[2].startswith("fail limit")

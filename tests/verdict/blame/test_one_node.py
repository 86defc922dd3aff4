import itertools

import pytest

from benchmarks.simulator import job
from orchestrator.model.job import Metric, Rule
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from tests.support.fleets import FLOOR, N1, N2, N4, fleet, judged, not_passed, scripted
from tests.support.scenarios import (
    SHORT_RETESTS,
    TIMED_RANKS,
    blamed,
    each,
    findings_of,
    forgiven,
    name,
    run,
    sick,
    trials_of,
    verdicts,
)


def test_a_slow_gpu_is_named_after_retests_that_load_its_whole_node():
    machines = fleet()
    machines.slow_gpus[N2, 1] = 0.7
    view = judged(machines)
    (finding,) = view.nodes[N2].findings
    assert not_passed(view) == {N2: "fail"}
    assert (finding.device, finding.uuid, finding.value, finding.limit) == (1, f"GPU-{N2}-1", pytest.approx(490), 630)
    # The retest that could convict starts new processes.
    retests = [(t.nodes, t.device, t.fresh) for trials in machines.trials[1:] for t in trials]
    assert retests == [((N2,), None, False), ((N2,), None, True)]
    assert [m.attempt for m in view.report.measurements if m.nodes == [N2] and m.device == 1] == [1, 2, 3]


@pytest.mark.parametrize(
    ("outcomes", "verdict", "is_forgiven"),
    [
        ((400,), "pass", True),
        ((400, 400), "pass", True),
        ((400, 400, 400), "fail", False),
        ((400, "void", 400, "void", 400), "fail", False),
        ((400, 400, "void", "void", "void"), "inconclusive", False),
        (("died",), "inconclusive", False),
        (("died", "hung"), "fail", False),
        (("wrong",), "fail", False),
        (("oom", "oom"), "fail", False),
        (("setup",), "inconclusive", False),
        (("busy",), "inconclusive", False),
        (("void", "void"), "pass", False),
        (("void",) * 9, "inconclusive", False),
    ],
)
def test_what_a_run_of_outcomes_comes_to(outcomes, verdict, is_forgiven):
    evidence = scripted(fleet(), N2, *outcomes).run([job()])
    view = View(evidence)
    assert not_passed(view) == ({} if verdict == "pass" else {N2: verdict})
    assert (view.nodes[N2].warnings, bool(judge(evidence).nodes[N2].forgiven)) == ([], is_forgiven)


@pytest.mark.parametrize(
    ("rounds", "verdict", "blamed"),
    [
        ([{0: 400}, {1: 400}, {}], "pass", None),
        ([{0: 400}, {0: 400}, {}], "pass", None),
        ([{0: 400}, {1: 400}, {2: 400}], "pass", None),
        ([{0: 500}, {0: 500}, {0: 500, 1: 300}, {0: 500}], "fail", (0, 500)),
    ],
)
def test_one_gpus_hiccup_does_not_confirm_anothers(rounds, verdict, blamed):
    machines = fleet(gpus=3)
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": dict(enumerate(rounds, 1)).get(trial.round, {}).get(slot.device, 700)}}
        if slot.node == N2
        else None
    )
    node = judged(machines, job(scope="node")).nodes[N2]
    assert node.verdict == verdict
    assert next(((finding.device, finding.value) for finding in node.findings), None) == blamed


def test_a_shortened_retest_convicts_but_only_a_full_one_clears():
    short = job(params={"duration": 600}, retest_duration=60)
    machines = scripted(fleet(), N2, 400)
    assert not_passed(judged(machines, short)) == {}
    assert [trials[0].params for trials in machines.trials[1:]] == [{"duration": 60}, {}]
    assert not_passed(judged(scripted(fleet(), N2, 400, 400, 400), short)) == {N2: "fail"}


def test_without_retests_a_slow_reading_neither_passes_nor_fails():
    assert not_passed(judged(scripted(fleet(), N2, 400), job(retests=0))) == {N2: "inconclusive"}


def test_running_out_of_memory_names_the_size_and_the_suite_goes_on():
    view = judged(
        scripted(fleet(1), N1, "oom", "oom"),
        job("big", "node", FLOOR, params={"model": "gpt-135m", "batch_size": 999}),
        job("next", "node", FLOOR),
    )
    assert view.nodes[N1].jobs == {"big": "inconclusive", "next": "pass"}
    assert "model gpt-135m, batch_size 999" in view.nodes[N1].findings[0].message


@pytest.mark.parametrize(
    ("suspect", "reference", "verdict"),
    [
        ([300], [310], "pass"),
        ([1000], [1400], "fail"),
        ([600], [700, 640, 690], "fail"),
        ([600], [700, 620, 690], "inconclusive"),
        ([300], [700, 400, 690], "fail"),
        ([600] * 6 + [700] * 3, [700, 500, 690], "pass"),
    ],
)
def test_on_a_shared_cpu_the_suspect_is_judged_by_turns_with_a_reference(suspect, reference, verdict):
    machines, turns = fleet(4, gpus=1), {"retest": itertools.cycle(suspect), "reference": itertools.cycle(reference)}

    def override(trial, slot):
        return {"metrics": {"speed": next(turns[trial.purpose]) if trial.series else 400 if slot.node == N2 else 700}}

    machines.override = override
    nodes = [node.model_copy(update={"boot_id": "one"}) for node in machines.nodes()]
    node = judged(machines, job(scope="node"), nodes=nodes, device="cpu").nodes[N2]
    assert [(trial.purpose, trial.alone) for [trial] in machines.trials[1:7]] == [
        ("retest", True),
        ("reference", True),
    ] * 3
    assert node.verdict == verdict
    assert verdict != "inconclusive" or "other load on the machine spoiled the retests" in node.findings[0].message


def test_a_gpu_that_cannot_do_the_job_does_not_excuse_its_node_unless_all_are_such():
    view = View(run(4, {1: "not_applicable", "2:1": "not_applicable"}, "device"))
    assert [node.jobs["job"] for node in view.report.nodes] == ["not_applicable", "inconclusive", "pass", "pass"]


def test_one_wrong_result_fails_a_node_and_needs_no_retest():
    evidence = run(4, {2: ["wrong"]}, "node")
    assert blamed(evidence) == {2: "fail wrong"}
    assert len(trials_of(evidence)) == 4


def test_a_wrong_result_in_a_retest_is_what_the_node_fails_for():
    assert verdicts(4, {2: ["died", "wrong"]}, "node") == {2: "fail wrong"}


def test_a_lone_node_fails_neither_for_crashing_nor_for_running_out_of_memory():
    assert verdicts(1, {1: "died"}, "node", FLOOR) == {1: "inconclusive crash"}
    assert verdicts(1, {1: "oom"}, "node", FLOOR) == {1: "inconclusive oom"}


def test_running_out_of_memory_is_held_only_against_like_hardware():
    assert verdicts(6, each((5, 6), "oom"), "node", FLOOR, older=2) == each((5, 6), "inconclusive oom")


@pytest.mark.parametrize(("status", "kind"), [("setup", "setup"), ("busy", "busy"), ("void", "not_run")])
def test_a_trial_that_gives_no_evidence_says_why(status, kind):
    (finding,) = findings_of(run(4, {2: status}, "node"), 2)
    assert (finding.severity, finding.kind) == ("inconclusive", kind)
    assert "planted" in finding.message


def test_a_trial_without_evidence_that_is_made_good_leaves_no_trace():
    assert verdicts(4, {2: ["void"]}, "node") == {}


def test_a_retest_that_cannot_run_ends_the_retests():
    assert verdicts(4, {2: ["slow", "busy", "slow", "slow"]}, "node") == {2: "inconclusive limit"}


@pytest.mark.parametrize("retests", [1, 2])
def test_a_fault_that_shows_only_late_is_convicted_by_a_full_retest(retests):
    assert verdicts(4, {2: ["slow", None, "slow", "slow"]}, "node", retests=retests, **SHORT_RETESTS) == {
        2: "fail limit"
    }


@pytest.mark.parametrize("script", [["slow", None, "slow"], ["slow", "slow"]])
def test_two_hiccups_in_a_long_job_are_forgiven(script):
    assert forgiven(run(4, {2: script}, "node", **SHORT_RETESTS)) == {2}


def test_repeats_follow_a_first_trial_that_completed():
    evidence = run(4, {2: "hung"}, "node", repeats=5)
    assert blamed(evidence) == {2: "fail hang"}
    assert [sum(name(n) in trial.nodes for trial in trials_of(evidence)) for n in (1, 2)] == [5, 2]


def test_repeats_that_give_no_evidence_are_made_good_three_times():
    assert sum(N2 in t.nodes for t in trials_of(run(4, {2: [None, *["void"] * 99]}, "node", repeats=5))) == 8


def test_a_retest_duration_that_is_no_shorter_can_clear():
    assert forgiven(run(4, {2: ["slow"]}, "node", params={"duration": 60}, retest_duration=60)) == {2}


def test_slow_readings_in_different_metrics_do_not_confirm_each_other():
    metrics = {"speed": Metric(better="higher"), "other": Metric(better="higher")}
    two_rules = job("job", "node", metrics=metrics).model_copy(update={"accept": dict.fromkeys(metrics, Rule(min=300))})
    good, first, second = ({"metrics": {"speed": a, "other": b}} for a, b in ((700, 700), (1, 700), (700, 1)))
    assert forgiven(sick(1, {1: [first, second, good]}).run([two_rules])) == {1}
    assert forgiven(sick(1, {1: [first, second, first, *[good] * 99]}).run([two_rules])) == {1}


def test_a_node_job_names_a_device_only_if_the_others_are_fine():
    assert [f.device for f in findings_of(run(4, {"2:1": "slow"}, "node"), 2)] == [1]
    assert [f.device for f in findings_of(run(4, {2: "slow"}, "node"), 2)] == [None]


def test_where_ranks_wait_for_each_other_any_slow_rank_confirms_and_none_is_named():
    evidence = run(4, {"2:0": ["slow", None, "slow"], "2:1": [None, "slow"]}, "node", metrics=TIMED_RANKS)
    assert [(f.severity, f.device) for f in findings_of(evidence, 2)] == [("fail", None)]


def test_a_crash_names_the_device_that_it_began_on():
    assert [(f.kind, f.device) for f in findings_of(run(4, {"2:1": "died"}, "node"), 2)] == [("crash", 1)]


def test_a_suspect_that_is_lost_gets_no_retest():
    machines = sick(4, {2: "slow"})
    machines.override = lambda trial, slot, planted=machines.override: (
        machines.broken.update({N2: "lost"} if trial.job == "first" and slot.node == N4 else {}) or planted(trial, slot)
    )
    evidence = machines.run([job("first", "node", repeats=2)])
    assert blamed(evidence)[2] == "fail lost, inconclusive limit"
    assert {trial.purpose for trial in trials_of(evidence)} == {"first"}


def on_shared_cores(faults, accept=None, size=4, **options):
    return run(size, faults, "node", accept, gpus=1, on_cpu=True, **options)


def test_on_cpus_only_the_slow_rank_runs_again_and_only_its_first_turn_starts_afresh():
    retests = trials_of(run(4, {"2:1": "slow"}, "device", on_cpu=True, retests=1))[4:]
    assert [(t.nodes, t.device) for t in retests] == [((N2,), 1), ((N1,), 0)] * 3
    assert [t.fresh for t in retests] == [True, *[False] * 5]


def test_on_cpus_a_crash_is_retested_without_a_reference():
    assert [t.purpose for t in trials_of(on_shared_cores({2: "died"}))[4:]] == ["retest"]


def test_on_cpus_a_reference_is_never_a_suspect():
    assert blamed(on_shared_cores({1: "slow", 2: "slow"}, size=8)) == each(2, "fail limit")


def test_on_cpus_a_reference_that_crashes_answers_for_it_and_clears_nobody():
    assert blamed(on_shared_cores({1: [None, "died", "died", "died"], 2: "slow"})) == {1: "fail crash", 2: "fail limit"}


def test_on_cpus_a_crash_in_one_turn_is_not_forgiven_by_the_others():
    assert blamed(on_shared_cores({2: ["slow", "died"]})) == {2: "inconclusive crash"}


def test_on_cpus_a_retest_that_lacks_turns_convicts_nobody():
    assert blamed(on_shared_cores({2: ["slow", *["slow", "void", "void"] * 3]})) == {2: "inconclusive limit"}


def test_on_cpus_a_retest_that_cannot_run_ends_the_retests():
    assert blamed(on_shared_cores({2: ["slow", *["busy"] * 3, *["slow"] * 9]})) == {2: "inconclusive limit"}


def test_on_cpus_a_floor_that_the_reference_misses_too_convicts_nobody():
    busy = {1: [None, *[250] * 9], 2: 100}
    assert blamed(on_shared_cores(busy, FLOOR)) == {2: "inconclusive limit"}
    assert blamed(on_shared_cores({2: 100}, FLOOR)) == {2: "fail limit"}


def test_on_cpus_the_slow_side_of_a_suspect_median_is_settled_against_a_fast_node():
    assert blamed(on_shared_cores(each(5, [500]), size=8)) == {}
    assert not_passed(View(on_shared_cores(each(5, 500), size=8))) == each(map(name, range(1, 6)), "inconclusive")
    assert blamed(on_shared_cores(each(5, [500]), size=8, retests=0)) == each(5, "inconclusive suspect_median")


def test_a_fault_that_begins_in_the_last_repeat_is_followed_up():
    assert verdicts(6, {2: [None] * 2 + ["slow"] * 99}, "node", FLOOR, repeats=3)[2].startswith("fail limit")


@pytest.mark.parametrize(("status", "kind"), [("setup", "setup"), ("void", "not_run")])
def test_one_good_reading_does_not_stand_for_repeats_that_could_not_run(status, kind):
    assert verdicts(6, {2: [None] + [status] * 99}, "node", FLOOR, repeats=10) == {2: f"inconclusive {kind}"}


def test_a_hiccup_among_repeats_is_cleared_by_the_other_repeats():
    evidence = run(6, {2: [None, "slow"]}, "node", FLOOR, repeats=8)
    assert (forgiven(evidence), len(trials_of(evidence))) == ({2}, 6 * 8)

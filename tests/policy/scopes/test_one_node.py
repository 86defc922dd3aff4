import itertools

import pytest

from benchmarks.simulator import job
from tests.support.fleets import FLOOR, N1, N2, fleet, judged, not_passed, scripted


def test_a_slow_gpu_is_named_after_retests_that_load_its_whole_node():
    machines = fleet()
    machines.slow_gpus[N2, 1] = 0.7
    view = judged(machines)
    (finding,) = view.nodes[N2].findings
    assert not_passed(view) == {N2: "fail"}
    assert (finding.device, finding.uuid, finding.value, finding.limit) == (1, f"GPU-{N2}-1", pytest.approx(490), 630)
    assert [[(t.nodes, t.device, t.fresh) for t in trials] for trials in machines.trials[1:]] == [
        [((N2,), None, True)]
    ] * 2
    assert [m.attempt for m in view.report.measurements if m.nodes == [N2] and m.device == 1] == [1, 2, 3]


@pytest.mark.parametrize(
    ("outcomes", "verdict", "warned"),
    [
        ((400,), "pass", True),
        ((400, 400), "inconclusive", False),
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
def test_what_a_run_of_outcomes_comes_to(outcomes, verdict, warned):
    view = judged(scripted(fleet(), N2, *outcomes))
    assert not_passed(view) == ({} if verdict == "pass" else {N2: verdict})
    assert bool(view.nodes[N2].warnings) == warned


@pytest.mark.parametrize(
    ("rounds", "verdict", "blamed"),
    [
        ([{0: 400}, {1: 400}, {}], "pass", None),
        ([{0: 400}, {0: 400}, {}], "inconclusive", (0, 400)),
        ([{0: 400}, {1: 400}, {2: 400}], "inconclusive", (2, 400)),
        ([{0: 500}, {0: 500}, {0: 500, 1: 300}], "fail", (0, 500)),
    ],
)
def test_one_gpus_hiccup_does_not_confirm_anothers(rounds, verdict, blamed):
    machines = fleet(gpus=3)
    machines.override = lambda trial, slot: (
        {"metrics": {"speed": rounds[trial.round - 1].get(slot.device, 700)}} if slot.node == N2 else None
    )
    node = judged(machines, job(scope="node")).nodes[N2]
    assert node.verdict == verdict
    assert next(((finding.device, finding.value) for finding in node.findings), None) == blamed


def test_a_shortened_retest_convicts_but_never_clears():
    short = job(params={"duration": 600}, retest_duration=60)
    machines = scripted(fleet(), N2, 400)
    assert not_passed(judged(machines, short)) == {N2: "inconclusive"}
    assert machines.trials[1][0].params == {"duration": 60}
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
    assert [(trial.purpose, trial.alone) for trial in machines.trials[1]] == [("retest", True), ("reference", True)] * 3
    assert node.verdict == verdict
    assert verdict != "inconclusive" or "other load drowned the retests" in node.findings[0].message

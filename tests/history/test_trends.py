import random

import pytest

from benchmarks.history import findings, nightly
from benchmarks.simulator import Fleet, job
from benchmarks.worlds.fleet import PhysicalFleet
from orchestrator.history import drift
from orchestrator.history.digest import digest_of
from orchestrator.history.trends import History
from orchestrator.report.history import report_of
from tests.support.fleets import FLOOR, N2, N3, fleet
from tests.support.runs import ran, retested, with_gpu
from tests.support.scenarios import each, number, sick


def reported(runs):
    return report_of(History([digest_of(run) for run in runs]))


def flagged(runs):
    return {number(node.name): [(f.kind, f.device) for f in node.findings] for node in reported(runs).flagged}


def test_a_gpu_that_loses_a_little_each_night_is_named_alone():
    machines = PhysicalFleet(16, rack_size=8)
    assert findings(machines, nightly(machines, "quick"), 7, [N3]) == {N3: {"drift"}}


def test_a_healthy_noisy_fleet_has_no_finding():
    machines = Fleet(32, gpus=4)
    assert flagged(ran(machines, [job(), job("rails", "rail")]) for _ in range(12)) == {}


def test_hiccups_and_heavy_tails_are_rarely_a_drift():
    dice = random.Random(0)

    def reading():
        return dice.gauss(0, 0.03 if dice.random() < 0.05 else 0.01) - dice.uniform(0.1, 0.7) * (dice.random() < 0.02)

    series = {part: [(run, reading()) for run in range(7)] for part in range(20_000)}
    assert sum(is_a_drift for _, _, is_a_drift in drift.trends(series)) == 0


def losing(nights, loss=0.015, place="2:1"):
    return [sick(4, {place: 700 * (1 - loss * night)}) for night in range(nights)]


def test_what_the_whole_fleet_loses_or_a_gpu_gains_is_no_drift():
    assert flagged(ran(sick(4, each(4, 700 - 20 * night)), [job()]) for night in range(7)) == {}
    assert flagged(ran(machines, [job()]) for machines in losing(7, -0.01)) == {}
    assert flagged(ran(machines, [job()]) for machines in losing(3, 0.04)) == {}


def test_a_late_drift_shows_in_a_long_history_and_other_work_is_another_series():
    assert flagged(ran(m, [job()]) for m in (*losing(23, 0), *losing(7))) == {2: [("drift", 1)]}
    assert flagged(ran(m, [job(params={"size": n})]) for n, m in enumerate(losing(7))) == {}


def test_a_drift_follows_the_gpu_and_leaves_with_it():
    runs = [ran(machines, [job()]) for machines in losing(7)]
    assert reported(runs).flagged[0].findings[0].serial == f"S{N2}1"
    new = with_gpu(fleet(4), 2, 1, "GPU-new")
    assert flagged([*runs, ran(fleet(4), [job()], found=new)]) == {}
    new[2] = new[2].model_copy(update={"devices": [new[2].devices[0], fleet(4).nodes()[1].devices[1]]})
    assert flagged([*runs, ran(sick(4, {"3:1": 700 * 0.895}), [job(accept=FLOOR)], found=new)]) == {3: [("drift", 1)]}


def test_a_drifting_nic_does_not_name_its_partners():
    nights = (sick(8, {"2:1": 350 * (1 - 0.015 * night)}) for night in range(7))
    assert flagged(ran(machines, [job("rails", "rail")]) for machines in nights) == {2: [("drift", 1)]}


@pytest.mark.parametrize("fault", ["slow", ["slow"], ["error"]], ids=str)
def test_a_node_that_fails_or_is_forgiven_again_and_again_is_named(fault):
    def nights(*bad):
        return [
            ran(sick(4, dict.fromkeys((2, 3), fault) if n in bad else {}), [job(accept=FLOOR, scope="node")])
            for n in range(7)
        ]

    assert {node: [kind for kind, _ in own] for node, own in flagged(nights(1, 3, 6)).items()} == each(
        (2, 3), ["repeat_offender"]
    )
    assert flagged(nights(1, 3)) == {}


def test_a_failure_with_its_retest_and_a_typo_of_every_night_name_nobody():
    first = ran(sick(4, {2: "slow"}), [job()])
    assert flagged([first, retested(sick(4, {2: "slow"}), first), ran(fleet(4), [job()])]) == {}
    assert flagged(ran(fleet(4), [job(accept={"min": 9000})]) for _ in range(5)) == {}


def test_one_wider_run_and_retests_hide_no_drift_and_make_no_offender():
    assert flagged([ran(fleet(16), [job()]), *(ran(m, [job()]) for m in losing(7))]) == {2: [("drift", 1)]}
    first = ran(sick(4, {2: "slow"}), [job()])
    assert flagged([first, *(retested(sick(4, {2: "slow"}), first) for _ in range(3))]) == {}


def test_a_fleet_that_changes_is_noted_and_blames_no_node_that_stays_the_same():
    assert flagged(ran(sick(8, each(6, 700 + 10 * night)), [job(accept=FLOOR)]) for night in range(7)) == {}
    report = reported(ran(sick(4, each(4, 700 - 10 * night)), [job()]) for night in range(7))
    assert report.notes == ["the whole fleet got worse in gemm speed, from 700 to 640"]

"""The accuracy benchmark's worlds: that they behave as hardware does, and that the verdicts in them are right."""

import random

import pytest

from benchmarks import accuracy
from benchmarks.simulator import QUIET
from benchmarks.worlds import fleet as hardware
from benchmarks.worlds import targets, two_jobs, workloads
from benchmarks.worlds.busy import BusyFleet
from benchmarks.worlds.catalogue import WORLDS
from benchmarks.worlds.figures import GB200
from benchmarks.worlds.noise import Gaussian, noise_from
from benchmarks.worlds.outcome import Tally, acceptance
from orchestrator.model.events import Slot, Trial

SMALL = 3, 4
"""Racks, and nodes in each."""
SEEDS = 0, 1, 3, 7, 8
RAILS = range(8)


@pytest.mark.parametrize("name", [name for name in WORLDS if name not in ("flat", "slow-fabric")])
def test_small_fleets_of_each_world_get_the_right_verdicts(name):
    world, tally = WORLDS[name], Tally()
    for seed in SEEDS:
        tally.add(world.tally(seed, Gaussian(), SMALL))
    wanted = (*world.targets, targets.NONE_FAILS)
    assert [target.measured(tally) for target in wanted if not target.is_met(tally)] == []


def test_a_fabric_that_is_slow_everywhere_passes_no_node():
    assert targets.STEADY_PASS.is_met(WORLDS["slow-fabric"].tally(0, Gaussian(), SMALL))


def test_steady_faults_on_an_even_network_fail_and_nothing_else_does():
    tally = Tally()
    for seed in (0, 2):
        tally.add(WORLDS["flat"].tally(seed, Gaussian()))
    assert targets.FAULTS_FAIL.is_met(tally)
    assert targets.NONE_FAILS.is_met(tally)


def test_a_small_run_of_the_accuracy_benchmark_meets_its_targets():
    tallies = two_jobs.measure({16: 20, 33: 15, 127: 2})
    ours = tallies[two_jobs.OURS]
    assert ours["healthy", "fail"] == ours["steady", "pass"] == 0
    assert ours["steady", "fail"] > 40
    assert 2 < ours["most rounds"] <= targets.MOST_ROUNDS
    assert tallies["one pass against the mean"]["healthy", "fail"] > 0


@pytest.mark.parametrize(("target", "status", "word"), [(targets.FAULTS_FAIL, 0, "yes"), (targets.RUNS_PASS, 1, "NO")])
def test_the_exit_status_follows_the_targets(target, status, word, monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(WORLDS, "nvl72-nic", WORLDS["nvl72-nic"]._replace(targets=(target,)))
    monkeypatch.setattr(accuracy, "REAL_FLEETS", tmp_path)
    assert accuracy.main(["--worlds", "nvl72-nic", "--seeds", "0"]) == status
    printed = capsys.readouterr().out
    assert f"{target.what} | {word} |" in printed
    assert "Noise is Gaussian" in printed


def test_a_target_is_not_met_by_counting_nothing():
    assert not targets.STEADY_PASS.is_met(Tally())


def test_noise_is_resampled_from_the_healthy_nodes_of_real_fleets(tmp_path):
    def write(name, *rows):
        (tmp_path / name).write_text("\n".join(["nodes,device,job,metric,value,better", *rows]))

    seconds = {"a": 1, "b": 1, "c": 1, "warm": 1.05, "sick": 1.5}
    for job in ("resnet", "pagerank"):
        write(
            f"frontera-{job}.csv", *(f"{node},0,{job},duration,{s},lower" for node, s in seconds.items() for _ in "12")
        )
    jobs = ("x-node-8gpu", "x-pair-1gpu", "x-pair-8gpu")
    write("h100-10-nodes.csv", *(f"a b,,{job},busbw,{value},higher" for job in jobs for value in (40, 40, 44, "")))
    draws, dice = noise_from(tmp_path), random.Random(0)
    assert {round(draws.parts(dice, "compute", 1)[0], 2) for _ in range(99)} == {1, 0.95}
    assert {round(draws.path(dice, "rail"), 2) for _ in range(99)} == {1, 1.1}


@pytest.fixture
def quiet(monkeypatch):
    monkeypatch.setattr(hardware, "HICCUPS", 0)
    return lambda **more: hardware.PhysicalFleet(4, rack_size=2, draws=Gaussian(QUIET), **more)


def test_a_flow_goes_at_the_slowest_part_on_its_path(quiet):
    fleet = quiet()
    a, b, c, d = fleet.names
    healthy = fleet.busbw("send_recv", [a, b], [0], {})
    fleet.spine, fleet.slow_racks["r1"], fleet.slow_leaves["r0", 1], fleet.slow_rails[a, 2] = 0.8, 0.7, 0.6, 0.5
    flows = {(a, b, 0): 1, (c, d, 0): 1, (a, c, 0): 0.7, (a, b, 1): 0.6, (c, d, 1): 1, (a, c, 2): 0.5, (b, c, 2): 0.7}
    shares = {flow: fleet.busbw("send_recv", flow[:2], flow[2:], {}) / healthy for flow in flows}
    assert shares == pytest.approx(flows)
    assert fleet.busbw("all_reduce", [a, b, c, d], RAILS, {}) == pytest.approx(364 * 0.5)


def test_nvlink_hides_a_slow_nic_unless_the_job_switches_it_off(quiet):
    fleet = quiet(gpu=GB200, nvlink_racks=True)
    a, b, c, _ = fleet.names
    fleet.slow_rails[a, 3] = 0.5
    assert fleet.busbw("all_reduce", [a, b], RAILS, {}) == 883
    assert fleet.busbw("all_reduce", [a, b], RAILS, {"NCCL_MNNVL_ENABLE": "0"}) == 191
    assert fleet.busbw("all_reduce", [a, c], RAILS, {}) == 191


def test_flows_through_the_spine_collide_anew_in_each_trial(quiet):
    fleet = quiet()
    a, b, c, _ = fleet.names
    fleet.collisions = 0.06
    assert {fleet.busbw("all_reduce", [a, b], RAILS, {}) for _ in range(99)} == {364}
    slow = sum(fleet.busbw("all_reduce", [a, c], RAILS, {}) < 364 for _ in range(2000))
    assert slow / 2000 == pytest.approx(1 - 0.94**8, abs=0.04)


def test_a_capped_rack_is_slow_only_while_most_of_its_nodes_are_under_load():
    fleet = BusyFleet(4, rack_size=4, draws=Gaussian(QUIET))
    fleet.power_caps["r0"] = 0.85
    trials = [Trial(job="any", nodes=(name,)) for name in fleet.names]
    speeds = []
    for loaded in (2, 3):
        fleet.running = dict(enumerate(trials[:loaded]))
        speeds.append(fleet.tflops(Slot(fleet.names[0], 0)))
    assert speeds == [730, 0.85 * 730]


def test_late_droop_shows_only_in_a_long_trial(quiet):
    fleet = quiet()
    slot = Slot(fleet.names[0], 0)
    fleet.drooping[slot] = 0.6, 900
    short, full = (next(workloads.burn(fleet, [slot], {"duration": s}, {}))["metrics"] for s in (600, 1800))
    assert short == {"tflops": 730, "final_tflops": 730, "droop_pct": 0}
    assert full == pytest.approx({"tflops": 584, "final_tflops": 438, "droop_pct": 40})


def test_a_slow_gpu_slows_its_group_but_only_its_own_compute_time(quiet):
    fleet = quiet()
    params = next(job.params for job in acceptance().jobs if job.name == "ddp")
    slots = [Slot(fleet.names[0], index) for index in RAILS]
    before = [rank["metrics"] for rank in workloads.train(fleet, slots, params, {})]
    fleet.slow_gpus[slots[3]] = 0.5
    ranks = list(zip(before, (rank["metrics"] for rank in workloads.train(fleet, slots, params, {})), strict=True))
    assert [now["compute_time_ms"] / was["compute_time_ms"] for was, now in ranks] == [1, 1, 1, 2, 1, 1, 1, 1]
    assert all(now["mfu_pct"] < 0.6 * was["mfu_pct"] for was, now in ranks)

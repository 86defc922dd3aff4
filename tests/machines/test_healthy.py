"""Each machine of the table passes at its published figures, and not with a network that is 40% slow."""

from dataclasses import replace

import pynvml
import pytest

from orchestrator.verdict.forecast import unjudgeable
from tests.machines.fleet import MachineFleet, gpus, said, verdicts
from tests.machines.parts import link_files
from tests.machines.table import MACHINES

RUNS = [(name, suite) for name, make in MACHINES.items() for suite in make.suites]


@pytest.mark.parametrize(("name", "suite"), RUNS)
def test_it_passes_and_not_with_a_slow_network(name, suite):
    fleet = MachineFleet(MACHINES[name])
    view = fleet.judged(suite)
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)
    assert unjudgeable(view.evidence) == []
    slow = MachineFleet(MACHINES[name]).slow_network(0.6).judged(suite)
    assert (slow.named("fail"), slow.to_drain) == (fleet.names, []), said(slow)


@pytest.mark.parametrize("name", [name for name, make in MACHINES.items() if make.sold])
def test_it_passes_with_its_ports_stated_as_they_were_sold(name):
    view = MachineFleet(MACHINES[name]).judged(**MACHINES[name].sold)
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)


@pytest.mark.parametrize("nodes", [[2], None], ids=["one", "all"])
def test_nvlinks_that_were_still_training_at_the_first_reading_pass(nodes):
    training = gpus(GetNvLinkState=[0] * 18, GetGpuFabricInfoV=(0, 0, pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS))
    view = MachineFleet(MACHINES["DGX H100"]).change(training, nodes, when="first").judged("acceptance")
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)


@pytest.mark.parametrize("nodes", [[2], None], ids=["one", "all"])
@pytest.mark.parametrize("states", [[0] * 12, [1, 0, 0] * 4], ids=["none up", "one peer"])
def test_so_do_those_of_a_board_without_a_switch(nodes, states):
    fleet = MachineFleet(MACHINES["Four A100s"]).change(gpus(GetNvLinkState=states), nodes, when="first")
    view = fleet.judged("acceptance")
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)


def test_one_warning_of_the_run_says_that_a_machine_is_built_narrow():
    report = MachineFleet(MACHINES["AWS p5"]).judged().report
    assert [(one.severity, one.kind) for one in report.findings] == [("warning", "pcie")]
    assert "generation 4 x8" in report.findings[0].message
    assert [node.warnings for node in report.nodes] == [[]] * 3


@pytest.mark.parametrize("name", ["H100s with RoCE", "AWS p5"])
@pytest.mark.parametrize("states", ["nothing", "ports", "rate", "both"])
def test_half_of_a_machine_is_held_to_half_of_the_network_that_was_sold(name, states):
    """As in a pod or a Slurm job, where NVML lists only the GPUs that were granted."""

    def half(parts):
        del parts.gpus[4:]

    make = MACHINES[name]
    stated = (make.sold if states in ("ports", "both") else {}) | {
        "network_gbps": 3200 if states in ("rate", "both") else None
    }
    view = MachineFleet(make).change(half).judged(**stated)
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)
    assert len(MachineFleet(make).change(half).slow_network(0.6).judged(**stated).named("fail")) == 3


def test_a_lone_machine_whose_fabric_was_never_cabled_passes():
    def uncabled(parts):
        for number in range(8):
            parts.take_down(f"mlx5_{number}")

    make = MACHINES["DGX H100"]
    make = replace(make, nics=(make.nics[0], MACHINES["H100s with RoCE"].nics[1]))
    assert MachineFleet(make, 1).change(uncabled).judged().report.verdict == "pass"
    assert MachineFleet(make, 3).change(uncabled).judged().named("pass") == []


def test_a_card_in_a_slot_that_is_built_narrower_is_no_peer_of_the_others_in_host_copies():
    def narrower(parts):
        card = parts.functions[parts.gpus[3]["pci"]]
        card.files |= link_files((4, 8), (4, 16))
        parts.functions[card.parent].files |= link_files((4, 8))
        parts.gpus[3]["GetCurrPcieLinkWidth"] = 8

    for share, verdict in ((0.5, "pass"), (0.25, "fail")):
        fleet = MachineFleet(replace(MACHINES["RTX 4090"], gpus=4), 1).change(narrower)
        fleet.born["pcie"][fleet.names[0]][3] = share
        assert fleet.judged().report.verdict == verdict

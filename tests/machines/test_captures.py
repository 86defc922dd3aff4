"""Real machines' captures, through the real readers to a verdict."""

from dataclasses import replace

import pytest

from benchmarks.worlds.figures import Figures
from orchestrator.verdict.forecast import unjudgeable
from tests.machines import captures
from tests.machines.fleet import MachineFleet, said, verdicts
from tests.machines.makes import GEN3, GEN4, Make, build
from tests.machines.parts import ETHERNET
from tests.machines.table import MACHINES, aws, efa, of

DELL = MACHINES["H100s with RoCE"]
G4DN = replace(MACHINES["T4"], **aws("g4dn.8xlarge"), nics=(efa(1, 100, GEN3),), slot=(3, 8))
LAMBDA = replace(MACHINES["HGX A100"], is_virtual=True, figures=of("NVIDIA A100-SXM4-40GB"))


def in_a_guest(name):
    return replace(MACHINES[name], is_virtual=True, uplink=None)


def dell(ibstat="healthy"):
    parts = captures.from_lspci(DELL, "dell-h100-roce/lspci-vvv.txt")
    return DELL, captures.add_ibstat(parts, f"dell-h100-roce/ibstat-{ibstat}.txt", captures.nics_on_the_bus(parts))


def gb200():
    make = MACHINES["GB200 NVL72"]
    parts = captures.from_lspci(make, "gb200/lspci.txt")
    for number, address in enumerate(captures.nics_on_the_bus(parts)):
        is_ethernet = parts.functions[address].files["class"] == ETHERNET
        parts.add_adapter(f"mlx5_{number}", address, *([200], "Ethernet") if is_ethernet else ([400], "InfiniBand"))
    return make, parts


def azure_a100():
    make = in_a_guest("HGX A100")
    parts = build(replace(make, nics=()))
    addresses = [parts.add(ETHERNET, "15b3:101c", GEN4) for _ in range(9)]
    return make, captures.add_ibstat(parts, "azure-a100/ibstat-one-unreadable.txt", addresses)


def topology(make, name):
    return make, captures.from_nccl_topology(make, name)


CAPTURES = {
    "aws-g4dn-t4": lambda: captures.with_nvidia_smi(
        replace(G4DN, figures=of(G4DN.gpu, pcie=6.2, nic=5.5)), "aws-g4dn-t4"
    ),
    "aws-g6e-l40s": lambda: captures.with_nvidia_smi(
        replace(MACHINES["AWS g6e"], figures=of("NVIDIA L40S", pcie=13.2, nic=10)), "aws-g6e-l40s"
    ),
    "aws-p5-h100": lambda: captures.with_nvidia_smi(MACHINES["AWS p5"], "aws-p5-h100"),
    "aws-p6e-gb200": lambda: captures.with_nvidia_smi(MACHINES["AWS p6e-gb200"], "aws-p6e-gb200"),
    "b200-vm": lambda: captures.with_nvidia_smi(in_a_guest("HGX B200"), "b200-vm"),
    "gb300": lambda: captures.with_nvidia_smi(MACHINES["GB300 NVL72"], "gb300"),
    "lambda-a100-vm": lambda: captures.with_nvidia_smi(LAMBDA, "lambda-a100-vm"),
    "dell-h100-roce": dell,
    "gb200": gb200,
    "azure-a100": azure_a100,
    "azure-ndv4": lambda: topology(in_a_guest("HGX A100"), "azure-ndv4/nccl-topo.xml"),
    "azure-ndv5": lambda: topology(in_a_guest("DGX H100"), "azure-ndv5/nccl-topo.xml"),
    "aws-p4d": lambda: topology(MACHINES["AWS p4d"], "aws-p4d/nccl-topo.xml"),
    "mi300x": lambda: topology(MACHINES["MI300X"], "mi300x/rccl-topo.xml"),
    "mi300x-vm": lambda: topology(MACHINES["MI300X in a guest"], "mi300x-vm/rccl-topo.xml"),
    "b300-cx8-4plane": lambda: (captures.with_sichek(MACHINES["HGX B300"]), None),
    "a100-4gpu-mesh": lambda: (captures.with_measurements(MACHINES["Four A100s"], "a100-4gpu-mesh"), None),
    "gh200-4gpu-mesh": lambda: (captures.with_measurements(MACHINES["Four GH200s"], "gh200-4gpu-mesh"), None),
}


def fleet_of(make, parts):
    return MachineFleet(make, parts=parts)


@pytest.mark.parametrize("name", CAPTURES)
def test_a_healthy_capture_passes_and_not_with_a_slow_network(name):
    make, parts = CAPTURES[name]()
    for suite in make.suites:
        view = fleet_of(make, parts).judged(suite)
        assert (verdicts(view), view.report.verdict) == ({}, "pass"), (suite, said(view))
        slow = fleet_of(make, parts).slow_network(0.6).judged(suite)
        assert verdicts(slow) == dict.fromkeys((1, 2, 3), "fail limit"), suite


@pytest.mark.parametrize(
    ("stated", "verdict"),
    [({}, "inconclusive"), (DELL.sold, "fail"), ({"infiniband": {"active_ports": 8}}, "fail")],
)
def test_the_dells_storage_ports_do_not_stand_in_for_its_two_dead_ones(stated, verdict):
    view = fleet_of(*dell("two-down")).judged(only=["health"], **stated)
    assert verdicts(view) == dict.fromkeys((1, 2, 3), f"{verdict} infiniband")
    assert any("mlx5_11/1" in line and "mlx5_5/1" in line for line in said(view))


def test_an_unreadable_adapter_hides_no_dead_port():
    fleet = fleet_of(*azure_a100()).change(lambda parts: parts.take_down("mlx5_3"), [2])
    assert verdicts(fleet.judged(infiniband={"active_ports": 8})) == {2: "inconclusive infiniband"}


def test_a_dgx_2_is_told_what_to_state_and_then_passes():
    """The capture has no NICs. The figures are the V100's peaks, at the shares that other models reach."""
    figures = Figures(125, 90, None, 700, 12.3, 120, 120, 95 / 16, 100)
    make = Make("Tesla V100-SXM3-32GB", "10de:1db8", figures, gpus=16, card=GEN3, nvlinks=6)
    fleet = fleet_of(make, captures.from_hwloc(make, "dgx-2/hwloc.xml"))
    unknown = fleet.judged()
    lacking = {one.lacking.figure for one in unjudgeable(unknown.evidence)}
    assert lacking == {"bf16", "memory_gb_per_sec", "network_gbps"}
    assert unknown.named("inconclusive") == fleet.names
    v100 = {"names": [make.gpu], "fp16": 125, "memory_gb_per_sec": 900, "nvlink_gb_per_sec": 150, "source": "NVIDIA"}
    assert fleet.judged(gpu_catalogue={"v100": v100}, network_gbps=800).report.verdict == "pass"

"""Faults in the machines of the table, from their sysfs and their library's answers to a verdict on `quick`."""

from dataclasses import replace

import pynvml
import pytest

from tests.machines.fleet import MachineFleet, gpus, said, verdicts
from tests.machines.makes import READY
from tests.machines.parts import link_files
from tests.machines.table import MACHINES

ALL = 1, 2, 3


def down(*names, ports=()):
    return lambda parts: [parts.take_down(name, *ports) for name in names]


def files(changed):
    return lambda parts: parts.files.update(changed)


def logged(*lines):
    """`{gpu}` and `{nic}` stand for the first one's address, and `{slot}` for the port above that GPU."""

    def change(parts):
        nic, gpu = next(iter(parts.adapters.values())), parts.gpus[0]["pci"]
        places = {"gpu": gpu, "xid": gpu[:-2], "nic": nic, "slot": parts.functions[gpu].parent}
        records = (f"3,{n},{n},-;{line.format(**places)}" for n, line in enumerate(lines, 2))
        parts.files["dev/kmsg"] = "\n".join(["6,1,0,-;Linux version 6.8.0", *records])

    return change


def dead_and_unreadable(parts):
    parts.take_down("mlx5_3")
    parts.set_adapter("mlx5_9", {"ports/1/state": None})


def at_generation_1(parts):
    for gpu in parts.gpus:
        parts.functions[gpu["pci"]].files |= link_files((1, 16), (6, 16))
        gpu["GetCurrPcieLinkGeneration"] = 1


def narrow_uplink(parts):
    port = parts.functions[parts.gpus[0]["pci"]].parent
    parts.functions[parts.functions[port].parent].files |= link_files((5, 8), (6, 16))


def not_in_nvml(parts):
    address = parts.gpus.pop()["pci"]
    parts.files |= {f"proc/driver/nvidia/gpus/{address}/information": "Device Minor: \t 7", "dev/nvidia7": ""}


def without_adapters(*names):
    def change(parts):
        for name in names:
            card = parts.functions[parts.adapters.pop(name)]
            card.files = {path: value for path, value in card.files.items() if not path.startswith("infiniband/")}

    return change


def off_the_bus(parts):
    del parts.functions[parts.gpus.pop()["pci"]]
    gpus(xgmi="XUUUDUUU")(parts)


def error(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


HALF_BONDS = files({f"sys/class/net/mlx5_bond_{n}p1/bonding_slave/mii_status": "down" for n in range(8)})
NO_FABRIC = gpus(GetGpuFabricInfoV=(0, 0, pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED))
DEAD_PORTS = "inconclusive infiniband", "inconclusive infiniband unknown_peak"
# The machine, the fault, and the verdicts where one node has it and where all do.
STEADY = {
    "a member of each bond": ("H100s with bonds", HALF_BONDS, "fail infiniband", "fail infiniband"),
    "three of four planes": ("HGX B300", down("roce_r2", ports=(3, 6, 9)), "fail infiniband", "fail infiniband"),
    "ports with storage ports left": ("DGX H100", down("mlx5_0", "mlx5_5"), *DEAD_PORTS),
    "ports with management ports left": ("HGX B200", down("mlx5_0", "mlx5_5"), *DEAD_PORTS),
    "NICs whose adapters are gone": ("DGX H100", without_adapters("mlx5_0", "mlx5_5"), *DEAD_PORTS),
    "half of the adapters": ("DGX H100", without_adapters(*(f"mlx5_{n}" for n in (0, 2, 4, 6))), *DEAD_PORTS),
    "an MI300X off the bus": ("MI300X", off_the_bus, "fail gpu_count nvlink", "fail nvlink"),
    "an MI300X with too many bad pages": (
        "MI300X",
        logged("amdgpu {gpu}: amdgpu: RAS records:130 exceed threshold:128"),
        "fail ecc",
        "fail ecc",
    ),
    "a port, with another unreadable": ("DGX H100", dead_and_unreadable, *DEAD_PORTS),
    "a tray outside the domain": ("GB200 NVL72", NO_FABRIC, "fail nvlink", "inconclusive nvlink"),
    "a GB300 at generation 1": ("GB300 NVL72", at_generation_1, "fail pcie", "fail pcie"),
    "a GB300 whose slot offers generation 1": (
        "GB300 NVL72",
        gpus(GetMaxPcieLinkGeneration=1, GetCurrPcieLinkGeneration=1),
        "fail pcie",
        "fail pcie",
    ),
    "AWS's GB200 at generation 1": ("AWS p6e-gb200", at_generation_1, "fail pcie", "fail pcie"),
    "an MI300X at generation 1": ("MI300X", gpus([3], pcie=(2.5, 16)), "fail pcie", "fail pcie"),
    "an MI300X in a guest at generation 1": ("MI300X in a guest", gpus([3], pcie=(2.5, 16)), "fail pcie", "fail pcie"),
    "an XGMI link": ("MI300X", gpus([3], xgmi="XUUDUUUU"), "fail nvlink", "fail nvlink"),
    "a switch's link under both its ends": ("DGX H100", narrow_uplink, "fail pcie", "fail pcie"),
    "a GPU that NVML lacks": ("DGX H100", not_in_nvml, "fail gpu_count gpu_lost", "fail gpu_lost"),
    "a corrupted infoROM": ("DGX H100", gpus([1], GetRemappedRows=error("CORRUPTED_INFOROM")), *["fail gpu_lost"] * 2),
    "an unknown error": ("DGX H100", gpus([1], GetTotalEccErrors=error("UNKNOWN")), *["inconclusive gpu_lost"] * 2),
    "unrepairable memory": ("GB300 NVL72", gpus([1], GetUnrepairableMemoryFlag=True), *["fail row_remap"] * 2),
    "an NVLink that never trains": ("Four A100s", gpus([1], GetNvLinkState=[0] + [1] * 11), *["fail nvlink"] * 2),
}


@pytest.mark.parametrize("fault", STEADY)
def test_a_fault_does_not_pass_on_one_node_nor_on_all(fault):
    machine, change, alone, everywhere = STEADY[fault]
    view = MachineFleet(MACHINES[machine]).change(change, [2]).judged()
    assert verdicts(view) == {2: alone}, said(view)
    view = MachineFleet(MACHINES[machine]).change(change).judged()
    assert verdicts(view) == dict.fromkeys(ALL, everywhere), said(view)


@pytest.mark.parametrize("fault", [name for name in STEADY if STEADY[name][2] == "inconclusive infiniband"])
def test_dead_ports_fail_where_the_sold_ones_are_stated(fault):
    machine, change, *_ = STEADY[fault]
    view = MachineFleet(MACHINES[machine]).change(change).judged(**MACHINES[machine].sold)
    assert verdicts(view) == dict.fromkeys(ALL, "fail infiniband"), said(view)


@pytest.mark.parametrize(
    ("machine", "change", "verdict"),
    [
        ("DGX H100", logged("NVRM: Xid (PCI:{xid} GPU-I:05): 95, pid=7, Uncontained: LTC"), "fail xid"),
        ("DGX H100", logged("mlx5_core {nic}: poll_health:778: device's health compromised"), "fail infiniband"),
        ("DGX H100", logged("Memory failure: 0x41c2a7: recovery action for free buddy page"), "fail host_memory"),
        ("DGX H100", files({"dev/kmsg": "6,900,0,-;eth0: renamed from veth1"}), "inconclusive not_checked"),
        ("DGX H100", logged("pcieport {slot}: PCIe Bus Error: severity=Uncorrected (Fatal), type=x"), "fail pcie"),
        ("MI300X", logged("amdgpu {gpu}: amdgpu: GPU reset begin!"), "fail gpu_lost"),
        ("MI300X", gpus([5], ecc=(1, 0, 0)), "fail ecc"),
        ("MI300X", gpus([5], activity=100, violations=("prochot_thrm",)), "fail throttle"),
        ("HGX B300", down("roce_r2", ports=(3,)), "fail infiniband"),
    ],
)
def test_a_fault_that_comes_during_the_run(machine, change, verdict):
    view = MachineFleet(MACHINES[machine]).change(change, [2], when="last").judged()
    assert verdicts(view) == {2: verdict}, said(view)


@pytest.mark.parametrize("machine", ["DGX H100", "AWS p5"])
def test_a_host_link_that_is_stated_lower_does_not_lower_the_networks_floor(machine):
    fleet = MachineFleet(MACHINES[machine]).slow_network(0.3)
    view = fleet.judged(gpu_catalogue={"h100-sxm": {"host_gb_per_sec": 15.8, "source": "the contract"}})
    assert verdicts(view) == dict.fromkeys(ALL, "fail limit")


def test_bonds_that_carry_half_their_rate_fail_although_every_member_is_up():
    view = MachineFleet(MACHINES["H100s with bonds"]).slow_network(0.5).judged()
    assert verdicts(view) == dict.fromkeys(ALL, "fail limit")


def test_a_degraded_link_on_every_node_does_not_lower_its_own_floor():
    make = MACHINES["DGX H100"]
    fleet = MachineFleet(replace(make, figures=make.figures._replace(pcie=26))).change(narrow_uplink)
    assert verdicts(fleet.judged()) == dict.fromkeys(ALL, "fail limit pcie")


@pytest.mark.parametrize("suite", ["quick", "acceptance"])
def test_a_tray_in_a_clique_of_its_own_does_not_pass_unless_it_is_a_batch(suite):
    fleet = MachineFleet(MACHINES["GB200 NVL72"]).change(gpus(GetGpuFabricInfoV=(1, 7, READY)), [2])
    assert verdicts(fleet.judged(suite)) == {2: "inconclusive nvlink"}
    assert verdicts(fleet.judged(suite, batches={"alone": [fleet.names[1]]})) == {}

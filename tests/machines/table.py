"""The machines that people rent and buy. None has been run on: each is built as a sysfs tree and a library's answers.

To add one, add an entry here and its name in docs/reference/hardware.md. If it does not pass, it may hide something
that belongs in orchestrator/hardware/platforms.yaml.

Rates are GB/s, and those not given here are in benchmarks/worlds/figures.py. The PCIe bus is assumed, unless
test_captures.py replays a real machine's. Those captures come from NVIDIA/k8s-test-infra, leptonai/gpud,
Azure/azhpc-images, aws/aws-ofi-nccl, ROCm/rccl, scitix/sichek, openfabric-systems/simllm and open-mpi/hwloc.
"""

from dataclasses import replace

from benchmarks.simulator import A100, H100
from benchmarks.worlds.figures import FIGURES, GB200, L40S
from tests.machines.makes import GEN3, GEN4, GEN5, GEN6, Make, Nics

GH200, B200, B300, GB300 = "NVIDIA GH200 480GB", "NVIDIA B200", "NVIDIA B300 SXM6 AC", "NVIDIA GB300"
MI300X, MI325X, MI355X = (f"AMD Instinct {model}" for model in ("MI300X", "MI325X", "MI355X"))


def of(model, **figures):
    return FIGURES[model]._replace(**figures)


def efa(count, gbps, link):
    return Nics(count, (gbps,), "Unknown", link, "1d0f:efa1", "rdmap", board="")


def aws(instance):
    return {"dmi": ("Amazon EC2", instance), "is_virtual": True}


def managing(board, link):
    return Nics(4, (100,), link=link, name="mezz_", board=board, beside_gpus=False)


def card(name, pci_id, link, suites=("quick",)):
    """Two in a workstation, with one NIC. That layout and their collectives are assumed."""
    nic = Nics(1, (100,), link=link, pci_id="15b3:101b")
    return Make(name, pci_id, of(name, nic=95 / 16), (nic,), gpus=2, card=link, nvlinks=0, suites=suites)


NDR, HDR = Nics(8, (400,)), Nics(8, (200,), link=GEN4, pci_id="15b3:101b")
ROCE = replace(NDR, link_layer="Ethernet")
PLANES = Nics(8, (0, 0, 200) * 4, "Ethernet", GEN6, "15b3:1023", "roce_r", "NVD0000000072")
BLUEFIELD = Nics(2, (200, 200), "Ethernet", pci_id="15b3:a2dc", beside_gpus=False)
GOOGLE = {"dmi": ("Google", "Google Compute Engine"), "is_virtual": True}
EIGHT_AT_400 = {"infiniband": {"active_ports": 8, "rate_gbps": 400}}

HGX_H100 = Make(H100, "10de:2330", of(H100), (NDR,), uplink=GEN5, sold=EIGHT_AT_400)
HGX_A100 = Make(A100, "10de:20b2", of(A100), (HDR,), card=GEN4, uplink=GEN4, gpus_per_switch=2, nvlinks=12)
FOUR = {"gpus": 4, "uplink": None, "has_nvswitch": False, "sold": {}}
TRAY = Make(GB200, "10de:2941", of(GB200), (replace(NDR, count=4), BLUEFIELD), gpus=4, card=(4, 1), in_a_rack=True)
INSTINCT = Make(MI300X, "1002:74a1", of(MI300X, nvlink_pair=45), (ROCE,), uplink=GEN5, sold=EIGHT_AT_400)

MACHINES = {
    # Two storage ports at the compute rate are assumed. A ring reaches 313 on ten nodes (xxrjun/nccl-tests-cluster).
    "DGX H100": replace(HGX_H100, nics=(NDR, replace(NDR, count=2, beside_gpus=False)), figures=of(H100, nic=313 / 8)),
    # As in a Dell, two dual-port storage NICs sit beside GPUs. Adapters are taken to be numbered in PCI order.
    "H100s with RoCE": replace(HGX_H100, nics=(ROCE, Nics(2, (100, 100), "Ethernet", GEN4, "15b3:101d"))),
    # A bond of 2 x 200 Gb/s reports 200 (NVIDIA/nccl issue 1015). Its files in sysfs are assumed.
    "H100s with bonds": replace(HGX_H100, nics=(replace(ROCE, rates=(200,), name="mlx5_bond_"),)),
    # They are taken to have an A100's rates on those links.
    "H100s in Gen4 slots": replace(HGX_H100, slot=GEN4, uplink=GEN4, figures=of(H100, pcie=26.3, nic=190 / 8)),
    # Without NVSwitch a pair reaches 130 (NVIDIA/cuda-samples issue 392). The collectives are those of four GH200s.
    "Four H100s": replace(
        HGX_H100,
        **FOUR,
        nics=(replace(NDR, count=4),),
        figures=of(H100, nvlink_all_reduce=337, nvlink_other=312, nvlink_pair=130),
    ),
    "HGX A100": HGX_A100,
    # Host copies reach 12.3 (router-gao/cuda-demo). The NICs are assumed.
    "A100s on Gen3 hosts": replace(
        HGX_A100, slot=GEN3, uplink=GEN3, nics=(replace(HDR, rates=(100,)),), figures=of(A100, pcie=12.3, nic=95 / 8)
    ),
    # This and the next were measured by openfabric-systems/simllm. Their networks, and Grace's one lane, are assumed.
    "Four A100s": replace(
        HGX_A100,
        **FOUR,
        nics=(replace(HDR, count=4),),
        figures=of(A100, nvlink_all_reduce=213, nvlink_other=195, nvlink_pair=94),
    ),
    "Four GH200s": Make(
        GH200,
        "10de:2342",
        of(GH200, pcie=420, nvlink_all_reduce=337, nvlink_other=312, nvlink_pair=133),
        (replace(HDR, count=4),),
        card=(4, 1),
        **FOUR,
    ),
    # Four more ports only manage the NVSwitches (scitix/sichek).
    "HGX B200": Make(
        B200, "10de:2901", of(B200), (NDR, managing("MT_0000001121", (4, 2))), uplink=GEN5, sold=EIGHT_AT_400
    ),
    # Each NIC is four planes of 200 Gb/s among twelve ports (scitix/sichek). All-reduce is assumed at 87% of them.
    "HGX B300": Make(
        "NVIDIA B300 SXM6 PC",
        "10de:3182",
        of(B300, nic=4 * 175 / 8),
        (PLANES, managing("NVD0000000079", GEN4)),
        card=GEN6,
        uplink=GEN5,
        sold={"infiniband": {"active_ports": 8, "rate_gbps": 800}},
    ),
    # Its link speeds and ports are assumed, and so is a PCIe link of one lane.
    "GB200 NVL72": TRAY,
    # The NIC reads the GPU through a real Gen6 link. All-reduce is assumed at 87% of the ports' rate.
    "GB300 NVL72": replace(
        TRAY,
        gpu=GB300,
        pci_id="10de:31c2",
        card=GEN6,
        nics=(Nics(4, (800,), link=GEN6, pci_id="15b3:1023"), BLUEFIELD),
        figures=of(GB300, nic=4 * 175 / 8),
    ),
    # All-reduce is assumed at 80% of the network, here and on p6e-gb200, g6e and GCP A2.
    "AWS p4d": replace(
        HGX_A100,
        **aws("p4d.24xlarge"),
        slot=GEN3,
        uplink=None,
        nics=(efa(4, 100, GEN3),),
        figures=of(A100, pcie=12.3, nic=40 / 8),
    ),
    # Host copies reach 14.2, and all-reduce 320 (Hugging Face, The Smol Training Playbook). 32 EFAs are assumed.
    "AWS p5": replace(
        HGX_H100,
        **aws("p5.48xlarge"),
        uplink=(4, 8),
        nics=(efa(32, 100, (4, 8)),),
        figures=of(H100, pcie=14.2, nic=320 / 8),
        sold={"infiniband": {"active_ports": 32, "rate_gbps": 100}},
    ),
    # Two EFAs share 400 Gb/s.
    "AWS p6e-gb200": replace(
        TRAY,
        **aws("p6e-gb200.36xlarge"),
        card=GEN6,
        slot=GEN5,
        uplink=GEN5,
        nics=(efa(8, 400, GEN5),),
        figures=of(GB200, nic=40),
    ),
    # Its GPUs have eight lanes by design. Their number, their collectives and the EFAs are assumed.
    "AWS g6e": Make(
        L40S,
        "10de:26b9",
        of(L40S, pcie=13.2, nvlink_all_reduce=3, nvlink_other=2, nic=40 / 8),
        (efa(4, 100, (4, 8)),),
        card=GEN4,
        slot=(4, 8),
        nvlinks=0,
        **aws("g6e.48xlarge"),
    ),
    # Its A100s report Gen4, and copy at 12.3 (SpareCores/sc-inspector-data). The network's rate is assumed.
    "GCP A2": replace(
        HGX_A100, **GOOGLE, uplink=None, nics=(), figures=of(A100, pcie=12.3, nic=10 / 8), states={"network_gbps": 100}
    ),
    # It has no RDMA ports, and all-reduce reaches 184.
    "GCP A3 Mega": replace(
        HGX_H100,
        **GOOGLE,
        slot=GEN4,
        uplink=None,
        nics=(),
        figures=of(H100, pcie=27.7, nic=184 / 8),
        states={"network_gbps": 1600},
        sold={},
    ),
    # amdsmi's answers are assumed, with what it leaves out in a guest, and so is a pair's rate.
    "MI300X": INSTINCT,
    "MI300X in a guest": replace(INSTINCT, gpu=f"{MI300X} VF", pci_id="1002:74b5", uplink=None, is_virtual=True),
    # These two are known by PCI id, since their names vary. They are taken to be in an MI300X's machine.
    "MI325X": replace(INSTINCT, gpu="AMD Radeon Graphics", pci_id="1002:74a5", figures=of(MI325X, nvlink_pair=45)),
    "MI355X": replace(INSTINCT, gpu="AMD Instinct MI355 OAM", pci_id="1002:75a3", figures=of(MI355X, nvlink_pair=45)),
    "RTX PRO 6000": card("NVIDIA RTX PRO 6000 Blackwell Server Edition", "10de:2bb5", GEN5, Make.suites),
    "RTX 5090": card("NVIDIA GeForce RTX 5090", "10de:2b85", GEN5),
    "RTX 4090": card("NVIDIA GeForce RTX 4090", "10de:2684", GEN4),
    "L4": card("NVIDIA L4", "10de:27b8", GEN4),
    "A10": card("NVIDIA A10", "10de:2236", GEN4),
    "T4": card("Tesla T4", "10de:1eb8", GEN3),
}

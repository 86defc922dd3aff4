"""A make of machine as a few facts, and its parts as they follow from those."""

from dataclasses import dataclass, field

import pynvml

from benchmarks.worlds.figures import Figures
from tests.machines.parts import ETHERNET, GIGATRANSFERS, GPU, INFINIBAND, Link, Parts
from tests.support import fake_amdsmi, fake_nvml

GEN3, GEN4, GEN5, GEN6 = ((generation, 16) for generation in range(3, 7))
READY = pynvml.NVML_GPU_FABRIC_STATE_COMPLETED
VIRTUAL = {"proc/cpuinfo": "model name\t: a CPU\nflags\t\t: fpu hypervisor"}


@dataclass(frozen=True)
class Nics:
    """Cards of one model."""

    count: int
    rates: tuple[int, ...]
    """One for each port, where 0 is down."""
    link_layer: str = "InfiniBand"
    link: tuple[int, int] = GEN5
    pci_id: str = "15b3:1021"
    name: str = "mlx5_"
    board: str = "MT_0000000838"
    beside_gpus: bool = True
    """They are shared out among the GPUs' switches, where there are any."""


@dataclass(frozen=True)
class Make:
    gpu: str
    pci_id: str
    figures: Figures
    """What a healthy one reaches."""
    nics: tuple[Nics, ...] = ()
    gpus: int = 8
    card: tuple[int, int] = GEN5
    """The link that the GPU could use."""
    slot: tuple[int, int] | None = None
    """The one that it has, if that is another."""
    uplink: tuple[int, int] | None = None
    """From each PCIe switch to the CPU. None where no switches are seen."""
    gpus_per_switch: int = 1
    nvlinks: int = 18
    has_nvswitch: bool = True
    in_a_rack: bool = False
    is_virtual: bool = False
    dmi: tuple[str, str] = ("A vendor", "A server")
    torch_name: str | None = None
    states: dict = field(default_factory=dict)
    """The cluster file that it needs."""
    sold: dict = field(default_factory=dict)
    """What a buyer would write of its ports."""
    suites: tuple[str, ...] = ("quick", "acceptance")


def build(make):
    parts = Parts(files=firmware_files(make))
    switches = []
    for index in range(make.gpus // make.gpus_per_switch if make.uplink else 0):
        numa = 2 * index * make.gpus_per_switch // make.gpus
        switches.append(parts.bridge(make.uplink, GEN6, parent=parts.bridge(make.uplink, numa=numa), numa=numa))

    def plug(kind, pci_id, card, slot, place, switch):
        """A hypervisor puts a device that is under no switch straight on the root bus."""
        parent = parts.bridge(slot, parent=switch) if switch or not make.is_virtual else None
        return parts.add(kind, pci_id, tuple(map(min, card, slot)), card, parent=parent, numa=int(2 * place))

    addresses = []
    for index in range(make.gpus):
        switch = switches[index // make.gpus_per_switch] if switches else None
        addresses.append(plug(GPU, make.pci_id, make.card, make.slot or make.card, index / make.gpus, switch))
    add_gpus(parts, make, addresses)
    for nics in make.nics:
        first = sum(name.startswith(nics.name) for name in parts.adapters)
        for index in range(nics.count):
            switch = switches[index * len(switches) // nics.count] if switches and nics.beside_gpus else None
            kind = INFINIBAND if nics.link_layer == "InfiniBand" else ETHERNET
            address = plug(kind, nics.pci_id, nics.link, make.slot or nics.link, index / nics.count, switch)
            name = f"{nics.name}{first + index}"
            parts.add_adapter(name, address, nics.rates, nics.link_layer, nics.board)
            if "bond" in name:
                parts.add_bond(name, nics.rates[0])
    return parts


def firmware_files(make):
    dmi = {"sys/class/dmi/id/sys_vendor": make.dmi[0], "sys/class/dmi/id/product_name": make.dmi[1]}
    return dmi | (VIRTUAL if make.is_virtual else {})


def add_gpus(parts, make, addresses):
    for address in addresses:
        is_amd = make.pci_id.startswith("1002")
        parts.gpus.append(_amd_gpu(make, address) if is_amd else _nvidia_gpu(make, address, addresses))
        parts.functions[address].files["driver"] = Link(f"sys/bus/pci/drivers/{'amdgpu' if is_amd else 'nvidia'}")


def _amd_gpu(make, address):
    generation, width = make.slot or make.card
    facts = {"pci": address, "pci_id": make.pci_id, "name": make.gpu, "torch_name": make.torch_name}
    return (fake_amdsmi.guest if make.is_virtual else fake_amdsmi.gpu)(pcie=(GIGATRANSFERS[generation], width), **facts)


def _nvidia_gpu(make, address, every):
    """NVML gives the slot's generation as the most, and the GPU's own width."""
    generation, width = map(min, make.card, make.slot or make.card)
    others = [other for other in every if other != address]
    is_direct = make.nvlinks and not make.has_nvswitch
    return fake_nvml.gpu(
        pci=address,
        pci_id=make.pci_id,
        GetName=make.gpu.encode(),
        GetMaxPcieLinkGeneration=generation,
        GetCurrPcieLinkGeneration=generation,
        GetMaxPcieLinkWidth=make.card[1],
        GetCurrPcieLinkWidth=width,
        GetNvLinkState=[1] * make.nvlinks or None,
        nvlink_ends=[others[link % len(others)] if is_direct else "switch" for link in range(make.nvlinks)],
        GetGpuFabricInfoV=(int(make.in_a_rack), 1, READY) if make.nvlinks and make.has_nvswitch else None,
        GetUtilizationRates=100,
    )

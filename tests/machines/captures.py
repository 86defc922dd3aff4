"""Turns real machines' captures into parts. Each shows only some of its machine, so each says what it fills in."""

import itertools
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pynvml
import yaml

from tests.machines.makes import READY, add_gpus, build, firmware_files
from tests.machines.parts import BRIDGE, ETHERNET, GIGATRANSFERS, GPU, INFINIBAND, Parts
from tests.support.commands import shared_data

_GENERATIONS = {rate: generation for generation, rate in GIGATRANSFERS.items()}
_CLASSES = {"PCI bridge": BRIDGE, "3D controller": GPU, "Ethernet controller": ETHERNET}
_CLASSES |= {"Infiniband controller": INFINIBAND}
_NIC_IDS = {"ConnectX-7]": "15b3:1021", "ConnectX-6 Dx": "15b3:101d", "BlueField-3": "15b3:a2dc"}
_FABRIC_FAULTS = ("bandwidth", "route_recovery_in_progress", "route_unhealthy", "access_timeout_recovery")


def text_of(name):
    return (shared_data("machines") / name).read_text()


def _link(speed, width):
    return _GENERATIONS[float(re.match(r"[\d.]+", speed)[0])], int(width)


def with_nvidia_smi(make, folder):
    """The GPUs answer as captured. The bus, the NICs and the NVLinks are the make's."""
    gpus = ElementTree.fromstring(text_of(f"{folder}/nvidia-smi.xml")).findall("gpu")
    make = replace(make, gpus=len(gpus), gpu=gpus[0].findtext("product_name"))
    if len(gpus) == 1:
        nics = tuple(replace(nics, count=1) for nics in make.nics)
        make = replace(make, uplink=None, nvlinks=0, nics=nics)
    parts = build(make)
    for gpu, captured in zip(parts.gpus, gpus, strict=True):
        gpu |= _nvml_answers(captured)
    return make, parts


def _nvml_answers(gpu):
    def number(path, scale=1):
        found = re.match(r"[\d.]+", gpu.findtext(f".//{path}") or "")
        return round(float(found[0]) * scale) if found else None

    def flag(path):
        return {"Yes": True, "No": False}.get(gpu.findtext(f".//{path}"))

    def known(*values):
        return None if None in values else values

    model = gpu.findtext(".//pci_device_id").lower()
    return {
        "pci_id": f"{model[4:]}:{model[:4]}",
        "GetMaxPcieLinkGeneration": number("max_link_gen"),
        "GetCurrPcieLinkGeneration": number("current_link_gen"),
        "GetMaxPcieLinkWidth": number("max_link_width"),
        "GetCurrPcieLinkWidth": number("current_link_width"),
        "GetPcieReplayCounter": number("replay_counter"),
        "GetPowerManagementLimit": number("gpu_power_readings/requested_power_limit", 1000),
        "GetEnforcedPowerLimit": number("gpu_power_readings/current_power_limit", 1000),
        "GetPowerManagementDefaultLimit": number("gpu_power_readings/default_power_limit", 1000),
        "GetTotalEccErrors": known(number("volatile/dram_correctable"), number("volatile/dram_uncorrectable")),
        "GetRemappedRows": known(
            number("remapped_row_corr"),
            number("remapped_row_unc"),
            flag("remapped_row_pending"),
            flag("remapped_row_failure"),
        ),
        "GetRepairStatus": known(flag("channel_repair_pending"), flag("tpc_repair_pending")),
        "GetUnrepairableMemoryFlag": flag("unrepairable_memory"),
        "GetGpuFabricInfoV": _fabric(gpu.find("fabric")),
    }


def _fabric(fabric):
    if fabric.findtext("state") != "Completed":
        return 0, 0, pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED
    bits = {"True": 1, "Degraded": 1, "False": 2, "Full": 2}
    mask = sum(bits.get(fabric.findtext(f"health/{name}"), 0) << 2 * n for n, name in enumerate(_FABRIC_FAULTS))
    mask |= (fabric.findtext("health/incorrect_configuration") == "None") << 8
    cluster = int(fabric.findtext("clusterUuid").replace("-", ""), 16)
    return (
        cluster,
        int(fabric.findtext("cliqueId")),
        READY,
        mask,
        0,
        int(fabric.findtext("health/summary") == "Healthy"),
    )


def _finished(parts, make):
    """The GPUs on the bus answer as the make's do."""
    on_the_bus = [address for address, one in parts.functions.items() if one.files["class"] in (GPU, "0x120000")]
    add_gpus(parts, make, sorted(on_the_bus))
    return parts


def from_lspci(make, name):
    """The whole bus of `lspci -vvv`. Without -vvv it has no links, and each device is under the port before it."""
    parts, bridges = Parts(files=firmware_files(make)), {}
    for address, kind, words, details in re.findall(r"^(\S+) ([^:\n]+): (.*)((?:\n\t.*)*)", text_of(name), re.M):
        if kind not in _CLASSES:
            continue
        address = address if address.count(":") == 2 else f"0000:{address}"
        domain, bus = address.split(":")[:2]
        pci_id = make.pci_id if kind == "3D controller" else "ffff:ffff"
        pci_id = next((known for model, known in _NIC_IDS.items() if model in words), pci_id)
        links = [re.search(rf"{key}:.*?Speed ([\d.]+)GT/s.*?Width x(\d+)", details) for key in ("LnkSta", "LnkCap")]
        filled_in = None if details else make.card if kind == "3D controller" else (5, 16)
        runs, can = (_link(*link.groups()) if link else filled_in for link in links)
        numa = re.search(r"NUMA node: (\d+)", details)
        parts.add(_CLASSES[kind], pci_id, runs, can, parent=bridges.get((domain, bus)), address=address)
        parts.functions[address].files["numa_node"] = numa[1] if numa else int(domain, 16) // 16
        if kind == "PCI bridge":
            below = re.search(r"secondary=(\w+)", details)
            bridges.setdefault((domain, below[1] if below else f"{int(bus, 16) + 1:02x}"), address)
    return _finished(parts, make)


def nics_on_the_bus(parts):
    """Mellanox's, in the order in which the kernel numbers them."""
    functions = sorted(parts.functions.items())
    return [at for at, one in functions if one.files["vendor"] == "0x15b3" and one.files["class"] != BRIDGE]


def add_ibstat(parts, name, addresses):
    """mlx5_N is taken to be at the Nth of these addresses."""
    text = text_of(name)
    for number, said in re.findall(r"^CA 'mlx5_(\d+)'((?:\n\s.*)*)", text, re.M):
        rate, layer = re.search(r"Rate: (\d+)", said)[1], re.search(r"Link layer: (\w+)", said)[1]
        parts.add_adapter(f"mlx5_{number}", addresses[int(number)], [int(rate) * ("State: Active" in said)], layer)
    for number in re.findall(r"stat of IB device 'mlx5_(\d+)' failed", text):
        parts.add_adapter(f"mlx5_{number}", addresses[int(number)], [], None)
    return parts


def from_nccl_topology(make, name):
    """A switch that the file makes up is not on the guest's bus. A real one gets the ports that NCCL leaves out."""
    parts, numbers, nics = Parts(files=firmware_files(make)), itertools.count(), make.nics[0]

    def add(element, switch, numa):
        kind, address = element.get("class"), element.get("busid")
        link, parent = _link(element.get("link_speed"), element.get("link_width")), None
        if not address.startswith("ffff"):
            parent = None if make.is_virtual else parts.bridge(link, parent=switch, numa=numa)
            usual = nics.pci_id if kind.startswith("0x02") else make.pci_id
            pci_id = f"{element.get('vendor')[2:]}:{element.get('device')[2:]}" if element.get("vendor") else usual
            parts.add(kind, pci_id, link, parent=parent, address=address, numa=numa)
        if kind.startswith("0x02"):
            net = element.find("nic/net")
            rates = nics.rates if net is None else [int(net.get("speed")) // 1000]
            parts.add_adapter(f"{nics.name}{next(numbers)}", address, rates, nics.link_layer)
        for below in element.findall("pci"):
            add(below, parent and address, numa)

    for cpu in ElementTree.fromstring(text_of(name)).findall("cpu"):
        for element in cpu.findall("pci"):
            add(element, None, int(cpu.get("numaid")))
    return _finished(parts, make)


def from_hwloc(make, name):
    """hwloc gives each link's rate alone, so it is taken to have 16 lanes."""
    parts = Parts(files=firmware_files(make))

    def add(element, parent):
        if address := element.get("pci_busid"):
            kind, pci_id = re.match(r"(\w+) \[(.*?)\]", element.get("pci_type")).groups()
            rate = float(element.get("pci_link_speed", 0))
            link = (_GENERATIONS[round(rate * 130 / 128 / 2)], 16) if rate > 15 else None
            parent = parts.add(f"0x{kind}00", pci_id, link, parent=parent, address=address)
        for below in element.findall("object"):
            add(below, parent)

    add(ElementTree.fromstring(text_of(name)), None)
    return _finished(parts, make)


def with_sichek(make):
    """The B300's adapters as sichek describes them: their names, boards, planes, rates and links."""
    ports = yaml.safe_load(text_of("b300-cx8-4plane/ports.yaml"))["infiniband"]["zy"]
    boards = yaml.safe_load(text_of("b300-cx8-4plane/adapters.yaml"))["hca"]
    nics = []
    for own, used in zip(make.nics, (ports["device_ports"]["roce_r0"], ports["default_ports"]), strict=True):
        board = boards[own.board]["hardware"]
        rates = tuple(int(board["port_speed"].split()[0]) * (n in used) for n in range(1, max(used) + 1))
        link = _link(board["pcie_speed"], board["pcie_width"])
        nics.append(replace(own, rates=rates, link=link, link_layer=board["link_layer"]))
    return replace(make, nics=tuple(nics))


def with_measurements(make, folder):
    """The name and the rates are the measured board's. Its network is the make's."""
    one, four = (json.loads(text_of(f"{folder}/{name}.json")) for name in ("one-gpu", "four-gpus"))
    largest = {c["op"]: c.get("busbw_gbps") for c in four["collectives"] if c["width"] == 4 and c["bytes"] == 2**30}
    figures = make.figures._replace(
        bf16=next(g["tflops_achieved"] for g in one["gemm"] if (g["sweep"], g["m"]) == ("square", 8192)),
        memory=one["hbm"][-1]["copy_gbps"],
        pcie=one["pcie"]["h2d_gbps"],
        to_host=one["pcie"]["d2h_gbps"],
        nvlink_all_reduce=largest["allreduce"],
        nvlink_other=largest["allgather"],
        nvlink_pair=min(pair["gbps"] for pair in four["p2p_unidirectional"]),
    )
    return replace(make, gpu=one["device_name"], figures=figures)

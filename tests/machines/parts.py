"""A machine's parts, which a test may change before they are written out as sysfs."""

import itertools
from dataclasses import dataclass, field

from tests.support import fake_amdsmi, fake_nvml

GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}
BRIDGE, GPU, ETHERNET, INFINIBAND = "0x060400", "0x030200", "0x020000", "0x020700"
_CLEAN_COUNTERS = ("symbol_error", "link_downed", "local_link_integrity_errors", "excessive_buffer_overrun_errors")


def link_files(runs, can=None):
    """Each is a generation and a width. A link that is None is one that sysfs does not know."""
    files = {}
    for name, link in (("current", runs), ("max", can or runs)):
        files[f"{name}_link_speed"] = f"{GIGATRANSFERS[link[0]]} GT/s PCIe" if link else "Unknown"
        files[f"{name}_link_width"] = link[1] if link else 255
    return files


def port_files(number, gbps, link_layer):
    """A rate of 0 is a port that is down, which still shows some rate."""
    files = {"state": "4: ACTIVE" if gbps else "1: DOWN", "rate": f"{gbps or 40} Gb/sec (4X)", "link_layer": link_layer}
    if link_layer == "Unknown":
        files |= {"hw_counters/rx_drops": 0, "hw_counters/unresponsive_remote_events": 0, "hw_counters/rx_bytes": 7}
    else:
        files |= {f"counters/{name}": 0 for name in _CLEAN_COUNTERS}
    return {f"ports/{number}/{name}": value for name, value in files.items()}


@dataclass
class Function:
    """One PCI function."""

    parent: str | None
    files: dict


@dataclass
class Parts:
    functions: dict[str, Function] = field(default_factory=dict)
    """By address."""
    gpus: list[dict] = field(default_factory=list)
    """As fake_nvml or fake_amdsmi takes them."""
    adapters: dict[str, str] = field(default_factory=dict)
    """The address of each RDMA adapter, by its name."""
    files: dict = field(default_factory=dict)
    """All else, by its path from the root."""

    def __post_init__(self):
        self._buses = itertools.count(1)

    def add(self, kind, pci_id, runs, can=None, *, parent=None, address=None, numa=-1):
        address = address or f"00a0:{next(self._buses):02x}:00.0"
        vendor, device = pci_id.split(":")
        files = {"class": kind, "vendor": f"0x{vendor}", "device": f"0x{device}", "numa_node": numa}
        self.functions[address] = Function(parent, files | link_files(runs, can))
        return address

    def bridge(self, runs, can=None, **place):
        return self.add(BRIDGE, "1000:c030", runs, can, **place)

    def add_adapter(self, name, address, rates, link_layer, board="MT_0000000838"):
        """`rates` has one for each port."""
        self.adapters[name] = address
        self.set_adapter(name, {"fw_ver": "28.39.2048", "board_id": board})
        for number, gbps in enumerate(rates, 1):
            self.set_adapter(name, port_files(number, gbps, link_layer))

    def set_adapter(self, name, files):
        """None takes a file away."""
        self.functions[self.adapters[name]].files |= {f"infiniband/{name}/{path}": v for path, v in files.items()}

    def take_down(self, name, *ports):
        for number in ports or (1,):
            self.set_adapter(name, {f"ports/{number}/state": "1: DOWN", f"ports/{number}/rate": "40 Gb/sec (4X)"})

    def add_bond(self, name, gbps):
        """Two members of this rate, of which the adapter's own interface is the first."""
        members, bond = [f"{name}p0", f"{name}p1"], f"sys/class/net/{name}b"
        self.files |= {f"{bond}/bonding/slaves": " ".join(members), f"{bond}/bonding/mode": "802.3ad 4"}
        for member in members:
            own = {"speed": 1000 * gbps, "bonding_slave/mii_status": "up", "bonding_slave/state": "active"}
            self.files |= {f"sys/class/net/{member}/{path}": v for path, v in (own | {"carrier_changes": 2}).items()}
        self.functions[self.adapters[name]].files[f"net/{members[0]}/master"] = Link(bond)

    @property
    def is_amd(self):
        return "arch" in self.gpus[0]

    def _folder(self, address):
        parent = self.functions[address].parent
        return f"{self._folder(parent) if parent else f'sys/devices/pci{address[:7]}'}/{address}"

    def write(self, root):
        files = {
            "proc/meminfo": "MemTotal: 2113433600 kB",
            "proc/cpuinfo": "model name\t: a CPU\nflags\t\t: fpu",
            "proc/self/status": "CapEff:\t000001ffffffffff",
            "dev/kmsg": "6,1,0,-;Linux version 6.8.0",
        } | self.files
        for address, function in self.functions.items():
            folder = self._folder(address)
            files |= {f"{folder}/{path}": value for path, value in function.files.items()}
            files[f"sys/bus/pci/devices/{address}"] = Link(folder)
        for name, address in self.adapters.items():
            files[f"sys/class/infiniband/{name}"] = Link(f"{self._folder(address)}/infiniband/{name}")
            files[f"{self._folder(address)}/infiniband/{name}/device"] = Link(self._folder(address))
        if self.is_amd:
            files |= fake_amdsmi.machine_files(self.gpus)
            for gpu in self.gpus:
                files |= {f"{self._folder(gpu['pci'])}/{path}": v for path, v in fake_amdsmi.sysfs_files(gpu).items()}
        for path, value in files.items():
            if value is not None:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(value, Link):
                    (root / path).symlink_to(root / value)
                else:
                    (root / path).write_text(f"{value}\n")
        return root

    def install(self, monkeypatch):
        """Puts the GPUs behind their maker's library."""
        (fake_amdsmi if self.is_amd else fake_nvml).install(monkeypatch, self.gpus)


class Link(str):
    """A symbolic link to this path from the root."""

"""InfiniBand, RoCE and EFA ports, from sysfs."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from orchestrator.hardware import Unreadable, platforms, value_of
from orchestrator.hardware.pci import physical_function
from orchestrator.model.machine import UNREADABLE, Port, PortMember

NO_PORTS = "no ports"
TOP_OF = {
    "symbol_error": 2**16 - 1,
    "link_downed": 2**8 - 1,
    "link_error_recovery": 2**8 - 1,
    "port_rcv_errors": 2**16 - 1,
    "port_xmit_discards": 2**16 - 1,
    "local_link_integrity_errors": 2**4 - 1,
    "excessive_buffer_overrun_errors": 2**4 - 1,
    "port_rcv_remote_physical_errors": 2**16 - 1,
}
"""InfiniBand's counters, and the value at which each stops, from its width in Linux's infiniband/core/sysfs.c."""
FLAPS = "carrier_changes"
# Those of `hw_counters` that count lost or damaged packets. Single retransmissions are normal under load.
_DRIVER_COUNTERS = (
    *("local_ack_timeout_err", "packet_seq_err", "req_transport_retries_exceeded", "rx_icrc_encapsulated"),  # mlx5
    *("max_retry_exceeded", "unrecoverable_err", "rx_roce_errors"),  # bnxt_re
    *("req_tx_retry_excd_err", "tx_rdma_ack_timeout"),  # ionic
    *("rx_drops", "rdma_read_wr_err", "rdma_write_wr_err", "unresponsive_remote_events"),  # EFA
    "impaired_remote_conn_events",
)


def read_ports(adapters: Path) -> list[Port]:
    """Reads every port in `adapters`, sysfs's class/infiniband. Raises Unreadable only if none can be read."""
    folders = [folder for adapter in sorted(adapters.glob("*")) for folder in _port_folders(adapter)]
    if not folders:
        raise Unreadable(f"{NO_PORTS} in {adapters}")
    # The virtual functions of an adapter share its cable, so each cable is counted once, by its physical function.
    cables: dict[tuple[Path, str], Path] = {}
    for folder in sorted(folders, key=lambda folder: (folder.parents[1] / "device" / "physfn").exists()):
        cables.setdefault((physical_function(folder.parents[1] / "device"), folder.name), folder)
    ports = [_port(folder, adapters.with_name("net")) for folder in sorted(cables.values())]
    if not any(port.is_readable for port in ports):
        raise Unreadable(f"cannot read the state of any port in {adapters}")
    return ports


def _planes(adapter: Path) -> set[str]:
    """Returns the numbers of an adapter's planes. There are none if the board is set up with one plain port."""
    planes = platforms.planes_of(value_of(adapter / "board_id"))
    return planes if all((adapter / "ports" / number).exists() for number in planes) else set()


def _port_folders(adapter: Path) -> list[Path]:
    numbers = _planes(adapter) or {folder.name for folder in adapter.glob("ports/*")} or {"1"}
    return [adapter / "ports" / number for number in numbers]


def _port(folder: Path, interfaces: Path) -> Port:
    adapter, state = folder.parents[1], value_of(folder / "state") or UNREADABLE
    rate = re.match(r"[\d.]+", value_of(folder / "rate") or "")
    link_layer = value_of(folder / "link_layer")
    interface = _interface(folder) if link_layer == "Ethernet" else None
    bond = _bond(adapter, interface)
    members = _members(bond, interfaces) if bond else []
    links = [interfaces / member.name for member in members] or filter(None, [interface])
    # The kernel gives a bond the rate of one member.
    carried = sum(member.rate_gbps or 0 for member in members if member.active)
    return Port(
        name=f"{adapter.name}/{folder.name}",
        active=state.endswith("ACTIVE"),
        state=state.rpartition(" ")[2],
        link_layer=link_layer,
        rate_gbps=carried or (float(rate[0]) if rate else None),
        firmware=value_of(adapter / "fw_ver"),
        guid=_guid(folder, link_layer),
        counters=_counters(folder, links),
        members=members,
        hides_members="_bond" in adapter.name and not bond,
        is_plane=folder.name in _planes(adapter),
        is_management=_is_for_management(adapter),
    )


def _guid(port: Path, link_layer: str | None) -> str | None:
    """An InfiniBand port's is the lower half of its first GID, as rdma-core's libibumad takes it.

    Other ports have their adapter's, since their GIDs come and go with the addresses of their network interfaces.
    """
    path = port / "gids/0" if link_layer == "InfiniBand" else port.parents[1] / "node_guid"
    digits = "".join((value_of(path) or "").split(":")[-4:])
    return f"0x{digits}" if re.fullmatch("[0-9a-f]{16}", digits) and int(digits, 16) else None


def _counters(port: Path, links: Iterable[Path]) -> dict[str, int]:
    """Reads a port's error counters, and how often the carrier of its network interfaces has changed."""
    texts = {name: value_of(port / "counters" / name) for name in TOP_OF}
    texts |= {name: value_of(port / "hw_counters" / name) for name in _DRIVER_COUNTERS}
    counters = {name: int(text) for name, text in texts.items() if text and text.isdigit()}
    if flaps := [int(text) for link in links if (text := value_of(link / FLAPS) or "").isdigit()]:
        counters[FLAPS] = sum(flaps)
    return counters


def _interface(port: Path) -> Path | None:
    """The folder of a RoCE port's network interface. A pod with a network of its own sees none."""
    interfaces = sorted(port.parents[1].glob("device/net/*"))
    if len(interfaces) == 1:
        return interfaces[0]
    named = value_of(port / "gid_attrs/ndevs/0")
    return next((folder for folder in interfaces if folder.name == named), None)


def _bond(adapter: Path, interface: Path | None) -> Path | None:
    """The bond that an adapter like mlx5_bond_0 stands for. A bond of two separate adapters carries no RDMA."""
    is_bonded = "_bond" in adapter.name and interface and (interface / "master/bonding").is_dir()
    return interface / "master" if interface and is_bonded else None


def _members(bond: Path, interfaces: Path) -> list[PortMember]:
    """Reads a bond's members. An active-backup bond gets none, since it carries only what one member does."""
    if str(value_of(bond / "bonding/mode")).startswith("active-backup"):
        return []
    members = []
    for name in (value_of(bond / "bonding/slaves") or "").split():
        speed = value_of(interfaces / name / "speed") or ""
        # A member that has a carrier, and is not in the bond's aggregate, is only a backup.
        states = [value_of(interfaces / name / "bonding_slave" / key) for key in ("mii_status", "state")]
        rate = int(speed) / 1000 if speed.isdigit() else None
        members.append(PortMember(name=name, active=states == ["up", "active"], rate_gbps=rate))
    return members


def _is_for_management(adapter: Path) -> bool:
    """Whether the table of platforms, or the VPD of any of the card's functions, marks it for management."""
    if platforms.is_for_management(value_of(adapter / "board_id")):
        return True
    device = (adapter / "device").resolve()
    for function in device.parent.glob(f"{device.stem}.[0-7]"):
        with contextlib.suppress(OSError):
            if b"SW_MNG" in (function / "vpd").read_bytes():
                return True
    return False

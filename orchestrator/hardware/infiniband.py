"""InfiniBand and RoCE ports, from sysfs."""

import re
from pathlib import Path

from orchestrator.core.fleet import Port
from orchestrator.hardware import Unreadable

SYSFS = Path("/sys/class/infiniband")
ERROR_COUNTERS = (
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "port_rcv_errors",
    "port_xmit_discards",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_rcv_remote_physical_errors",
)


def read(root: Path = SYSFS) -> list[Port]:
    folders = sorted(root.glob("*/ports/*"))
    if not folders:
        raise Unreadable(f"no ports in {root}")
    return [_port(folder) for folder in folders]


def _port(folder: Path) -> Port:
    adapter = folder.parents[1]
    state = _value(folder / "state")
    if state is None:
        raise Unreadable(f"cannot read {folder / 'state'}")
    rate = re.match(r"[\d.]+", _value(folder / "rate") or "")
    counters = {name: _value(folder / "counters" / name) for name in ERROR_COUNTERS}
    return Port(
        name=f"{adapter.name}/{folder.name}",
        active=state.endswith("ACTIVE"),
        state=state.rpartition(" ")[2],
        link_layer=_value(folder / "link_layer"),
        rate_gbps=float(rate[0]) if rate else None,
        firmware=_value(adapter / "fw_ver"),
        counters={name: int(text) for name, text in counters.items() if text and text.isdigit()},
    )


def _value(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None

"""The variables of gloo and NCCL that a rank starts with, where the site has not set them."""

import contextlib
import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path

from orchestrator.model.cluster import DeviceKind
from orchestrator.model.fleet import NodeInfo

REAL_HOME = "ORCHESTRATOR_REAL_HOME"
"""An embedded Ray runs with a HOME of its own. This variable holds the user's, which ranks get back."""
NCCL_SYSTEM_FILE = Path("/etc/nccl.conf")
NCCL_LOGGING = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": ""}
# The first and last NCCL in which NCCL_NETDEVS_POLICY exists and gives each GPU another NIC (its src/graph/topo.cc).
_NETDEVS_POLICY_WORKS = (2, 28, 0), (2, 30, 4)


def default_settings(node: NodeInfo, kind: DeviceKind, one_nic_each: bool = False) -> dict[str, str]:
    """Our defaults for a node. With `one_nic_each`, a GPU keeps to its own NIC where others are just as near."""
    # Gloo would use whatever the host name resolves to, which is often loopback.
    defaults = {"GLOO_SOCKET_IFNAME": node.interface} if node.interface else {}
    if kind == "cuda":
        # NCCL says which NICs it uses, and leaves a victim waiting rather than aborting it.
        defaults |= {
            **NCCL_LOGGING,
            "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
            "TORCH_NCCL_ENABLE_MONITORING": "0",
            # NCCL 2.28.3 to 2.29.7 would unload a network plugin after a trial, and use sockets in the next
            # (NVIDIA/nccl issue 1978).
            "NCCL_NET_PLUGIN_REF_COUNT": "1",
        }
        nccl = tuple(map(int, re.findall(r"\d+", node.versions.get("nccl", ""))))
        if one_nic_each and _NETDEVS_POLICY_WORKS[0] <= nccl <= _NETDEVS_POLICY_WORKS[1]:
            defaults["NCCL_NETDEVS_POLICY"] = "MAX:1"
        # NCCL could pick a management link or a container's bridge. Without the `=`, eth1 would also match eth10.
        if interface := "lo" if node.is_on_loopback else node.interface:
            defaults["NCCL_SOCKET_IFNAME"] = f"={interface}"
    return defaults


def nccl_file_settings(env: Mapping[str, str]) -> dict[str, str]:
    """The settings in NCCL's own files. Ranks get them as variables, since our defaults would otherwise win."""
    own: list[Path] = []
    with contextlib.suppress(KeyError):  # A container's user may have no entry, and then NCCL looks for no home.
        own = [Path(env.get("NCCL_CONF_FILE") or f"{pwd.getpwuid(os.getuid()).pw_dir}/.nccl.conf")]
    settings: dict[str, str] = {}
    for path in (*own, NCCL_SYSTEM_FILE):
        with contextlib.suppress(OSError):  # NCCL passes over a file that it cannot read.
            for name, value in re.findall(r"^(\w+)=(.*)", path.read_text(errors="replace"), re.M):
                settings.setdefault(name, value)
    # A file's logging is meant for the site's own jobs, and would keep NCCL from naming its NICs to us.
    return {name: value for name, value in settings.items() if name not in NCCL_LOGGING}

"""Reads in NCCL's log which NICs a rank used, and through which plugin."""

import re
from typing import NamedTuple

_OFFERED = re.compile(r"NCCL INFO NET/(\w+) : Using (.*)")
_MERGED = re.compile(r"NCCL INFO NET/\w+ : Made virtual device \[(\d+)\] name=(\S+)")
# The number in brackets is the rank that forwards to the NIC, where that is another.
_CONNECTED = re.compile(r"\[(?:send|receive)\] via NET/([^/\n]+)/(\d+)(?:\(\d+\))?(/GDRDMA)?")
_OFI_PLUGIN = re.compile(r"NET/OFI Initializing aws-ofi-nccl (?:v?(\d+)\.(\d+))?")
_FIRST_RESTARTABLE_OFI_PLUGIN = 1, 19

WATCHDOG = re.compile("failure detected by watchdog|Watchdog caught collective operation timeout")


class Route(NamedTuple):
    """How a rank's NCCL traffic left its node."""

    network: str
    """The transport and its NICs, like `IB (mlx5_3)`."""
    gpu_direct: bool
    """Every connection went between the GPU's memory and the NIC, and none through the host's."""


class NcclLog:
    """Follows one process's log. NCCL names its NICs once, and connects through them at a group's first collective."""

    def __init__(self) -> None:
        # By whether the transport is sockets, and the NIC's number. Plugins number their NICs as verbs do.
        self._names: dict[tuple[bool, int], str] = {}
        self._connections: set[tuple[str, int, bool]] = set()
        self._ofi_version: tuple[int, int] | None = None

    def begin_trial(self) -> None:
        self._connections.clear()

    def read(self, text: str) -> None:
        text = text.rpartition("\n")[0]  # A line that is cut before its `/GDRDMA` would read as GPUDirect off.
        for module, offered in _OFFERED.findall(text):
            for number, name in re.findall(r"\[(\d+)\]([\w.+-]+)", offered):
                self._names[module == "Socket", int(number)] = name
        self._names.update(((False, int(number)), name) for number, name in _MERGED.findall(text))
        if plugin := _OFI_PLUGIN.search(text):
            self._ofi_version = int(plugin[1] or 0), int(plugin[2] or 0)
        self._connections.update((how, int(nic), bool(direct)) for how, nic, direct in _CONNECTED.findall(text))

    def has_spent_its_plugin(self, maps: bytes) -> bool:
        """Whether this process has used aws-ofi-nccl before 1.19, which fails if NCCL starts it a second time.

        If NCCL's log is silenced, the plugin is found in the process's memory `maps`, and taken to be that old.
        """
        if self._ofi_version:
            return self._ofi_version < _FIRST_RESTARTABLE_OFI_PLUGIN
        return b"libnccl-net" in maps and b"libfabric" in maps

    @property
    def route(self) -> Route | None:
        """The NICs used in this trial, or None if there were none or NCCL's log does not say."""
        nics: dict[str, dict[str, None]] = {}
        for transport, number, _ in sorted(self._connections):
            nics.setdefault(transport, {})[self._names.get((transport == "Socket", number), f"NIC {number}")] = None
        network = " and ".join(f"{transport} ({', '.join(names)})" for transport, names in nics.items())
        return Route(network, all(direct for *_, direct in self._connections)) if nics else None

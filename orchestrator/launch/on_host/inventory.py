"""What a host tells the launcher of itself. It imports none of the packages that it asks about, so it is quick."""

import contextlib
import fcntl
import os
import platform
import socket
import struct
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

PACKAGES = ("ray", "aiohttp", "pydantic", "torch", "numpy", "nvidia-ml-py")
_GET_FLAGS, _GET_ADDRESS = 0x8913, 0x8915  # Linux's SIOCGIFFLAGS and SIOCGIFADDR.
_LOOPBACK, _RUNNING = 0x8, 0x40


class Interface(NamedTuple):
    """A network interface that is up, with its first IPv4 address."""

    name: str
    address: str
    mbps: int
    """Zero where it is not known."""
    has_rdma: bool


class Inventory(NamedTuple):
    """One host's software and addresses."""

    hostname: str
    machine: str
    """The same for two names of one host. Containers of one machine differ by their networks."""
    python: str
    packages: dict[str, str]
    """The version of each of `PACKAGES` that is installed."""
    has_nvidia: bool
    interfaces: list[Interface]
    login_address: str | None
    """The address at which ssh reached it."""


def take() -> Inventory:
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    connection = os.environ.get("SSH_CONNECTION", "").split()
    return Inventory(
        hostname=socket.gethostname(),
        machine=f"{boot_id} {os.readlink('/proc/self/ns/net')} {socket.gethostname()}",
        python=platform.python_version(),
        packages=_versions(),
        has_nvidia=os.path.exists("/dev/nvidiactl"),
        interfaces=_interfaces(),
        login_address=connection[2] if len(connection) == 4 else None,
    )


def _versions() -> dict[str, str]:
    versions = {}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _interfaces() -> list[Interface]:
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asking:
        for _, name in socket.if_nameindex():
            request = struct.pack("40s", os.fsencode(name))
            with contextlib.suppress(OSError):  # It has no IPv4 address.
                flags = int.from_bytes(fcntl.ioctl(asking, _GET_FLAGS, request)[16:18], sys.byteorder)
                address = socket.inet_ntoa(fcntl.ioctl(asking, _GET_ADDRESS, request)[20:24])
                if flags & _RUNNING and not flags & _LOOPBACK:
                    folder = Path("/sys/class/net", name)
                    found.append(Interface(name, address, _mbps(folder), (folder / "device/infiniband").is_dir()))
    return found


def _mbps(interface: Path) -> int:
    try:
        return max(0, int((interface / "speed").read_text()))
    except (OSError, ValueError):
        return 0

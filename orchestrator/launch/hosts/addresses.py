"""Which of the head's addresses Ray uses. Each other host then uses the address from which it reaches that one."""

import ipaddress
from collections.abc import Collection

from orchestrator.launch.on_host.inventory import Interface, Inventory

_OF_CONTAINERS = ("docker", "br-", "virbr", "cni", "flannel", "veth", "cali", "kube-", "lxc", "lxd", "podman")


def candidates(head: Inventory, others: Collection[Inventory]) -> list[str]:
    """The head's addresses that may lead to it from other hosts, the best first."""
    interfaces = [interface for interface in head.interfaces if not interface.name.startswith(_OF_CONTAINERS)]
    if head.login_address and head.login_address not in (interface.address for interface in interfaces):
        interfaces.append(Interface("", head.login_address, 0, False))
    # An address that several hosts have, like that of a BMC's link, leads to none of the others.
    taken = {interface.address for other in others for interface in other.interfaces}
    usable = [interface for interface in interfaces if interface.address not in taken and _is_routable(interface)]
    has_rdma = any(interface.has_rdma for interface in usable)

    def merit(interface: Interface) -> tuple[object, ...]:
        """With RDMA, Ray keeps off the ports under test. Without, its interface carries the jobs, and must be fast."""
        is_login = interface.address == head.login_address
        is_private = not ipaddress.ip_address(interface.address).is_global
        return is_private, has_rdma and is_login, not interface.has_rdma, interface.mbps, is_login

    return [interface.address for interface in sorted(usable, key=merit, reverse=True)]


def _is_routable(interface: Interface) -> bool:
    address = ipaddress.ip_address(interface.address)
    return address.version == 4 and not address.is_loopback and not address.is_link_local

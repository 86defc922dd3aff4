"""Looks a machine or an adapter up in platforms.yaml, which holds the facts that cannot be read from hardware."""

from collections.abc import Set
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from orchestrator.hardware.tables import load_table
from orchestrator.model.machine import Platform


@cache
def _table() -> Any:
    return load_table("platforms.yaml")


def platform_of(vendor: str | None, product: str | None, pci_ids: Set[str | None]) -> Platform | None:
    """Finds a machine by its DMI vendor and product and, where several share those, by its GPUs."""
    for entry in _table()["machines"]:
        is_named = any(fnmatchcase(product or "", pattern) for pattern in entry["products"])
        if vendor == entry["vendor"] and is_named and ("gpus" not in entry or not pci_ids.isdisjoint(entry["gpus"])):
            return Platform.model_validate(entry | {"name": product})
    return None


def is_for_management(board_id: str | None) -> bool:
    return board_id in _table()["management_adapters"]


def planes_of(board_id: str | None) -> set[str]:
    """The numbers of the ports that carry data, where an adapter is split into planes."""
    return set(map(str, _table()["planes"].get(board_id, ())))

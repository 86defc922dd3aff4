"""The table of hosts that cannot take part, with what each one lacks."""

import re
from collections import defaultdict
from collections.abc import Mapping

from orchestrator.launch.hosts.logins import Setback
from orchestrator.launch.on_host.inventory import Inventory
from orchestrator.report.tables import table
from orchestrator.util import hosts


def lines(inventories: Mapping[str, Inventory], setbacks: Mapping[str, Setback]) -> list[str]:
    """Hosts that are alike share a row, and those that are ready come last."""
    alike = defaultdict(list)
    for name in hosts.ordered({*inventories, *setbacks}):
        # ssh's words name the host or its address.
        gist = re.sub(rf"\b({re.escape(name)}|\d+(\.\d+){{3}})\b", "", str(setbacks.get(name, "")))
        alike[not gist, _software(inventories.get(name)), gist].append(name)
    rows = [
        [hosts.fold(names), *software, _state(names, setbacks)]
        for (_, software, _), names in sorted(alike.items(), key=lambda group: group[0][0])
    ]
    return table(["hosts", "Python", "Ray", "torch", "state"], rows).splitlines()


def _software(host: Inventory | None) -> tuple[str, str, str]:
    if host is None:
        return "", "", ""
    return host.python, host.packages.get("ray", "none"), host.packages.get("torch", "none")


def _state(names: list[str], setbacks: Mapping[str, Setback]) -> str:
    states = [str(setbacks.get(name, "ready")) for name in names]
    return states[0] if len(set(states)) == 1 else f"e.g. {states[0]}"

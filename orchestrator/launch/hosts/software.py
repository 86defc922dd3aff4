"""What a node needs installed, and which hosts lack it or differ from the others."""

import re
import statistics
import sys
from collections.abc import Collection, Iterator
from importlib import metadata
from typing import NamedTuple

from orchestrator.launch.hosts.logins import Setback
from orchestrator.launch.on_host.inventory import Inventory

# Ray has had tokens since 2.52, and we start none without.
_OLDEST = {"ray": "2.52", "pydantic": "2.9", "torch": "2.7", "numpy": "1.26", "nvidia-ml-py": "12.550"}


class Standard(NamedTuple):
    """What most hosts have. Ray joins only nodes with the same Python and the same Ray."""

    python: str
    """Like 3.12."""
    ray: str | None
    torch: str | None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _minor(version: str) -> str:
    return ".".join(map(str, _numbers(version)))


def _has(host: Inventory, package: str) -> bool:
    return package in host.packages and _numbers(host.packages[package]) >= _numbers(_OLDEST[package])


def standard_of(hosts: Collection[Inventory]) -> Standard:
    """Hosts that are ready count first, and then those that have a torch to keep. With no Ray on any, ours counts."""
    with_torch = [host for host in hosts if _has(host, "torch")]
    if ready := [host for host in with_torch if _has(host, "ray")]:
        python, ray = statistics.mode((_minor(host.python), host.packages["ray"]) for host in ready)
    else:
        python = statistics.mode([_minor(host.python) for host in with_torch or hosts] or [_minor(sys.version)])
        ray = statistics.mode(
            [host.packages["ray"] for host in hosts if _has(host, "ray")] or [metadata.version("ray")]
        )
    torch = statistics.mode([host.packages["torch"] for host in with_torch] or [""])
    # A container's own build, like 2.7.0a0+7c8ec84, is in no index.
    release = re.fullmatch(r"([\d.]+)(\+.*)?", torch)
    return Standard(python, ray if _numbers(ray) >= _numbers(_OLDEST["ray"]) else None, release and release[1])


def _wanting(host: Inventory, standard: Standard) -> Iterator[tuple[str, str | None]]:
    """Each package that must be installed, with what is wrong with it, or None if it is missing."""
    for package, oldest in _OLDEST.items():
        version = host.packages.get(package)
        if version is None:
            if package != "nvidia-ml-py" or host.has_nvidia:
                yield package, None
        elif not _has(host, package):
            yield package, f"{package} {version}, and {oldest} or later is needed"
        elif package == "ray" and version != standard.ray:
            yield package, f"Ray {version}, where most hosts have {standard.ray}"
        elif package == "ray" and "aiohttp" not in host.packages:
            yield package, "ray without its extra, ray[default]"


def has_other_python(host: Inventory | None, standard: Standard) -> bool:
    return host is None or _minor(host.python) != standard.python


def setback_of(host: Inventory, standard: Standard) -> Setback | None:
    wanting = dict(_wanting(host, standard))
    faults = [f"has {fault}" for fault in wanting.values() if fault]
    if has_other_python(host, standard):
        faults.insert(0, f"has Python {_minor(host.python)}, where most hosts have {standard.python}")
    if missing := [package for package, fault in wanting.items() if not fault]:
        faults.append(f"lacks {', '.join(missing)}")
    remedy = "Add --install, or name another interpreter with --python."
    return Setback("; ".join(faults), remedy, install_mends_it=True) if faults else None


def requirements(host: Inventory | None, standard: Standard) -> list[str]:
    """What to install on a host. One that gets another Python can keep nothing."""
    is_kept = host and not has_other_python(host, standard)
    packages = [package for package, _ in _wanting(host, standard)] if host and is_kept else list(_OLDEST)
    exact = {"ray": standard.ray, "torch": standard.torch}
    return [
        package.replace("ray", "ray[default]")
        + (f"=={exact[package]}" if exact.get(package) else f">={_OLDEST[package]}")
        for package in packages
    ]

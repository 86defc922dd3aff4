"""The machine's NUMA nodes: which of them a rank may use, and on which its memory lies."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.hardware import value_of
from orchestrator.util import hosts


@dataclass(frozen=True)
class NumaNode:
    """What we may use of one NUMA node."""

    number: int
    cores: list[frozenset[int]]
    """The CPUs of each physical core. There are no more cores than the container's quota can keep busy."""
    cache_bytes: int
    """Of all those cores' largest caches together, or 0 if the kernel does not say."""


def allowed_cpus() -> set[int]:
    """Returns all the CPUs that Ray was given. A rank is pinned to its GPU's, so its parent's are added."""
    return os.sched_getaffinity(0) | os.sched_getaffinity(os.getppid())


def survey(allowed: set[int], root: Path = Path("/")) -> tuple[list[NumaNode], dict[int, str]]:
    """The NUMA nodes that have both CPUs and memory for us, and why each other one does not."""
    folders = {int(path.name[4:]): path for path in root.glob("sys/devices/system/node/node[0-9]*")}
    if not folders:  # A kernel without NUMA has all its memory in one place.
        return [_describe(0, allowed, root)], {}
    memories = re.search(r"^Mems_allowed_list:\s*(\S+)", value_of(root / "proc/self/status") or "", re.M)
    usable, left_out = [], {}
    for number, folder in sorted(folders.items()):
        cpus = _numbers(value_of(folder / "cpulist"))
        if not cpus:
            left_out[number] = "it has no CPUs"
        elif re.search(r"MemTotal:\s*0 kB", value_of(folder / "meminfo") or ""):
            left_out[number] = "it has no memory"
        elif not cpus & allowed:
            left_out[number] = "Ray may use none of its CPUs"
        elif memories and number not in _numbers(memories[1]):
            left_out[number] = "Ray may not use its memory"
        else:
            usable.append(_describe(number, cpus & allowed, root))
    return usable, left_out


def local_share(address: int, number: int, root: Path = Path("/")) -> float | None:
    """The share of the mapping at this address that lies on a NUMA node, or None if the kernel does not say."""
    line = re.search(rf"^0*{address:x} .*", value_of(root / "proc/self/numa_maps") or "", re.M)
    pages = {int(node): int(count) for node, count in re.findall(r" N(\d+)=(\d+)", line[0] if line else "")}
    return pages.get(number, 0) / sum(pages.values()) if pages else None


def _describe(number: int, cpus: set[int], root: Path) -> NumaNode:
    folders = {cpu: root / f"sys/devices/system/cpu/cpu{cpu}" for cpu in cpus}
    cores = {
        frozenset(_numbers(value_of(folder / "topology/thread_siblings_list")) & cpus | {cpu})
        for cpu, folder in folders.items()
    }
    caches = dict(filter(None, map(_largest_cache, folders.values())))
    return NumaNode(number, sorted(cores, key=min)[: _quota(root)], sum(caches.values()))


def _largest_cache(cpu: Path) -> tuple[str | None, int] | None:
    """Returns the CPUs that share this CPU's largest cache, and its bytes."""
    sizes = {cache: value_of(cache / "size") or "" for cache in cpu.glob("cache/index[0-9]*")}
    known = {cache: int(size[:-1]) * 1024 for cache, size in sizes.items() if re.fullmatch(r"\d+K", size)}
    largest = max(known, key=known.__getitem__, default=None)
    return (value_of(largest / "shared_cpu_list"), known[largest]) if largest else None


def _quota(root: Path) -> int | None:
    """How many CPUs' time the container may use, under either version of cgroups."""
    cgroup = root / "sys/fs/cgroup"
    older = (value_of(cgroup / f"cpu/cpu.cfs_{name}_us") for name in ("quota", "period"))
    limit = re.fullmatch(r"(\d+) (\d+)", value_of(cgroup / "cpu.max") or " ".join(map(str, older)))
    return max(1, int(limit[1]) // int(limit[2])) if limit else None


def _numbers(ranges: str | None) -> set[int]:
    return set(map(int, hosts.expand(f"[{ranges}]"))) if ranges else set()

"""The snapshot that a check compares with: the counters of the last reading, and each part at its best in this boot.

So a counter that has stopped rising is no finding, and a part that went down stays one until it is back.
"""

from collections import Counter
from typing import Any

from orchestrator.hardware.health.gpu_presence import serves_others
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.machine import HostAudit, PciDevice, PciLink, Port
from orchestrator.util.optional import highest
from orchestrator.util.spec import Fact


def aligned(last: Health, now: Health) -> Health:
    """The remembered snapshot with the GPUs that should be there now: its own, and any that have appeared."""
    # The rules forgive an AMD GPU that was "lost" from the start, since in a run a rank has opened it.
    gpus = [gpu.model_copy(update={"lost": False}) if gpu.amd else gpu for gpu in _expected_gpus(last, now)]
    return last.model_copy(update={"gpus": gpus})


def _expected_gpus(last: Health, now: Health) -> list[GpuHealth]:
    present = _by_identity(now)
    known = {key: was for key, was in _by_identity(last).items() if _still_compares(was, present.get(key), now)}
    if known.keys() <= present.keys():
        return [known.get(_identity(gpu), gpu).model_copy(update={"index": gpu.index}) for gpu in now.gpus]
    # NVML renumbers the rest when it drops a GPU, and a finding must go on naming the same one.
    gpus = list(known.values())
    for gpu in (gpu for key, gpu in present.items() if key not in known):
        taken = {other.index for other in gpus}
        gpus.append(gpu.model_copy(update={"index": max(taken) + 1}) if gpu.index in taken else gpu)
    return gpus


def advanced(last: Health, now: Health) -> Health:
    """What to remember after this check. `last` has been `aligned`. A source that was not read keeps its part."""
    present = _by_identity(now)
    log = last if "kernel_log" in now.not_checked else now
    return Health(
        boot_id=now.boot_id,
        uptime=now.uptime,
        gpus=[_gpu(was, present.get(_identity(was), was)) for was in last.gpus],
        kernel_errors=log.kernel_errors,
        kernel_records=log.kernel_records,
        ports=_ports(last.ports, now.ports),
        host=_host(last.host, now.host) if last.host and now.host else now.host or last.host,
        not_checked={source: why for source, why in now.not_checked.items() if source in last.not_checked},
    )


def _identity(gpu: GpuHealth) -> str:
    """Empty for a GPU that does not answer."""
    return (gpu.pci if gpu.amd else gpu.uuid) or ""


def _by_identity(snapshot: Health) -> dict[str, GpuHealth]:
    return {key: gpu for gpu in snapshot.gpus if (key := _identity(gpu))}


def _still_compares(was: GpuHealth, gpu: GpuHealth | None, now: Health) -> bool:
    """False for a GPU that was handed to a guest or another job, or whose MIG was switched, and with it NVLink."""
    if gpu:
        return bool(gpu.lost or gpu.nvml_errors) or (gpu.mig_slices is None) == (was.mig_slices is None)
    on_bus = (device for device in (now.host.devices if now.host else ()) if device.address == was.pci)
    return not any(device.driver != "amdgpu" and serves_others(device, now) for device in on_bus)


def _gone_silent(was: Fact, now: Fact) -> dict[str, Any]:
    return {name: getattr(was, name) for name, value in now if value is None}


def _highest(was: Fact, now: Fact, *names: str) -> dict[str, Any]:
    return {name: highest([getattr(was, name), getattr(now, name)]) for name in names}


def _gpu(was: GpuHealth, gpu: GpuHealth) -> GpuHealth:
    kept = _gone_silent(was, gpu) | _highest(was, gpu, "nvlinks_up", "pcie_width", "pcie_max_generation")
    if was.amd and gpu.amd:
        best = {
            "xgmi_links": max(gpu.amd.xgmi_links, was.amd.xgmi_links, key=lambda links: (links or "").count("U")),
            "reports_throttling": was.amd.reports_throttling or gpu.amd.reports_throttling,
        }
        kept["amd"] = gpu.amd.model_copy(update=best | _gone_silent(was.amd, gpu.amd))
    return gpu.model_copy(update=kept | {"index": was.index})


def _ports(earlier: list[Port], present: list[Port]) -> list[Port]:
    ports = {port.name: port for port in earlier}
    for port in present:
        was = ports.get(port.name, port)
        best = max(port, was, key=lambda one: (one.active, one.gbps))
        ports[port.name] = best.model_copy(update={"counters": was.counters | port.counters})
    return list(ports.values())


def _host(was: HostAudit, host: HostAudit) -> HostAudit:
    """A card that has left the bus or lost its adapter keeps its place, or another would be taken for its port's."""
    links, named = was.links, {device.address: device.names for device in was.devices if device.names}
    functions = Counter(device.address for device in host.devices)

    def at_its_best(device: PciDevice) -> PciDevice:
        best = [_link(links.get(link.address, link), link) for link in device.links]
        # Virtual functions share their card's address, and come and go.
        names = [*device.names, *(named.get(device.address, ()) if functions[device.address] == 1 else ())]
        return device.model_copy(update={"links": best, "names": list(dict.fromkeys(names))})

    gone = [device for device in was.devices if device.address not in functions]
    return host.model_copy(update={"devices": [*map(at_its_best, host.devices), *gone]})


def _link(was: PciLink, link: PciLink) -> PciLink:
    return link.model_copy(update=_highest(was, link, "width", "generation"))

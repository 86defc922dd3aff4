"""The rules for AMD's Instinct GPUs: presence, memory, XGMI, PCIe and power. GPUs are told apart by PCI address."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.hardware.amdgpu import NO_GPUS, Amdgpu
from orchestrator.hardware.health import amd_faults as faults
from orchestrator.hardware.health.gpu_links import PcieReplays
from orchestrator.hardware.health.source import Checkup, Display, HardwareFault, Source, gpu_table
from orchestrator.model.amd import AmdState
from orchestrator.model.fleet import GpuLinks, NodeInfo
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.severity import Severity

_MOST_NAKS = 100  # From ROCm/cvs.
_MANY_CORRECTED = 1000
_PARTS = {
    "ecc": "ECC counts",
    "bad_pages": "bad pages",
    "xgmi": "XGMI links",
    "pcie": "PCIe speed and width",
    "naks": "PCIe NAKs",
    "throttling": "throttling",
}
_ONLY_IN_AMDSMI = ("xgmi", "naks", "throttling")
_NOT_SHOWN = ("index", "name", "uuid", "serial", "amd", "nvlinks_up", "has_driver", "library_error")
_SHOWN = [name for name in (*GpuHealth.model_fields, *AmdState.model_fields) if name not in _NOT_SHOWN]


class AmdgpuSource(Source):
    """Reads every Instinct GPU of the machine, and judges those that the run tests."""

    expectations = ("gpu_catalogue",)

    def read(self, root: Path) -> Health:
        gpus = Amdgpu(root)
        return Health(driver=gpus.driver, gpus=gpus.gpus())

    def judge(self, checkup: Checkup) -> Iterator[HardwareFault]:
        if checkup.on_cpu:
            return
        earlier, now = _by_address(checkup.first_since_boot), _by_address(checkup.now)
        if earlier and checkup.now.not_checked.get("amdgpu", NO_GPUS) != NO_GPUS:
            yield faults.AmdWentSilent(severity="inconclusive", what="on any GPU")
            return
        for address in sorted(earlier.keys() | now.keys()):
            first, gpu = earlier.get(address) or now[address], now.get(address)
            device = checkup.tested_addresses.get(address)
            # A GPU that a rank has opened is not lost, although amdsmi never listed it.
            if gpu is None or (gpu.lost and not (first.lost and device is not None)):
                is_ours = checkup.is_tested(address) or _tests_every_gpu(checkup)
                severity: Severity = "fail" if is_ours else "warning"
                yield faults.AmdGpuLost(severity=severity, device=device, part=address, how=_how_lost(gpu))
            elif checkup.is_tested(address):
                yield from _judge_one(first, gpu, device, checkup)

    def display(self, first: Health, last: Health) -> Display:
        gpus = _by_address(last).values()
        columns = {gpu.index: gpu.model_dump() | _state(gpu).model_dump() for gpu in gpus}
        return gpu_table("GPU, in PCI order", _SHOWN, columns)

    def gaps(self, node: NodeInfo, snapshot: Health) -> Mapping[str, str]:
        gpus, gaps = _by_address(snapshot), {}
        for device in node.devices if node.has_amd_gpus else ():
            if not (gpu := gpus.get(device.pci or "")):
                return {"amdgpu": f"it says nothing of device {device.index}"}
            # A machine's only GPU has nothing to link to.
            for part in _unread(gpu) - ({"xgmi"} if len(gpus) == 1 else set()):
                why = _state(gpu).library_error if part in _ONLY_IN_AMDSMI else None
                gaps[f"amdgpu.{part}"] = why or f"the driver does not report {_PARTS[part]}"
            if not gpu.uuid:
                gaps.setdefault("amdgpu.throttling", "a GPU without an id is not sampled")
        return dict(sorted(gaps.items()))


def _by_address(snapshot: Health) -> dict[str, GpuHealth]:
    return {gpu.pci: gpu for gpu in snapshot.gpus if gpu.amd and gpu.pci}


def _state(gpu: GpuHealth) -> AmdState:
    return gpu.amd or AmdState()


def _unread(gpu: GpuHealth) -> set[str]:
    state = _state(gpu)
    values = {
        "ecc": gpu.ecc_uncorrected,
        "bad_pages": state.bad_pages,
        "xgmi": state.xgmi_links,
        "pcie": gpu.pcie_width and gpu.pcie_generation,
        "naks": state.pcie_naks_sent,
        "throttling": state.reports_throttling or None,
    }
    return {part for part, value in values.items() if value is None}


def _tests_every_gpu(checkup: Checkup) -> bool:
    """Whether the run has all the machine's working GPUs. A GPU that was lost before the run then fails the node."""
    return sum(not gpu.lost for gpu in checkup.first_since_boot.gpus) <= (checkup.node.gpus or 0)


def _how_lost(gpu: GpuHealth | None) -> str:
    if gpu is None:
        return "has left the PCI bus"
    why = "amdsmi does not list it" if _state(gpu).has_driver else "the amdgpu driver has not taken it"
    return f"is on the PCI bus, but {why}"


def _judge_one(first: GpuHealth, gpu: GpuHealth, device: int | None, checkup: Checkup) -> Iterator[HardwareFault]:
    links = found.links if (found := checkup.node.device(device)) else GpuLinks()
    yield from _ecc(first, gpu, device)
    yield from _bad_pages(_state(first), _state(gpu), device)
    yield from _xgmi(first, gpu, device, links, checkup)
    yield from _pcie(first, gpu, device, links)
    watts, default = gpu.power_limit_w, gpu.default_power_limit_w
    if watts and default and watts < default:
        yield faults.PowerCapLowered(severity="warning", device=device, watts=watts, default=default)
    if checkup.is_last and (silent := sorted(_unread(gpu) - _unread(first))):
        what = ", ".join(_PARTS[part] for part in silent)
        yield faults.AmdWentSilent(severity="inconclusive", device=device, what=what)


def _rise(before: int | None, now: int | None) -> int:
    return 0 if before is None or now is None else max(0, now - before)


def _ecc(first: GpuHealth, gpu: GpuHealth, device: int | None) -> Iterator[HardwareFault]:
    if count := gpu.ecc_uncorrected:
        blocks = tuple(_state(gpu).uncorrected_blocks)
        yield faults.AmdUncorrectedEcc(severity="fail", device=device, value=count, limit=0, blocks=blocks)
    for code, before, now, many in (
        ("corrected", first.ecc_corrected, gpu.ecc_corrected, _MANY_CORRECTED),
        ("deferred", _state(first).ecc_deferred, _state(gpu).ecc_deferred, 1),
    ):
        if (rise := _rise(before, now)) or (now or 0) >= many:
            yield faults.AmdHarmlessEcc(severity="warning", device=device, code=code, value=now, rise=rise)


def _bad_pages(first: AmdState, state: AmdState, device: int | None) -> Iterator[HardwareFault]:
    if not (pages := state.bad_pages):
        return
    if pages.failed:
        yield faults.PagesNotRetired(severity="fail", device=device, value=pages.failed)
    if pages.pending:
        yield faults.PagesPending(severity="fail", device=device, value=pages.pending)
    if rise := _rise((first.bad_pages or pages).retired, pages.retired):
        yield faults.PagesRetired(severity="warning", device=device, value=rise)


def _xgmi(
    first: GpuHealth, gpu: GpuHealth, device: int | None, links: GpuLinks, checkup: Checkup
) -> Iterator[HardwareFault]:
    """Yields XGMI errors and links that went down. A link that was never up counts only in the last snapshot."""
    state, up = _state(gpu), gpu.nvlinks_up
    if state.xgmi_errors:
        yield faults.XgmiErrors(severity="warning", device=device)
    if up is None or not state.xgmi_links:
        return
    # amdsmi gives only as many letters as it sees GPUs, and one of them may be the unused link's.
    designed = max(up + state.xgmi_links.count("D"), min(links.mesh_links or 0, len(state.xgmi_links) - 1))
    if up < (before := (_state(first).xgmi_links or "")[: len(state.xgmi_links)].count("U")):
        yield faults.XgmiLinksDown(severity="fail", device=device, value=up, limit=before)
    elif up < designed and checkup.is_last:
        # In a guest that has a part of a board, a link may lead to another's GPU.
        count, host = len(checkup.first_since_boot.gpus), checkup.now.host
        on_bare_metal = links.mesh_links and host and not host.is_virtual
        has_the_board = on_bare_metal or count >= (links.mesh_links or designed + 1)
        severity: Severity = "fail" if has_the_board else "warning"
        yield faults.XgmiLinksDown(severity=severity, device=device, value=up, limit=designed)


def _pcie(first: GpuHealth, gpu: GpuHealth, device: int | None, links: GpuLinks) -> Iterator[HardwareFault]:
    """Yields the faults of a GPU's PCIe link.

    A model outside the catalogue may slow its link when idle, so its generation is not judged.
    """
    for code, found, of_model, of_card in (
        ("width", gpu.pcie_width, links.pcie_width, gpu.pcie_max_width),
        ("generation", gpu.pcie_generation, links.pcie_generation, None),
    ):
        if found and found < (expected := of_model or of_card or 0):
            severity: Severity = "fail" if of_model else "warning"
            yield faults.AmdSlowPcie(severity=severity, device=device, code=code, value=found, limit=expected)
    state = _state(gpu)
    for code, naks in (("sent", state.pcie_naks_sent), ("received", state.pcie_naks_received)):
        if naks and naks > _MOST_NAKS:
            yield faults.ManyNaks(severity="fail", device=device, code=code, value=naks, limit=_MOST_NAKS)
    if rise := _rise(first.pcie_replays, gpu.pcie_replays):
        yield PcieReplays(severity="warning", device=device, value=rise, count=rise)

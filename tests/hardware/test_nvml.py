"""What NVML reads, and the verdicts on it."""

import re

import pynvml
import pytest

from orchestrator.core.health import GpuLoad, Health
from orchestrator.executor.preflight import in_pci_order
from orchestrator.hardware import health as sources
from orchestrator.hardware.nvml import Nvml
from orchestrator.hardware.sampler import Sampler
from tests.support import fake_nvml
from tests.support.commands import shared_data, wait_until
from tests.support.fake_nvml import gpu
from tests.support.fleets import node_after, summary


@pytest.fixture
def read_gpus(monkeypatch):
    def read(*gpus):
        fake_nvml.install(monkeypatch, gpus)
        return Health(gpus=Nvml().gpus())

    return read


def test_nvml_reads_a_gpu(read_gpus):
    read = read_gpus(gpu(), gpu(GetTotalEccErrors=(7, 0))).gpus[1]
    assert (read.uuid, read.pci, read.serial, read.name) == (
        "GPU-1",
        "0000:11:00.0",
        "1650000000001",
        "NVIDIA H100 80GB HBM3",
    )
    assert (read.ecc_corrected, read.ecc_uncorrected, read.nvlinks_up, read.power_w, read.temperature_c) == (
        7,
        0,
        18,
        120.5,
        41,
    )


def test_what_a_gpu_does_not_support_is_unknown_and_not_zero(read_gpus):
    read = read_gpus(gpu(GetTotalEccErrors=None, GetRemappedRows=None, GetNvLinkState=None, GetSerial=None)).gpus[0]
    assert (read.ecc_uncorrected, read.remap_pending, read.nvlinks_up, read.serial) == (None,) * 4


def test_a_missing_library_is_not_checked(monkeypatch):
    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", missing)
    assert "Not Found" in sources.read_health().not_checked["nvml"]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({}, []),
        ({"GetTotalEccErrors": (900, 0)}, []),
        ({"GetTotalEccErrors": (0, 1)}, [("fail", "ecc", 1)]),
        ({"GetRemappedRows": (0, 4, 1, 0)}, [("fail", "row_remap", 1)]),
        ({"GetRemappedRows": (0, 9, 0, 1)}, [("fail", "row_remap", 1)]),
        ({"GetNvLinkState": [1] * 17 + [0]}, [("fail", "nvlink", 1)]),
        ({"lost": True}, [("fail", "gpu_lost", 1)]),
        ({"memory_error": pynvml.NVML_ERROR_UNKNOWN}, [("inconclusive", "gpu_lost", 1)]),
        ({"memory_error": pynvml.NVML_ERROR_NO_PERMISSION}, []),
        ({"GetCurrPcieLinkWidth": 8}, [("warning", "pcie", 1)]),
        ({"GetPcieReplayCounter": 5}, [("warning", "pcie", 1)]),
    ],
)
def test_verdicts_on_gpu_state(read_gpus, state, expected):
    assert summary(node_after(read_gpus(gpu(), gpu()), read_gpus(gpu(), gpu(**state)))) == expected


def test_every_nvlink_down_fails_where_the_cluster_file_expects_them(read_gpus):
    down = read_gpus(*[gpu(GetNvLinkState=[0] * 18)] * 2)
    assert summary(node_after(down, down, nvlinks_per_gpu=18)) == [("fail", "nvlink", 0), ("fail", "nvlink", 1)]


def test_real_gpus_states_are_judged_rightly(read_gpus):
    text = (shared_data("nvidia-smi") / "a10-remap-pending.txt").read_text().partition("Remapped Rows")[2]
    fields = [
        re.search(rf"{name}\s*: (\w+)", text)[1]
        for name in ("Correctable Error", "Uncorrectable Error", "Pending", "Failure Occurred")
    ]
    health = read_gpus(
        gpu(GetRemappedRows=[{"Yes": 1, "No": 0}.get(field) or int(field.replace("No", "0")) for field in fields])
    )
    assert summary(node_after(health, health)) == [("fail", "row_remap", 0)]


def test_a_slow_gpus_finding_carries_its_likely_cause(monkeypatch):
    state = gpu(processes=1)
    fake_nvml.install(monkeypatch, [gpu(), state])
    nvml, load = Nvml(), GpuLoad()
    for reasons in (pynvml.nvmlClocksEventReasonGpuIdle, 0, *[pynvml.nvmlClocksEventReasonHwSlowdown] * 4):
        state["GetCurrentClocksEventReasons"] = reasons
        load = nvml.sample("GPU-1", load)
    assert (nvml.processes("GPU-0"), nvml.processes("GPU-1")) == (0, 1)
    node = node_after(Health(), Health(), load, slow=612 / 700)
    assert summary(node) == [("fail", "throttle", 1), ("fail", "limit", 1)]
    assert re.fullmatch("612, .*; hardware slowdown for 80% of the job", node.findings[1].message)
    for reason, severity in (("hardware slowdown", "warning"), ("power brake", "fail")):
        seldom = GpuLoad(samples=7200, throttled={reason: 3})
        assert summary(node_after(Health(), Health(), seldom)) == [(severity, "throttle", 1)]
    capped = GpuLoad(samples=9, throttled={"software power cap": 9})
    assert summary(node_after(Health(), Health(), capped)) == [("warning", "throttle", 1)]


def test_the_sampler_samples_until_stopped(monkeypatch):
    fake_nvml.install(monkeypatch, [gpu()])
    nvml, calls = Nvml(), []
    monkeypatch.setattr(nvml, "sample", lambda *arguments: calls.append(1) or Nvml.sample(nvml, *arguments))
    sampler = Sampler(nvml, ["GPU-0"], interval=0.01)
    wait_until(lambda: len(calls) > 2)
    assert sampler.stop()["GPU-0"].max_power_w == 120.5


def test_ranks_are_matched_to_gpus_in_pci_order(read_gpus):
    known = read_gpus(*[gpu()] * 12).gpus
    assert [one.uuid for _, one in in_pci_order(["10", "GPU-3", "2"], known)] == ["GPU-2", "GPU-3", "GPU-10"]


def test_nvml_that_dies_during_the_run_leaves_the_node_in_doubt(read_gpus):
    dead = Health(not_checked={"nvml": "Unknown Error"})
    assert summary(node_after(read_gpus(gpu(), gpu()), dead)) == [("inconclusive", "gpu_lost", None)]
    assert summary(node_after(dead, dead)) == []


def test_one_gpu_that_nvml_cannot_read_is_not_checked(read_gpus):
    partial = read_gpus(gpu(), gpu(memory_error=pynvml.NVML_ERROR_UNKNOWN))
    assert node_after(partial, partial).not_checked == {"nvml": "it says nothing of device 1"}
    assert node_after(partial, partial, require_health=["nvml"]).verdict == "inconclusive"


def test_fewer_nvlinks_than_like_gpus_is_in_doubt_unless_the_file_gives_the_number(read_gpus):
    short = read_gpus(gpu(), gpu(GetNvLinkState=[1] * 17), gpu())
    assert summary(node_after(short, short)) == [("inconclusive", "nvlink", 1)]
    assert summary(node_after(short, short, nvlinks_per_gpu=17)) == []


def test_nvlinks_that_cannot_be_read_matter_only_if_the_file_expects_some(read_gpus):
    silent = read_gpus(gpu(), gpu(GetNvLinkState=None))
    assert summary(node_after(silent, silent)) == []
    assert summary(node_after(silent, silent, nvlinks_per_gpu=18)) == [("inconclusive", "not_checked", 1)]


def test_old_replays_and_unknown_pcie_fields_are_no_finding(read_gpus):
    before = read_gpus(gpu(GetPcieReplayCounter=5), gpu(GetPcieReplayCounter=None, GetCurrPcieLinkWidth=None))
    after = read_gpus(
        gpu(GetPcieReplayCounter=5, GetMaxPcieLinkWidth=None), gpu(GetPcieReplayCounter=5, GetCurrPcieLinkWidth=None)
    )
    assert summary(node_after(before, after)) == []


def test_a_lost_gpu_fails_the_node_unless_it_may_be_someone_elses(read_gpus):
    never_seen = read_gpus(gpu(), gpu(), gpu(lost=True))
    assert summary(node_after(never_seen, never_seen)) == [("fail", "gpu_lost", None)]
    shared = read_gpus(*[gpu()] * 4)
    after = read_gpus(gpu(), gpu(lost=True), gpu(memory_error=pynvml.NVML_ERROR_UNKNOWN), gpu(lost=True))
    assert summary(node_after(shared, after)) == [("fail", "gpu_lost", 1), ("warning", "gpu_lost", None)]


def test_a_load_that_an_earlier_release_recorded_still_opens():
    assert GpuLoad.model_validate_json('{"samples": 3, "max_processes": 1}') == GpuLoad(samples=3)

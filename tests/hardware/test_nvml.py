"""What NVML reads, and the verdicts on it."""

import re

import pynvml
import pytest

from orchestrator.executor.matching import in_pci_order
from orchestrator.hardware import health as sources
from orchestrator.hardware.kernel_errors import parse
from orchestrator.hardware.nvml import Nvml
from orchestrator.hardware.sampler import Sampler
from orchestrator.model.health import GpuLoad, Health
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
        ({"GetTotalEccErrors": (1, 0)}, [("warning", "ecc", 1)]),
        ({"GetEccMode": (0, 0)}, [("warning", "ecc", 1)]),
        ({"GetSramEccErrorStatus": True}, [("fail", "ecc", 1)]),
        ({"GetRemappedRows": (6, 4, 0, 0)}, []),
        ({"GetRemappedRows": (7, 4, 0, 0)}, [("warning", "row_remap", 1)]),
        ({"GetTemperature": pynvml.NVMLError(pynvml.NVML_ERROR_RESET_REQUIRED)}, [("fail", "gpu_lost", 1)]),
        ({"GetNvLinkState": pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)}, [("fail", "gpu_lost", 1)]),
        *(({"GetFieldValues": {230: action}}, [("fail", "gpu_lost", 1)]) for action in (1, 2, 3, 4, 7)),
        *(({"GetFieldValues": {field: 2}}, [("warning", "nvlink", 1)]) for field in (161, 162, 163, 38, 215)),
        ({"GetGpuFabricInfoV": (0, 0, 3, 0x1AA)}, []),
        *(({"GetGpuFabricInfoV": (0, 0, 3, mask)}, [("fail", "nvlink", 1)]) for mask in (0x1A9, 0x19A, 0x2AA)),
        ({"GetGpuFabricInfoV": (0, 0, 3, 0, pynvml.NVML_ERROR_TIMEOUT)}, [("fail", "nvlink", 1)]),
        ({"GetGpuFabricInfoV": (0, 0, 2)}, [("inconclusive", "nvlink", 1)]),
        ({"GetPowerManagementLimit": 500_000}, [("warning", "power_limit", 1)]),
        ({"GetMaxPcieLinkGeneration": 4}, [("fail", "pcie", 1), ("warning", "pcie", None)]),
        ({"GetMaxPcieLinkWidth": 8, "GetCurrPcieLinkWidth": 8}, [("fail", "pcie", 1), ("warning", "pcie", None)]),
        ({"GetTotalEccErrors": (0, 1)}, [("fail", "ecc", 1)]),
        ({"GetRemappedRows": (0, 4, 1, 0)}, [("fail", "row_remap", 1)]),
        ({"GetRemappedRows": (0, 9, 0, 1)}, [("fail", "row_remap", 1)]),
        ({"GetNvLinkState": [1] * 17 + [0]}, [("fail", "nvlink", 1)]),
        ({"lost": True}, [("fail", "gpu_lost", 1)]),
        ({"memory_error": pynvml.NVML_ERROR_UNKNOWN}, [("inconclusive", "gpu_lost", 1)]),
        ({"memory_error": pynvml.NVML_ERROR_NO_PERMISSION}, []),
        ({"GetCurrPcieLinkWidth": 8}, [("fail", "pcie", 1)]),
        ({"GetPcieReplayCounter": 5}, [("warning", "pcie", 1)]),
    ],
)
def test_verdicts_on_gpu_state(read_gpus, state, expected):
    counters = {"GetFieldValues": dict.fromkeys((230, 161, 162, 163, 38, 215), 0)}
    slot = {key: value for key, value in state.items() if "MaxPcie" in key}
    assert summary(node_after(read_gpus(gpu(), gpu(**counters | slot)), read_gpus(gpu(), gpu(**state)))) == expected


def test_every_nvlink_down_fails_where_the_model_or_the_cluster_file_expects_them(read_gpus):
    down = read_gpus(*[gpu(GetNvLinkState=[0] * 18)] * 2)
    for expecting in ({}, {"model": "unknown", "nvlinks_per_gpu": 18}):
        assert summary(node_after(down, down, **expecting)) == [("fail", "nvlink", 0), ("fail", "nvlink", 1)]
    for by_design in ({"nvlinks_per_gpu": 0}, {"model": "NVIDIA H100 PCIe"}):
        assert summary(node_after(down, down, **by_design)) == []
    alone = read_gpus(gpu(GetNvLinkState=[0] * 18))
    assert summary(node_after(alone, alone)) == []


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
    assert summary(node_after(Health(), Health(), capped)) == []
    warm = GpuLoad(samples=9, throttled={"software thermal slowdown": 9})
    assert summary(node_after(Health(), Health(), warm)) == [("warning", "throttle", 1)]


def test_a_slow_gpus_finding_names_its_own_power_limit(read_gpus):
    health = read_gpus(gpu(GetPowerManagementLimit=600_000), gpu(GetPowerManagementLimit=400_000))
    (finding,) = node_after(health, health, slow=0.7).findings
    assert finding.message.split("; ")[1:] == ["the power limit is 400 W, under the default of 700 W"]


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
    assert node_after(partial, partial).not_checked["nvml"] == "it says nothing of device 1"
    assert node_after(partial, partial, require_health=["nvml"]).verdict == "inconclusive"


def test_fewer_nvlinks_than_the_model_has_fails_and_fewer_than_like_gpus_is_in_doubt(read_gpus):
    short = read_gpus(gpu(), gpu(GetNvLinkState=[1] * 17), gpu())
    assert summary(node_after(short, short)) == [("fail", "nvlink", 1)]
    assert summary(node_after(short, short, model="unknown")) == [("inconclusive", "nvlink", 1)]
    assert summary(node_after(short, short, nvlinks_per_gpu=17)) == []


def test_nvlinks_that_cannot_be_read_matter_only_if_the_file_expects_some(read_gpus):
    silent = read_gpus(gpu(), gpu(GetNvLinkState=None))
    assert summary(node_after(silent, silent)) == []
    assert "nvml.nvlink" in node_after(silent, silent).not_checked
    assert summary(node_after(read_gpus(gpu(), gpu()), silent)) == [("inconclusive", "not_checked", 1)]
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


def test_old_corrected_errors_are_a_warning_only_by_the_thousand(read_gpus):
    health = read_gpus(gpu(GetTotalEccErrors=(900, 0)), gpu(GetTotalEccErrors=(4000, 0)))
    assert summary(node_after(health, health)) == [("warning", "ecc", 1)]


def test_a_slot_as_slow_as_every_other_is_how_the_machine_was_built(read_gpus):
    health = read_gpus(*[gpu(GetMaxPcieLinkGeneration=4)] * 2)
    assert summary(node_after(health, health)) == [("warning", "pcie", None)]
    assert summary(node_after(health, health, gpu_catalogue={"h100-sxm": {"pcie_generation": 4}})) == []


def test_a_pcie_link_that_only_manages_a_grace_gpu_is_not_judged(read_gpus):
    health = read_gpus(*[gpu(GetCurrPcieLinkWidth=1, GetGpuFabricInfoV=(1, 1, 3))] * 2)
    assert summary(node_after(health, health, model="NVIDIA GB200")) == []
    for model in ("NVIDIA GB300", "NVIDIA B300 SXM6 AC"):
        assert node_after(health, health, model=model).verdict != "pass"


def test_a_gpu_that_nvml_drops_from_its_list_is_lost(read_gpus):
    before = read_gpus(gpu(), gpu())
    after = Health(gpus=[before.gpus[1].model_copy(update={"index": 0})])
    assert summary(node_after(before, after)) == [("fail", "gpu_lost", 0)]


@pytest.mark.parametrize(
    ("generation", "use", "samples", "expected"),
    [(5, 99, 10, []), (1, 99, 2, []), (1, 3, 10, []), (3, 99, 10, [("fail", "pcie", 1)])],
)
def test_a_low_pcie_generation_counts_only_under_load(read_gpus, generation, use, samples, expected):
    idle, load = read_gpus(gpu(), gpu()), GpuLoad()
    read_gpus(gpu(), gpu(GetCurrPcieLinkGeneration=generation, GetUtilizationRates=use))
    for _ in range(samples):
        load = Nvml().sample("GPU-1", load)
    assert summary(node_after(idle, idle, load)) == expected


def test_a_mig_slice_answers_for_its_parent(read_gpus):
    sliced = {"GetMigMode": (1, 1), "slices": 2, "GetNvLinkState": [0] * 18}
    healthy, uuids = read_gpus(gpu(**sliced), gpu(**sliced)), ["GPU-slice-1-0", "GPU-slice-1-1"]
    assert Nvml().sample(uuids[0], GpuLoad()).samples == 1
    assert summary(node_after(healthy, healthy, uuids=uuids)) == []
    sick = read_gpus(*[gpu(**sliced, GetTotalEccErrors=(0, 1))] * 2)
    assert summary(node_after(healthy, sick, uuids=uuids)) == [("fail", "ecc", 0)]
    logged = healthy.model_copy(update={"kernel_errors": parse(["NVRM: Xid (PCI:0000:11:00): 48, x"])})
    assert summary(node_after(healthy, logged, uuids=uuids)) == [("fail", "xid", 0)]
    unlisted = read_gpus(gpu(), gpu(GetMigMode=(1, 1), GetTotalEccErrors=(0, 1)))
    assert summary(node_after(unlisted, unlisted, uuids=uuids)) == [("fail", "ecc", None)]


def test_an_older_record_of_amds_gpus_shows_their_health_as_not_checked():
    assert node_after(Health(), Health(), model="AMD Instinct MI300X").not_checked.keys() >= {"amdgpu"}


def test_a_load_that_an_earlier_release_recorded_still_opens():
    assert GpuLoad.model_validate_json('{"samples": 3, "max_processes": 1}') == GpuLoad(samples=3)

"""The readers, and the verdicts on what they read."""

import csv
import json
import os
import re
from collections import Counter

import pynvml
import pytest

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.core import events
from orchestrator.core.fleet import DeviceInfo, GpuLoad, Health, Port
from orchestrator.core.plan import Cluster
from orchestrator.executor.preflight import in_pci_order
from orchestrator.hardware import Unreadable, host, infiniband, kernel_log
from orchestrator.hardware.catalogue import identify
from orchestrator.hardware.nvml import Nvml
from orchestrator.hardware.sampler import Sampler
from orchestrator.policy.evidence import Evidence
from orchestrator.report.view import View
from tests import fake_nvml
from tests.fake_nvml import gpu
from tests.support import shared_data, wait_until


def node_after(before, after, load=None, slow=1, **cluster):
    """One node of two GPUs, which passes its job unless `slow`, with these health readings."""
    fleet, record = Fleet(1, gpus=2, noise=QUIET), []
    fleet.slow_gpus["gpu0001", 1] = slow
    node = fleet.nodes()[0]
    node = node.model_copy(update={"devices": [d.model_copy(update={"uuid": f"GPU-{d.index}"}) for d in node.devices]})
    fleet.run(fleet.plan([job(accept={"min": 650})], **cluster), record.append, [node])
    readings = iter((before, after))
    changes = {
        events.HealthRead: lambda: {"health": next(readings)},
        events.TrialFinished: lambda: {"load": {node.name: {"GPU-1": load}} if load else {}},
    }
    record = [event.model_copy(update=changes.get(type(event), dict)()) for event in record]
    return View(Evidence.replay(record)).nodes[node.name]


def summary(node):
    return [(finding.severity, finding.kind, finding.device) for finding in (*node.findings, *node.warnings)]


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
    assert "Not Found" in host.read_health().not_checked["nvml"]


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


def test_numa_binding_stays_within_the_cpus_allowed(tmp_path):
    allowed = os.sched_getaffinity(0)
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu" / "numa_node").write_text("1\n")
    for cpus, expected in ((f"{min(allowed)},9000-9003\n", (1, {min(allowed)})), ("9000-9003\n", (None, allowed))):
        (tmp_path / "gpu" / "local_cpulist").write_text(cpus)
        assert host.numa_of("gpu", tmp_path) == expected


def kernel(*lines):
    return Health(kernel_errors=kernel_log.parse(lines))


def test_xids_during_the_run_are_apart_from_older_ones():
    old, new = (f"4,{n},1,-;NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus." for n in (1, 2))
    assert summary(node_after(kernel(old), kernel(old))) == [("warning", "xid", 1)]
    assert ("fail", "xid", 1) in summary(node_after(kernel(old), kernel(old, new)))
    assert summary(node_after(kernel(), kernel(new.replace("79", "13")))) == [("warning", "xid", 1)]
    assert summary(node_after(kernel(), kernel(new.replace(":11:", ":99:")))) == [("warning", "xid", None)]
    for word, severity in (("Fatal", "fail"), ("Non-fatal", "warning")):
        assert summary(node_after(kernel(), kernel(f"SXid (PCI:0000:06:00.0): 20034, {word}, Link 1"))) == [
            (severity, "xid", None)
        ]


def test_real_kernel_logs():
    folder = shared_data("kernel-logs")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        errors = kernel_log.read(str(folder / name))
        for kind in ("Xid", "SXid"):
            own = [error for error in errors if error.kind == kind]
            counts = sum((Counter({str(error.code): error.count}) for error in own), Counter())
            assert counts == expected[f"{kind.lower()}_lines_by_code"], name
            assert {error.pci[:10] for error in own} == {pci[:10] for pci in expected[f"{kind.lower()}_pci"]}, name
        assert any(error.marked_fatal for error in errors) == bool(expected["sxid_lines_marked_fatal"]), name


def test_real_infiniband_trees():
    folder = shared_data("infiniband")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        assert {port.name: (port.active, port.rate_gbps, port.counters) for port in infiniband.read(folder / name)} == {
            port: (
                facts["state"].endswith("ACTIVE"),
                facts["rate_gbps"],
                {k: v for k, v in facts["error_counters"].items() if v is not None},
            )
            for port, facts in expected.items()
        }


def ports(rate=400, active=True, **counters):
    idle = Port(name="mlx5_9/1", active=False, state="DOWN", link_layer="Ethernet")
    return Health(
        ports=[
            Port(name="mlx5_0/1", active=active, state="?", rate_gbps=rate, counters={"symbol_error": 99} | counters),
            idle,
        ]
    )


@pytest.mark.parametrize("expected", [{"ports": ["mlx5_0"], "rate_gbps": 400}, {"active_ports": 1, "rate_gbps": 400}])
@pytest.mark.parametrize(
    ("after", "verdict"),
    [(ports(), "pass"), (ports(rate=200), "fail"), (ports(active=False), "fail"), (ports(symbol_error=100), "fail")],
)
def test_verdicts_on_ports(expected, after, verdict):
    assert node_after(ports(), after, infiniband=expected).verdict == verdict


def test_an_unreadable_source_is_never_clean_and_can_be_required(tmp_path):
    for read in (lambda: infiniband.read(tmp_path), lambda: kernel_log.read(str(tmp_path / "kmsg"))):
        with pytest.raises(Unreadable):
            read()
    blind = Health(not_checked={"kernel_log": "no permission"})
    assert node_after(blind, blind).not_checked == {"kernel_log": "no permission"}
    assert node_after(blind, blind, require_health=["kernel_log"]).verdict == "inconclusive"


def test_nvml_that_dies_during_the_run_leaves_the_node_in_doubt(read_gpus):
    dead = Health(not_checked={"nvml": "Unknown Error"})
    assert summary(node_after(read_gpus(gpu(), gpu()), dead)) == [("inconclusive", "gpu_lost", None)]
    assert summary(node_after(dead, dead)) == []


def test_one_gpu_that_nvml_cannot_read_is_not_checked(read_gpus):
    partial = read_gpus(gpu(), gpu(memory_error=pynvml.NVML_ERROR_UNKNOWN))
    assert node_after(partial, partial).not_checked == {"nvml": "it says nothing of device 1"}
    assert node_after(partial, partial, require_health=["nvml"]).verdict == "inconclusive"


def test_the_catalogue_matches_names_exactly_and_can_be_extended():
    for name in ("NVIDIA A10", "NVIDIA GH200 480GB", "NVIDIA L4", "NVIDIA H100 NVL", "NVIDIA H100"):
        assert identify(DeviceInfo(index=0, name=name)).peaks == {}
    cluster = Cluster(gpu_catalogue={"l4": {"names": ["NVIDIA L4"], "bf16": 121}})
    assert identify(DeviceInfo(index=0, name="NVIDIA L4"), cluster).peaks == {"bf16": 121}


def test_real_device_names():
    with (shared_data("nvidia-smi") / "device-names.tsv").open() as file:
        found = {
            (row["family"], identify(DeviceInfo(index=0, name=row["name"])).model)
            for row in csv.DictReader(file, delimiter="\t")
        }
    assert len({model for _, model in found} - {None}) == 9
    assert all(model.startswith(family.split()[0].lower()) for family, model in found if model)

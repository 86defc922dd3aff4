"""NVML's less common answers, and the verdicts on them."""

import errno
import os

import pynvml
import pytest

from orchestrator.hardware import nvidia_driver
from orchestrator.hardware.health import SOURCES, read_health
from orchestrator.hardware.kernel_errors import parse
from orchestrator.hardware.nvml import Nvml
from orchestrator.model.amd import AmdState
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.machine import HostAudit, PciDevice, PciLink
from tests.support import fake_nvml
from tests.support.fake_nvml import gpu
from tests.support.fleets import node_after, summary


@pytest.fixture
def read_gpus(monkeypatch):
    def read(*gpus, **driver):
        fake_nvml.install(monkeypatch, gpus, **driver)
        return Health(gpus=Nvml().gpus())

    return read


def test_a_gpu_has_the_address_and_id_that_sysfs_gives_it(read_gpus):
    (read,) = read_gpus(gpu(pci="0008:06:00.0", pci_id="10de:20b2")).gpus
    assert (read.pci, read.pci_id) == ("0008:06:00.0", "10de:20b2")


@pytest.mark.parametrize(
    ("state", "peers"),
    [
        ({}, 0),
        ({"nvlink_ends": ["0000:21:00.0", "0000:22:00.0", "0001:21:00.0"] * 6}, 3),
        ({"nvlink_ends": [fake_nvml.HIDDEN] * 18}, 3),
        ({"GetNvLinkRemoteDeviceType": None}, None),
        ({"GetNvLinkState": [0] * 18}, None),
    ],
)
def test_the_gpus_at_the_far_ends_of_nvlinks_are_counted(read_gpus, state, peers):
    assert read_gpus(gpu(**state)).gpus[0].nvlink_peers == peers


def error(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"GetTotalEccErrors": error("UNKNOWN")}, [("inconclusive", "gpu_lost")]),
        ({"GetRepairStatus": error("TIMEOUT")}, [("inconclusive", "gpu_lost")]),
        ({"GetTemperature": error("OPERATING_SYSTEM")}, [("inconclusive", "gpu_lost")]),
        ({"GetRemappedRows": error("CORRUPTED_INFOROM")}, [("fail", "gpu_lost")]),
        ({"GetSerial": error("NO_PERMISSION"), "GetTotalEccErrors": error("VGPU_ECC_NOT_SUPPORTED")}, []),
        ({"GetFieldValues": {230: 5}}, [("warning", "nvlink")]),
        ({"GetRepairStatus": (1, 0)}, [("fail", "row_remap")]),
        ({"GetRepairStatus": (0, 1)}, [("fail", "row_remap")]),
        ({"GetUnrepairableMemoryFlag": True}, [("fail", "row_remap")]),
        ({"GetUnrepairableMemoryFlag": True, "flag_offset": 4}, [("fail", "row_remap")]),
        ({"GetUnrepairableMemoryFlag": False, "flag_offset": 4}, []),
        ({"GetGpuFabricInfoV": (0, 0, 3, 0x11AA, 0, 1)}, []),
        ({"GetGpuFabricInfoV": (0, 0, 3, 0x21AA, 0, 1)}, [("fail", "nvlink")]),
        ({"GetGpuFabricInfoV": (0, 0, 3, 0x11AA, 0, 2)}, [("fail", "nvlink")]),
        ({"GetGpuFabricInfoV": (0, 0, 3, 0x11A9, 0, 3)}, [("fail", "nvlink")]),
        ({"GetEnforcedPowerLimit": 450_000}, [("warning", "power_limit")]),
    ],
)
def test_verdicts_on_a_gpu_that_answers_so_from_the_start(read_gpus, state, expected):
    health = read_gpus(gpu(), gpu(**state))
    assert summary(node_after(health, health)) == [(*finding, 1) for finding in expected]


def test_a_finding_names_the_error_and_its_call(read_gpus):
    health = read_gpus(gpu(GetEccMode=error("TIMEOUT")), gpu())
    assert "Timeout from nvmlDeviceGetEccMode" in node_after(health, health).findings[0].message


def test_a_gpu_that_never_answered_and_so_got_no_rank_does_not_pass(read_gpus):
    health = read_gpus(gpu(), gpu(), gpu(memory_error=pynvml.NVML_ERROR_UNKNOWN))
    assert summary(node_after(health, health)) == [("inconclusive", "gpu_lost", None)]


def test_a_cap_from_outside_the_driver_is_told_apart(read_gpus):
    health = read_gpus(
        gpu(GetEnforcedPowerLimit=450_000), gpu(GetEnforcedPowerLimit=450_000, GetPowerManagementLimit=450_000)
    )
    assert ["BMC" in warning.message for warning in node_after(health, health).warnings] == [True, False]


def test_an_old_driver_gives_what_it_has(read_gpus):
    (read,) = read_gpus(gpu(GetGpuFabricInfoV=(7, 1, 3, 0x1A9)), old_driver=True).gpus
    assert (read.fabric_faults, read.memory_unrepairable, read.nvml_errors) == (["degraded bandwidth"], None, {})


def test_amds_gpus_are_left_to_their_own_source():
    cards = [GpuHealth(index=n, uuid=f"GPU-{n}", recovery_action="a reboot", amd=AmdState()) for n in range(2)]
    health = Health(gpus=cards, not_checked={"nvml": "NVML Shared Library Not Found"})
    node = node_after(health, health, model="AMD Instinct MI300X")
    assert not {"amd_gpus", "kernel_log"} & node.not_checked.keys()
    for judged in (node, node_after(health, health, model="unknown")):
        assert "gpu_lost" not in [finding.kind for finding in judged.findings]
    assert SOURCES["nvml"].display(health, health).rows == []


@pytest.fixture
def run_with_xids(monkeypatch, tmp_path):
    def run(codes, log=None, **state):
        gpus = [gpu(), gpu(xids=[48], **state)]  # That one came before anything was registered.
        fake_nvml.install(monkeypatch, gpus)
        (tmp_path / "dev").mkdir()
        if log:
            (tmp_path / "dev/kmsg").write_text(log[0])
        before = read_health(tmp_path)
        gpus[1]["xids"] += codes
        read_health(tmp_path)  # What one snapshot takes from the set must still be in the next.
        if log:
            (tmp_path / "dev/kmsg").write_text("".join(log))
        return node_after(*(one.model_copy(update={"host": None}) for one in (before, read_health(tmp_path))))

    return run


@pytest.mark.parametrize(
    ("codes", "expected"), [([], []), ([13, 13], ["warning"]), ([119], ["fail"]), ([149], ["inconclusive"])]
)
def test_xids_come_as_events_where_the_log_cannot_be_read(run_with_xids, codes, expected):
    node = run_with_xids(codes)
    assert summary(node) == [(severity, "xid", 1) for severity in expected]
    assert "kernel_log" in node.not_checked
    assert "nvml.xids" not in node.not_checked


def test_an_xid_in_both_places_is_one_finding_with_the_logs_line(run_with_xids):
    node = run_with_xids([149], ["6,1,1,-;boot\n", "4,2,2,-;NVRM: Xid (PCI:0000:11:00): 149, NETIR Fatal XC0\n"])
    assert summary(node) == [("fail", "xid", 1)]
    assert "NETIR" in node.findings[0].message


def test_an_old_line_does_not_hide_a_new_event(run_with_xids):
    assert summary(run_with_xids([119], ["4,1,1,-;NVRM: Xid (PCI:0000:11:00): 119, x\n"])) == [("fail", "xid", 1)]


def test_xids_that_nothing_delivers_are_not_checked(run_with_xids):
    assert "Not Supported" in run_with_xids([], RegisterEvents=None).not_checked["nvml.xids"]


def address(index):
    return f"0000:{0x10 + index:02x}:00.0"


def on_bus(index, pci_id="10de:2330", driver="nvidia"):
    return PciDevice(role="GPU", pci_id=pci_id, driver=driver, links=[PciLink(address=address(index))])


NO_START = parse([f"NVRM: GPU {address(7)}: RmInitAdapter failed! (0x62:0x40:1)"])


@pytest.mark.parametrize(
    ("listed", "last", "evidence", "cluster", "expected"),
    [
        (8, {}, {}, {}, None),
        (8, {}, {"kernel_errors": NO_START}, {}, None),
        (7, {}, {"kernel_errors": NO_START}, {}, "fail"),
        (7, {}, {"unlisted_gpus": {address(7): "permitted"}}, {}, "fail"),
        (7, {"driver": None}, {}, {}, "fail"),
        (7, {}, {}, {}, "inconclusive"),
        (7, {}, {"unlisted_gpus": {address(7): "withheld"}}, {}, "inconclusive"),
        (7, {}, {"unlisted_gpus": {address(7): "running"}, "kernel_errors": NO_START}, {}, "warning"),
        (7, {"driver": "vfio-pci"}, {}, {}, "warning"),
        (7, {}, {}, {"gpus_per_node": 7}, None),
        (7, {"pci_id": "10de:128b"}, {"kernel_errors": NO_START}, {}, None),
        (6, {}, {}, {}, "warning"),
        (4, {}, {}, {}, None),
        (2, {}, {"kernel_errors": NO_START}, {}, "warning"),
        (2, {}, {"unlisted_gpus": {address(7): "permitted"}}, {}, "fail"),
    ],
)
def test_eight_gpus_on_the_bus(read_gpus, listed, last, evidence, cluster, expected):
    host = HostAudit(devices=[*map(on_bus, range(7)), on_bus(7, **last), on_bus(0)])  # And a virtual function.
    health = read_gpus(*[gpu()] * listed).model_copy(update={"host": host, **evidence})
    node = node_after(health, health, **cluster)
    found = [finding.severity for finding in (*node.findings, *node.warnings) if "PCI bus" in finding.message]
    assert found == ([expected] if expected else [])


def test_a_lost_gpu_is_not_also_unlisted(read_gpus):
    host = HostAudit(devices=list(map(on_bus, range(4))))
    health = read_gpus(gpu(), gpu(), gpu(), gpu(lost=True)).model_copy(update={"host": host})
    assert len(summary(node_after(health, health))) == 1


def test_the_drivers_files_tell_whose_an_unlisted_gpu_is(tmp_path, monkeypatch):
    bioses = ["96.00.74.00.01", "??.??.??.??.??", "??.??.??.??.??", "96.00.74.00.01", "??.??.??.??.??"]
    for index, bios in enumerate(bioses):
        folder = tmp_path / "proc/driver/nvidia/gpus" / address(index)
        folder.mkdir(parents=True)
        (folder / "information").write_text(f"Video BIOS: \t {bios}\nDevice Minor: \t {9 - index}\n")
    answers = {"nvidia8": errno.EIO, "nvidia7": errno.EPERM, "nvidia6": errno.EPERM, "nvidia5": errno.ENOENT}

    def refuse(path, flags):
        raise OSError(answers[path.name], os.strerror(answers[path.name]))

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        found = nvidia_driver.unlisted_gpus(tmp_path, {address(0)})
    assert found == {address(1): "permitted", address(2): "withheld", address(3): "running", address(4): "withheld"}

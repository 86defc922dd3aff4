import json
import os
import re
import select
import types
from collections import Counter

import pytest

from benchmarks.simulator import job
from orchestrator.hardware import Unreadable, health, kmsg
from orchestrator.hardware.kernel_errors import parse
from orchestrator.model.health import Health
from orchestrator.model.machine import HostAudit, PciDevice, PciLink, Port
from orchestrator.workloads.health import Health as HealthJob
from tests.support.commands import shared_data
from tests.support.fleets import FLOOR, N1, fleet, judged, node_after, summary


def kernel(*lines):
    return Health(kernel_errors=parse(lines))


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
        errors = kmsg.read(str(folder / name)).kernel_errors
        assert all(error.is_xid for error in errors), name
        assert not (errors and name.startswith("clean"))
        for kind in ("Xid", "SXid"):
            own = [error for error in errors if error.kind == kind]
            counts = sum((Counter({str(error.code): error.count}) for error in own), Counter())
            assert counts == expected[f"{kind.lower()}_lines_by_code"], name
            assert {error.pci[:10] for error in own} == {pci[:10] for pci in expected[f"{kind.lower()}_pci"]}, name
        assert any(error.marked_fatal for error in errors) == bool(expected["sxid_lines_marked_fatal"]), name


def test_fatal_sxids_on_two_switches_are_two_findings():
    lines = [f"SXid (PCI:0000:{bus}:00.0): 20034, Fatal, Link 1" for bus in ("06", "07")]
    findings = node_after(kernel(), kernel(*lines)).findings
    assert [re.search(r"0000:(\d\d)", finding.message)[1] for finding in findings] == ["06", "07"]


@pytest.mark.parametrize("code", [48, 64, 74, 79, 95, 119, 120, 140, 46, 62, 109, 110, 136, 143, 155, 156, 158])
def test_each_fatal_xid_fails_its_node(code):
    assert summary(node_after(kernel(), kernel(f"NVRM: Xid (PCI:0000:11:00): {code}, x"))) == [("fail", "xid", 1)]


def test_an_xid_of_unknown_age_is_a_warning():
    blind = Health(not_checked={"kernel_log": "no permission"})
    assert summary(node_after(blind, kernel("NVRM: Xid (PCI:0000:11:00): 79, x"))) == [("warning", "xid", 1)]


def test_a_later_line_does_not_undo_a_fatal_one():
    lines = [f"SXid (PCI:0000:06:00.0): 20034, {word}" for word in ("Fatal", "Severity 1")]
    assert summary(node_after(kernel(), kernel(*lines))) == [("fail", "xid", None)]


def test_an_empty_log_is_not_a_clean_one(tmp_path):
    (tmp_path / "kmsg").touch()
    with pytest.raises(Unreadable, match="empty"):
        kmsg.read(str(tmp_path / "kmsg"))


XID = "NVRM: Xid (PCI:0000:11:00): "


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        *((f"{XID}{code}, pid=7, name=Fatal, x", "warning") for code in (13, 31, 43, 45, 63, 92, 94)),
        *((f"{XID}{code}, pid=7, name=python, RLW_CTRL  Fatal   XC0 i0 Link 03", "fail") for code in range(144, 151)),
        *((f"{XID}{code}, RLW_CTRL Nonfatal XC0 i0 Link 03", "warning") for code in range(144, 151)),
        (f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)", "fail"),
        (f"{XID}154, GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot)", "fail"),
        (f"{XID}154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", "warning"),
        ("NVRM: Xid (PCI:0000:11:00 GPU-I:05): 94, pid=7, Contained", "warning"),
        ("NVRM: Xid (PCI:0000:11:00 GPU-I:05 GPU-CI:00): 109, pid=7", "fail"),
        ("NVRM: GPU 0000:11:00.0: GPU has fallen off the bus.", "fail"),
        ("NVRM: GPU at 0000:11:00.0 has fallen off the bus.", "fail"),
        (r"NVRM: The NVIDIA GPU 0000:11:00.0\x0aNVRM: in this system has\x0aNVRM: fallen off the bus and", "fail"),
        ("NVRM: The NVIDIA GPU 0000:11:00.0\nNVRM: in this system has\nNVRM: fallen off the bus and", "fail"),
        (f"{XID}79, GPU has fallen off the bus.\nNVRM: GPU 0000:11:00.0: GPU has fallen off the bus.", "fail"),
    ],
)
def test_what_a_line_says_decides(line, severity):
    assert summary(node_after(kernel(), kernel(*line.splitlines()))) == [(severity, "xid", 1)]


def test_an_old_fatal_line_does_not_make_a_new_harmless_one_fatal():
    old, new = f"{XID}149, NETIR Fatal XC0", f"{XID}149, NETIR Nonfatal XC0"
    assert node_after(kernel(old), kernel(old, new)).verdict == "pass"


def nic(name, address):
    return PciDevice(role="NIC", names=[name], links=[PciLink(address=address), PciLink(address="0000:30:00.0")])


HOST = HostAudit(devices=[nic("mlx5_0", "0000:3c:00.0"), nic("mlx5_1", "0000:5e:00.0")])
PORTS = [Port(name=f"mlx5_{n}/1", active=True, state="ACTIVE", rate_gbps=400) for n in range(2)]
AMD, REPORT = "amdgpu 0000:11:00.0: amdgpu: ", "{4}[Hardware Error]: "
BAD_PAGE = "Memory failure: 0x7f00: recovery action for dirty LRU page: Recovered"
HUNG = "poll_health:825:(pid 0): device's health compromised - reached miss count"


def after(text, old="", host=HOST):
    before, now = (
        Health(kernel_errors=parse(lines.splitlines()), host=host, ports=PORTS) for lines in (old, f"{old}\n{text}")
    )
    return summary(node_after(before, now, infiniband={"ports": ["mlx5_0"]}))


def report(severity, *lines):
    return "\n".join(REPORT + line for line in (f"event severity: {severity}", *lines))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"mlx5_core 0000:3c:00.0: {HUNG}", ("fail", "infiniband", None)),
        (f"mlx5_core 0000:3c:00.1: {HUNG}", ("fail", "infiniband", None)),
        (f"mlx5_core 0000:5e:00.0: {HUNG}", ("warning", "infiniband", None)),
        (
            "mlx5_core 0000:3c:00.0: QUERY_CQ(0x402) timeout. Will cause a leak of a command resource",
            ("fail", "infiniband", None),
        ),
        ("mlx5_core 0000:3c:00.0: Detected insufficient power on the PCIe slot (27W).", None),
        (BAD_PAGE, ("fail", "host_memory", None)),
        (report("recoverable", "  section_type: memory error") + f"\n{BAD_PAGE}", ("fail", "host_memory", None)),
        (report("fatal", "  section_type: ARM processor error"), ("fail", "host_memory", None)),
        ("[Hardware Error]: Uncorrected, software restartable error.", ("fail", "host_memory", None)),
        (report("corrected", "  section_type: memory error"), None),
        (report("recoverable", " Error 0, type: corrected", "  section_type: memory error"), None),
        (report("fatal", "  section_type: memory error").replace("{4}", ""), None),
        ("mce: [Hardware Error]: Machine check events logged\nEDAC MC0: 1 CE memory read error", None),
        ("Memory failure: 0x7f00: unhandlable page.", None),
        ("pcieport 0000:30:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal)", ("fail", "pcie", None)),
        ("nvme 0000:77:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal)", ("warning", "pcie", None)),
        ("pcieport 0000:30:00.0: PCIe Bus Error: severity=Corrected", None),
        (report("recoverable", "  section_type: PCIe error", "  device_id: 0000:3c:00.0"), ("fail", "pcie", None)),
        ("NVRM: GPU 0000:11:00.0: RmInitAdapter failed! (0x62:0x40:1)", ("fail", "gpu_lost", 1)),
        (AMD + "{3}socket: 1, die: 0, 10 new uncorrectable hardware errors detected in umc block", ("fail", "ecc", 1)),
        (AMD + "{1}uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT) detected!", ("fail", "ecc", 1)),
        (AMD + "Saved bad pages 130 reaches threshold value 128", ("fail", "ecc", 1)),
        (AMD + "GPU reset begin!. Source: 3", ("fail", "gpu_lost", 1)),
        (AMD + "GPU hang detected", ("fail", "gpu_lost", 1)),
        (AMD.replace(":11:", ":99:") + "GPU reset begin!", ("warning", "gpu_lost", None)),
        (AMD + "socket: 1, die: 0, 2 uncorrectable hardware errors detected in total in umc block", None),
        (AMD + "0 uncorrectable hardware errors detected in gfx block", None),
        (AMD + "4 correctable hardware errors detected in umc block", None),
    ],
)
def test_other_lines_during_the_run(text, expected):
    assert after(text) == ([expected] if expected else [])


def test_of_older_errors_only_the_hosts_memory_still_fails():
    assert after("", old=f"mlx5_core 0000:3c:00.0: {HUNG}") == [("warning", "infiniband", None)]
    assert after("", old=BAD_PAGE) == [("fail", "host_memory", None)]


def test_an_error_that_edac_counts_too_is_one_finding():
    host = HOST.model_copy(update={"memory_errors": {"uncorrected": 1}})
    assert after(BAD_PAGE, host=host) == [("fail", "host_memory", None)]


def on_cpus(before, after):
    machines = fleet(1)
    readings = iter((before, after))
    machines.health = lambda node: next(readings)
    nodes = [node.model_copy(update={"gpus": None}) for node in machines.nodes()]
    return judged(machines, job(accept=FLOOR), nodes=nodes, device="cpu").nodes[N1]


def test_a_run_on_cpus_answers_only_for_the_hosts_new_errors():
    assert summary(on_cpus(kernel(BAD_PAGE), kernel(BAD_PAGE, AMD + "GPU reset begin!"))) == []
    assert summary(on_cpus(kernel(), kernel(BAD_PAGE))) == [("fail", "host_memory", None)]
    assert on_cpus(Health(kernel_records=[(0, 5)]), Health(kernel_records=[(9, 12)])).verdict == "pass"


def records(*numbers):
    return "".join(f"6,{number},{number}00,-;eth0: link up\n SUBSYSTEM=net\n" for number in numbers)


@pytest.mark.parametrize(
    ("later", "lost"), [((3, 4), 0), ((4, 5, 6), 0), ((5, 6), 0), ((6, 7), 1), ((3, 4, 5, 2005, 2006), 1999)]
)
def test_records_that_were_overwritten_unread_leave_the_node_in_doubt(tmp_path, later, lost):
    snapshots = []
    for numbers in ((3, 4), later):
        (tmp_path / "kmsg").write_text(records(*numbers))
        snapshots.append(kmsg.read(str(tmp_path / "kmsg")))
    node = node_after(*snapshots)
    assert summary(node) == [("inconclusive", "not_checked", None)] * bool(lost)
    assert all(f"{lost:,} of its records" in finding.message for finding in node.findings)


def test_the_log_is_followed_between_snapshots(tmp_path):
    """A pipe stands for the ring buffer. It holds 64 KiB, and refuses more unless someone reads."""
    path = tmp_path / "kmsg"
    os.mkfifo(path)
    writer = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    os.write(writer, records(1).encode())
    before = kmsg.read(str(path))
    for record in (f"4,2,2,-;{XID}119, x\n", *map(records, range(3, 9000))):
        assert select.select([], [writer], [], 30)[1]
        os.write(writer, record.encode())
    os.close(writer)
    closing = kmsg.read(str(path))
    assert (closing.kernel_records, summary(node_after(before, closing))) == ([(1, 8999)], [("fail", "xid", 1)])


def test_a_health_job_counts_only_xids_and_says_nothing_of_lost_records(monkeypatch):
    snapshot = Health(kernel_errors=parse([f"{XID}13, x", BAD_PAGE]), kernel_records=[(50, 60)])
    monkeypatch.setattr(health, "read_health", lambda: snapshot)
    rank = types.SimpleNamespace(has_rules=False, local_rank=0, node_gpus=2)
    assert HealthJob(HealthJob.Params()).run(rank)["xid_errors"] == 1
    assert (rank.health.kernel_errors, rank.health.kernel_records) == (snapshot.kernel_errors, [])

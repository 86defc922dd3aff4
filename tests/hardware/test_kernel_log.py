import json
from collections import Counter

from orchestrator.core.health import Health
from orchestrator.hardware.health import kernel_log
from tests.support.commands import shared_data
from tests.support.fleets import node_after, summary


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

"""The same error comes to the same ending, whoever reads it."""

import json

import pytest

from benchmarks.simulator import Fleet
from orchestrator.hardware.kernel_errors import parse
from orchestrator.model import ending_signs, endings
from orchestrator.model.health import Health
from orchestrator.rank.failures import failure_of
from orchestrator.util.errors import CommandFailed
from tests.importers import test_dcgm as dcgm
from tests.support.fleets import node_after
from tests.support.imports import from_texts, standing
from tests.support.nccl_logs import as_json, log

ALONE_AND_IN_COMPANY = {
    "hardware": ("fail crash", "fail crash"),
    "setup": ("inconclusive setup", "inconclusive setup"),
    "unknown": ("inconclusive crash", "fail crash"),
}
CUDA_ERRORS = {
    "uncorrectable ECC error encountered": "hardware",
    "uncorrectable NVLink error detected during the execution": "hardware",
    "an illegal memory access was encountered": "unknown",
    "unspecified launch failure": "unknown",
    "unknown error": "unknown",
    "invalid device ordinal": "setup",
    "CUDA-capable device(s) is/are busy or unavailable": "setup",
    "system not yet initialized": "setup",
    "no kernel image is available for execution on the device": "setup",
    "out of memory": "setup",
}


def nccl_log(node, error):
    whole = log(node, 40, each=2)
    return "".join(whole.splitlines(True)[:6]) + f"{node}: Test CUDA failure x.cu:9 '{error}'\n" if error else whole


def nccl_json(node, error):
    return json.dumps(json.loads(as_json(node, 40, each=2, finished=not error)) | {"errors": [error]})


def dcgm_json(_, error):
    failed = ("Fail", dcgm.error(f"Error using CUDA API cuMemcpy: '{error}'", 51, 6)) if error else ()
    return json.dumps(dcgm.new(dcgm.plugin("memory", dcgm.on(0), dcgm.on(1, *failed))))


@pytest.mark.parametrize("form", [nccl_log, nccl_json, dcgm_json])
@pytest.mark.parametrize(("error", "kind"), CUDA_ERRORS.items())
def test_the_importers_agree(tmp_path, form, error, kind):
    good = [form(node, "") for node in "234"]
    found = [standing(from_texts(tmp_path, form("1", error), *others))["1"] for others in ([], good)]
    assert tuple(found) == ALONE_AND_IN_COMPANY[kind]


@pytest.mark.parametrize(("error", "kind"), CUDA_ERRORS.items())
def test_workloads_and_commands_agree_with_them(error, kind):
    expected = "setup" if kind == "setup" else "error", kind == "hardware"
    command = failure_of(CommandFailed("exited", output=f"n1: Test CUDA failure x.cu:9 '{error}'"), "")
    workload = failure_of(RuntimeError(f"CUDA error: {error}"), "")
    assert (command.status, command.blames_hardware) == expected
    assert (workload.status, workload.blames_hardware) == (("oom", False) if error == "out of memory" else expected)


@pytest.mark.parametrize("status", ["Fail", "Pass"])
@pytest.mark.parametrize("xid", [13, 31, 43, 45, 48, 63, 64, 74, 79, 92, 94, 95, 119, 145, 154])
def test_an_xid_fails_an_imported_node_just_where_it_fails_a_live_one(tmp_path, xid, status):
    logged = parse([f"NVRM: Xid (PCI:{first_gpu()}): {xid}, pid=7, name=python"])
    live = node_after(Health(time=0), Health(time=1, kernel_errors=logged))
    test = dcgm.plugin("memory", dcgm.on(0, status, dcgm.error(f"Detected XID {xid} for GPU 0", 101, 5)), dcgm.on(1))
    view = dcgm.fleet(tmp_path, dcgm.new(test), dcgm.new(dcgm.plugin("memory", dcgm.on(0), dcgm.on(1))))
    assert (view.nodes["n1"].verdict == "fail") == (live.verdict == "fail") == (xid in (48, 64, 74, 79, 95, 119))


def first_gpu():
    return Fleet(1).nodes()[0].devices[0].pci.removesuffix(".0")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("out of memory\nuncorrectable ECC error encountered", "hardware"),
        ("Detected XID 31 for GPU 0\nDetected XID 79 for GPU 1", "hardware"),
        ("out of memory\nan illegal memory access was encountered", "unknown"),
        # What a program may print of a healthy node, or of its past.
        ("Uncorrectable ECC errors : 0\nFound 0 faulty memory elements", "unknown"),
        ("NVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus", "unknown"),
        ("Warning: No module named apex, so a slower kernel is used", "unknown"),
    ],
)
def test_what_counts_in_a_text_with_several_messages(text, kind):
    assert endings.classify(text).kind == kind


def test_no_code_has_two_meanings():
    for by_kind in ending_signs.CODES.values():
        assert sum(map(len, by_kind.values())) == len(set().union(*by_kind.values()))

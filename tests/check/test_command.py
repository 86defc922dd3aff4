"""The command's lines and statuses, its imports, and the file that it remembers in."""

import json
import os
import pwd
import types

import pytest

from orchestrator.check import checking
from orchestrator.check.memory import MemoryFile
from orchestrator.report.model import NodeReport
from tests.support.commands import PROGRAM, cli, finish, start

HOST = os.uname().nodename


def failing(node):
    node.check()
    node.xid(79)


def warned(node):
    node.parts.gpus[1]["GetPowerManagementLimit"] = 500_000


def unread(node):
    node.parts.files["dev/kmsg"] = None


def in_doubt(node):
    node.parts.take_down("mlx5_2")


@pytest.mark.parametrize(
    ("change", "statuses", "for_slurm"),
    [
        (lambda node: None, [0, 0, 0, 0], "pass"),
        (warned, [0, 0, 1, 0], "pass: warning: GPU 1: the power limit is 500 W; the default is 700"),
        (failing, [1, 1, 2, 1], "fail: GPU 3: Xid 79, fell off the bus"),
        (unread, [3, 0, 3, 2], "inconclusive: kernel_log was not checked"),
        (in_doubt, [3, 1, 3, 2], "inconclusive: NIC port mlx5_2/1 is down"),
    ],
)
def test_each_caller_gets_its_status_and_one_line(node, change, statuses, for_slurm):
    change(node)
    plain, slurm, nagios, npd = every = [node.run(), *(node.run("--for", who) for who in ("slurm", "nagios", "npd"))]
    assert [ran.status for ran in every] == statuses
    assert [(ran.out.count("\n"), ran.err) for ran in every] == [(1, "")] * 4
    assert plain.out.startswith(f"{HOST}: {for_slurm.partition(':')[0]}: ")
    assert slurm.out == npd.out == f"{for_slurm}\n"
    assert nagios.out.startswith(("OK: ", "WARNING: ", "CRITICAL: ", "UNKNOWN: ")[nagios.status])
    as_json = node.run("--for", "nagios", "--format", "json")
    assert as_json.status == nagios.status and NodeReport.model_validate_json(as_json.out).name == HOST


def test_a_line_of_the_log_stays_text(node):
    node.check()
    node.log(f"NVRM: Xid (PCI:{node.parts.gpus[0]['pci'][:-2]}): 48, name=a|b\x1b[2J, during the run")
    assert r"name=a|b\x1b[2J, during the run" in node.run().out
    assert "|" not in node.run("--for", "nagios").out


@pytest.mark.parametrize(("caller", "status"), [("slurm", 0), ("nagios", 3), ("npd", 2)])
@pytest.mark.parametrize("trouble", ["option", "root", "cluster", "crash"])
def test_bad_input_and_our_crashes_never_blame_the_node(node, monkeypatch, caller, status, trouble):
    options, words = {
        "option": (["--activ"], "No such option"),
        "root": (["--root", "nowhere"], "'nowhere' does not exist"),
        "cluster": (["--cluster", "nowhere.yaml" + "é" * 80], "nowhere.yaml"),
        "crash": ([], "the check crashed: ZeroDivisionError"),
    }[trouble]
    if trouble == "crash":
        monkeypatch.setattr(checking, "aligned", lambda *_: 1 / 0)
    ran = node.run(*options, f"--for={caller}")
    assert (ran.status, ran.out.count("\n")) == (status, 1) and words in ran.out
    assert caller != "npd" or len(ran.out.rstrip().encode()) <= 80
    assert node.run(*options).status == (3 if trouble == "crash" else 2)


def test_an_error_stays_out_of_the_metrics(node):
    ran = node.run("--for", "slurm", "--format", "prometheus", "--cluster", "nowhere.yaml").expect(0)
    assert not ran.out and "nowhere.yaml" in ran.err


def test_a_full_disk_under_its_output_does_not_drain_the_node(tmp_path):
    line = f"{' '.join(PROGRAM)} check --for slurm --root {tmp_path} --state {tmp_path}/state > /dev/full"
    cli("-c", line, program=["sh"]).expect(0)


@pytest.mark.parametrize("form", ["table", "json", "prometheus"])
def test_it_imports_nothing_heavy(node, form):
    options = ("--root", node.write(), "--cluster", "clusters/h100-8gpu.yaml", "--format", form)
    ran = cli("check", *options, program=PROGRAM, env=node.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert ran.out and "orchestrator.check.checking" in modules
    assert not modules & {"ray", "torch", "numpy", "plotly", "rich", "orchestrator.verdict.judge"}


def test_each_host_and_root_has_a_file_of_its_own_also_without_a_home_variable(tmp_path, monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: types.SimpleNamespace(pw_dir=str(tmp_path)))
    paths = {MemoryFile(None, host, root).path for host in ("a", "../b") for root in (tmp_path, tmp_path.parent)}
    assert len(paths) == 4 and {path.parent for path in paths} == {tmp_path / ".local/state/orchestrator"}


@pytest.mark.parametrize("content", [b"", b'{"reference": {"gpus": [', b"\xff\x00", b"[]"])
def test_a_damaged_memory_is_a_warning_once(node, content):
    (state := node.folder / "memory").write_bytes(content)
    assert f"{state} is damaged" in node.run("--state", state).expect(0).out
    assert node.check("--state", state)["warnings"] == []


def test_a_memory_that_cannot_be_written_is_a_warning_also_beside_a_failure(node):
    os.mkfifo(pipe := node.folder / "pipe")
    for state in (pipe, pipe / "state"):
        assert "warning: cannot keep this check's reading" in node.run("--state", state).expect(0).out
    assert pipe.is_fifo()
    node.parts.gpus[0]["lost"] = True
    assert "cannot keep this check's reading" in node.run("--state", pipe, "--for", "slurm").err


def test_a_slower_check_does_not_erase_what_a_faster_one_found(node, monkeypatch):
    node.check()
    save = MemoryFile.save

    def after_another_check(*arguments):
        monkeypatch.setattr(MemoryFile, "save", save)
        failing(node)
        assert node.verdict() == "fail xid"
        save(*arguments)

    monkeypatch.setattr(MemoryFile, "save", after_another_check)
    assert node.verdict() == "pass"
    node.wrap_log()
    assert "fail" in node.verdict()


def test_checks_at_the_same_time_all_find_a_new_error(node):
    options = ("check", "--root", node.write(), "--format", "json")
    cli(*options, program=PROGRAM, env=node.env)
    node.xid(79)
    node.write()
    for ran in map(finish, [start(*options, env=node.env) for _ in range(4)]):
        result = json.loads(ran.expect(1).out)
        assert (result["findings"][0]["kind"], result["warnings"]) == ("xid", [])

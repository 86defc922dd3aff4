"""Closed pipes and full disks."""

import os
import shlex
import subprocess

import pytest

from tests.support.commands import FORMAT_1, PROGRAM, ROOT, cli


def in_shell(script):
    return ["sh", "-c", script, "sh", *PROGRAM]


def table(folder, nodes):
    rows = [f"n{node},,gemm,tflops,700,higher" for node in range(nodes)]
    (folder / "a.csv").write_text("\n".join(["nodes,device,job,metric,value,better", *rows]))
    return folder / "a.csv"


@pytest.mark.parametrize(
    ("command", "status"),
    [(["--help"], 0), (["validate", "smoke"], 0), (["validate", "no-such"], 2), (["compare", FORMAT_1, FORMAT_1], 0)],
)
def test_a_closed_pipe_leaves_the_status_as_it_is(command, status):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert subprocess.run([*PROGRAM, *command], cwd=ROOT, stdout=pipe, stderr=pipe).returncode == status


def test_output_that_does_not_fit_is_told_and_never_passes_for_whole():
    full = in_shell('exec "$@" > /dev/full')
    for command in (["suites"], ["report", FORMAT_1, "--format", "failed-nodes", "--exit-zero"]):
        assert "cannot write to stdout: No space left on device" in cli(*command, program=full).expect(3).err


def test_an_import_with_stdout_closed_or_full_keeps_its_verdict(tmp_path):
    for name, stdout in (("closed", ">&-"), ("full", ">/dev/full")):
        made = cli("import", table(tmp_path, 3), "--out", tmp_path / name, program=in_shell(f'exec "$@" {stdout}'))
        assert made.expect(0).report["verdict"] == "pass"
    assert cli(*shlex.split(made.err.partition("To see it: orchestrator ")[2].splitlines()[0])).expect(0)


def test_an_import_whose_record_does_not_fit_can_be_given_again(tmp_path):
    command = "import", table(tmp_path, 50), "--out", tmp_path / "run"
    refused = cli(*command, program=in_shell('ulimit -f 8; exec "$@"')).expect(3)
    assert "Nothing was kept. Make room, then give the command again" in refused.err
    cli(*command).expect(0)

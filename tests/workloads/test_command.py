import os
import re
import sys
import time

import pytest
import yaml

from orchestrator.rank import process
from orchestrator.workloads.patterns import check
from tests.support.commands import ROOT, cli, write_yaml
from tests.support.ranks import run

VENDOR_TOOLS = ROOT / "docs" / "examples" / "vendor-tools.yaml"


def command(script, world=1, **metrics):
    patterns = {name: {"pattern": pattern} for name, pattern in metrics.items()}
    return run("command", world, argv=["sh", "-c", script], metrics=patterns)


def test_a_command_gives_its_last_match_and_its_worst_rank():
    script = r'printf "speed=1\rspeed=$((RANK + WORLD_SIZE))"; echo " $ORCHESTRATOR_NODES" >&2'
    outcome = command(script, 2, speed=r"speed=(\d+)")
    assert [rank.metrics["speed"] for rank in outcome.ranks] == [2, 3]
    assert outcome.metrics["speed"] == 2


def test_a_commands_run_time_leaves_out_our_own_work():
    reads = []

    def read_slowly(_):
        reads.append(time.perf_counter())
        time.sleep(0.5)

    started = time.perf_counter()
    seconds = process.run(["sleep", "0.1"], dict(os.environ), read_slowly, print)
    # The last read comes after the exit, however busy the machine is.
    assert 0.1 <= seconds < reads[-1] - started


def test_once_per_node_starts_one_process_that_sees_all_gpus():
    script = "echo place=$WORLD_SIZE$RANK$LOCAL_WORLD_SIZE$LOCAL_RANK gpus=$(echo $CUDA_VISIBLE_DEVICES | tr -d ,)"
    patterns = {"place": {"pattern": r"place=(\d+)"}, "gpus": {"pattern": r"gpus=(\d+)"}}
    first, *others = run(
        "command", 3, device="cuda", argv=["sh", "-c", script], metrics=patterns, once_per_node=True
    ).ranks
    assert (first.metrics["place"], first.metrics["gpus"]) == (1010, int("012"))
    assert [(rank.status, rank.metrics) for rank in others] == [("ok", {})] * 2


def test_once_per_node_is_refused_where_each_device_has_a_group(tmp_path):
    entry = {"name": "tool", "workload": "command", "scope": "rail", "params": {"once_per_node": True}}
    said = cli("validate", write_yaml(tmp_path / "suite.yaml", jobs=[entry])).expect(2).err
    assert "command with these parameters cannot run in scope rail" in said


def example_params(name):
    return next(job["params"] for job in yaml.safe_load(VENDOR_TOOLS.read_text())["jobs"] if job["name"] == name)


def test_the_manuals_suite_of_vendors_tools_is_valid():
    assert "2 jobs" in cli("validate", VENDOR_TOOLS).expect(0).out


def from_the_manual(name, tmp_path, printed, then="true"):
    """Runs a job of the manual's example, on a stand-in for the tool that prints this."""
    params = example_params(name)
    (tmp_path / "printed").write_text(printed)
    for tool in (tmp_path / "gpu_burn", tmp_path / "dcgmi"):
        tool.write_text(f"#!/bin/sh\ncat {tmp_path}/printed\n{then}\n")
        tool.chmod(0o755)
    return run("command", 2, **params | {"argv": ["env", f"PATH={tmp_path}:{os.defpath}", *params["argv"]]})


def test_an_error_at_any_time_is_a_wrong_result_whatever_follows():
    errors = {"errors": {"pattern": r"errors: (\d+)", "counts_errors": True}}
    script = r"printf 'errors: 0\rerrors: {} on GPU 3\rerrors: 0\n'; {}"
    assert run("command", argv=["sh", "-c", script.format(0, "true")], metrics=errors).metrics["errors"] == 0
    for then in ("true", "exit 1", "sleep 1000"):
        outcome = run("command", argv=["sh", "-c", script.format(12, then)], metrics=errors)
        outcome.fails("wrong", "errors is 12, in 'errors: 12 on GPU 3'")


def test_the_manuals_gpu_burn_fails_for_a_faulty_gpu_and_for_a_dead_one(tmp_path):
    printed = "\r100.0%  errors: 0 - {}  temps: 60 C - 61 C \nTested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: {}\n".format
    assert from_the_manual("gpu-burn", tmp_path, printed("0 ", "OK")).metrics["faulty"] == 0
    from_the_manual("gpu-burn", tmp_path, printed("0 ", "FAULTY")).fails("wrong", "faulty is 1")
    from_the_manual("gpu-burn", tmp_path, printed("0  (DIED!)", "OK")).fails("error", "status 1")


def test_the_manuals_dcgm_tells_a_failure_of_hardware_from_one_of_a_setting(tmp_path):
    def ending(status, warning, then="true"):
        printed = f'"status" : "{status}",\n"warning" : "{warning}"\n' + '"status" : "Pass"\n' * 200
        return from_the_manual("dcgm", tmp_path, printed, then)

    assert not ending("Pass", "").failure
    assert (
        ending("Fail", "Found 3 faulty memory elements on GPU 1", "exit 226").fails("error", "faulty").blames_hardware
    )
    ending("Fail", "Persistence mode for GPU 0 is disabled.").fails("setup", "Persistence mode")
    ending("Fail", "The memory copy utilization for the GPU: 0 is greater than 10%").fails("setup", "idle GPUs")
    from_the_manual("dcgm", tmp_path, "Error: unable to connect", "exit 255").fails("error", "status 255")


@pytest.mark.parametrize("name", ["gpu-burn", "dcgm"])
def test_the_manuals_tools_are_a_set_up_error_where_they_are_missing(name):
    params = example_params(name)
    hidden = [word.replace("gpu_burn", "no_gpu_burn").replace("dcgmi", "no_dcgmi") for word in params["argv"]]
    run("command", **params | {"argv": hidden}).fails("setup", "not found")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("no-such-program", "no-such-program"),
        ("no-such-program 2>/dev/null", "status 127"),
        ("bash -c no-such-program", "no-such-program"),
        ("/etc/passwd", "Permission denied"),
        ("sh no-such-script.sh", "no-such-script.sh"),
        (f"{sys.executable} no_such_script.py", "no_such_script.py"),
        (f"{sys.executable} -m no_such_module", "no_such_module"),
        (f"{sys.executable} -c 'import no_such_module'", "no_such_module"),
        (f"{sys.executable} -c 'import ctypes; ctypes.CDLL(\"libnone.so\")'", "libnone.so"),
        ("echo './burn: error while loading shared libraries: libcublas.so.12: cannot open'; exit 1", "libcublas"),
        # These exit with 0.
        ("no-such-program | cat; echo errors=0", "only in part"),
        ("env no-such-program | cat; echo errors=0", "only in part"),
        ("bash -c './no-such-program | cat'; echo errors=0", "only in part"),
        ("echo no-sucX | tr X h | sh | cat", "only in part"),
    ],
)
def test_a_missing_program_is_a_set_up_error(script, words):
    assert "--working-dir" in command(script, errors=r"errors=(\d+)").fails("setup", words).message


def test_a_program_that_a_library_only_probes_for_is_no_error():
    assert command("echo lsb_releasX | tr X x | sh; echo speed=3", speed=r"speed=(\d+)").metrics["speed"] == 3


def test_what_a_command_printed_long_before_does_not_excuse_its_crash():
    command("echo 'ModuleNotFoundError: No module named apex'; seq 100; exit 1").fails("error", "status 1")


@pytest.mark.parametrize(
    ("pattern", "script"),
    [
        (r"^((\w+\s?)+)=", "echo aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!; sleep 1000"),
        # No one line takes long.
        (r"^((\w+\s?)+)=", "while true; do echo aaaaaaaaaaaaaaaaaaa!; sleep 0.02; done"),
    ],
)
def test_a_pattern_that_backtracks_is_the_suites_mistake(pattern, script):
    assert "no repeat inside another" in command(script, speed=pattern).fails("setup", "pattern of 'speed'").message


def test_an_ordinary_pattern_keeps_up_with_much_output():
    assert command("seq -f 'step done: speed=%.0f' 500000", speed=r".*speed=(\d+)").metrics["speed"] == 500000


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(a{99999999999999999999})", "repeats something"),
        ("(a{1,4000000000})", "repeats something"),
        ("((){60000}){60000}", "repeats something"),
        ("(" * 900 + ")" * 900, "nested too deeply"),
        ("(a)" * 10**4, "characters long"),
        ("(?au)(a)", "not a regular expression"),
    ],
    ids=lambda text: text[:30],
)
def test_a_pattern_that_cannot_work_is_refused_with_its_place(tmp_path, pattern, words):
    entry = {"name": "tool", "workload": "command", "params": {"metrics": {"speed": {"pattern": pattern}}}}
    script = f"ulimit -v 2000000; python -m orchestrator validate {write_yaml(tmp_path / 'suite.yaml', jobs=[entry])}"
    said = cli("-c", script, program=["bash"]).expect(2).err
    assert re.search(rf"suite.yaml:\d+: .*{words}", " ".join(said.split()))


def test_repeats_that_follow_each_other_are_not_multiplied():
    check(r"\d{1000}-(\d{1000})[{]{1000}\{999999}")


@pytest.mark.parametrize(
    ("script", "last"),
    [
        (f"{sys.executable} -c 'raise ValueError(3)'; echo cleaning up; exit 1", "ValueError: 3"),
        ("echo '[rank1]: KeyError: 4'; echo 'errors.ChildFailedError: '; echo ====; exit 1", "[rank1]: KeyError: 4"),
        ("echo starting; echo no such dataset; echo; exit 2", "no such dataset"),
    ],
)
def test_a_crash_quotes_the_commands_last_error(script, last):
    assert command(script).fails("error", "exited with status").message.endswith(f': "{last}"')


def test_a_command_that_runs_out_of_memory_says_so_in_its_result():
    assert command("echo torch.OutOfMemoryError: CUDA out of memory; exit 1").fails("setup", "memory").lacked_memory


def test_how_a_command_can_go_wrong():
    command("exit 7").fails("error", "status 7")
    command("kill -9 $$").fails("died", "signal 9")
    command("echo Address already in use; exit 1").fails("void", "status 1")
    command("echo loss=nan", loss=r"loss=(\S+)").fails("wrong", "loss is nan")
    command("echo speed=inf", speed=r"speed=(\S+)").fails("setup", "speed is inf, which is no reading")
    command("echo loss=high", loss=r"loss=(\S+)").fails("setup", "no number")
    run("command", argv=["no-such-program"]).fails("setup", "cannot start")

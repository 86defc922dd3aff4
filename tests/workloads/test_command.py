import os
import time

import yaml

from orchestrator.rank import process
from tests.support.commands import ROOT, cli, write_yaml
from tests.support.manual import blocks
from tests.support.ranks import run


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


def from_the_manual(name, tmp_path, printed, then="true"):
    """Runs a job of the manual's vendor.yaml, on a stand-in for the tool that prints this."""
    (suite,) = (yaml.safe_load(b) for b in blocks(ROOT / "docs/writing-a-workload.md", "yaml") if "vendor.yaml" in b)
    params = next(job["params"] for job in suite["jobs"] if job["name"] == name)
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
    printed = '"category" : "Deployment",\n"status": "{}"\n"category" : "Hardware",\n"status" : "{}"\n'.format
    assert from_the_manual("dcgm", tmp_path, printed("Pass", "Pass")).metrics["failures"] == 0
    from_the_manual("dcgm", tmp_path, printed("Pass", "Fail"), "exit 226").fails("wrong", "failures is 1")
    from_the_manual("dcgm", tmp_path, printed("Fail", "Pass")).fails("error", "status 1")
    from_the_manual("dcgm", tmp_path, "Error: unable to connect", "exit 255").fails("error", "status 255")


def test_how_a_command_can_go_wrong():
    command("exit 7").fails("error", "status 7")
    command("kill -9 $$").fails("died", "signal 9")
    command("echo Address already in use; exit 1").fails("void", "status 1")
    command("echo loss=nan", loss=r"loss=(\S+)").fails("wrong", "loss is nan")
    command("echo loss=high", loss=r"loss=(\S+)").fails("setup", "no number")
    run("command", argv=["no-such-program"]).fails("setup", "cannot start")

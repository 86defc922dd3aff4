"""That the rehearsal on stand-in GPUs can fail, and `make gpu-check` on them. `make gpu-rehearsal` runs the suites."""

import json
import re
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from benchmarks.gpu_check.steps import STEPS
from tests.rehearsal.__main__ import bundled_stages, gpu_suites
from tests.rehearsal.scaling import scaled_down
from tests.support import plants
from tests.support.commands import Result, cli, events, write_yaml
from tests.support.installs import python_with
from tests.support.ranks import run

TRAIN = {"seq_len": 8, "batch_size": 1, "layers": 1, "warmup_steps": 2, "steps": 2}
GPU_CHECK = ["-m", "benchmarks.gpu_check"]


def test_without_a_plant_training_passes_on_stand_in_gpus():
    assert run("train", 2, device="cuda", **TRAIN).metrics["peak_reserved_gib"] > 0


@pytest.mark.parametrize(
    ("plant", "status", "words"),
    [
        (plants.tokens_left_on_the_host, "error", "Expected all tensors to be on the same device"),
        (plants.gathered_on_the_host, "error", "No backend type associated with device type cpu"),
        (plants.everything_on_the_first_gpu, "setup", "this rank's GPU is standin:1"),
        (plants.events_read_without_a_synchronise, "error", "Both events must be completed"),
        (plants.steps_timed_by_the_hosts_clock, "setup", "reads the host's clock without a synchronise"),
        (plants.loss_read_in_every_step, "setup", "the host waits for the GPU inside a timed step"),
        (plants.batch_copied_in_every_step, "setup", "inside a timed step, for a copy from cpu"),
    ],
)
def test_each_bug_that_a_cpu_would_hide_is_caught(plant, status, words):
    run("train", 2, plant, device="cuda", **TRAIN).fails(status, words)


def test_the_rehearsal_has_each_bundled_gpu_job_exactly_once():
    def work(job):
        return [job.get(key) for key in ("workload", "scope", "group", "params", "env", "accept", "rounds", "repeats")]

    rehearsed = [work(job) for suite in bundled_stages(None)[None] for job in suite["jobs"]]
    assert {rehearsed.count(work(job)) for suite in gpu_suites() for job in scaled_down(suite)["jobs"]} == {1}


def test_a_rehearsal_says_what_went_wrong_and_exits_1(tmp_path):
    """A site's NCCL file turns GPUDirect off, and a workload leaves a tensor on the host."""
    (tmp_path / "nccl.conf").write_text("NCCL_NET_GDR_LEVEL=LOC\nNCCL_SOCKET_IFNAME=lo\nNCCL_DEBUG=WARN\n")
    jobs = [
        {"name": "inside", "workload": "collective"},
        {"name": "across", "workload": "collective", "scope": "rail"},
        {"name": "planted", "workload": "tests.integration.shipped.faults:OnTheHost", "retests": 0},
    ]
    options = write_yaml(tmp_path / "mine.yaml", device="cuda", jobs=jobs), "--nodes", 2, "--out", tmp_path / "out"
    env = {"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")}
    printed = cli(*options, program=[sys.executable, "-m", "tests.rehearsal"], env=env).expect(1).out
    assert printed.split()[:2] == ["mine", "FAILED"]
    assert "planted: crash: RuntimeError: Expected all tensors to be on the same device" in printed
    assert "gpu_direct: GPUDirect RDMA is off" in printed
    folder = tmp_path / "out" / "mine" / "run"
    report = Result(1, "", "", folder).report
    assert [job["networks"] for job in report["jobs"]] == [[], ["IB (mlx5_0)", "IB (mlx5_1)"], []]
    assert report["nodes"][0]["inventory"]["settings"]["NCCL_SOCKET_IFNAME"] == "lo"
    results = [event["result"] for event in events(folder, "rank_finished") if "network" in event["result"]]
    assert {(one["device"], one["network"], one["gpu_direct"]) for one in results} == {
        (0, "IB (mlx5_0)", False),
        (1, "IB (mlx5_1)", False),
    }


@pytest.mark.parametrize(("plugin", "is_reused"), [("1.18.0", False), ("1.19.0", True)])
def test_a_network_plugin_survives_from_trial_to_trial_and_a_rail_keeps_to_one_nic(tmp_path, plugin, is_reused):
    """The stand-in has the faults of NCCL 2.29.7 and of aws-ofi-nccl, as their source shows them."""
    jobs = [
        {"name": "first", "workload": "collective", "scope": "pair"},
        {"name": "again", "workload": "collective", "scope": "pair"},
        {"name": "rails", "workload": "collective", "scope": "rail"},
    ]
    suite = write_yaml(tmp_path / "mine.yaml", device="cuda", jobs=jobs)
    options = suite, "--nodes", 2, "--machine", "DGX H100", "--out", tmp_path / "out"
    cli(*options, program=[sys.executable, "-m", "tests.rehearsal"], env={"STAND_IN_OFI_PLUGIN": plugin}).expect(0)
    folder = tmp_path / "out" / "mine on DGX H100" / "run"
    log = next((folder / "logs").glob("*-1.ranks.log")).read_text()
    trials = re.findall(r"'(\w+)', device 0: ok\nstand-in:(\d+)(.*?)(?=^---|\Z)", log, re.S | re.M)
    assert [(job, "MAX:1" in said) for job, _, said in trials] == [("first", False), ("again", False), ("rails", True)]
    assert (trials[0][1] == trials[1][1]) == is_reused


def test_gpu_check_runs_on_stand_ins_with_a_ray_that_has_no_extras(tmp_path):
    """The steps `quick` and `acceptance` are left out, since `make gpu-rehearsal` runs those suites' jobs."""
    steps = [step for step in STEPS if step not in ("quick", "acceptance")]
    checks = {"pair and rail", "all-reduce after the TCP store", "NICs in NCCL's log", "the timed jobs"}
    checks |= {"every workload", "ranks that get a changed env"}
    needs = [need.name for need in map(Requirement, metadata.requires("orchestrator")) if not need.marker]
    python = python_with(needs, tmp_path / "python")
    result = cli(
        *steps,
        "--rehearse",
        "--out",
        tmp_path / "check",
        program=[python, *GPU_CHECK],
    ).expect(0)
    written = json.loads((result.folder / "gpu-check.json").read_text())
    held = {row["check"] for row in written["checks"] if row["held"]}
    assert held >= checks
    assert written["gpu"] is False
    assert "stand-in GPU" in result.out

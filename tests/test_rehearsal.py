"""That the rehearsal on stand-in GPUs can fail, and `make gpu-check` on them. `make gpu-rehearsal` runs the suites."""

import json
import shutil
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from benchmarks.gpu_check.__main__ import check
from benchmarks.gpu_check.bench import Bench
from benchmarks.gpu_check.steps import STEPS, Row
from orchestrator.config.load import load_plan
from tests import plants
from tests.installs import python_with
from tests.ranks import run
from tests.rehearsal.__main__ import gpu_suites
from tests.rehearsal.scaling import CAPS, scaled_down
from tests.support import Result, cli, events, write_yaml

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


def test_every_gpu_suite_is_rehearsed():
    assert set(gpu_suites()) >= {"quick", "acceptance", "burn-in", "training-acceptance", "h100-8gpu"}


@pytest.mark.parametrize("suite", gpu_suites())
def test_scaling_down_changes_only_amounts_of_work_and_limits_on_speed(suite, tmp_path):
    small = load_plan(str(write_yaml(tmp_path / "small.yaml", **scaled_down(suite))))
    for full, scaled in zip(load_plan(suite).jobs, small.jobs, strict=True):
        assert scaled.model_dump(exclude={"params", "accept"}) == full.model_dump(exclude={"params", "accept"})
        assert {name for name, value in full.params.items() if scaled.params[name] != value} <= {*CAPS, "share"}
        assert scaled.accept.keys() == full.accept.keys()
        assert scaled.accept.get("devices_used_pct") == full.accept.get("devices_used_pct")


def test_a_rehearsal_says_what_went_wrong_and_exits_1(tmp_path):
    """A site's NCCL file turns GPUDirect off, and a workload leaves a tensor on the host."""
    (tmp_path / "nccl.conf").write_text("NCCL_NET_GDR_LEVEL=LOC\nNCCL_SOCKET_IFNAME=lo\nNCCL_DEBUG=WARN\n")
    jobs = [
        {"name": "inside", "workload": "collective"},
        {"name": "across", "workload": "collective", "scope": "rail"},
        {"name": "planted", "workload": "tests.shipped.faults:OnTheHost", "retests": 0},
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


def test_gpu_check_runs_every_step_on_stand_ins_with_a_ray_that_has_no_extras(tmp_path):
    needs = [need.name for need in map(Requirement, metadata.requires("orchestrator")) if not need.marker]
    python = python_with(needs, tmp_path / "python")
    result = cli("--rehearse", "--out", tmp_path / "check", program=[python, *GPU_CHECK]).expect(0)
    written = json.loads((result.folder / "gpu-check.json").read_text())
    held = {row["check"] for row in written["checks"] if row["held"]}
    assert held >= {"every workload", "ranks that get a changed env", "the bundled quick", "pair and rail"}
    assert held >= {"all-reduce after the TCP store", "NICs in NCCL's log", "the timed jobs"}
    assert written["gpu"] is False
    assert "stand-in GPU" in result.out


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a GPU")
def test_gpu_check_without_a_gpu_checks_nothing_and_says_so():
    assert "no NVIDIA GPU" in cli(program=[sys.executable, *GPU_CHECK]).expect(1).err


def test_gpu_check_tells_of_a_driver_that_is_too_old(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import torch\n"
        "def fail(): raise RuntimeError('The NVIDIA driver on your system is too old (found version 12020). Please')\n"
        "torch.cuda.init = fail\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"12020.*Upgrade it, or install a torch for.*Nothing was checked"):
        check(STEPS, Bench(tmp_path, ["0"], is_real=True))


def test_a_broken_step_of_gpu_check_costs_no_other_result(tmp_path):
    def breaks_half_way(bench):
        yield Row("before", "", "", True)
        bench.run(str(tmp_path / "no-such-suite.yaml"))

    bench = Bench(tmp_path, ["0"], is_real=True)
    bench.probe = lambda name: {"name": "a GPU", "versions": {}}
    steps = {"first": breaks_half_way, "second": lambda _: 1 / 0, "pairs": STEPS["pairs"]}
    assert not check(steps, bench)
    rows = json.loads((tmp_path / "gpu-check.json").read_text())["checks"]
    assert [(row["check"][:11], row["held"]) for row in rows] == [
        ("before", True),
        ("step first", False),
        ("step second", False),
        ("pair, rail,", None),
    ]

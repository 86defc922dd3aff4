import json
import subprocess
import sys

import pytest

from tests.support.commands import FORMAT_1, ROOT, cli, shell_job, write_yaml
from tests.support.heads import free_port


@pytest.mark.parametrize(
    "command",
    [
        "validate cpu-full",
        "validate acceptance",
        "workloads",
        "workloads train",
        "budget gpt-135m",
        "report tests/fixtures/format-1",
    ],
)
def test_light_commands_import_neither_torch_nor_ray(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "orchestrator", *command.split()],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not {"torch", "ray", "plotly"} & imported
    # A fault's line is not wrapped.
    assert 0 < max(len(line) for line in done.stdout.splitlines() if " -> " not in line) <= 100


def test_compare_takes_a_new_metric_and_refuses_runs_with_no_job_in_common(tmp_path):
    def imported_run(name, job, *metrics):
        rows = [f"n{node},,{job},{metric},700,higher" for node in range(3) for metric in metrics]
        (tmp_path / f"{name}.csv").write_text("\n".join(["nodes,device,job,metric,value,better", *rows]))
        return cli("import", tmp_path / f"{name}.csv", "--out", tmp_path / name).expect(0).folder

    old = imported_run("old", "gemm", "tflops")
    more = cli("compare", old, imported_run("more", "gemm", "tflops", "watts")).expect(0)
    assert "gemm watts is only in the new run" in more.out
    assert "no job can be compared" in cli("compare", old, imported_run("other", "mm", "tflops")).expect(2).err


def test_other_rules_judge_a_run_again_and_leave_it_unchanged(tmp_path):
    before = {path: path.read_bytes() for path in FORMAT_1.iterdir()}
    plan = json.loads(before[FORMAT_1 / "events.jsonl"].splitlines()[0])["plan"]
    # n3 had failed, and so never ran the cluster job: without rules it still cannot pass.
    for accept, status in (({}, 3), ({"tflops": {"min": 1000}}, 1)):
        jobs = [
            {"name": j["name"], "workload": j["workload"], "accept": accept if j["name"] == "gemm" else {}}
            for j in plan["jobs"]
        ]
        result = cli("report", FORMAT_1, "--rules", write_yaml(tmp_path / "rules.yaml", jobs=jobs)).expect(status)
    assert "4 failed" in result.out
    drained = cli("report", FORMAT_1, "--rules", tmp_path / "rules.yaml", "--format", "failed-nodes")
    assert (drained.out, drained.err.partition(":")[0]) == ("", "n[1-4]")
    assert (
        "none of its jobs"
        in cli("report", FORMAT_1, "--rules", write_yaml(tmp_path / "x.yaml", jobs=[shell_job("x", "")])).expect(2).err
    )
    assert before == {path: path.read_bytes() for path in FORMAT_1.iterdir()}


def test_budget():
    budget = json.loads(
        cli("budget", "gpt-135m", "--seq-len", 1024, "--gpus", 2, "--tokens", "1e9", "--format", "json").expect(0).out
    )
    assert (budget["parameters"], budget["flops_per_token"]) == (134_994_432, 770_310_144)
    assert budget["time_sec"] == pytest.approx(770_310_144e9 / (2 * 989e12 * 0.4))
    assert 16 * 134_994_432 / 2**30 < budget["memory_per_gpu_gib"]["ddp"] > budget["memory_per_gpu_gib"]["fsdp"]
    assert "Did you mean 'gpt-135m'?" in cli("budget", "gpt135m").expect(2).err


def test_a_ray_without_tokens_is_never_started_and_can_still_be_named(tmp_path):
    (old := tmp_path / "ray-2.51.1.dist-info").mkdir()
    (old / "METADATA").write_text("Name: ray\nVersion: 2.51.1\n")
    env, run = {"PYTHONPATH": str(tmp_path)}, ("run", "smoke", "--out", tmp_path / "run")
    assert "Ray 2.51.1 has no token authentication" in cli(*run, env=env).expect(2).err
    assert not (tmp_path / "run").exists()
    assert "cannot reach" in cli(*run, "--address", f"127.0.0.1:{free_port()}", env=env).expect(2).err


def test_an_out_that_cannot_be_written_is_told_before_ray_starts(tmp_path):
    assert "cannot write here" in cli("run", "smoke", "--out", "/proc/nowhere").expect(2).err
    (tmp_path / "mine.txt").touch()
    assert "not empty" in cli("run", "smoke", "--out", tmp_path).expect(2).err

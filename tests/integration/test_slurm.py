"""--slurm and the batch script, under a real Slurm."""

import resource
import sys
from pathlib import Path

import yaml

from tests.project.test_launchers import SBATCH
from tests.support.commands import PROGRAM, ROOT, Result, cli, events, shell_job, wait_until, write_yaml


def test_the_script_runs_on_three_nodes_stops_before_the_time_limit_and_resumes(slurm, tmp_path):
    slurm.start()
    long_path = tmp_path / ("a-long-temporary-folder-" * 5)
    long_path.mkdir()
    waits = "touch started; [ -e later ] || sleep 600; echo speed=1"
    ring = {"name": "ring", "workload": "collective", "scope": "cluster", "params": {"sizes": ["1KiB"], "steps": 3}}
    jobs = [shell_job("files", "echo speed=$(ulimit -Sn)"), shell_job("long", waits), ring]
    suite = write_yaml(tmp_path / "suite.yaml", jobs=jobs)
    cluster = write_yaml(tmp_path / "cluster.yaml", nodes="n[1-4]", ranks_per_node=1)
    script = "--nodelist=n[1-3]", SBATCH
    where = {"cwd": tmp_path, "env": {"TMPDIR": str(long_path)}}

    job = slurm.sbatch(*script, suite, "--cluster", cluster, "--out", "run", **where)
    wait_until(lambda: (tmp_path / "started").exists() or slurm.has_ended(job))
    slurm.run("scancel", "--batch", "--signal=TERM", job)  # As the script's --signal does.
    first = slurm.result_of(job, tmp_path, tmp_path / "run").expect(130)
    assert not first.report["complete"]
    allowed = min(2**20, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert min(one["metrics"]["speed"] for one in first.measured("files")) >= allowed > 1024
    nodes = events(first.folder, "fleet_found")[0]["nodes"]
    assert [node["labels"]["topology-0"] for node in nodes] == ["leaf.1", "leaf.1", "leaf2"]

    (tmp_path / "later").touch()
    resumed = slurm.result_of(slurm.sbatch(*script, "resume", "run", **where), tmp_path, first.folder).expect(0)
    assert resumed.verdicts == dict.fromkeys(("n1", "n2", "n3"), "pass")
    assert [one["ranks"] for one in resumed.measured("ring")] == [3]
    assert slurm.hosts.left_running() == []


def test_under_salloc_a_node_that_slurm_cannot_reach_is_marked_and_the_topology_is_found(slurm, tmp_path):
    slurm.start()

    def allocated(*command):
        done = slurm.run("salloc", "--quiet", "--nodelist=n[2-4]", "--no-kill", *command, cwd=tmp_path)
        return Result(done.returncode, done.stdout, done.stderr)

    refused = allocated(*PROGRAM, "run", "smoke", "--slurm", "--container-image", "nvcr.io#nvidia/pytorch").expect(2)
    assert "unrecognized option '--container-image=nvcr.io#nvidia/pytorch'" in " ".join(refused.err.split())
    assert "Have Pyxis installed" in refused.err

    wait_until(lambda: set(slurm.states().values()) == {"idle"})
    for slurmd in slurm.hosts.hosts["n4"].named("/usr/sbin/slurmd"):
        slurmd.kill()
    found = allocated(*PROGRAM, "discover", "--slurm").expect(0)
    assert "# n4 was not looked at: srun: " in found.out
    switches = yaml.safe_load(found.out)["topology"]["switches"]
    assert switches["leaf.1"] == {"nodes": "n2"}
    assert set(switches["top"]["switches"]) == {"leaf.1", "leaf2"}
    (tmp_path / "found.yaml").write_text(found.out)
    cli("validate", "smoke", "--cluster", tmp_path / "found.yaml").expect(0)


def test_our_step_gets_all_the_gpus_that_the_job_holds_on_its_node_however_they_were_asked_for(slurm):
    slurm.start()
    program = (
        "import subprocess; from orchestrator.launch.hosts import slurm; from orchestrator.model.way_in import WayIn;"
        "srun = slurm.Srun(WayIn(kind='slurm', hosts=slurm.allocation()));"
        "subprocess.run(srun.argv('n2', 'echo $CUDA_VISIBLE_DEVICES'))"
    )
    for request in ("--gpus-per-node=2", "--gpus=4", "--ntasks-per-node=2 --gpus-per-task=1", "--exclusive"):
        done = slurm.run(
            "salloc", "--quiet", "--nodelist=n[1-2]", "--nodes=2", *request.split(), sys.executable, "-c", program
        )
        assert done.stdout == "0,1\n", (request, done.stderr)


def test_the_prolog_keeps_a_job_off_a_sick_node_and_the_health_check_resumes_only_what_we_drained(slurm, tmp_path):
    def set_memory_errors(node, count):
        controller = tmp_path / node / "sys/devices/system/edac/mc/mc0"
        controller.mkdir(parents=True, exist_ok=True)
        (controller / "ue_count").write_text(f"{count}\n")

    def reason(node):
        return slurm.run("sinfo", "--noheader", "--nodes", node, "--format=%E").stdout.strip()

    def checks_of(node):
        return (tmp_path / "checks").read_text().split().count(node)

    for node in slurm.hosts.names:
        (tmp_path / node / "proc").mkdir(parents=True)
        (tmp_path / node / "proc/meminfo").write_text("MemTotal: 1024 kB\n")
    (tmp_path / "settings").write_text(
        f"ORCHESTRATOR={Path(sys.executable).with_name('orchestrator')}\n"
        f'CHECK_OPTIONS="--root {tmp_path}/$SLURMD_NODENAME --state {tmp_path}/$SLURMD_NODENAME.json"\n'
        f"export SLURM_CONF={slurm.env['SLURM_CONF']}\n"
    )
    hooks = {
        "prolog": f"exec {ROOT}/clusters/slurm-prolog.sh",
        # Held back at first, so that it is the Prolog which finds the fault.
        "health": f"[ -e {tmp_path}/checks ] || exit 0; {ROOT}/clusters/slurm-health-check.sh; "
        f"echo $SLURMD_NODENAME >>{tmp_path}/checks",
    }
    for name, script in hooks.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nexport ORCHESTRATOR_SETTINGS={tmp_path}/settings\n{script}\n")
        (tmp_path / name).chmod(0o755)
    slurm.start(f"Prolog={tmp_path}/prolog\nHealthCheckProgram={tmp_path}/health\nHealthCheckInterval=3")

    assert slurm.run("srun", "--nodelist=n1", "echo", "ran").stdout == "ran\n"
    set_memory_errors("n2", 1)
    job = slurm.sbatch("--nodelist=n2", "--no-requeue", "--wrap=touch ran", cwd=tmp_path)
    wait_until(lambda: slurm.has_ended(job))
    assert not (tmp_path / "ran").exists()
    ours = "orchestrator: fail: host memory: 1 uncorrected error (EDAC); none is allowed"
    assert (slurm.states()["n2"], reason("n2")) == ("drained", ours)

    slurm.run("scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=a new fan")
    set_memory_errors("n2", 0)
    set_memory_errors("n4", 1)
    (tmp_path / "checks").touch()
    wait_until(lambda: all(map(checks_of, slurm.hosts.names)))
    assert [reason(node) for node in slurm.hosts.names] == ["none", "none", "a new fan", ours]

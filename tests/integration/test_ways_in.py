"""The three ways in, end to end on real Ray."""

import contextlib
import json
import os
import pty
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import orchestrator
from benchmarks.dozen_faults import write_run
from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.config.load import load_plan
from orchestrator.report import node_page
from orchestrator.report.view import View
from tests.support.commands import (
    PROGRAM,
    ROOT,
    cli,
    events,
    finish,
    isolated_env,
    plain_env,
    shell_job,
    start,
    wait_until,
    write_yaml,
)
from tests.support.fleets import fleet
from tests.support.heads import HAS_TOKENS, RAY, free_port, needs_tokens, running_head, using


def test_a_pages_command_repeats_an_odd_checksum():
    fleet = Fleet(3, gpus=1, noise=QUIET)
    fleet.override = lambda trial, slot: {"checksum": "odd" if slot.node == "gpu0002" else "usual"}
    burn = job(params={"size": 16, "duration": 0.01}).model_copy(update={"workload": "burn"})
    page = node_page.render(View(fleet.run([burn], device="cpu")), "gpu0002")
    # torchrun would ask DNS for loopback's name.
    env = {"GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    result = cli("-c", re.search(r"```sh\n(.*?)```", page, re.S)[1], program=["sh"], env=env)
    assert result.status
    assert re.search("checksum [0-9a-f]{16}: like devices gave usual: FAIL", result.out)


def marked(mark):
    """Processes that inherited a mark from a test. Ray rewrites its workers' environments, but they end with it."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
    return found


def without_port_probes(traced):
    """Older Rays find a free port by binding it on every address, so a TCP bind counts once its thread listens."""
    last_bind = {}
    for line in traced:
        thread, call = line.split(maxsplit=1)
        if re.match(r"bind\(\d+<TCP", call):
            last_bind[thread] = line
        else:
            yield last_bind.pop(thread, line) if call.startswith("listen(") else line


@needs_tokens
def test_the_installed_wheel_runs_smoke_on_an_embedded_ray_that_stays_on_loopback(tmp_path):
    site, mark = tmp_path / "site", secrets.token_hex()
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*install, "--target", site, ROOT], check=True)
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-yy",
        "-e",
        "trace=connect,bind,listen,sendto",
        "-o",
        tmp_path / "calls",
    ]
    can_trace = shutil.which("strace") and not subprocess.run([*traced, "true"], capture_output=True).returncode
    program = [*traced * bool(can_trace), site / "bin" / "orchestrator"]
    result = cli(
        "run", "smoke", cwd=tmp_path, program=program, env={"PYTHONPATH": str(site), "TEST_MARK": mark}
    ).expect(0)
    (result.folder,) = (tmp_path / "results").iterdir()
    assert re.fullmatch(r"\d{8}T\d{6}Z-smoke", result.folder.name)
    assert result.out == (result.folder / "report.txt").read_text()
    assert "on CPU" in result.out
    assert "using an embedded Ray" in result.err
    assert "token authentication" not in result.err
    assert all(re.match(r"\[\d\d:\d\d\] |Run folder: ", line) for line in result.err.splitlines())
    assert [(one["job"], one["ranks"]) for one in result.report["measurements"]] == [
        ("matmul", 1),
        ("matmul", 1),
        ("all-reduce", 2),
        ("ddp", 2),
        ("fsdp", 2),
    ]
    assert all(
        event["result"]["samples"] and event["result"]["threads"] for event in events(result.folder, "rank_finished")
    )
    assert {path.name for path in result.folder.iterdir()} == {
        "events.jsonl",
        "report.json",
        "report.txt",
        "report.html",
        "nodes",
        "logs",
    }
    assert cli("report", result.folder, "--format", "json").out == (result.folder / "report.json").read_text()
    assert "a run is already here" in cli("run", "smoke", "--out", result.folder).expect(2).err
    assert marked(mark) == []
    shipped = cli("template", "slurm.sbatch", cwd=tmp_path, program=program[-1:], env={"PYTHONPATH": str(site)})
    assert shipped.out == (ROOT / "clusters" / "slurm.sbatch").read_text()
    if not can_trace:
        pytest.skip("all held, but without strace the network's silence is unchecked")
    calls = [line for line in without_port_probes((tmp_path / "calls").read_text().splitlines()) if "AF_INET" in line]
    assert any(" bind(" in line for line in calls)
    assert [line for line in calls if not re.search(r'127\.0\.0\.1"|"::1"', line)] == []
    assert [line for line in calls if "htons(53)" in line] == []


def test_cpu_full_passes(tmp_path):
    with contextlib.nullcontext(plain_env()) if HAS_TOKENS else running_head() as env, using(env):
        run = orchestrator.run("cpu-full", cluster=ROOT / "clusters" / "local.yaml", out=tmp_path / "run")
    assert run.verdict == "pass", (run.folder / "report.txt").read_text()
    (node,) = run.nodes.values()
    # `health` depends on the machine.
    assert node.not_applicable.keys() - {"health"} == {"matmul-fp8", "pairs", "rails", "nic-loopback"}
    assert {job.workload for job in run.report.jobs} == set(re.findall(r"^(\w+)$", cli("workloads").out, re.M))
    assert all(json.loads(path.read_text())["traceEvents"] for path in (run.folder / "traces").iterdir())


@needs_tokens
def test_commands_on_two_embedded_nodes_with_secrets_floods_and_env(tmp_path):
    hidden = {
        "HF_TOKEN": "hf_" + secrets.token_hex(),
        "MY_PASSWORD": secrets.token_hex(),
        "NCCL_LICENSE_KEY": secrets.token_hex(),
    }
    jobs = [
        shell_job(
            "env",
            'env; echo "speed=$FROM_NODE$FROM_CLUSTER$FROM_JOB"',
            env={"FROM_JOB": 3, "MY_PASSWORD": hidden["MY_PASSWORD"]},
        ),
        shell_job("flood", "yes chatter | head -c 100000000; head -c 30000000 /dev/zero; echo speed=1"),
        shell_job("rail", "echo speed=$WORLD_SIZE", scope="rail"),
        shell_job(
            "silent", f"echo {hidden['HF_TOKEN']} $MY_PASSWORD; [ ${{ORCHESTRATOR_NODE##*-}} = 2 ] || echo speed=1"
        ),
    ]
    suite = write_yaml(tmp_path / "suite.yaml", jobs=jobs)
    cluster = write_yaml(tmp_path / "cluster.yaml", ranks_per_node=1, env={"FROM_CLUSTER": 2, "FROM_JOB": 2})
    env = {"FROM_NODE": "1", "FROM_CLUSTER": "1"} | {name: hidden[name] for name in ("HF_TOKEN", "NCCL_LICENSE_KEY")}
    result = cli("run", suite, "--cluster", cluster, "--local-nodes", 2, "--out", tmp_path / "run", env=env).expect(1)
    assert result.verdicts == {f"{socket.gethostname()}-2": "fail", f"{socket.gethostname()}-1": "pass"}
    assert "no rank printed speed" in result.in_full
    assert [result.measured(job)[0]["metrics"]["speed"] for job in ("env", "flood", "rail")] == [123, 1, 2]
    written = "".join(path.read_text() for path in result.folder.rglob("*") if path.is_file())
    assert "<secret:HF_TOKEN>" in written
    assert not any(value in written + result.out + result.in_full + result.err for value in hidden.values())
    floods = [path.stat().st_size for path in result.folder.glob("logs/output/flood/*/*")]
    assert floods == pytest.approx([32 * 2**20] * 2, abs=100)
    page = (result.folder / "report.html").read_text()  # Its charting library is megabytes by itself.
    assert len(written) - sum(floods) - len(page) < 10**6
    assert page.count("chatter") < 1000
    assert "the output is cut at the limit of 32 MiB" in result.in_full


FAKE_GPUS = """
import pathlib, sys, types
sys.path.append({root!r})
from tests.support import fake_nvml

class Throttled(dict):
    def get(self, key, default=None):
        if key == "GetCurrentClocksEventReasons":
            with open({samples!r}, "a") as samples:
                samples.write("\\n")
        return super().get(key, default)

class Visited(dict):
    def __getitem__(self, key):
        return 2 * pathlib.Path({tenant!r}).exists() if key == "processes" else super().__getitem__(key)

gpus = [fake_nvml.gpu(), Throttled(fake_nvml.gpu(GetCurrentClocksEventReasons=8)), Visited(fake_nvml.gpu())]
fake_nvml.install(types.SimpleNamespace(setattr=setattr), gpus)
"""


@needs_tokens
def test_gpus_are_matched_sampled_and_never_shared_with_a_tenant(tmp_path):
    """Three nodes of one GPU each, behind a stand-in for NVML: one is sound, one throttles, one gets a tenant."""
    samples, tenant = f"{tmp_path}/samples", f"{tmp_path}/tenant"
    (tmp_path / "sitecustomize.py").write_text(FAKE_GPUS.format(root=str(ROOT), samples=samples, tenant=tenant))
    script = f"""
        case $CUDA_VISIBLE_DEVICES in
            GPU-1) : > {samples}; until [ $(wc -l < {samples}) -ge 3 ]; do sleep 0.1; done;;
            GPU-2) touch {tenant};;
        esac
        echo speed=1${{CUDA_VISIBLE_DEVICES#GPU-}}"""
    suite = write_yaml(
        tmp_path / "suite.yaml", jobs=[shell_job("load", script), {"name": "health", "workload": "health"}]
    )
    cluster = write_yaml(
        tmp_path / "cluster.yaml",
        gpu="h100-sxm",
        nvlinks_per_gpu=18,
        resource_wait="2s",
        waive=["kernel_log", "infiniband"],
    )
    with using(plain_env() | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0,1,2"}):
        run = orchestrator.run(suite, cluster=cluster, local_nodes=3, out=tmp_path / "run")
    nodes, measured = run.report.nodes, run.report.measurements
    assert run.verdict == "fail"
    assert [[(f.severity, f.kind) for f in node.findings] for node in nodes] == [
        [],
        [("fail", "throttle")],
        [("inconclusive", "busy")],
    ]
    assert nodes[1].findings[0].uuid == "GPU-1"
    assert sorted(group.metrics["speed"] for group in measured if group.job == "load") == [10, 11, 12]
    assert {group.metrics.get("nvlinks_up") for group in measured if group.job == "health"} == {18, None}


@needs_tokens
def test_a_partner_with_a_tenant_on_its_gpu_is_given_back(tmp_path):
    """Ray does not know of that tenant, so it shows only once the node is claimed. The first run is simulated."""
    (tenant := tmp_path / "tenant").touch()
    fake = FAKE_GPUS.format(root=str(ROOT), samples=f"{tmp_path}/samples", tenant=str(tenant))
    (tmp_path / "sitecustomize.py").write_text(fake)
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("pairs", "echo speed=1", scope="pair", rounds=1)])
    machines, names = fleet(3, gpus=1), [f"{socket.gethostname()}-{n}" for n in (1, 2, 3)]
    write_run(machines, machines.plan(load_plan(str(suite)).jobs, resource_wait=1), tmp_path / "run", 0)
    lines = (record := tmp_path / "run" / "events.jsonl").read_text().replace('"local_nodes":null', '"local_nodes":3')
    for simulated, name in zip(machines.names, names, strict=True):
        lines = lines.replace(simulated, name)
    record.write_text(lines)
    with using(plain_env() | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0,1,2"}):
        again = orchestrator.retest(tmp_path / "run", nodes=names[0], out=tmp_path / "again")
    assert (again.verdict, again.report.partners) == ("pass", [names[1]])
    assert "cannot be a partner: another process is on GPU-2" in again.report.left_out[names[2]]


def test_a_terminal_gets_a_live_clock_and_colour(head, tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("job", "sleep 1; echo speed=1")])
    on_a_terminal = [sys.executable, "-c", "import pty, sys; sys.exit(bool(pty.spawn(sys.argv[1:])))", *PROGRAM]
    env = head | {"TERM": "xterm", "NO_COLOR": ""}
    shown = cli("run", suite, "--out", tmp_path / "run", program=on_a_terminal, env=env).expect(0).out
    assert re.search(r"0:00:\d\d", shown)
    assert "\x1b[32m\x1b[1mPASS" in shown
    assert "\x1b" not in cli("report", tmp_path / "run", program=on_a_terminal, env=env | {"NO_COLOR": "1"}).out


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@needs_tokens
def test_an_embedded_ray_goes_with_its_driver(tmp_path, ending):
    mark = secrets.token_hex()
    suite = write_yaml(
        tmp_path / "suite.yaml", jobs=[shell_job("waits", f"(setsid sleep 9999 &); touch {tmp_path}/up; sleep 9999")]
    )
    process = start("run", suite, "--out", tmp_path / "run", env={"TEST_MARK": mark})
    wait_until((tmp_path / "up").exists)
    started = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(ending)
    assert finish(process).status == (130 if ending == signal.SIGINT else -9)
    wait_until(
        lambda: not marked(mark) and not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    )


@needs_tokens
def test_a_full_disk_is_told_and_the_record_stays_readable(tmp_path):
    """It needs a Ray of its own, since a shared one's ranks would not see the small disk."""
    if subprocess.run(["unshare", "--mount", "mount", "-t", "tmpfs", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    disk = tmp_path / "disk"
    disk.mkdir()
    suite = write_yaml(
        tmp_path / "suite.yaml",
        jobs=[
            shell_job("fills", f"head -c 2M /dev/zero > {disk}/filler; echo speed=1"),
            *(shell_job(f"job{n}", "echo speed=1") for n in range(20)),
        ],
    )
    script = f'mount -t tmpfs -o size=1m none {disk}; "$@"; status=$?; cp -r {disk}/run {tmp_path}/kept; exit $status'
    result = cli(
        "run", suite, "--out", disk / "run", program=["unshare", "--mount", "sh", "-c", script, "sh", *PROGRAM]
    ).expect(3)
    assert "No space left on device" in result.err
    assert "INCOMPLETE" in cli("report", tmp_path / "kept").expect(3).out
    assert f"Make room, then: orchestrator resume {disk}/run" in result.err


def test_an_address_that_is_not_a_ray_is_told(tmp_path):
    assert (
        "cannot reach"
        in cli("run", "smoke", "--address", f"127.0.0.1:{free_port()}", "--out", tmp_path / "run").expect(2).err
    )
    assert (
        "orchestrator submit"
        in cli("run", "smoke", "--address", "http://127.0.0.1:1", "--out", tmp_path / "run").expect(2).err
    )
    with socket.create_server(("127.0.0.1", 0)) as mute:
        options = "--address", f"127.0.0.1:{mute.getsockname()[1]}", "--out", tmp_path / "run"
        assert "token" in cli("run", "smoke", *options, env=isolated_env(tmp_path)).expect(2).err
    assert not (tmp_path / "run").exists()


def test_a_running_head_is_found_and_each_rank_gets_its_gpu(head, tmp_path):
    says = 'echo "speed=1$LOCAL_RANK$(echo $CUDA_VISIBLE_DEVICES | tr -d ,)"'
    jobs = shell_job("node", says), shell_job("device", says, scope="device"), {"name": "gemm", "workload": "matmul"}
    suite = write_yaml(tmp_path / "suite.yaml", jobs=list(jobs))
    result = cli("run", suite, "--out", tmp_path / "run", env=head)
    assert "using the Ray running on this machine" in result.err
    speeds = [
        sorted(e["result"]["metrics"]["speed"] for e in events(result.folder, "rank_finished") if e["trial"] == n)
        for n in (1, 2)
    ]
    assert speeds == [[1001, 1101], [100, 101]]
    if not shutil.which("nvidia-smi"):
        assert result.expect(3).node("alpha")["jobs"] == {"node": "pass", "device": "pass", "gemm": "inconclusive"}
        assert "finds no GPU" in result.in_full


def test_a_ray_without_the_named_nodes_is_refused_and_a_node_may_be_named_by_its_address(head, tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("job", "echo speed=1")])
    options = suite, "--out", tmp_path / "run", "--nodes"
    assert re.search(
        r"none of gpu\[1-2\] is in .*; it has alpha", cli("run", *options, "gpu[1-2]", env=head).expect(2).err
    )
    assert "only this machine of alpha,gpu2" in cli("run", *options, "alpha,gpu2", env=head).expect(2).err
    assert cli("run", *options, "127.0.0.1", env=head).expect(0).verdicts == {"127.0.0.1": "pass"}


def test_a_detached_run_on_this_machine_returns_at_its_first_job_or_with_its_error(head, tmp_path):
    waits = shell_job("waits", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo speed=1")
    options = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[waits]), "--detach", "--out", tmp_path / "run"
    assert "no job 'other'" in cli("run", *options, "--only", "other", env=head).expect(2).err
    try:
        left = cli("run", *options, env=head).expect(0)
        assert f"orchestrator status {tmp_path}/run --watch" in left.out
        assert cli("status", left.folder).out.startswith("RUNNING")
    finally:
        (tmp_path / "go").touch()
    assert cli("fetch", left.folder).expect(0).out.startswith("PASS")
    assert left.verdicts == {"alpha": "pass"}


def test_a_run_with_every_stream_closed_keeps_its_record_and_under_nohup_its_course(head, tmp_path):
    hang_up = shell_job("job", f"kill -HUP $(cat {tmp_path}/pid); echo speed=1")
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[hang_up])
    closed = ["sh", "-c", f"echo $$ > {tmp_path}/pid; trap '' HUP; exec \"$@\" <&- >&- 2>&-", "sh", *PROGRAM]
    result = cli("run", suite, "--out", tmp_path / "run", program=closed, env=head).expect(0)
    assert cli("report", result.folder).expect(0).out == (result.folder / "report.txt").read_text()


def test_a_terminal_that_hangs_up_leaves_a_report(head, tmp_path):
    suite = write_yaml(
        tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("waits", f"touch {tmp_path}/up; sleep 9999")]
    )
    terminal, its_end = pty.openpty()
    # The tests themselves may run under nohup.
    argv = ["env", "--default-signal=HUP", "setsid", "--ctty", *PROGRAM, "run", suite, "--out", tmp_path / "run"]
    with subprocess.Popen(argv, env=head | {"TERM": "xterm"}, stdin=its_end, stdout=its_end, stderr=its_end) as driver:
        os.close(its_end)
        while not (tmp_path / "up").exists():
            os.read(terminal, 2**16)
        os.close(terminal)
    assert driver.returncode == 130
    assert json.loads((tmp_path / "run" / "report.json").read_text())["complete"] is False
    assert (tmp_path / "run" / "report.html").exists()


@needs_tokens
def test_a_wrong_token_is_told(head, tmp_path):
    assert (
        "token" in cli("run", "smoke", "--out", tmp_path / "run", env=head | {"RAY_AUTH_TOKEN": "wrong"}).expect(2).err
    )


def test_ray_job_submit_prints_the_report_and_keeps_the_run(head, tmp_path):
    shutil.copytree(ROOT / "tests" / "integration" / "shipped", tmp_path, dirs_exist_ok=True)
    write_yaml(
        tmp_path / "suite.yaml",
        device="cpu",
        jobs=[{"name": "mine", "workload": "faults:Faulty"}, shell_job("here", "cat suite.yaml && echo speed=1")],
    )
    entry = "python", "-m", "orchestrator", "run", "suite.yaml", "--out=kept"
    result = cli("job", "submit", "--working-dir", ".", "--", *entry, program=RAY, env=head, cwd=tmp_path).expect(0)
    assert "PASS: 1 of 1 node passed" in result.out
    job = re.search(r"raysubmit_\w+", result.out)[0]
    last = cli("job", "logs", job, program=RAY, env=head).out.strip().splitlines()[-1]
    assert last == f"Run folder: {head['HOME']}/orchestrator-runs/kept"
    assert json.loads(Path(last.removeprefix("Run folder: "), "report.json").read_text())["verdict"] == "pass"


def test_a_jobs_run_is_never_resumed_without_its_working_folder(head, tmp_path):
    code, folder = tmp_path / "code", tmp_path / "run"
    code.mkdir()
    (code / "speed.sh").write_text("echo speed=1")
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("mine", "sh speed.sh")])
    entry = "python", "-m", "orchestrator", "run", suite, f"--out={folder}"
    cli("job", "submit", "--working-dir", code, "--", *entry, program=RAY, env=head).expect(0)
    started = events(folder)[0]
    started["plan"]["working_dir"] += "-of-a-stopped-cluster"
    (folder / "events.jsonl").write_text(json.dumps(started) + "\n")
    assert "--working-dir" in cli("resume", folder, env=head).expect(2).err
    assert "PASS" in cli("resume", folder, "--working-dir", code, env=head).expect(0).out


# Ray's own grace is 3 s.
@pytest.mark.parametrize("grace", ["60", pytest.param("3", marks=pytest.mark.timed)])
def test_ray_job_stop_leaves_a_partial_report_and_no_process(head, tmp_path, grace):
    script = f"(setsid sh -c 'echo $$ > {tmp_path}/pid$RANK; exec sleep 9999' &); sleep 9999"
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("waits", script)])
    entry = "python", "-m", "orchestrator", "run", suite, f"--out={tmp_path}/run"
    patience = json.dumps({"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": grace}})
    options = "--no-wait", "--submission-id", f"stopped-{grace}", "--runtime-env-json", patience
    cli("job", "submit", *options, "--", *entry, program=RAY, env=head).expect(0)
    wait_until(lambda: all((tmp_path / f"pid{rank}").exists() for rank in (0, 1)))
    cli("job", "stop", f"stopped-{grace}", program=RAY, env=head).expect(0)
    assert json.loads((tmp_path / "run" / "report.json").read_text())["complete"] is False
    wait_until(
        lambda: not any(os.path.exists(f"/proc/{int((tmp_path / f'pid{rank}').read_text())}") for rank in (0, 1))
    )


@needs_tokens
def test_a_gpu_suite_never_passes_on_cpus(tmp_path):
    with using(plain_env() | {"CUDA_VISIBLE_DEVICES": ""}):
        run = orchestrator.run("quick", out=tmp_path / "run")
    assert (run.verdict, run.report.measurements) == ("inconclusive", [])
    assert "Ray sees no GPU" in (run.folder / "report.txt").read_text()

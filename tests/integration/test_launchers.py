"""KubeRay's manifest, the Slurm script, and heads as sites really run them."""

import re
import resource
import signal
import subprocess
import tempfile

import pytest

import orchestrator
from tests.project.test_launchers import SBATCH, WORKERS
from tests.support import hosts
from tests.support.commands import (
    PROGRAM,
    Result,
    cli,
    events,
    finish,
    isolated_env,
    shell_job,
    start,
    wait_until,
    write_yaml,
)
from tests.support.heads import free_port, needs_tokens, running_head, using


def environment_of_a_worker_pod(node):
    """Kubernetes replaces $(NAME) only by the variables that stand before it."""
    env = {}
    for variable in WORKERS["template"]["spec"]["containers"][0]["env"]:
        if variable.get("valueFrom") == {"fieldRef": {"fieldPath": "spec.nodeName"}}:
            env[variable["name"]] = node
        else:
            env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: env.get(name[1], name[0]), variable["value"])
    return env


@pytest.fixture(scope="module")
def plain_head(tmp_path_factory):
    """With no tokens, Linux's usual 1,024 open files, and the variables and labels of a worker pod on gpu007."""
    labels = write_yaml(tmp_path_factory.mktemp("labels") / "node.json", **{"example.com/leaf": "leaf-1"})
    env = environment_of_a_worker_pod("gpu007") | {"RAY_AUTH_MODE": "disabled"}
    launcher = ["sh", "-c", 'ulimit -Sn 1024; exec "$@"', "-"]
    with running_head("--labels-file", labels, env=env, launcher=launcher) as found:
        yield found


def test_submit_and_fetch_go_to_the_address_that_they_are_given(plain_head, tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("job", "echo speed=1")])
    address = "--address", plain_head["RAY_API_SERVER_ADDRESS"]
    elsewhere = plain_head | dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"), f"http://127.0.0.1:{free_port()}")
    (tmp_path / "topology.conf").write_text("SwitchName=leaf Nodes=gpu[001-008]")
    cluster = "--cluster", write_yaml(tmp_path / "cluster.yaml", topology={"slurm": "topology.conf"})
    submitted = cli("submit", suite, *cluster, *address, "--out", tmp_path / "run", env=elsewhere).expect(0)
    assert submitted.verdicts == {"gpu007": "pass"}
    assert re.search(r"warning: .*token authentication", submitted.err)
    job = re.search(r"orchestrator fetch (\S+)", submitted.err)[1]
    assert cli("fetch", job, *address, "--out", tmp_path / "again", env=elsewhere).expect(0).report == submitted.report


@needs_tokens
def test_a_token_for_a_head_without_tokens_gets_rays_whole_remedy(plain_head, tmp_path):
    options = "--address", plain_head["RAY_API_SERVER_ADDRESS"], "--out", tmp_path / "run"
    refused = cli("submit", "smoke", *options, env=plain_head | {"RAY_AUTH_MODE": "token"}).expect(2)
    assert "set RAY_AUTH_MODE=disabled here too" in refused.err


def test_a_head_with_too_few_open_files_is_told_before_any_rank_starts(plain_head, tmp_path):
    cluster = write_yaml(tmp_path / "cluster.yaml", ranks_per_node=500)
    with using(plain_head), pytest.raises(orchestrator.InputError) as refused:
        orchestrator.run("smoke", cluster=cluster, out=tmp_path / "run")
    assert "may open 1,024 files, and needs about 1,107" in str(refused.value)
    assert "ulimit -n 65536" in str(refused.value)
    assert not (tmp_path / "run").exists()


def test_what_only_the_head_can_refuse_comes_back_from_a_submitted_job_as_bad_input(plain_head, tmp_path):
    cluster = write_yaml(tmp_path / "cluster.yaml", topology={"labels": ["example.com/spine"]})
    options = "--cluster", cluster, "--address", plain_head["RAY_API_SERVER_ADDRESS"], "--out", tmp_path / "run"
    refused = cli("submit", "smoke", *options, env=plain_head).expect(2)
    assert refused.err.count("has no Ray label") == refused.err.count("error: gpu007 has no Ray label") == 1


def test_ctrl_c_stops_a_submitted_job_and_brings_back_what_it_has(plain_head, tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("waits", f"touch {tmp_path}/up; sleep 9999")])
    options = "--address", plain_head["RAY_API_SERVER_ADDRESS"], "--out", tmp_path / "run"
    # The tests themselves may run in a shell's background, where SIGINT is ignored.
    submitting = start("submit", suite, *options, env=plain_head, program=["env", "--default-signal=INT", *PROGRAM])
    wait_until((tmp_path / "up").exists)
    submitting.send_signal(signal.SIGINT)
    result = finish(submitting, tmp_path / "run").expect(130)
    assert (result.report["complete"], result.verdicts) == (False, {"gpu007": "inconclusive"})


def test_a_node_that_lacks_a_label_of_the_topology_is_named_before_any_rank_starts(plain_head, tmp_path):
    cluster = write_yaml(tmp_path / "cluster.yaml", topology={"labels": ["example.com/leaf", "example.com/spine"]})
    refused = cli("run", "smoke", "--cluster", cluster, "--out", tmp_path / "run", env=plain_head).expect(2)
    assert re.findall(r"error: (.*?)\. Set it", refused.err) == ["gpu007 has no Ray label 'example.com/spine'"]
    assert not (tmp_path / "run").exists()


# An allocation of this one machine, at a site that does not pass limits on to job steps.
SLURM = {
    "scontrol": """case $2 in
        node) echo "NodeName=$3 NodeAddr=127.0.0.1 NodeHostName=$3";;
        hostnames) echo "$3";;
        topology) cat "${0%/*}/topology";;
    esac""",
    "srun": 'while [ "${1#--}" != "$1" ]; do shift; done; ulimit -Sn 1024; exec "$@" >/dev/null 2>&1',
}


def sbatch(folder, *arguments):
    """The script on a host of its own, whose end takes Ray with it as a job's does."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        env = isolated_env(home) | {"SLURMD_NODENAME": "gpu1", "SLURM_JOB_NODELIST": "gpu1", "SLURM_JOB_NUM_NODES": "1"}
        host = hosts.Host("gpu1", "127.0.0.1", env | {"PATH": f"{folder}:{env['PATH']}"})
        try:
            # To a file, as Slurm does: a pipe would stay open for as long as Ray runs.
            with open(folder / "slurm.out", "w") as out:
                done = subprocess.run(
                    host.argv("bash", SBATCH, *arguments), env=host.env, stdout=out, stderr=out, timeout=600
                )
        finally:
            host.close()
    return Result(done.returncode, (folder / "slurm.out").read_text(), "", folder / "run")


@needs_tokens
def test_the_slurm_script_raises_the_limit_on_open_files_passes_on_the_topology_and_resumes(tmp_path):
    if reason := hosts.why_not():
        pytest.skip(reason)
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "topology").write_text("SwitchName=leaf.1 Level=0 LinkSpeed=1 Nodes=gpu[1-2]\n")
    # The second job stands in for the time limit, at which Slurm sends the driver a TERM.
    driver = "$(grep -l 'bin/orchestrato[r]' /proc/[0-9]*/cmdline | cut -d/ -f3)"
    limit = f"[ -e {tmp_path}/later ] || {{ kill -TERM {driver}; sleep 600; }}; echo speed=1"
    jobs = [shell_job("files", "echo speed=$(ulimit -Sn)"), shell_job("long", limit)]
    first = sbatch(tmp_path, write_yaml(tmp_path / "suite.yaml", jobs=jobs), "--out", tmp_path / "run").expect(130)
    assert first.measured("files")[0]["metrics"]["speed"] == resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert events(tmp_path / "run", "fleet_found")[0]["nodes"][0]["labels"] == {"topology-0": "leaf.1"}
    (tmp_path / "later").touch()
    (tmp_path / "topology").unlink()  # scontrol now fails to show one, and the script must go on.
    resumed = sbatch(tmp_path, "resume", tmp_path / "run").expect(0)
    assert resumed.verdicts == {"gpu1": "pass"}
    assert "Slurm gives no topology" in resumed.out
    assert [event["trial"]["job"] for event in events(tmp_path / "run", "trial_started")] == ["files", "long", "long"]

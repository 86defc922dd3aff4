"""KubeRay's manifest, the Slurm script, and heads as sites really run them."""

import base64
import io
import json
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import zipfile

import pytest
import yaml
from packaging.version import Version

from orchestrator.cli import remote
from orchestrator.cli.on_head import ARCHIVE_PREFIX
from orchestrator.config.load import bundled_suites, load_cluster, load_plan
from orchestrator.core.errors import CannotRun
from tests import hosts
from tests.heads import free_port, needs_tokens, running_head
from tests.support import ROOT, Result, cli, events, isolated_env, shell_job, write_yaml

CLUSTERS = ROOT / "clusters"
CLAIM, CONFIG, RAY_JOB = yaml.safe_load_all((CLUSTERS / "kuberay-rayjob.yaml").read_text())
RAY_CLUSTER = RAY_JOB["spec"]["rayClusterSpec"]
(WORKERS,) = RAY_CLUSTER["workerGroupSpecs"]
SBATCH = CLUSTERS / "slurm.sbatch"


def refused_by_kuberay(job):
    """The rules of KubeRay's ray-operator/controllers/ray/utils/validation.go, from 1.5, that can touch our fields."""
    spec, cluster = job["spec"], job["spec"]["rayClusterSpec"]
    rules = {
        "the name is a DNS-1035 label of 47 at most": re.fullmatch(
            r"[a-z]([-a-z0-9]{0,45}[a-z0-9])?", job["metadata"]["name"]
        ),
        "a TTL needs shutdownAfterJobFinishes": spec.get("shutdownAfterJobFinishes")
        or not spec.get("ttlSecondsAfterFinished"),
        "tokens need rayVersion 2.52": "authOptions" not in cluster
        or Version(cluster.get("rayVersion", "0")) >= Version("2.52"),
        "a RayJob cannot use Kubernetes' tokens": not cluster.get("authOptions", {}).get("enableK8sTokenAuth"),
    }
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        name, params = group.get("groupName", "head"), group.get("rayStartParams", {})
        containers = group["template"]["spec"].get("containers", [])
        variables = {variable["name"] for container in containers[:1] for variable in container.get("env", ())}
        sized = params.keys() & {"num-cpus", "num-gpus", "memory", "resources"}
        rules |= {
            f"{name} has a container": containers,
            f"{name} has no labels in rayStartParams": "labels" not in params,
            f"{name} has its resources in one place": not (sized and group.get("resources")),
            f"{name} names no Redis": not variables & {"RAY_REDIS_ADDRESS", "REDIS_USERNAME"},
            f"{name} has ordered bounds": name == "head"
            or 0 <= group.get("minReplicas", -1) <= group.get("maxReplicas", -1),
        }
    return [rule for rule, holds in rules.items() if not holds]


def test_the_manifest_keeps_kuberays_rules():
    assert refused_by_kuberay(RAY_JOB) == []
    labelled = json.loads(json.dumps(RAY_JOB))
    labelled["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["rayStartParams"] = {"labels": "node-name=$NODE_NAME"}
    assert refused_by_kuberay(labelled) == ["gpu has no labels in rayStartParams"]


def test_the_manifests_hold_together(tmp_path):
    (tmp_path / "cluster.yaml").write_text(CONFIG["data"]["cluster.yaml"])
    assert len(load_cluster(tmp_path / "cluster.yaml").nodes) == WORKERS["replicas"]
    assert load_plan(RAY_JOB["spec"]["entrypoint"].split()[4], tmp_path / "cluster.yaml").jobs
    reader = yaml.safe_load((CLUSTERS / "kuberay-results.yaml").read_text())
    for pod in (RAY_CLUSTER["headGroupSpec"]["template"], reader):
        assert {"name": "runs", "persistentVolumeClaim": {"claimName": CLAIM["metadata"]["name"]}} in pod["spec"][
            "volumes"
        ]
        assert pod["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] == "/runs"
    assert f"kubectl cp {reader['metadata']['name']}:/runs/results" in (ROOT / "docs" / "running.md").read_text()


def test_the_dockerfile_has_the_manifests_ray_and_copies_all_that_the_package_needs(tmp_path):
    dockerfile = (CLUSTERS / "Dockerfile").read_text()
    assert f"\nFROM rayproject/ray:{RAY_CLUSTER['rayVersion']}-" in dockerfile
    for *sources, target in map(str.split, re.findall(r"^COPY --chown=ray (.*)", dockerfile, re.M)):
        place = tmp_path / target.lstrip("/")
        place.mkdir(parents=True, exist_ok=True)
        for source in (ROOT / name for name in sources):
            shutil.copytree(source, place, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, place)
    installed = tmp_path / re.search(r"^RUN pip install --no-cache-dir /(\S+)", dockerfile, re.M)[1]
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=installed, check=True)
    (wheel,) = (installed / "dist").iterdir()
    assert {"orchestrator/jobs/acceptance.yaml", "orchestrator/__main__.py"} <= set(zipfile.ZipFile(wheel).namelist())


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
def plain_head():
    """With no tokens, Linux's usual 1,024 open files, and the variables of a worker pod on the node gpu007."""
    env = environment_of_a_worker_pod("gpu007") | {"RAY_AUTH_MODE": "disabled"}
    with running_head(env=env, launcher=["sh", "-c", 'ulimit -Sn 1024; exec "$@"', "-"]) as found:
        yield found


def test_submit_and_fetch_go_to_the_address_that_they_are_given(plain_head, tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("job", "echo speed=1")])
    address = "--address", plain_head["RAY_API_SERVER_ADDRESS"]
    elsewhere = plain_head | dict.fromkeys(("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"), f"http://127.0.0.1:{free_port()}")
    submitted = cli("submit", suite, *address, "--out", tmp_path / "run", env=elsewhere).expect(0)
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
    refused = cli("run", "smoke", "--cluster", cluster, "--out", tmp_path / "run", env=plain_head).expect(2)
    assert "may open 1,024 files, and needs about 1,107" in refused.err
    assert "ulimit -n 65536" in refused.err
    assert not (tmp_path / "run").exists()


def archive_log(files, damage=lambda packed: packed):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"other output\n{ARCHIVE_PREFIX}{base64.b64encode(damage(packed.getvalue())).decode()}\n"


def test_a_run_folder_is_unpacked_without_tars_filters_and_stays_in_its_place(tmp_path, monkeypatch):
    monkeypatch.delattr("tarfile.TarFile.extractall")  # Before Python 3.11.4 it takes no `filter`.
    remote._unpack(archive_log({"logs/a.log": "kept", "../outside": "kept"}), tmp_path / "run")
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()} == {
        "run/logs/a.log",
        "run/outside",
    }


@pytest.mark.parametrize("damage", [lambda packed: packed[:-30], lambda packed: packed.replace(b"second", b"sec0nd")])
def test_a_damaged_run_folder_is_not_half_unpacked(tmp_path, damage):
    with pytest.raises(CannotRun, match="still on the head"):
        remote._unpack(archive_log({"a": "first", "b": "second"}, damage), tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suite", bundled_suites())
def test_the_slurm_scripts_time_allows_for_each_suite_and_its_retests(suite):
    def longest(job):
        rounds = job.rounds if job.layout.span == "two" else 1
        return rounds * (job.params.get("duration") or 0) + job.retests * (job.retest_duration or 0)

    hours = int(re.search(r"#SBATCH --time=(\d+):00:00", SBATCH.read_text())[1])
    assert sum(map(longest, load_plan(suite).jobs)) < 3600 * hours


# An allocation of this one machine, at a site that does not pass limits on to job steps.
SLURM = {
    "scontrol": 'case $2 in node) echo "NodeName=$3 NodeAddr=127.0.0.1 NodeHostName=$3";; hostnames) echo "$3";; esac',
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


def test_the_slurm_script_raises_the_limit_on_open_files_and_resumes(tmp_path):
    if reason := hosts.why_not():
        pytest.skip(reason)
    for name, script in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    # The second job stands in for the time limit, at which Slurm sends the driver a TERM.
    driver = "$(grep -l 'bin/orchestrato[r]' /proc/[0-9]*/cmdline | cut -d/ -f3)"
    limit = f"[ -e {tmp_path}/later ] || {{ kill -TERM {driver}; sleep 600; }}; echo speed=1"
    jobs = [shell_job("files", "echo speed=$(ulimit -Sn)"), shell_job("long", limit)]
    first = sbatch(tmp_path, write_yaml(tmp_path / "suite.yaml", jobs=jobs), "--out", tmp_path / "run").expect(130)
    assert first.measured("files")[0]["metrics"]["speed"] == resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    (tmp_path / "later").touch()
    assert sbatch(tmp_path, "resume", tmp_path / "run").expect(0).verdicts == {"gpu1": "pass"}
    assert [event["trial"]["job"] for event in events(tmp_path / "run", "trial_started")] == ["files", "long", "long"]

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from packaging.version import Version

from orchestrator.config.extension import bundled_suites
from orchestrator.config.load import load_cluster, load_plan
from tests.support.commands import ROOT

CLUSTERS = ROOT / "clusters"
CLAIM, CONFIG, ACCOUNT, ROLE, BINDING, RAY_JOB = yaml.safe_load_all((CLUSTERS / "kuberay-rayjob.yaml").read_text())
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
    assert (
        f"kubectl cp {reader['metadata']['name']}:/runs/results"
        in (ROOT / "docs" / "how-to" / "own-ray.md").read_text()
    )


def test_a_worker_may_only_read_nodes_and_ray_finds_the_labels_that_it_wrote():
    pod = WORKERS["template"]["spec"]
    assert pod["serviceAccountName"] == ACCOUNT["metadata"]["name"] == BINDING["subjects"][0]["name"]
    assert BINDING["roleRef"]["name"] == ROLE["metadata"]["name"]
    assert ROLE["rules"] == [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]
    (writer,) = pod["initContainers"]
    *_, module, _, file = writer["command"]
    assert importlib.util.find_spec(module)
    (mount,) = writer["volumeMounts"]
    assert mount in pod["containers"][0]["volumeMounts"]
    assert WORKERS["rayStartParams"]["labels-file"] == file == f"{mount['mountPath']}/node.json"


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


@pytest.mark.parametrize("suite", bundled_suites())
def test_the_slurm_scripts_time_allows_for_each_suite_and_its_retests(suite):
    def longest(job):
        rounds = job.rounds if job.layout.span == "two" else 1
        return rounds * (job.params.get("duration") or 0) + job.retests * (job.retest_duration or 0)

    hours = int(re.search(r"#SBATCH --time=(\d+):00:00", SBATCH.read_text())[1])
    assert sum(map(longest, load_plan(suite).jobs)) < 3600 * hours

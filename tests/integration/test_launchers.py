"""KubeRay's manifest, and heads as sites really run them."""

import re
import signal

import pytest

import orchestrator
from tests.project.test_launchers import WORKERS
from tests.support.commands import (
    PROGRAM,
    cli,
    finish,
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

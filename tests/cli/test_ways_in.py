"""What is refused before any Ray starts, how hosts become a plan's nodes, and `template`."""

import re
import socket

import pytest

import orchestrator
from orchestrator.driver.planning import make_plan
from orchestrator.driver.session import new_record
from orchestrator.model.events import Trial, TrialStarted
from tests.support.commands import ROOT, cli, plain_env, write_yaml
from tests.support.heads import using


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodes": "gpu[1-4]"}, "no Ray is running here, so only this machine can be reached, and not gpu[1-4]"),
        ({"nodes": [socket.gethostname(), "gpu2"]}, "only this machine can be reached"),
        ({"cluster": ROOT / "clusters" / "h100-8gpu.yaml"}, "Let --hosts or --slurm start Ray on the nodes"),
        ({"hosts": "a", "slurm": True}, "--hosts and --slurm each say where to run"),
        ({"hosts": "a", "address": "b:1"}, "--address and --hosts each say where to run"),
        ({"hosts": "a", "container_image": "x"}, "--container-image goes with --slurm"),
        ({"install": True}, "--install goes with --hosts, --hostfile or --slurm"),
        ({"slurm": True}, "there is no allocation here"),
        ({"detach": True}, "only a run over SSH can leave the calling program"),
        ({"hosts": "a", "install": "yes"}, "install: cannot use a value of type str"),
        ({"hostfile": "no-such"}, "no-such: cannot read it"),
        ({"hosts": "a", "ssh_config": "no-such"}, "ssh: Can't open user config file"),
        ({"hosts": "a,b", "nodes": "c"}, "--nodes: c is not among the hosts"),
        (
            {"hosts": "10.0.0.1", "cluster": ROOT / "clusters" / "h100-8gpu.yaml"},
            "the host 10.0.0.1 is not among the nodes",
        ),
    ],
)
def test_a_way_in_that_cannot_work_is_refused_and_leaves_no_folder(tmp_path, options, words):
    env = {name: value for name, value in plain_env().items() if not name.startswith("SLURM_")}
    with using(env), pytest.raises(orchestrator.InputError, match=re.escape(words)):
        orchestrator.run("smoke", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_hosts_are_the_nodes_that_must_be_there(tmp_path):
    assert make_plan("smoke", hosts=["a", "b"], exclude=["b"]).expected == ["a"]
    assert make_plan("smoke", hosts=["a.example.com", "b.example.com"], exclude=["b"]).expected == ["a.example.com"]
    cluster = write_yaml(tmp_path / "cluster.yaml", nodes="gpu[1-3]")
    assert make_plan("smoke", cluster=cluster, hosts=["gpu2.example.com", "gpu3"]).expected == ["gpu2", "gpu3"]
    assert make_plan("smoke", cluster=cluster, hosts=["gpu1", "gpu2", "gpu3"]).selected is None
    assert make_plan("smoke", hosts=["a", "b"], nodes="a").expected == ["a"]


def test_a_record_that_another_process_has_added_trials_to_outlives_an_error(tmp_path):
    with pytest.raises(orchestrator.InputError), new_record(make_plan("smoke"), tmp_path / "run") as (_, writer):
        writer.append(TrialStarted(trial=Trial(job="matmul", nodes=("a",)), time=1))
        orchestrator.open_run(tmp_path / "run")
    assert writer.path.exists()


def test_template_lists_each_file_with_its_purpose_and_prints_it():
    listed = " ".join(cli("template").expect(0).out.split())
    for path in (ROOT / "clusters").iterdir():
        assert re.search(rf"{re.escape(path.name)} [A-Z]\w* \w", listed), path.name
        assert cli("template", path.name).expect(0).out == path.read_text()
    assert cli("template", "h100-8gpu").out == cli("template", "h100-8gpu.yaml").out
    assert "Did you mean 'slurm.sbatch'?" in cli("template", "slurm.batch").expect(2).err

"""What `import` takes from a cluster file about the network."""

import pytest

from orchestrator.model.plan import Plan
from orchestrator.model.topology import listed_paths
from tests.support.commands import cli, events, write_yaml
from tests.support.imports import imported, saved

HEADER = "nodes,device,job,metric,value,better\n"


def import_with(folder, **cluster):
    (folder / "topology.conf").write_text("BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n3")
    rows = saved(folder, HEADER + "".join(f"n{n},,gemm,tflops,700,higher\n" for n in (1, 2, 3)))
    return cli("import", rows, "--cluster", write_yaml(folder / "c.yaml", **cluster), "--out", folder / "run")


def test_the_plan_keeps_the_network(tmp_path):
    network = {"topology": {"slurm": "topology.conf"}, "oversubscription": 2, "batches": {"all": "n[1-3]"}}
    (started,) = events(import_with(tmp_path, **network).expect(0).folder, "run_started")
    cluster = Plan.model_validate(started["plan"]).cluster
    assert listed_paths(cluster) == {"n1": ("b1",), "n2": ("b1",), "n3": ("b2",)}
    assert (cluster.oversubscription, cluster.batches) == (2, {"all": ["n1", "n2", "n3"]})


@pytest.mark.parametrize(
    ("topology", "words"),
    [
        ({"switches": {"leaf": {"nodes": "n1"}}}, "c.yaml:1: the cluster file's topology leaves out n[2-3]"),
        ({"labels": ["leaf"]}, "imported files hold no labels"),
    ],
)
def test_a_topology_that_does_not_place_the_measured_nodes_is_refused(tmp_path, topology, words):
    assert words in import_with(tmp_path, topology=topology).expect(2).err
    assert not (tmp_path / "run").exists()


def test_a_measurement_of_many_nodes_has_scope_cluster(tmp_path):
    view = imported(saved(tmp_path, HEADER + "a b c,,ring,busbw,40,higher\nd e f,,ring,busbw,40,higher\n"))
    assert [(job.scope, job.group) for job in view.evidence.plan.jobs] == [("cluster", None)]

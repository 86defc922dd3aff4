"""The network in a cluster file, and a suite's groups."""

import jsonschema
import pytest
import yaml

from orchestrator.config.schema import cluster_schema, suite_schema
from orchestrator.config.switches import left_out
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.plan import Plan
from orchestrator.model.topology import listed_paths
from tests.config.test_load import CLEAN, load, one_job, problems

TWO_LEAVES = """\
topology:
  switches:
    leaf1: {nodes: "n[1-2]"}
    leaf2: {nodes: "n[3-4]"}
    spine: {switches: [leaf1, leaf2]}
"""


def test_switches_batches_and_oversubscription_reach_the_plan_and_fit_the_schema(tmp_path):
    written = TWO_LEAVES + 'oversubscription: 2\nbatches: {vendor-b: "n[3-4]"}'
    cluster = load(tmp_path, CLEAN, written).cluster
    assert listed_paths(cluster)["n3"] == ("leaf2", "spine")
    assert (cluster.oversubscription, cluster.batches) == (2, {"vendor-b": ["n3", "n4"]})
    jsonschema.validate(yaml.safe_load(written), cluster_schema())


@pytest.mark.parametrize(("written", "ratio"), [("1.5:1", 1.5), ("2:1", 2), ("3:2", 1.5), ("'48 : 16'", 3)])
def test_oversubscription_may_be_written_as_a_ratio(tmp_path, written, ratio):
    assert load(tmp_path, CLEAN, f"oversubscription: {written}").cluster.oversubscription == ratio


def test_slurms_file_may_be_in_the_home_folder(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "topology.conf").write_text("BlockName=b1 Nodes=n1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert listed_paths(load(tmp_path, CLEAN, "topology: {slurm: ~/topology.conf}").cluster) == {"n1": ("b1",)}


def test_a_plan_needs_slurms_file_no_more(tmp_path):
    """`submit` and `resume` have only the plan's JSON."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "topology.conf").write_text("BlockName=b1 Nodes=n[1-2]")
    sent = load(tmp_path, CLEAN, "topology: {slurm: site/topology.conf}").model_dump_json()
    assert "topology.conf" not in sent
    assert listed_paths(Plan.model_validate_json(sent).cluster) == {"n1": ("b1",), "n2": ("b1",)}


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        (TWO_LEAVES.replace("n[3-4]", "n[2-4]"), "c.yaml:4: n2 is under both leaf1 and leaf2. Keep each node under"),
        (TWO_LEAVES.replace("[leaf1, leaf2]", "[leaf1, spine]"), "c.yaml:5: the switches form a loop, spine > spine"),
        (TWO_LEAVES.replace("leaf2]", "laef2]"), "c.yaml:5: spine has the unknown switch laef2 below it. Did you mean"),
        ("nodes: n[1-6]\n" + TWO_LEAVES, "c.yaml:2: the cluster file's topology leaves out n[5-6]. Put each"),
        ("racks: {a: n1}\n" + TWO_LEAVES, "c.yaml:2: both racks and topology describe the network. Keep one"),
        ("topology: {switches: {a: {nodes: n1, switches: b}}}", "either nodes or switches"),
        ("topology: {switches: {a: {node: n1}}}", "unknown key 'node'. Did you mean 'nodes'?"),
        ("topology: {labels: [a], slurm: b}", "exactly one of slurm, labels and switches"),
        ("topology: {labels: [a, a]}", "c.yaml:1: the label 'a' is named twice"),
        ("topology: {slurm: gone.conf}", "gone.conf: cannot read it"),
        ("oversubscription: 0.5", "c.yaml:1: oversubscription cannot be '0.5'. Expected: greater than or equal to 1"),
        ("oversubscription: 1:2", "Expected: greater than or equal to 1"),
        ("oversubscription: 2:0", "'2:0' is not a ratio. Write it like 2 or 2:1"),
        ("oversubscription: half", "'half' is not a ratio"),
        ("batches: {a: n1, b: n1}", "n1 is in two batches"),
        ("nodes: n1\nbatches: {a: n2}", "c.yaml:2: n2 is not in `nodes`"),
    ],
)
def test_a_bad_network_gets_one_message_with_its_place(tmp_path, cluster, words):
    (problem,) = problems(tmp_path, CLEAN, cluster)
    assert words in problem


def test_only_the_chosen_nodes_need_a_place(tmp_path):
    cluster = "nodes: n[1-6]\n" + TWO_LEAVES
    assert load(tmp_path, CLEAN, cluster, selected=["n1", "n4"]).expected == ["n1", "n4"]
    assert "leaves out n5." in problems(tmp_path, CLEAN, cluster, selected=["n1", "n5"])[0]


def test_nodes_that_are_found_at_run_time_need_a_place_too():
    cluster = Cluster(**yaml.safe_load(TWO_LEAVES))
    assert left_out(cluster, [NodeInfo(name="n1")]) == []
    assert "leaves out n9. Put each" in str(*left_out(cluster, [NodeInfo(name="n1"), NodeInfo(name="n9")]))
    assert "only the first part of each name" in str(*left_out(cluster, [NodeInfo(name="n1.hall.example")]))
    assert left_out(Cluster(racks={"a": "n1"}), [NodeInfo(name="n9")]) == []


def test_each_label_that_nodes_lack_is_named():
    nodes = [NodeInfo(name="n1", labels={"leaf": "a", "pod": "p"}), NodeInfo(name="n2", labels={"leaf": "a"})]
    found = left_out(Cluster(topology={"labels": ["leaf", "pod"]}), [*nodes, NodeInfo(name="n3")])
    assert [problem.message for problem in found] == ["n3 has no Ray label 'leaf'", "n[2-3] has no Ray label 'pod'"]


@pytest.mark.parametrize(
    ("keys", "group"),
    [
        ("scope: group", "rack"),
        ("scope: group, group: NVLink-Domain", "nvlink-domain"),
        ("scope: group, group: 4", 4),
        ("scope: group, group: '4'", 4),
        ("scope: cluster", None),
    ],
)
def test_a_jobs_group(tmp_path, keys, group):
    sent = load(tmp_path, one_job(f"workload: collective, {keys}")).model_dump_json()
    assert Plan.model_validate_json(sent).jobs[0].group == group


def test_the_schema_knows_the_groups():
    def fits(group):
        suite = yaml.safe_load(one_job(f"workload: collective, scope: group, group: {group}"))
        return jsonschema.Draft202012Validator(suite_schema()).is_valid(suite)

    assert [group for group in ("rack", "nvlink-domain", 4, "row") if not fits(group)] == ["row"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("scope: group, group: 0", "'0' forms no groups. Write rack, nvlink-domain, all, or a number of nodes"),
        ("scope: group, group: row", "'row' forms no groups"),
        ("scope: group, group: [a, b]", "forms no groups"),
        ("group: rack", "group means nothing in scope node. Remove it, or add `scope: group`"),
        ("scope: group, rounds: 2", "rounds means nothing in scope group"),
    ],
)
def test_a_bad_group(tmp_path, keys, words):
    (problem,) = problems(tmp_path, one_job(f"workload: collective, {keys}"))
    assert problem.startswith("s.yaml:2: ")
    assert words in problem


def test_a_global_batch_divides_among_the_ranks_of_one_group(tmp_path):
    suite = one_job("workload: train, scope: group, group: 4, params: {global_batch_size: 12}")
    assert "among 8 ranks" in problems(tmp_path, suite, "nodes: n[1-6]\nranks_per_node: 2")[0]
    assert load(tmp_path, suite, "nodes: n[1-3]\nranks_per_node: 2").jobs[0].group == 4

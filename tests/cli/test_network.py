"""What `validate` and the start of a run say of the network."""

import re
import sys

from orchestrator.cli import describe
from orchestrator.driver import network
from orchestrator.executor.selection import place_labels
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan
from tests.support.commands import cli

PAIRS = Job(name="fabric", workload="collective", scope="pair")
SWITCHES = {"a": {"nodes": "n[1-2]"}, "b": {"nodes": "n3"}, "top": {"switches": "a,b"}}


def plan(*jobs, **cluster):
    return Plan(suite="suite", jobs=jobs or [PAIRS], cluster=Cluster(**cluster))


def found(planned, **facts):
    return list(network.as_found(planned, {name: NodeInfo(name=name, **own) for name, own in facts.items()}))


def test_validate_shows_the_network_and_each_jobs_groups():
    jobs = [Job(name=str(group), workload="collective", scope="group", group=group) for group in ("rack", 4)]
    shown = describe.plan(plan(*jobs, topology={"switches": SWITCHES}, oversubscription=2, batches={"new": "n[2-3]"}))
    assert shown.splitlines()[1:4] == [
        "topology: 2 racks, 2 levels of switches",
        "oversubscription: 2:1",
        "batch new: n[2-3]",
    ]
    assert "group by rack" in shown
    assert "group of 4" in shown


def test_validate_shows_how_often_a_job_runs():
    jobs = [Job(name=f"gemm{repeats}", workload="matmul", scope="device", repeats=repeats) for repeats in (1, 12)]
    rows = describe.plan(plan(*jobs, PAIRS)).splitlines()[-3:]
    assert [re.split(r"\s{2,}", row)[2] for row in rows] == ["device", "device x 12", "pair x 2"]


def test_validate_says_where_the_topology_will_come_from():
    assert "from the Ray labels leaf, pod" in describe.plan(plan(topology={"labels": ["leaf", "pod"]}))
    assert "1 rack, 1 level of switches; n[2-3] in no rack" in describe.plan(plan(nodes="n[1-3]", racks={"a": "n1"}))
    assert "topology: none is stated" in describe.plan(plan())
    assert "topology" not in describe.plan(plan(Job(name="gemm", workload="matmul", scope="device")))


def test_a_run_says_that_it_has_no_topology_or_that_a_launcher_left_nodes_out():
    (line,) = found(plan(), n1={}, n2={})
    assert line.startswith("topology: none is known for these nodes, so neighbours in name order")
    assert found(plan(), n1={"labels": {"topology-0": "a"}}, n2={}) == [
        "topology from Ray's labels: 1 rack, 1 level of switches; n2 in no rack"
    ]


def test_a_run_names_the_nodes_outside_nvlink_domains_and_a_batch_without_nodes():
    lines = found(plan(batches={"old": "n1", "new": "m1"}), n1={"nvlink_domain": "d"}, n2={"nvlink_domain": "d"}, n3={})
    assert lines[1:] == ["NVLink: 1 domain; n3 in none", "batch new: none of its nodes is in this run"]


def test_only_the_labels_that_place_a_node_are_recorded():
    node = {"Labels": {"leaf": "a", "pod": "", "owner": "b", "topology-0": "c"}}
    assert place_labels(node, Cluster(topology={"labels": ["leaf", "pod"]})) == {"leaf": "a"}
    assert place_labels(node, Cluster()) == {"topology-0": "c"}
    assert place_labels(node, Cluster(racks={"mine": "n1"})) == {}


def test_a_submitted_jobs_driver_needs_no_library_for_reports():
    loaded = cli(
        "-c", "import sys, orchestrator.cli.on_head; print(*sys.modules)", program=[sys.executable]
    ).out.split()
    assert "orchestrator.driver.network" in loaded
    assert not {"tabulate", "rich", "plotly"} & set(loaded)

"""The series of `--format prometheus`, read back by Prometheus's own parser."""

import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.simulator import job
from orchestrator.model.job import Metric
from orchestrator.report import prometheus
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, fleet
from tests.support.imports import csv_of, from_texts
from tests.support.runs import ran, signed
from tests.support.scenarios import name, sick

PAIRS = job("net", "pair", FLOOR, rounds="all")


def series(view, gauge, *labels):
    """Each series' value, by its values of these labels."""
    families = text_string_to_metric_families(prometheus.render(view))
    samples = [sample for family in families if family.name == f"orchestrator_{gauge}" for sample in family.samples]
    found = {tuple(sample.labels[label] for label in labels): sample.value for sample in samples}
    assert len(found) == len(samples)
    return found


@pytest.fixture(scope="module")
def faulty():
    faults = {"2:1": "wrong", 3: "setup", (5, 6): "slow", "r2": "slow"}
    return ran(sick(16, faults, rack_size=4), [job(), PAIRS])


def test_each_node_link_and_rack_that_did_not_pass_has_its_cause(faulty):
    for view, suite in ((View(faulty.evidence), ""), (signed(faulty), "simulated/")):
        assert series(view, "node_cause", "node", "severity", "cause", "job_name") == {
            (N2, "fail", "wrong", f"{suite}gemm"): 1,
            (N3, "inconclusive", "setup", f"{suite}gemm"): 1,
        }
        assert (N2, "GPU 1") in series(view, "node_cause", "node", "part")
        assert series(view, "link_failed", "nodes", "cause", "part") == {(f"{name(5)},{name(6)}", "limit", "link"): 1}
        assert series(view, "rack_failed", "rack", "cause", "job_name") == {("r2", "limit", f"{suite}net"): 1}


def test_a_failure_leaves_the_labels_of_a_nodes_verdict_as_they_were(faulty):
    printed = prometheus.render(View(faulty.evidence))
    for node, value in ((N1, 0.0), (N2, 1.0)):
        assert f'orchestrator_node_verdict{{node="{node}",suite="simulated",verdict="fail"}} {value}\n' in printed


@pytest.mark.parametrize("scope", ["pair", "rail"])
def test_pairs_give_a_series_for_each_node_and_only_the_slow_node_looks_slow(scope):
    view = View(sick(8, {3: "slow"}).run([job("net", scope, FLOOR, rounds="all")]))
    found = series(view, "measurement", "nodes", "device")
    assert set(found) == {(node, device) for node in view.nodes for device in (("0", "1") if scope == "rail" else [""])}
    assert {node for (node, _), value in found.items() if value < FLOOR["min"]} == {N3}
    assert {node for node, _ in series(view.only(N1), "measurement", "nodes", "device")} == {N1}


def test_a_node_that_only_met_a_failed_one_has_no_reading(tmp_path):
    good = [(f"{a} {b}", 100) for a in "bcde" for b in "bcde" if a < b]
    view = from_texts(tmp_path, csv_of([*good, ("a b", 10), ("a c", 10), ("a f", 10)]))
    assert view.named("fail") == ["a"]
    assert series(view, "measurement", "nodes") == {("a",): 10, ("b",): 100, ("c",): 100, ("d",): 100, ("e",): 100}


def test_a_link_that_is_slow_on_every_rail_has_one_series():
    view = View(sick(8, {(5, 6): "slow"}).run([job("rails", "rail", FLOOR, rounds="all")]))
    assert len(view.report.links) == 2
    assert series(view, "link_failed", "part") == {("link",): 1}


def test_the_best_of_a_time_is_the_lowest(tmp_path):
    rows = [f"{a} {b},,net,latency_us,{50 if a == 'a' else 5},lower" for a in "abcde" for b in "abcde" if a < b]
    view = from_texts(tmp_path, "\n".join(["nodes,device,job,metric,value,better", *rows]))
    assert series(view, "measurement", "nodes") == {("a",): 50, ("b",): 5, ("c",): 5, ("d",): 5, ("e",): 5}


def test_one_lucky_repeat_of_a_pair_is_not_its_best(tmp_path):
    view = from_texts(tmp_path, csv_of([("a b", 100), ("a b", 101), ("a b", 300), ("c d", 100), ("e f", 100)]))
    assert series(view, "measurement", "nodes")["a",] == 101


def test_groups_keep_their_series_and_the_pieces_of_a_split_get_none():
    groups = View(sick(8, {3: "slow"}).run([job("groups", "group", FLOOR, group=4)]))
    found = series(groups, "measurement", "nodes")
    assert found["gpu[0001-0004]",] < FLOOR["min"] < found["gpu[0005-0008]",]
    assert not {nodes for (nodes,) in found} & set(groups.nodes)
    assert list(series(View(fleet(4).run([job("all", "cluster", FLOOR)])), "measurement", "nodes")) == [("cluster",)]


def test_each_gpu_has_all_its_metrics_and_a_pair_those_that_are_judged():
    machines = fleet(4)
    machines.override = lambda trial, slot: {"metrics": {"speed": 700 + slot.device, "step_time_ms": 2}}
    jobs = [job(), job("pairs", "pair")]
    jobs = [one.model_copy(update={"metrics": one.metrics | {"step_time_ms": Metric(better="lower")}}) for one in jobs]
    found = series(View(machines.run(jobs)), "measurement", "job_name", "nodes", "device", "metric")
    assert {key[1:]: value for key, value in found.items() if key[0] == "gemm"} == {
        (node, str(device), metric): value
        for node in machines.names
        for device in (0, 1)
        for metric, value in (("speed", 700 + device), ("step_time_ms", 2))
    }
    assert {key[-1] for key in found if key[0] == "pairs"} == {"speed"}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_causes(faulty):
    for view in (View(faulty.evidence), signed(faulty)):
        checked = subprocess.run(
            ["promtool", "check", "metrics"], input=prometheus.render(view), text=True, capture_output=True
        )
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

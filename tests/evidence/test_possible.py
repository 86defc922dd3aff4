"""A value that its metric cannot have is no reading. Its node is open, and nobody is held to it."""

import math

import pytest

from benchmarks.simulator import job
from orchestrator.history.baseline import with_baseline
from orchestrator.history.compare import compare
from orchestrator.history.digest import digest_of
from orchestrator.history.judged import JudgedRun
from orchestrator.model.events import PartValue
from orchestrator.model.job import Metric
from orchestrator.model.metric_names import quantity_of
from orchestrator.report.view import View
from tests.support.imports import from_texts, standing
from tests.support.scenarios import blamed, each, findings_of, imported, name, rejudged, run, sick, verdicts

OPEN = "inconclusive unmeasured"
PEERS = {"peers": "10%"}


def reading(metric, values, rule, better="lower", scope="device", **about):
    """A run in which each node, or each of its two devices, reads its value."""
    faults = {
        f"{node}:{device}": {"metrics": {metric: value}}
        for node, own in enumerate(values, 1)
        for device, value in enumerate(own if isinstance(own, tuple) else (own, own))
    }
    one = job("job", scope, rule or PEERS)
    accept = {metric: one.accept["speed"]} if rule else {}
    one = one.model_copy(update={"metrics": {metric: Metric(better=better, **about)}, "accept": accept})
    return sick(len(values), faults, gpus=2).run([one])


@pytest.mark.parametrize(
    ("quantity", "names"),
    [
        (
            "rate_or_time",
            "speed latency us busbw tflops t GB/s busBw time(ms) tokens_per_sec p99_lat Gbps µs fp16_flops",
        ),
        ("count", "errors #wrong errors_per_sec xid_errors skipped_steps"),
        ("signed", "final_loss temperature_c clock_offset_us droop_pct wait_time_ms checkpoint_stall_sec rx_dBm"),
        (None, "score steps types cores platform attempts"),
    ],
)
def test_what_a_name_tells(quantity, names):
    assert {one: quantity_of(one) for one in names.split()} == dict.fromkeys(names.split(), quantity)


@pytest.mark.parametrize("value", [0, -1, -0.5, math.inf, math.nan])
@pytest.mark.parametrize(
    ("metric", "better", "rule"),
    [
        ("latency", "lower", {"max": 20}),
        ("latency", "lower", PEERS),
        ("latency", "lower", None),
        ("speed", "higher", {"min": 5}),
        ("speed", "higher", {"min": 0}),
        ("speed", "higher", PEERS),
        ("anything", "lower", {"max": 20}),
        ("anything", "lower", PEERS),
        ("anything", "higher", {"min": 5}),
    ],
)
def test_the_node_is_open_and_the_others_pass(metric, better, rule, value):
    evidence = reading(metric, [10, 10, value, 10, 10], rule, better)
    assert blamed(evidence) == {3: OPEN}
    assert findings_of(evidence, 3)[0].message == f"{metric} is {value:g}, which is no reading"


@pytest.mark.parametrize("metric", ["latency", "errors", "anything"])
def test_minus_one_never_passes_although_every_node_reads_it(metric):
    assert blamed(reading(metric, [-1] * 3, {"max": 20})) == each(3, OPEN)


@pytest.mark.parametrize(
    ("metric", "better", "rule", "values", "failed"),
    [
        ("errors", "lower", {"max": 0}, [0, 0, 0, 2], [4]),
        ("errors", "lower", {"max": 50}, [20, 30, 0, 20], []),
        ("temperature", "lower", {"max": 80}, [40.5, 0, -5, 90], [4]),
        ("loss", "lower", {"max": 1}, [0.1, 0.2, 0, -0.1], []),
        ("busy_pct", "higher", {"min": 50}, [90, 90, 0, 90], [3]),
        ("gc_time_ms", "lower", {"max": 0}, [0, 0, 0, 7], [4]),
        ("gc_time_ms", "lower", {"min": 0, "max": 9}, [3.5, 2.5, 0, 7], []),
        ("anything", "lower", {"max": 5}, [1, 2, 0, 6], [4]),
        ("anything", "lower", {"max": 5}, [0, 0, 0, 0.5], []),
        ("anything", "higher", {"min": 8}, [8, 8, 0, 8], [3]),
        ("anything", "higher", {"min": -2}, [1.5, 2.5, -1, -3], [4]),
        ("anything", "higher", PEERS, [-3.1, -3.1, -3.2, -9], [4]),
    ],
)
def test_zero_or_less_is_judged_where_it_can_be_right(metric, better, rule, values, failed):
    assert blamed(reading(metric, values, rule, better)) == each(failed, "fail limit")


@pytest.mark.parametrize("combine", ["worst", "sum", "mean"])
def test_one_ranks_value_does_not_hide_in_its_groups(combine):
    evidence = reading("latency", [10, (10, -1), 10], {"max": 30}, scope="node", combine=combine)
    assert [(f.kind, f.device) for f in findings_of(evidence, 2)] == [("unmeasured", 1)]
    assert blamed(evidence) == {2: OPEN}


def test_nor_does_an_inner_parts():
    assert verdicts(3, {2: {"parts": (PartValue("speed", "numa_node", 1, 0),)}}, "device") == {2: OPEN}


@pytest.mark.parametrize(("scope", "rule"), [("pair", PEERS), ("rail", PEERS), ("pair", {"min": 300})])
def test_partners_pass_by_their_other_pairs(scope, rule):
    assert verdicts(6, {3: 0}, scope, rule) == {3: OPEN}


def test_a_whole_group_is_open():
    assert verdicts(4, {3: 0}, "cluster", {"min": 300}) == each(4, OPEN)


def test_a_slow_node_is_neither_cleared_nor_convicted_by_retests_that_read_nothing():
    assert View(run(5, {3: ["slow", 0, 0, 0]}, "device")).nodes[name(3)].verdict == "inconclusive"


def test_other_rules_decide_again():
    assert blamed(rejudged(run(5, {3: 0}, "device"), {"min": 1})) == {3: OPEN}


def test_it_is_in_no_baseline_comparison_or_history():
    good, odd = reading("latency", [10] * 4, PEERS), reading("latency", [10, 10, 10, (10, -1)], PEERS)
    (by_metric,) = with_baseline(good.plan, odd, "odd").baseline["job"].values()
    assert by_metric == {"latency": [10] * 7}
    assert View(odd).spread("job", "latency").lowest == 10
    assert not compare(odd, good, 10).changes[1:] and not compare(odd, good, 10).has_regression
    assert {value for own in digest_of(JudgedRun("odd", odd)).values.values() for value in own.values()} == {10}


def latencies(metric, **values):
    return "nodes,device,job,metric,value,better\n" + "".join(f"{n},,j,{metric},{v},lower\n" for n, v in values.items())


@pytest.mark.parametrize("cell", ["0", "-1", "", "nan", "-inf", "1e999"])
@pytest.mark.parametrize("metric", ["t", "anything"])
def test_in_an_import(tmp_path, metric, cell):
    assert standing(from_texts(tmp_path, latencies(metric, a=5, b=5, c=cell, d=5, e=5))) == {"c": OPEN}


def test_a_baseline_shows_what_an_unknown_metric_is(tmp_path):
    earlier = from_texts(tmp_path, latencies("anything", a=5, b=5, c=5))
    assert standing(from_texts(tmp_path, latencies("anything", a=0), baseline=earlier)) == {"a": OPEN}


def test_repeats_that_read_nothing_do_not_outvote_a_slow_one():
    speeds = [((node,), 700) for node in range(1, 5)] + [((5,), speed) for speed in (0, 400, 0)]
    assert View(imported(speeds)).named("fail") == [name(5)]


def test_a_retest_that_reads_nothing_forgives_nothing():
    assert View(run(6, {(2, 3): ["slow", *[0] * 999]}, "pair", rounds="all")).report.verdict != "pass"
    assert name(3) not in View(run(5, {3: ["slow", "slow", None, *[0] * 999]}, "node")).named("pass")


def test_pieces_that_read_nothing_convict_nobody():
    assert not View(run(6, {"group": "slow", (2, 3): ["slow", *[0] * 20]}, "cluster", {"min": 300})).named("fail")

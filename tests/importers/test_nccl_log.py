"""Reading nccl-tests' output through whatever happened to it on the way to a file."""

import itertools
import json
import random

import pytest

from orchestrator.util.errors import InputError
from tests.support.imports import from_texts, readings, standing
from tests.support.nccl_logs import PREFIXES, WARNING, any_columns, log, with_debug_lines, with_prefix

GOOD = [log([node], 40, each=2) for node in ("n1", "n2", "n3")]
HEALTHY = log(["n4"], 41.25, each=2)
LAST_ROW = HEALTHY.splitlines(True)[9]


def disturbed(seed, host, **run):
    chance = random.Random(seed)
    text = with_debug_lines(log([host], each=2, **run, **any_columns(chance)), [host], chance)
    return with_prefix(text, chance.choice(list(PREFIXES)))


@pytest.mark.parametrize("host", ["n4", "4f1e-pod", "10-0-0-4"])
def test_no_prefix_debug_line_or_extra_column_changes_what_a_log_says(tmp_path, host):
    for seed in range(300):
        view = from_texts(tmp_path, *GOOD, disturbed(seed, host, busbw=41.25))
        assert (standing(view), readings(view, host)) == ({}, [41.25]), seed


@pytest.mark.parametrize(
    ("fault", "expected"), [({"busbw": 20}, "limit"), ({"busbw": 40, "ending": "2 FAILED"}, "wrong")]
)
def test_and_none_hides_a_fault(tmp_path, fault, expected):
    for seed in range(100):
        assert standing(from_texts(tmp_path, *GOOD, disturbed(seed, "n4", **fault))) == {"n4": f"fail {expected}"}, seed


@pytest.mark.parametrize("prefix", PREFIXES)
def test_no_prefix_parts_runs_that_follow_each_other(tmp_path, prefix):
    view = from_texts(tmp_path, with_prefix("".join([*GOOD, HEALTHY, *GOOD]), prefix))
    assert (standing(view), readings(view, "n1"), readings(view, "n4")) == ({}, [40, 40], [41.25])


@pytest.mark.parametrize("form", [json.dumps, lambda text: "".join(text.splitlines(True)[::-1])])
def test_a_log_whose_footer_is_out_of_its_place_is_not_cut_off(tmp_path, form):
    view = from_texts(tmp_path, *GOOD, form(HEALTHY), collective="all_reduce", hosts=["n4"])
    assert standing(view) == {"n4": "inconclusive unreadable"}


def test_nor_does_any_other_programs_output_fail_a_healthy_node(tmp_path):
    noise = (
        "[1700000000.12] [n4:70:0] ucp_ep.c:9 UCX WARN 3 retries\n",
        "15 more processes have sent help\n",
        WARNING.format(host="n4"),
    )
    line_starts = [0, *itertools.accumulate(map(len, HEALTHY.splitlines(True)))]
    for place, line in itertools.product(sorted({*range(0, len(HEALTHY), 7), *line_starts}), noise):
        view = from_texts(tmp_path, *GOOD, HEALTHY[:place] + line + HEALTHY[place:], collective="all_reduce")
        assert view.named("fail") == [], (place, line)
        assert "n4" not in view.named("pass") or readings(view, "n4") == [41.25], (place, line)
        # Only noise that breaks a line may leave the node inconclusive.
        assert "n4" in view.named("pass") or place not in line_starts, (place, line)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (HEALTHY.replace(LAST_ROW, LAST_ROW.replace("41.25", "4l.25")), 10),
        (HEALTHY.replace(LAST_ROW, LAST_ROW[:-1] + "  3.5\n"), 10),
        (HEALTHY.replace(LAST_ROW, LAST_ROW[:60] + "\n"), 10),
        (HEALTHY.replace("busbw", "busbw(GB/s)"), 9),
        (HEALTHY.replace("Out of bounds", "Out of b..."), 12),
        (HEALTHY.replace("Rank  1", "Rank  5"), 1),
    ],
    ids=["garbled", "more cells than columns", "half a row", "no header", "no count of wrong values", "ranks left out"],
)
def test_what_cannot_be_read_is_inconclusive_with_its_place(tmp_path, text, place):
    view = from_texts(tmp_path, *GOOD, text, HEALTHY)
    assert standing(view) == {"n4": "inconclusive unreadable"}
    assert f"(4.log:{place})" in view.nodes["n4"].findings[0].message


@pytest.mark.parametrize("rest", ["", LAST_ROW[:60], LAST_ROW[:60] + "slurmstepd: error: JOB 7 CANCELLED\n"])
def test_a_log_that_is_read_to_its_end_and_stops_there_still_fails(tmp_path, rest):
    view = from_texts(tmp_path, *GOOD, HEALTHY.partition(LAST_ROW)[0] + rest)
    assert standing(view) == {"n4": "fail crash"}


def test_a_table_that_was_copied_out_of_its_log_fails_no_node(tmp_path):
    table = "".join(HEALTHY.splitlines(True)[7:10])
    view = from_texts(tmp_path, table, collective="all_reduce", hosts=["n4"])
    assert standing(view) == {"n4": "inconclusive unreadable"}


def interleaved(chance, *texts):
    streams = [iter(text.splitlines(True)) for text in texts]
    turns = [stream for stream, text in zip(streams, texts, strict=True) for _ in text.splitlines()]
    return "".join(map(next, chance.sample(turns, len(turns))))


@pytest.mark.parametrize("ending", ["0 OK", None])
def test_two_runs_mixed_never_swap_their_results(tmp_path, ending):
    slow = log(["n5"], 12, each=2, ending=ending)
    assert from_texts(tmp_path, *GOOD, HEALTHY + slow).named("fail") == ["n5"]
    for seed in range(200):
        mixed = interleaved(random.Random(seed), HEALTHY, slow)
        try:
            view = from_texts(tmp_path, *GOOD, mixed)
        except InputError as refusal:
            assert refusal.problems[0].line and "mixed" in str(refusal), seed
        else:
            assert "n4" not in view.named("fail") and "n5" not in view.named("pass"), seed


@pytest.mark.parametrize("label", ["{node}: ", "10:00:00 {task}: ", "[pod/test-{node}-x/main] ", "[1,{task}]<stdout>:"])
def test_runs_that_a_launcher_has_labelled_are_told_apart(tmp_path, label):
    runs = {"n4": HEALTHY, "n40": log(["n40"], 12, each=2), "n5": log(["n5"], 40, each=2, ending=None)}
    runs["n6"] = (
        "".join(HEALTHY.splitlines(True)[:4]) + "n6: Test CUDA failure common.cu:9 'system not yet initialized'\n"
    )
    runs["n7"] = "n7: Test CUDA failure common.cu:9 'uncorrectable ECC error encountered'\n"
    labelled = [
        "".join(label.format(node=node, task=task) + line for line in text.splitlines(True))
        for task, (node, text) in enumerate(runs.items())
    ]
    expected = {"n40": "fail limit", "n5": "fail crash", "n6": "inconclusive setup", "n7": "fail crash"}
    for seed in range(20):
        view = from_texts(tmp_path, *GOOD, interleaved(random.Random(seed), *labelled))
        assert standing(view) == expected, seed

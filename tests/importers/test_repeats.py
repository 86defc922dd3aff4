"""Several results of one test on the same nodes: in one import, and in a later one."""

import itertools
import json
import re

import pytest

from orchestrator.history.compare import compare
from orchestrator.report import prometheus
from orchestrator.util.errors import InputError
from tests.support.commands import cli
from tests.support.imports import csv_of, from_texts, readings, saved, standing
from tests.support.nccl_logs import log

PEERS = [(node, 120) for node in "abcd"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((118, 122), None),
        ((120, 140), "warning repeats_disagree"),
        ((5.4, 122.6), "inconclusive repeats_disagree"),
        ((107, 109), "inconclusive repeats_disagree"),
        ((5.4, 120, 122.6), "warning repeats_disagree"),
        ((5.4, 5.5, 122.6), "fail limit, warning repeats_disagree"),
        ((5.4, 5.5), "fail limit"),
    ],
)
def test_each_reading_is_kept_and_most_of_them_decide_in_any_order(tmp_path, values, expected):
    for order in itertools.permutations(values):
        view = from_texts(tmp_path, csv_of([*PEERS, *(("e", value) for value in order)]))
        assert (standing(view).get("e"), sorted(readings(view, "e"))) == (expected, sorted(values))


def test_a_disagreement_names_both_logs(tmp_path):
    (warning,) = from_texts(tmp_path, log("ab", 5.4), log("ab", 122.6)).nodes["a"].warnings
    assert warning.message == "with b: 2 readings disagree, from 5.4 GB/s (1.log:1) to 123 GB/s (2.log:1)"


def test_a_fleet_that_was_slow_in_its_first_files_does_not_set_its_own_limit(tmp_path):
    slow, fast = (csv_of([(node, speed) for node in "abc"]) for speed in (5, 120))
    assert from_texts(tmp_path, slow, fast).named("inconclusive") == ["a", "b", "c"]


def test_a_node_that_is_mostly_slow_with_every_partner_is_not_cleared_by_its_good_repeats(tmp_path):
    pairs = [" ".join(pair) for pair in itertools.combinations("abcde", 2)]
    view = from_texts(tmp_path, csv_of([(p, value) for p in pairs for value in ((9, 9, 40) if "a" in p else (40,))]))
    assert (standing(view), view.report.links) == ({"a": "fail limit, warning repeats_disagree"}, [])


def test_a_repaired_node_is_held_to_the_baseline_and_signed_off(tmp_path):
    first = saved(tmp_path, "".join(log(node, 9 if node == "d" else 40, each=2) for node in "abcd"), "first.log")
    later = saved(tmp_path, log("d", 40, each=2), "later.log")
    cli("import", first, "--out", tmp_path / "first").expect(1)
    assert "--baseline" in cli("import", later, "--out", tmp_path / "alone").expect(3).out
    cli("import", later, "--baseline", tmp_path / "first", "--out", tmp_path / "later").expect(0)
    cli("signoff", tmp_path / "first", tmp_path / "later").expect(0)


def test_a_baseline_gives_the_peers_of_the_same_size_only(tmp_path):
    speeds = {2**20: 40, 2**11: 4}
    both = from_texts(tmp_path, *(log(n, speed, each=2, size=size) for n in "abc" for size, speed in speeds.items()))
    view = from_texts(tmp_path, log("d", 4, each=2, size=2**11), baseline=both)
    assert view.nodes["d"].jobs == {"all_reduce-1x2-2KiB": "pass"}
    large = from_texts(tmp_path, *(log(node, 40, each=2) for node in "abc"))
    with pytest.raises(InputError, match="differs from the baseline's in size"):
        from_texts(tmp_path, log("d", 4, each=2, size=2**11), baseline=large)


def test_prometheus_gets_the_middle_reading(tmp_path):
    view = from_texts(tmp_path, csv_of([*PEERS, ("e", 119), ("e", 121), ("e", 30)]))
    assert re.findall(r'_measurement.*nodes="e".* (\S+)', prometheus.render(view)) == ["119.0"]


def memory_test(status):
    why = ["Found 12 faulty memory elements on GPU 0"] * (status == "Fail")
    tests = [{"name": "GPU Memory", "results": [{"gpu_ids": "0", "status": status, "warnings": why}]}]
    tests.append({"name": "PCIe", "results": [{"gpu_ids": "0", "status": "Pass"}]})
    return json.dumps({"DCGM GPU Diagnostic": {"test_categories": [{"category": "Hardware", "tests": tests}]}})


def test_a_repair_is_not_shown_by_skipping_the_test_that_failed(tmp_path):
    first = from_texts(tmp_path, memory_test("Fail"), hosts=["n1"])
    later = from_texts(tmp_path, memory_test("Skip"), hosts=["n1"], baseline=first)
    assert (standing(first), standing(later)) == ({"n1": "fail crash"}, {"n1": "inconclusive unmeasured"})


def test_the_sign_offs_remedy_works_for_an_import_without_rules(tmp_path):
    cli("import", saved(tmp_path, memory_test("Fail"), "n1.json"), "--out", "first", cwd=tmp_path).expect(1)
    remedy = re.search("orchestrator (import FILE .*)", cli("signoff", "first", cwd=tmp_path).expect(1).out)[1]
    saved(tmp_path, memory_test("Pass"), "n1.json")
    cli(*remedy.replace("FILE", "n1.json").split(), cwd=tmp_path).expect(0)
    cli("signoff", "first", "DIR", cwd=tmp_path).expect(0)


def test_compare_shows_a_reading_that_a_file_holds(tmp_path):
    old, new = (from_texts(tmp_path, csv_of([("a", value) for value in own])) for own in ((5.4, 122.6), (30,)))
    assert [(one.old, one.new) for one in compare(old.evidence, new.evidence, 10).changes if one.metric] == [
        (122.6, 30)
    ]

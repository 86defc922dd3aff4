"""What each run of nccl-tests comes to, once its log has been read."""

import itertools
import json
import re

import pytest

from orchestrator.compute.bandwidth import bandwidths
from orchestrator.importers import nccl_log
from orchestrator.importers.input_file import InputFile
from orchestrator.util.errors import InputError
from tests.support.commands import cli, shared_data
from tests.support.imports import from_texts, imported, saved, standing
from tests.support.nccl_logs import as_json, log

NAMES = {"alltoall": "all_to_all", "sendrecv": "send_recv"}
PAIRS = ["".join(pair) for pair in itertools.combinations("abcd", 2)]
GOOD = [log(node, 40, each=2) for node in "abc"]


@pytest.mark.parametrize("bad", [{"busbw": 20}, {"busbw": 40, "wrong": 3}, {"busbw": 40, "ending": None}])
def test_logs_convict_the_node_in_the_bad_pairs(tmp_path, bad):
    runs = [log(pair, **bad if "a" in pair else {"busbw": 40}) for pair in ("ab", "ac", "ad", "bc", "bd", "cd")]
    result = cli("import", saved(tmp_path, "".join(runs)), "--out", tmp_path / "run").expect(1)
    assert result.verdicts == {"a": "fail", "b": "pass", "c": "pass", "d": "pass"}
    assert result.measured("all_reduce-2x1")[-1]["metrics"] == {"busbw_gb_per_sec": 40}


@pytest.mark.parametrize("bad", [{"wrong": "1.04858e+06"}, {"ending": "2 FAILED"}])
def test_a_wrong_value_clears_neither_end_of_its_pair(tmp_path, bad):
    view = from_texts(tmp_path, *(log(pair, 40, **bad if pair == "cd" else {}) for pair in PAIRS))
    assert standing(view) == dict.fromkeys("cd", "inconclusive wrong")
    assert view.nodes["c"].findings[0].device is None


def test_each_cycle_is_a_reading(tmp_path):
    view = from_texts(tmp_path, *GOOD, log("d", [41, 39, 40], each=2), log("e", [40, 9, 8], each=2))
    assert [(one.ranks, *one.metrics.values()) for one, _ in view.attempts["d"]] == [(2, 40), (2, 41), (2, 39)]
    assert standing(view) == {"e": "fail limit, warning repeats_disagree"}


def test_each_type_and_operation_is_a_job(tmp_path):
    usual = {"float sum": 40, "half sum": 30, "half max": 20}
    speeds = {node: usual | ({"half sum": 20} if node == "d" else {}) for node in "abcd"}
    view = from_texts(tmp_path, *(log(node, own, each=2, kinds=usual) for node, own in speeds.items()))
    assert view.nodes["d"].jobs == {
        "all_reduce-1x2-float-sum": "pass",
        "all_reduce-1x2-half-sum": "fail",
        "all_reduce-1x2-half-max": "pass",
    }
    assert view.named("pass") == ["a", "b", "c"]


def test_split_communicators_are_another_job(tmp_path):
    rails = [log(pair, 5, each=2, groups=2) for pair in PAIRS if "a" in pair]
    view = from_texts(tmp_path, *(log(pair, 40, each=2) for pair in PAIRS), *rails)
    assert (list(view.jobs), standing(view)) == (["all_reduce-2x2", "all_reduce-2x2-split-2x1"], {})


@pytest.mark.parametrize("shape", [{"each": 1}, {"each": 2, "groups": 2}])
def test_a_rank_by_itself_measures_nothing_and_leaves_the_other_nodes_alone(tmp_path, shape):
    view = from_texts(tmp_path, *GOOD, log("a", 40, program="send_recv", **shape))
    assert standing(view) == {"a": "inconclusive unmeasured"}


def test_the_tools_own_failed_is_no_pass(tmp_path):
    view = from_texts(tmp_path, *GOOD, log("d", 40, each=2, average="FAILED"), log("e", 40, each=2, average="OK"))
    assert standing(view) == {"d": "inconclusive tool_failure"}
    assert "Avg bus bandwidth 20 (4.log:12)" in view.nodes["d"].findings[0].message


def test_the_tools_own_failed_in_pairs_only_warns_of_nodes_that_pass_it_with_others(tmp_path):
    view = from_texts(tmp_path, *(log(pair, 40, average="FAILED" * ("a" in pair)) for pair in PAIRS))
    assert standing(view) == {"a": "inconclusive tool_failure"} | dict.fromkeys("bcd", "warning tool_failure")


def test_an_error_beside_a_finished_run_is_a_warning(tmp_path):
    view = from_texts(tmp_path, *GOOD, log("d", 40, each=2) + "d: Test CUDA failure common.cu:9 'launch failure'\n")
    assert standing(view) == {"d": "warning tool_warning"}


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"busbw": 40}, None),
        ({"busbw": 20}, "fail limit"),
        ({"busbw": 40, "wrong": 2}, "fail wrong"),
        ({"busbw": 40, "finished": False}, "fail crash"),
        ({"busbw": 40, "okay": "false"}, "inconclusive tool_failure"),
        ({"busbw": "nan"}, "inconclusive unmeasured"),
    ],
)
def test_json_is_judged_beside_logs(tmp_path, form, expected):
    view = from_texts(tmp_path, *GOOD, as_json("d", each=2, **form))
    assert (list(view.jobs), standing(view)) == (["all_reduce-1x2"], {"d": expected} if expected else {})


def test_the_first_versions_misspelt_footer_is_read(tmp_path):
    misspelt = as_json("d", 40, each=2, okay="false").replace("bandwidth", "bandwidith")
    assert standing(from_texts(tmp_path, *GOOD, misspelt)) == {"d": "inconclusive tool_failure"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda text: text[:-40], "not valid JSON"), (lambda text: text.replace("40", '"fast"'), "bus_bw|alg_bw")],
)
def test_damaged_json_is_refused(tmp_path, damage, words):
    with pytest.raises(InputError, match=rf"1.log:1: .*({words}).*Import this run's log"):
        from_texts(tmp_path, damage(as_json("d", 40, each=2)))


def test_a_failed_run_on_many_nodes_is_not_erased_by_a_good_one(tmp_path):
    view = imported(saved(tmp_path, log("abc", 40) + log("def", 40) + log("ghi", 40) + log("abc", 40, wrong=7)))
    assert view.named("inconclusive") == ["a", "b", "c"]


def test_a_closed_pipe_does_not_change_the_status(tmp_path):
    path = saved(tmp_path, "".join(GOOD))
    for command in (f"import {path} --out run", "report run --format html"):
        script = f"set -o pipefail; python -m orchestrator {command} 2>&1 | true"
        cli("-c", script, program=["bash"], cwd=tmp_path).expect(0)


def test_runs_of_other_sizes_are_not_peers(tmp_path):
    view = imported(saved(tmp_path, log("a", 40, each=2) + log("b", 4, each=2, size=2048)))
    assert list(view.jobs) == ["all_reduce-1x2-1MiB", "all_reduce-1x2-2KiB"]


def test_a_log_that_names_too_little_says_how_to_supply_it(tmp_path):
    path = saved(tmp_path, log("", 40, program=None))
    with pytest.raises(InputError, match=r"(?s)--collective.*--hosts"):
        imported(path)
    assert list(imported(path, collective="all_reduce", hosts=["x", "y"]).nodes) == ["x", "y"]


def test_a_log_of_one_container_is_one_nodes(tmp_path):
    paths = [saved(tmp_path, log(["localhost"], 20 if n == 3 else 40, each=2), f"nccl-n{n}.log") for n in range(1, 5)]
    assert standing(imported(*paths, hosts=["n4", "n3", "n2", "n1"])) == {"n3": "fail limit"}
    with pytest.raises(InputError, match="none of --hosts"):
        imported(paths[0], hosts=["x", "y"])


def test_logs_without_host_names_take_theirs_from_the_files_names(tmp_path):
    pair = log(["localhost", "localhost"], 40)
    paths = [saved(tmp_path, pair, f"n{n}-n{n + 1}.log") for n in (1, 3, 5)]
    view = imported(*paths, hosts=[f"n{n}" for n in range(1, 7)])
    assert [(one.nodes, one.ranks) for one in view.report.measurements] == [
        ([f"n{n}", f"n{n + 1}"], 2) for n in (1, 3, 5)
    ]
    with pytest.raises(InputError, match="2 ranks cannot have been on the 3 nodes"):
        imported(paths[0], hosts=["x", "y", "z"])


def test_a_set_up_error_in_pairs_fails_nobody_and_spares_the_partners(tmp_path):
    def broken(pair):
        return "".join(log(pair, 40).splitlines(True)[:6]) + "a: Test CUDA failure x.cu:9 'system not yet initialized'"

    view = from_texts(tmp_path, *(broken(pair) if "a" in pair else log(pair, 40) for pair in PAIRS))
    assert standing(view) == {"a": "inconclusive setup"} | dict.fromkeys("bcd", "warning setup")


def broken(hosts, *lines, each=2, listed=True):
    header = log(hosts, 40, each=each).splitlines(True)[: 4 + listed * each * len(hosts)]
    return "".join(header) + "".join(f"{line}\n" for line in lines)


UNHANDLED = "{}: Test NCCL failure common.cu:9 'unhandled cuda error (run with NCCL_DEBUG=INFO for details) / '".format


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (broken("d", "d: Test CUDA failure common.cu:9 'invalid device ordinal'", listed=False), "more ranks"),
        (broken("d", "Invalid number of GPUs: 16 requested but only 8 were found."), "more ranks"),
        (broken("d", "d: Test CUDA failure common.cu:9 'out of memory'", " .. d pid 7: Test failure x:1"), "too large"),
        (broken("d", "d:7:7 [0] alloc.h:228 NCCL WARN Cuda failure 2 'out of memory'", UNHANDLED("d")), "too large"),
        (broken("d", UNHANDLED("d"), "d: Test NCCL failure common.cu:9 'invalid usage / '"), "NCCL_DEBUG"),
        (broken("d", "all_reduce_perf: symbol lookup error: undefined symbol: ncclMemAlloc"), "a library"),
    ],
)
def test_a_launch_mistake_fails_nobody(tmp_path, text, remedy):
    files = (saved(tmp_path, own, f"{node}.log") for node, own in zip("abcd", [*GOOD, text], strict=True))
    view = imported(*files, hosts=list("abcd"))
    assert standing(view) == {"d": "inconclusive setup"}
    assert remedy in view.nodes["d"].findings[0].remedy


def test_a_warning_of_one_run_does_not_excuse_another(tmp_path):
    warned = broken("d", "d:7:7 [0] alloc.h:228 NCCL WARN Cuda failure 2 'out of memory'", UNHANDLED("d"))
    view = from_texts(tmp_path, *GOOD, broken("e", UNHANDLED("e")) + warned + broken("f", UNHANDLED("f")))
    assert standing(view) == {"d": "inconclusive setup"} | dict.fromkeys("ef", "fail crash")


def test_a_link_is_blamed_only_where_both_ends_are_good_with_others(tmp_path):
    tries = [broken("ab", UNHANDLED("b"))] * 2 + [log("ab", 40, each=2)]
    others = [log(pair, 40, each=2) for pair in ("ac", "cd", "de", "bd")]
    for company in ([], others[:3]):
        view = from_texts(tmp_path, *tries, *company)
        assert (view.report.links, view.named("inconclusive"), view.named("fail")) == ([], ["a", "b"], [])
    assert [link.nodes for link in from_texts(tmp_path, *tries, *others).report.links] == [["a", "b"]]


def test_a_hardware_error_in_a_pair_fails_the_node_that_reports_it(tmp_path):
    ecc = "{}: Test CUDA failure common.cu:9 'uncorrectable ECC error encountered'".format
    assert standing(from_texts(tmp_path, broken("ba", UNHANDLED("b"), ecc("a")))) == {
        "a": "fail crash",
        "b": "inconclusive crash",
    }
    assert not from_texts(tmp_path, broken("ba", ecc("b"), ecc("a"))).named("fail")


def test_a_collective_that_the_table_contradicts_is_refused(tmp_path):
    gather = log("ab", 40, program=None, kinds=["float none"])
    with pytest.raises(InputError, match="reduces nothing, so it is no all_reduce"):
        from_texts(tmp_path, gather, collective="all_reduce")


def real_runs():
    folder = shared_data("nccl-tests")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        runs = nccl_log.parse(InputFile(folder / name, (folder / name).read_text()))
        yield from ((name, *pair) for pair in zip(runs, expected["runs"], strict=True))


def test_real_logs_read_as_expected():
    for name, run, expected in real_runs():
        outcome = "crashed" if run.error else "complete" if run.finished else "incomplete"
        assert ("wrong_values" if run.wrong else outcome, len(run.rows), len(run.ranks) or None, run.unreadable) == (
            expected["outcome"],
            expected["rows"],
            expected["ranks"],
            None,
        ), name
        assert (len(run.hosts) or None) == expected["hosts"], name
        if expected["collective_named_in_log"]:
            assert run.program.removesuffix("_perf") == expected["collective"], name
        if run.rows:
            assert max(run.rows, key=lambda row: row.size).busbw == expected["largest"]["out_of_place"]["busbw"], name


def test_the_remedy_for_a_real_log_offers_its_collective_and_works():
    unnamed = [(name, expected) for name, run, expected in real_runs() if not run.program]
    for name, expected in unnamed:
        path, collective = shared_data("nccl-tests") / name, NAMES.get(expected["collective"], expected["collective"])
        with pytest.raises(InputError) as refusal:
            imported(path)
        assert collective in re.findall(r"--collective (\w+)", str(refusal.value)), name
        hosts = re.search(r"--hosts ([\w,]+)", str(refusal.value))
        (job,) = imported(path, collective=collective, hosts=hosts[1].split(",") if hosts else ()).jobs
        assert job.startswith(f"{collective}-"), name
    assert len(unnamed) == 10


def test_real_logs_of_two_collectives_are_not_made_peers_by_one_option():
    paths = [shared_data("nccl-tests") / f"{name}-a100-1node-old.log" for name in ("all_reduce", "reduce_scatter")]
    jobs = imported(*paths, collective="all_reduce", hosts=["n1"]).jobs
    assert list(jobs) == ["all_reduce-1x8", "all_reduce-1x8-like-reduce_scatter"]


def test_the_formulas_reproduce_real_rows():
    checked = 0
    for name, run, expected in real_runs():
        for row in run.rows if expected["ranks"] else ():
            collective = NAMES.get(expected["collective"], expected["collective"])
            algbw, busbw = bandwidths(collective, row.size, row.time_us / 1e6, expected["ranks"])
            # Long times are printed with two digits; two old V100 logs print the bus bandwidth in both columns.
            close = {"rel": 0.05 if row.time_us >= 1e7 else 0.005, "abs": 0.011}
            assert busbw == pytest.approx(row.busbw, **close), (name, row)
            assert "v100" in name or algbw == pytest.approx(row.algbw, **close), (name, row)
            checked += 1
    assert checked > 400

import json

import pytest

from orchestrator.compute.bandwidth import bandwidths
from orchestrator.core.errors import InputError
from orchestrator.importers import nccl_tests
from tests.support.commands import cli, shared_data
from tests.support.imports import imported, saved

NAMES = {"alltoall": "all_to_all", "sendrecv": "send_recv"}


def log(hosts, busbw, wrong=0, footer=True, size=1048576):
    ranks = "".join(
        f"#  Rank  {n} Group  0 Pid 7 on {host} device  0 [0x10] NVIDIA H200\n" for n, host in enumerate(hosts)
    )
    rows = "".join(
        f" {s} {s // 4} float sum -1 9.1 {b} {b} {wrong} 9.2 1.0 1.0 0\n" for s, b in ((1024, 999), (size, busbw))
    )
    head = "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1\n"
    return (
        f"{head}{ranks}# size count type redop root time algbw busbw #wrong\n{rows}"
        + "# Out of bounds values : 0 OK\n" * footer
    )


@pytest.mark.parametrize("bad", [{"busbw": 20}, {"busbw": 40, "wrong": 3}, {"busbw": 40, "footer": False}])
def test_logs_convict_the_node_in_the_bad_pairs(tmp_path, bad):
    runs = [log(pair, **bad if "a" in pair else {"busbw": 40}) for pair in ("ab", "ac", "ad", "bc", "bd", "cd")]
    result = cli("import", saved(tmp_path, "".join(runs)), "--out", tmp_path / "run").expect(1)
    assert result.verdicts == {"a": "fail", "b": "pass", "c": "pass", "d": "pass"}
    assert result.measured("all_reduce-2x1")[-1]["metrics"] == {"busbw_gb_per_sec": 40}


def test_a_failed_run_on_many_nodes_is_not_erased_by_a_good_one(tmp_path):
    view = imported(saved(tmp_path, log("abc", 40) + log("def", 40) + log("ghi", 40) + log("abc", 40, wrong=7)))
    assert view.named("inconclusive") == ["a", "b", "c"]


def test_a_closed_pipe_does_not_change_the_status(tmp_path):
    path = saved(tmp_path, log("a", 40) + log("b", 40) + log("c", 40))
    for command in (f"import {path} --out run", "report run --format html"):
        script = f"set -o pipefail; python -m orchestrator {command} 2>&1 | true"
        cli("-c", script, program=["bash"], cwd=tmp_path).expect(0)


def test_runs_of_other_sizes_are_not_peers(tmp_path):
    view = imported(saved(tmp_path, log("a", 40) + log("b", 4, size=2048)))
    assert list(view.jobs) == ["all_reduce-1x1-1MiB", "all_reduce-1x1-2KiB"]


def test_a_log_that_names_too_little_says_how_to_supply_it(tmp_path):
    path = saved(tmp_path, "".join(log("", 40).splitlines(True)[1:]))
    with pytest.raises(InputError, match=r"(?s)--collective.*--hosts"):
        imported(path)
    assert list(imported(path, collective="all_reduce", hosts=["x", "y"]).nodes) == ["x", "y"]


def real_runs():
    folder = shared_data("nccl-tests")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        yield from (
            (name, *pair) for pair in zip(nccl_tests.parse((folder / name).read_text()), expected["runs"], strict=True)
        )


def test_real_logs_read_as_expected():
    for name, run, expected in real_runs():
        outcome = (
            "wrong_values" if run.wrong else "crashed" if run.error else "incomplete" if run.failure else "complete"
        )
        assert (outcome, len(run.rows), len(run.ranks) or None) == (
            expected["outcome"],
            expected["rows"],
            expected["ranks"],
        ), name
        assert (len({host for host, _ in run.ranks.values()}) or None) == expected["hosts"], name
        if expected["collective_named_in_log"]:
            assert run.collective == NAMES.get(expected["collective"], expected["collective"]), name
        if run.rows:
            assert max(run.rows, key=lambda row: row.size).busbw == expected["largest"]["out_of_place"]["busbw"], name


def test_the_formulas_reproduce_real_rows():
    checked = 0
    for name, run, expected in real_runs():
        for row in run.rows if expected["ranks"] else ():
            algbw, busbw = bandwidths(
                NAMES.get(expected["collective"], expected["collective"]),
                row.size,
                row.time_us / 1e6,
                expected["ranks"],
            )
            # Long times are printed with two digits; two old V100 logs print the bus bandwidth in both columns.
            close = {"rel": 0.05 if row.time_us >= 1e7 else 0.005, "abs": 0.011}
            assert busbw == pytest.approx(row.busbw, **close), (name, row)
            assert "v100" in name or algbw == pytest.approx(row.algbw, **close), (name, row)
            checked += 1
    assert checked > 400

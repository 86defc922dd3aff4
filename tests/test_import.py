import json

import pytest

from orchestrator.compute.bandwidth import bandwidths
from orchestrator.core.errors import InputError
from orchestrator.core.plan import Cluster
from orchestrator.importers import nccl_tests
from orchestrator.importers import run as importer
from orchestrator.policy.evidence import Evidence
from orchestrator.report.view import View
from tests.support import cli, shared_data

CSV = """\
nodes,device,job,metric,value,better
a,0,gemm,tflops,700.5,higher
b,0,gemm,tflops,1701.25,higher
b,0,gemm,tflops,702,higher
b,0,gemm,tflops,703,higher
c,0,gemm,tflops,500,higher
d,0,gemm,tflops,,higher
e,0,gemm,tflops,699,higher
"""
NAMES = {"alltoall": "all_to_all", "sendrecv": "send_recv"}


def imported(*paths, collective=None, hosts=None):
    return View(Evidence.replay(importer.as_events(importer.read(paths, collective, hosts), 10, Cluster(), ["file"])))


def saved(folder, content, name="file"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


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


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.encode("utf-16"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace("b,0,gemm,tflops,702", "B,0,GEMM,TFLOPS,702"),
        CSV.replace("1701.25", '"1,701.25"'),
        "Burn-in of hall A,,,,,\n\n" + CSV.replace("\nc", "\n,,,,,\n\nc"),
        CSV.replace("nodes,device,job,metric,value,better", "Nodes, Device, JOB, Metric, Value, Better").replace(
            "higher", "HIGHER"
        ),
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, content):
    view = imported(saved(tmp_path, content))
    assert {m.nodes[0]: m.metrics.get("tflops") for m in view.report.measurements} == {
        "a": 700.5,
        "b": 703,
        "c": 500,
        "d": None,
        "e": 699,
    }
    assert view.named("fail") == ["c", "d"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no measurements"),
        (CSV.splitlines()[0], "no row below"),
        (CSV.replace("better", "good"), ":1: the header has no column 'better'"),
        (CSV.replace("500", "fast"), ":6: the value 'fast' is not a number"),
        (CSV.replace("500", "nan"), ":6: the value 'nan' is not a number"),
        (CSV.replace("700.5", "700,5"), ":2: the row has 7 cells"),
        (CSV.replace("500,higher", "500,lower"), ":6: lower is better"),
        (CSV.replace("c,0", "c,x"), ":6: device cannot be 'x'"),
        (CSV.replace("c,0", ",0"), ":6: 'nodes' is empty"),
        ("nodes;device;job;metric;value;better\na;;j;m;1,234;lower\n", ":2: the value '1,234' can be read in two ways"),
    ],
)
def test_bad_csv_names_line_and_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        imported(saved(tmp_path, content))


def test_a_node_without_a_result_for_a_job_does_not_pass(tmp_path):
    rows = "".join(f"{node},,{job},m,1,lower\n" for job, nodes in (("one", "abcd"), ("two", "abc")) for node in nodes)
    assert imported(saved(tmp_path, CSV.splitlines(True)[0] + rows)).named("inconclusive") == ["d"]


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


@pytest.mark.parametrize(
    ("name", "failed"),
    [("h100-10-nodes", []), ("frontera-pagerank", []), ("frontera-resnet", ["c196-112", "c197-91", "c198-32"])],
)
def test_real_fleets(name, failed):
    view = imported(shared_data("fleets") / f"{name}.csv")
    assert (view.named("fail"), view.named("inconclusive"), view.report.links) == (failed, [], [])


def test_a_real_sick_fabric_is_not_failed_wholesale():
    view = imported(shared_data("fleets") / "h100-17-nodes.csv")
    assert view.named("fail") == ["clusta-003"]
    assert len(view.report.links) > 50
    assert len(view.named("pass")) > 17 / 2


def test_compare_takes_a_new_metric_and_refuses_runs_with_no_job_in_common(tmp_path):
    def imported_run(name, job, *metrics):
        rows = [f"n{node},,{job},{metric},700,higher" for node in range(3) for metric in metrics]
        (tmp_path / f"{name}.csv").write_text("\n".join(["nodes,device,job,metric,value,better", *rows]))
        return cli("import", tmp_path / f"{name}.csv", "--out", tmp_path / name).expect(0).folder

    old = imported_run("old", "gemm", "tflops")
    more = cli("compare", old, imported_run("more", "gemm", "tflops", "watts")).expect(0)
    assert "gemm watts is only in the new run" in more.out
    assert "no job can be compared" in cli("compare", old, imported_run("other", "mm", "tflops")).expect(2).err

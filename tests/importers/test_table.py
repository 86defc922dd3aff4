import psutil
import pytest

from orchestrator.importers import readers
from orchestrator.util.errors import InputError
from tests.support.commands import shared_data
from tests.support.imports import csv_of, imported, readings, saved

CSV = """\
nodes,device,job,metric,value,better
a,0,gemm,tflops,700.5,higher
b,0,gemm,tflops,1701.25,higher
b,0,gemm,tflops,702,higher
b,0,gemm,tflops,703,higher
c,0,gemm,tflops,500,higher
d,0,gemm,tflops,Failed,higher
e,0,gemm,tflops,699,higher
"""


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.encode("utf-16"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace("b,0,", "b,0.00E+00,"),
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
    expected = {"a": [700.5], "b": [703, 1701.25, 702], "c": [500], "d": [], "e": [699]}
    assert {node: readings(view, node) for node in view.nodes} == expected
    assert view.named("fail") == ["c", "d"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no measurements"),
        (CSV.splitlines()[0], "no row below"),
        (CSV.replace("better", "good"), ":1: the header has no column 'better'"),
        (CSV.replace("500", "fast"), ":6: the value 'fast' is not a number"),
        (CSV.replace("700.5", "700,5"), ":2: the row has 7 cells"),
        (CSV.replace("500,higher", "500,lower"), ":6: lower is better"),
        (CSV.replace("c,0", "c,x"), ":6: device cannot be 'x'"),
        (CSV.replace("c,0", "c[1-,0"), ":6: nodes: 'c.1-' has an unmatched bracket"),
        (CSV.replace("c,0", "c C,0"), ":6: c is named twice"),
        (CSV.replace("c,0", "\xe9,0").encode("cp1252"), ":6: a name here is not UTF-8"),
        (CSV.replace("c,0", ",0"), ":6: 'nodes' is empty"),
        ("nodes;device;job;metric;value;better\na;;j;m;1,234;lower\n", ":2: the value '1,234' can be read in two ways"),
    ],
)
def test_bad_csv_names_line_and_cause(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        imported(saved(tmp_path, content))


@pytest.mark.parametrize(("cell", "words"), [("", "the cell for tflops is empty"), ("NaN", "tflops is nan")])
def test_a_cell_without_a_reading_leaves_its_node_open(tmp_path, cell, words):
    node = imported(saved(tmp_path, CSV.replace("Failed", cell))).nodes["d"]
    (finding,) = node.findings
    assert node.verdict == "inconclusive" and words in finding.message and "(file:7)" in finding.message


def test_like_errors_are_counted_and_hide_no_other(tmp_path):
    bad = csv_of([*((f"n{n}", f"{n} GB/s") for n in range(100)), ("n1", "x", 1)])
    with pytest.raises(InputError) as refusal:
        imported(saved(tmp_path, bad))
    assert [problem.line for problem in refusal.value.problems] == [2, 3, 4, 5, 6, 101, 102]
    assert "95 more errors like those above, 100 in all" in refusal.value.problems[5].message


def test_a_file_over_the_limit_is_refused_without_being_read(tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(readers.MAX_BYTES + 1)
    before = psutil.Process().io_counters().read_chars
    with pytest.raises(InputError, match="over the limit of 512 MiB"):
        imported(tmp_path / "huge")
    assert psutil.Process().io_counters().read_chars - before < 2**24


def test_a_node_without_a_result_for_a_job_does_not_pass(tmp_path):
    rows = "".join(f"{node},,{job},m,1,lower\n" for job, nodes in (("one", "abcd"), ("two", "abc")) for node in nodes)
    assert imported(saved(tmp_path, CSV.splitlines(True)[0] + rows)).named("inconclusive") == ["d"]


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

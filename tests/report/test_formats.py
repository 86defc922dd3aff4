import csv
import io
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import jsonschema
import pytest
from plotly.offline import get_plotlyjs

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.report import folder as report_folder
from orchestrator.report import formats, node_page, terminal
from orchestrator.report.view import View
from tests.support.commands import cli
from tests.support.views import hostile_view, large_view, sick


@pytest.fixture(scope="module")
def small():
    return View(sick(5).run([job(), job("fabric", "pair", rounds="all")]))


@pytest.fixture(scope="module")
def large():
    return large_view()


@pytest.fixture(scope="module")
def hostile():
    return hostile_view()


def rendered(view, form):
    """Without the charting library, whose code is not ours."""
    return formats.renderer(form)(view).replace(get_plotlyjs(), "")


def test_the_terminal_report_gives_value_limit_and_device(small):
    text = terminal.render(small, verbose=True)
    assert text.startswith("FAIL: 4 of 5 nodes passed, 1 failed, 1 link failed\n6 of 10 GPUs usable; ")
    assert (
        "FAIL gpu0003: gemm speed, device 1: 490, below the limit of 630, confirmed by 2 retests\n"
        "    GPU: GPU-gpu0003-1" in text
    )
    assert "FAIL link gpu0001 - gpu0002" in text
    assert len(re.findall(r"^gpu000\d +(pass|fail|bad link) ", text, re.M)) == 5
    assert "\x1b" not in text
    assert re.sub(r"\x1b\[\d+m", "", coloured := terminal.render(small, colour=True, verbose=True)) == text != coloured


def test_at_1024_nodes_the_first_screen_answers(large):
    lines = rendered(large, "table").splitlines()
    first = "\n".join(lines[:24])
    for words in (
        "993 of 1,024 nodes passed, 31 failed",
        "gpu[0511-0520]",
        "stopped answering",
        "21 nodes, gpu[0003,",
        "Next: ",
    ):
        assert words in first
    assert max(len(line) for line in lines if " -> " not in line) <= 100
    assert len(lines) <= 24


def test_json_fits_its_schema_and_has_the_promised_fields(small):
    report = json.loads(rendered(small, "json"))
    jsonschema.validate(report, json.loads(cli("schema", "report").out))
    assert (report["format"], report["verdict"], report["complete"], report["racks"]) == (1, "fail", True, [])
    assert (
        report["nodes"][2]["findings"][0].items()
        >= {"job": "gemm", "metric": "speed", "device": 1, "limit": 630}.items()
    )
    assert report["links"][0].items() >= {"nodes": ["gpu0001", "gpu0002"], "job": "fabric"}.items()
    assert (
        report["measurements"][0].items()
        >= {
            "job": "gemm",
            "nodes": ["gpu0001"],
            "device": 0,
            "ranks": 1,
            "attempt": 1,
            "metrics": {"speed": 700},
        }.items()
    )


def test_junit_and_csv_agree_with_the_verdicts(small):
    root = ElementTree.fromstring(rendered(small, "junit"))
    marked = [(case.get("classname"), case[0].tag) for case in root.iter("testcase") if len(case)]
    assert marked == [("gpu0003", "failure"), ("gpu0003", "skipped"), ("run", "failure")]
    assert (root.get("tests"), root.get("failures")) == ("16", "2")
    rows = list(csv.DictReader(io.StringIO(rendered(small, "csv"))))
    assert {row["node"]: row["verdict"] for row in rows} == {name: node.verdict for name, node in small.nodes.items()}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_prometheus_text_passes_promtool(small, hostile):
    for view in (small, hostile):
        checked = subprocess.run(
            ["promtool", "check", "metrics"], input=rendered(view, "prometheus"), text=True, capture_output=True
        )
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert 'node="gpu0003",suite="simulated",verdict="fail"} 1.0' in rendered(small, "prometheus")


def test_every_format_takes_a_job_without_metrics():
    fleet = Fleet(4, gpus=1, noise=QUIET)
    fleet.override = lambda trial, slot: {"metrics": {}}
    view = View(fleet.run([job(scope="pair").model_copy(update={"metrics": {}, "accept": {}})]))
    without_names = {form for form in formats.FORMATS if "gpu000" not in rendered(view, form)}
    assert without_names == {"table", "failed-nodes", "drain", "measurements"}
    assert "gpu000" in terminal.render(view, verbose=True)


def test_names_and_output_stay_text(hostile, tmp_path):
    for form in formats.FORMATS:
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", rendered(hostile, form)), form
    assert ElementTree.fromstring(rendered(hostile, "junit")).find(".//script") is None
    assert not [
        cell for row in csv.reader(io.StringIO(rendered(hostile, "csv"))) for cell in row if cell.startswith("=")
    ]
    assert len(rendered(hostile, "failed-nodes").splitlines()) == 2
    assert '<script>document.title="ran"' not in rendered(hostile, "html")

    from markdown_it import MarkdownIt

    for page in (rendered(hostile, "markdown"), *(node_page.render(hostile, name) for name in hostile.nodes)):
        assert not re.search("<script|<a ", MarkdownIt("commonmark").enable("table").render(page))
    (run := tmp_path / "a" / "b").mkdir(parents=True)
    report_folder.write(hostile, run)
    assert [path.parent for path in tmp_path.rglob("*.md")] == [run / "nodes"] * 4

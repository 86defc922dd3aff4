import csv
import html
import io
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import jsonschema
import pytest

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.evidence import record
from orchestrator.report import folder as report_folder
from orchestrator.report import formats, node_page, terminal
from orchestrator.report.view import View
from tests.support import hosts
from tests.support.commands import cli

HOSTILE = '=1+1</td><script>document.title="ran"</script>|[x](y)`\x1b[31m\x9b$a$\n../../up'


def sick(size):
    fleet = Fleet(size, gpus=2 if size < 100 else 8, noise=QUIET, rack_size=32, samples=5)
    fleet.slow_gpus = {(name, 1): 0.7 for name in fleet.names[2::50]}
    fleet.slow_links[tuple(fleet.names[:2])] = 0.5
    return fleet


@pytest.fixture(scope="module")
def small():
    return View(sick(5).run([job(), job("fabric", "pair", rounds="all")]))


@pytest.fixture(scope="module")
def large():
    fleet = sick(1024)
    fleet.broken = dict.fromkeys(fleet.names[510:520], "lost")
    return View(fleet.run([job(), job("fabric", "pair")]))


@pytest.fixture(scope="module")
def hostile():
    fleet = Fleet(4, gpus=1, noise=QUIET)
    fleet.override = lambda trial, slot: (
        {"status": "error", "message": HOSTILE, "log": f"```\n{HOSTILE}"} if slot.node == "gpu0002" else None
    )
    fleet.slow_gpus["gpu0001", 0] = 0.5
    lines = []
    fleet.run([job("JOBNAME"), job("pairs", "pair")], lambda event: lines.append(event.model_dump_json()))
    quoted = json.dumps(HOSTILE)[1:-1]
    text = "\n".join(lines).replace('"gpu0001"', f'"{quoted}"').replace("JOBNAME", quoted)
    from orchestrator.evidence.run import Evidence

    return View(Evidence.replay(map(record._events().validate_json, text.split("\n"))))


def rendered(view, form):
    return formats.renderer(form)(view)


def test_the_terminal_report_gives_value_limit_and_device(small):
    text = rendered(small, "table")
    assert text.startswith("FAIL: 4 of 5 nodes passed, 1 failed, 1 link failed\nSuite simulated, on GPU")
    assert (
        "FAIL gpu0003: gemm speed, device 1: 490, below the limit of 630, confirmed by 2 retests\n"
        "    GPU: GPU-gpu0003-1" in text
    )
    assert "FAIL link gpu0001 - gpu0002" in text
    assert len(re.findall(r"^gpu000\d +(pass|fail|bad link) ", text, re.M)) == 5
    assert "\x1b" not in text
    assert re.sub(r"\x1b\[\d+m", "", coloured := terminal.render(small, colour=True)) == text != coloured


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
    assert max(map(len, lines)) <= 100
    assert len(lines) < 70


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


def test_a_nodes_page_has_what_a_vendor_needs(small):
    page = node_page.render(small, "gpu0003")
    for words in (
        "serial Sgpu00031, PCI 0000:11:00.0",
        "Limit: 90% of 700",
        "torch: 2.13.0",
        "torchrun --nproc-per-node 2",
    ):
        assert words in page
    assert page.count("| retest ") == 4


def test_every_format_takes_a_job_without_metrics():
    fleet = Fleet(4, gpus=1, noise=QUIET)
    fleet.override = lambda trial, slot: {"metrics": {}}
    view = View(fleet.run([job(scope="pair").model_copy(update={"metrics": {}, "accept": {}})]))
    without_rows = {"failed-nodes", "drain", "measurements"}
    assert all(("gpu000" in rendered(view, form)) == (form not in without_rows) for form in formats.FORMATS)


def test_names_and_output_stay_text(hostile, tmp_path):
    for form in formats.FORMATS:
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", rendered(hostile, form)), form
    assert ElementTree.fromstring(rendered(hostile, "junit")).find(".//script") is None
    assert not [
        cell for row in csv.reader(io.StringIO(rendered(hostile, "csv"))) for cell in row if cell.startswith("=")
    ]
    assert len(rendered(hostile, "failed-nodes").splitlines()) == 2
    assert rendered(hostile, "html").count("<script") == 1

    from markdown_it import MarkdownIt

    for page in (rendered(hostile, "markdown"), *(node_page.render(hostile, name) for name in hostile.nodes)):
        assert not re.search("<script|<a ", MarkdownIt("commonmark").enable("table").render(page))
    (run := tmp_path / "a" / "b").mkdir(parents=True)
    report_folder.write(hostile, run)
    assert [path.parent for path in tmp_path.rglob("*.md")] == [run / "nodes"] * 4


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_html_report_works_in_a_browser(large, hostile, tmp_path):
    probe = """<script>
      const box = document.getElementById("filter");
      const shown = s => [...document.querySelectorAll(s)].filter(e => e.offsetParent).length;
      const before = shown("#map tbody tr");
      const wide = [...document.querySelectorAll("figure")].filter(
        f => f.offsetWidth > f.querySelector("svg").getBoundingClientRect().width + 1).length;
      box.value = "stopped answering"; box.dispatchEvent(new Event("input"));
      const after = [shown("#map tbody tr"), shown("details.node"), document.querySelectorAll("figure svg").length];
      document.body.textContent = JSON.stringify([document.title, wide, before, ...after]);
    </script>"""
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
    ]
    flags += [
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
    ]
    for view, expected in ((large, [0, 1024, 10, 10, 5]), (hostile, [0, 4, 0, 0, 3])):
        page = rendered(view, "html")
        assert len(page.encode()) < 10**7
        assert not re.search(r'(src|href)="(?!#|data:)', page)
        (tmp_path / "report.html").write_text(page.replace("</body>", probe))
        argv = ["chromium", *flags, *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom", tmp_path / "report.html"]
        if not hosts.why_not():  # Chromium probes the network, whatever its flags say.
            argv = ["unshare", "--net", *argv]
        shown = subprocess.run(argv, capture_output=True, text=True, timeout=300).stdout
        assert json.loads(html.unescape(re.search(r"<body>(\[.*?\])", shown, re.S)[1])) == [
            "FAIL: simulated",
            *expected,
        ]

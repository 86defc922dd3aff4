"""`signoff`, `history` and `status` on the folders of simulated runs."""

import contextlib
import csv
import hashlib
import io
import json
import shutil
import time

import pytest

from benchmarks.dozen_faults import write_run
from benchmarks.simulator import job
from orchestrator.evidence import record
from orchestrator.history.judged import JudgedRun
from orchestrator.model import events
from tests.support.commands import FORMAT_1, cli, finish, start, write_yaml
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet
from tests.support.runs import retest_plan
from tests.support.scenarios import name, sick


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Node 2 failed and was mended, node 3 has failed, and so has a link."""
    folder, machines = tmp_path_factory.mktemp("runs"), fleet(6)
    first = write_run(sick(6, {"2:1": "slow"}), machines.plan([job()]), folder / "compute", 1000)
    network = machines.plan([job("net", "pair", FLOOR, rounds="all")]).model_copy(update={"suite": "network"})
    write_run(sick(6, {3: "slow", (4, 5): "slow"}), network, folder / "network", 2000)
    write_run(machines, retest_plan(JudgedRun("compute", first)), folder / "repair", 3000)
    return [folder / run for run in ("repair", "compute", "network")]


def test_signoff_writes_the_document_and_the_vendors_pages(runs, tmp_path):
    out = tmp_path / "signed"
    report = json.loads(cli("signoff", *runs, runs[0], "--format", "json", "--out", out).expect(1).out)
    assert [(node["name"], node["findings"][0]["job"]) for node in report["nodes"] if node["findings"]] == [(N3, "net")]
    assert report == json.loads((out / "signoff.json").read_text())
    assert report["node_hours"] == pytest.approx(sum(run["node_hours"] for run in report["runs"]), abs=0.01)
    digests = [hashlib.sha256((run / "events.jsonl").read_bytes()).hexdigest() for run in runs]
    for document in ("signoff.md", "signoff.html"):
        text = (out / document).read_text()
        assert all(
            words in text for words in (*digests, f"S{N1}0", "Rejected nodes", "min 630", "node-hours", "vendor")
        )
    assert "torchrun" in (out / "nodes" / f"{N3}.md").read_text()
    assert "misses the limit" in (out / "links" / f"{N4}--{name(5)}.md").read_text()
    assert "not empty" in cli("signoff", *runs, "--out", out).expect(2).err


def test_signoff_has_the_lists_and_statuses_of_report(runs):
    passed = cli("signoff", *runs, "--format", "passed-nodes", "--exit-zero").expect(0).out
    assert f"{name(5)}: passed, but held back" in cli("signoff", *runs, "--format", "passed-nodes").expect(1).err
    assert passed.split() == [name(n) for n in (1, 2, 4, 6)]
    assert (
        cli("signoff", *runs, "--format", "drain").expect(1).out
        == f"{N3}\tfail: network: speed is 200 in the net test; the limit is 300\n"
    )
    assert "cleared by" in cli("signoff", *runs, "--node", N2).expect(0).out
    rows = csv.DictReader(io.StringIO(cli("signoff", FORMAT_1, "--format", "csv").expect(1).out))
    assert {row["node"]: row["verdict"] for row in rows} == {"n1": "pass", "n2": "pass", "n3": "fail", "n4": "pass"}


@pytest.mark.parametrize("command", ["signoff", "history"])
def test_damaged_runs_and_those_of_another_cluster_are_told(command, runs, tmp_path):
    damaged = shutil.copytree(runs[1], tmp_path / "damaged") / "events.jsonl"
    damaged.write_text(damaged.read_text().replace('"job":"gemm"', '"job":"gemn"', 1))
    told = cli(command, *runs, damaged.parent, tmp_path / "missing").expect(2).err
    assert "events.jsonl:9: the record is damaged" in told and "missing: cannot read" in told
    assert "seems to be of another cluster" in cli(command, *runs, FORMAT_1).expect(2).err


def test_history_of_imported_runs_and_a_baseline_for_import(tmp_path):
    def imported(night, nodes, *options):
        rows = [f"n{n},0,gemm,tflops,{700 - 10 * night * (n == 2)},higher" for n in nodes]
        (tmp_path / "m.csv").write_text("\n".join(["nodes,device,job,metric,value,better", *rows]))
        return cli("import", tmp_path / "m.csv", "--out", tmp_path / f"night-{night}", *options)

    nights = [imported(night, range(1, 5)).expect(0).folder for night in range(5)]
    report = json.loads(cli("history", *reversed(nights), "--format", "json").expect(1).out)
    assert {n["name"]: [f["kind"] for f in n["findings"]] for n in report["nodes"] if n["findings"]} == {
        "n2": ["drift"]
    }
    assert cli("history", *nights, "--format", "html").expect(1).out.count('class="chart"') == 2
    assert "drift shows only in 4" in cli("history", *nights[:2]).expect(0).out
    assert imported(20, [2], "--baseline", nights[0]).expect(1).verdicts == {"n2": "fail"}


def test_status_and_report_know_a_live_run_from_an_interrupted_and_a_complete_one(tmp_path):
    lines, jobs = [], [job(), job("fabric", "pair"), job("long", "cluster", FLOOR, params={"duration": 600})]
    sick(4, {2: "slow"}).run(jobs, lines.append, time=time.time())
    cut = next(n for n, line in enumerate(lines) if isinstance(line, events.TrialStarted) and line.trial.job == "long")

    def status():
        said = json.loads(cli("status", tmp_path, "--format", "json").expect(0).out)
        return [said[key] for key in ("state", "jobs_done", "jobs_total", "failed")]

    with contextlib.closing(record.Writer(tmp_path)) as writer:
        for line in lines[: cut + 1]:
            writer.append(line)
        assert status() == ["running", 2, 3, [N2]]
        shown = cli("status", tmp_path).expect(0).out
        assert all(words in shown for words in ("job 3 of 3, long", "about 10 min", f"FAIL {N2}", "speed is 200"))
        report = cli("report", tmp_path).expect(1).out
        assert "still RUNNING" in report and "ended" not in report and "resume" not in report
        assert "still running" in cli("retest", tmp_path).expect(2).err
    assert status() == ["interrupted", 2, 3, [N2]]
    with contextlib.closing(record.Writer(tmp_path, resume=True)) as writer:
        watching = start("status", tmp_path, "--watch", "--format", "json")
        assert json.loads(watching.stdout.readline())["state"] == "running"
        for line in lines[cut + 1 :]:
            writer.append(line)
    assert json.loads(finish(watching).expect(0).out.splitlines()[-1])["state"] == "complete"
    assert status() == ["complete", 3, 3, [N2]]


NOTES = f"""
parties: {{buyer: "<b>Labs</b>", vendor: Systems, contract: "PO 1234"}}
repairs:
  - {{node: {N2}, part: GPU 1, at: 2027-01-04T09:00Z, note: "ticket 123"}}
waivers:
  - {{node: "gpu[0003-0005]", check: network/net, reason: "=to be recabled; ticket 124"}}
"""


def test_notes_give_the_document_its_parties_repairs_and_waivers(runs, tmp_path):
    (tmp_path / "notes.yaml").write_text(NOTES)
    out = tmp_path / "signed"
    shown = cli("signoff", *runs, "--notes", tmp_path / "notes.yaml", "--out", out).expect(0).out
    assert "judged by orchestrator" in " ".join(shown.split()) and "waiver" in shown.splitlines()[0]
    for text in (shown, *((out / f"signoff.{ending}").read_text() for ending in ("md", "html", "json"))):
        assert all(words in text for words in ("Systems", "PO 1234", "ticket 123", "ticket 124", "2027-01-04T09:00Z"))
    assert "<b>Labs" not in (out / "signoff.html").read_text()
    assert "ticket 124" in cli("signoff", *runs, "--notes", tmp_path / "notes.yaml", "--format", "passed-nodes").err
    assert "nothing is run" in cli("retest", *runs, "--notes", tmp_path / "notes.yaml").expect(0).out


@pytest.mark.parametrize(
    ("right", "wrong", "told"),
    [
        ("network/net", "network/nett", ":6: there is no check 'network/nett'. Did you mean 'network/net'?"),
        (f"node: {N2}", "node: gpu0020", ":4: no run and no cluster file has gpu0020"),
        ("09:00Z", "09:00", ":4: at: '2027-01-04T09:00' is not a day, or a time with its zone"),
        ("2027-01-04", "2027-02-30", ":4: at: '2027-02-30T09:00Z' is not a day"),
        ("reason:", "raison:", ":6: unknown key 'raison'. Did you mean 'reason'?"),
    ],
)
def test_a_mistake_in_the_notes_is_told_with_its_line(runs, tmp_path, right, wrong, told):
    (tmp_path / "notes.yaml").write_text(NOTES.replace(right, wrong))
    assert told in cli("signoff", *runs, "--notes", tmp_path / "notes.yaml").expect(2).err


def test_report_says_when_its_verdict_is_not_the_stored_one(tmp_path):
    stored = shutil.copytree(FORMAT_1, tmp_path / "run") / "report.json"
    assert cli("report", stored.parent).expect(1).err == ""
    stored.write_text(stored.read_text().replace('"verdict": "fail"', '"verdict": "pass"'))
    told = cli("report", stored.parent).expect(1).err
    assert "differs from the one stored" in told and "n3 was pass, and is now fail" in told


def test_an_import_says_which_expectations_only_a_signoff_checks(tmp_path):
    rows = [f"n{n},0,gemm,tflops,700,higher" for n in range(3)]
    (tmp_path / "m.csv").write_text("\n".join(["nodes,device,job,metric,value,better", *rows]))
    cluster = write_yaml(tmp_path / "cluster.yaml", gpus_per_node=8)
    result = cli("import", tmp_path / "m.csv", "--cluster", cluster, "--out", tmp_path / "run").expect(0)
    assert "does not check gpus_per_node" in result.err
    assert "not tested in gpus_per_node" in cli("signoff", result.folder, "--cluster", cluster).expect(3).out

"""The default output is one screen, and a line more for each fault. It hides nothing that a pass does not cover."""

import re

import pytest

from benchmarks.dozen_faults import SickFleet
from benchmarks.simulator import Fleet, job
from benchmarks.worlds.fleet import PhysicalFleet
from orchestrator.model.job import Rule
from orchestrator.report import markdown, screen, summary, terminal
from orchestrator.report.leads import Lead, leads
from orchestrator.report.tables import rule_text
from orchestrator.report.view import View
from orchestrator.util import hosts
from tests.support.commands import cli
from tests.support.fleets import FLOOR, fleet
from tests.support.imports import csv_of, from_texts
from tests.support.runs import ran
from tests.support.scenarios import sick
from tests.support.studies import studied, study


def on_the_screen(view, more_lines=0):
    lines = terminal.render(view).splitlines()
    assert len(lines) <= 24 + more_lines
    assert max(len(line) for line in lines if " -> " not in line) <= 100
    return lines


def test_a_healthy_fleet_has_its_usable_gpus_and_a_result_of_each_kind_of_work():
    machines = PhysicalFleet(8)
    lines = on_the_screen(View(machines.run(SickFleet.planned(machines, "acceptance"))))
    assert lines[:2] == ["PASS: 8 of 8 nodes passed", "64 of 64 GPUs usable"]
    assert [line.split()[0] for line in lines[6:12]] == ["gemm-bf16", "memory", "storage", "all-reduce", "ddp", "rails"]
    assert re.fullmatch(r"gemm-bf16 +tflops +7\d\d TFLOP/s +7\d% +min 6\d\d", lines[6])
    assert lines[-1] == "Details: RUN/report.html, or: orchestrator report RUN --verbose"


def test_so_has_a_fleet_of_1024_nodes():
    view = View(Fleet(1024, gpus=2, rack_size=32).run([job(), job("fabric", "pair")]))
    assert on_the_screen(view)[:2] == ["PASS: 1,024 of 1,024 nodes passed", "2,048 of 2,048 GPUs usable"]


@pytest.fixture(scope="module")
def dozen():
    machines = SickFleet(48, rack_size=8)
    machines.luck = lambda kind, nodes: 1
    return View(machines.run(machines.planned("quick")))


def test_a_dozen_faults_are_all_there_with_their_whole_cause_and_action(dozen):
    found = leads(dozen)
    lines = on_the_screen(dozen, more_lines=len(found))
    assert len(found) == 13
    words = " ".join(" ".join(lines).split())
    assert all(f"{lead.title} {lead.fault} -> {lead.action}" in words for lead in found)
    assert "FAIL rack r5 " in words
    usable = "224 of 384 GPUs usable; 80 in failed nodes, 8 in inconclusive nodes, 72 behind network faults"
    assert lines[1] == usable
    assert markdown.render(dozen).splitlines()[2] == f"**{usable}.**"


def test_a_fault_is_one_line_however_long_its_action():
    action = "Reseat its cable and adapter, and then the port of its switch"
    lead = Lead("fail", "gpu0048", "NIC 2", "reaches 20 GB/s; its peers reach 40", action)
    assert screen.fault_lines([lead]) == [f"FAIL gpu0048  NIC 2: reaches 20 GB/s; its peers reach 40 -> {action}"]


def test_names_that_fold_badly_are_counted_and_verbose_has_them_all(tmp_path):
    names = [f"x{4000 + 3 * n}c{n % 8}s{n % 7}b{n % 2}n0" for n in range(300)]
    view = from_texts(tmp_path, csv_of([(" ".join(names), 30)]))
    assert re.match(r"INCONCLUSIVE 300 nodes, x4000c0s0b0n0\S* and 29\d more  ", on_the_screen(view)[4])
    assert hosts.fold(names) in "".join(terminal.render(view, verbose=True).split())


def test_what_a_run_left_out_or_changed_is_folded_and_never_hidden():
    machines = fleet(3)
    plan = machines.plan([job(), *(job(f"other-{n}") for n in range(40))])
    plan = plan.model_copy(update={"overrides": [f"gemm.env.NAME_{n}=1" for n in range(30)]})
    lines = on_the_screen(View(ran(machines, plan, only=["gemm"]).evidence))
    assert lines[0].endswith("partial: 1 of 41 jobs")
    assert any(re.fullmatch(r"Not run: other-0, .* and 3\d more", line) for line in lines)
    assert any(re.fullmatch(r"Changed by --set: gemm.env.NAME_0=1, .* and 2\d more", line) for line in lines)


def test_a_large_study_keeps_its_best_points_and_ends_with_its_answer():
    matrix = {"env.WAY": list(map(str, range(60)))}
    lines = on_the_screen(studied(2, [study(matrix, scope="cluster")], lambda job, *_: 100 + int(job.env["WAY"])))
    shown = [int(line.split()[0]) for line in lines if re.match(r"\d+ +1\d\d ", line)]
    assert len(shown) >= 8 and shown == list(range(60 - len(shown), 60))
    assert f"and {60 - len(shown)} more points" in lines
    assert lines[-1] == "export WAY=59"


def test_a_min_of_zero_beside_peers_is_not_shown_as_a_limit():
    rule = {"min": 0, "peers": "10%"}
    assert rule_text(Rule.model_validate(rule)) == "peers 10% (if any)"
    assert rule_text(Rule.model_validate({"min": 0})) == "min 0"
    limits = [summary.limit_text(View(fleet(n).run([job(accept=rule)])), "gemm", "speed") for n in (1, 6)]
    assert limits == ["", "min 630"]


def test_waivers_and_warnings_take_a_line_each():
    machines = fleet(1)
    jobs = [job(f"job-{n}", accept={"min": 0, "peers": "10%"}) for n in range(30)]
    lines = on_the_screen(View(machines.run(jobs)))
    assert sum(bool(re.match(r"30 warnings; the commonest \(1\): .*job-0", line)) for line in lines) == 1
    jobs = [job(f"job-{n}", accept=FLOOR) for n in range(30)]
    for waive, line in ((["job-0"], r"Waived: job-0 for gpu0002: .+"), ([j.name for j in jobs], r"Waived: .* more .+")):
        lines = on_the_screen(View(ran(sick(3, {2: "slow"}), jobs[: len(waive) + 1], waive=waive).evidence), 1)
        assert any(re.fullmatch(line, shown) for shown in lines), lines


def test_a_source_that_one_node_lacks_is_not_said_of_all():
    view = View(fleet(4).run([job()]))
    view.nodes["gpu0002"].not_checked["nvml"] = "it cannot be loaded"
    assert "Health not checked: host, nvml (on gpu0002)" in on_the_screen(view)


def test_verbose_is_an_option_and_the_run_folder_has_the_short_report(tmp_path):
    (tmp_path / "in.csv").write_text(csv_of([(f"n{n}", 700) for n in range(5)]))
    in_full = cli("import", tmp_path / "in.csv", "--out", tmp_path / "run", "--verbose").expect(0).out
    assert "jobs passed" in in_full and in_full == cli("report", tmp_path / "run", "--verbose").out
    short = cli("report", tmp_path / "run").out
    assert "jobs passed" not in short and short == (tmp_path / "run" / "report.txt").read_text()

import re

import pytest

from benchmarks.dozen_faults import SickFleet
from benchmarks.simulator import job
from orchestrator.history.compare import compare
from orchestrator.report import comparison, fabric_page, formats, lists, node_page
from orchestrator.report.tables import table
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, fleet
from tests.support.runs import ran
from tests.support.scenarios import each, run, sick


@pytest.fixture(scope="module")
def dozen():
    machines = SickFleet(48, rack_size=8)
    machines.luck = lambda kind, nodes: 1
    return machines.faults, View(machines.run(machines.planned("quick")))


def test_each_node_that_did_not_pass_has_one_line_at_the_top_with_the_gravest_first(dozen):
    faults, view = dozen
    lines = formats.renderer("table")(view).split("\n\n")[1].splitlines()
    assert re.fullmatch(rf"FAIL {faults['wrong']} +GPU 0: silent corruption.* -> Replace the GPU.*", lines[0])
    assert re.match(rf"FAIL {faults['xid']} +GPU 5: Xid 79", lines[1])
    assert [sum(name in line for line in lines) for kind, name in faults.items() if kind != "droop"] == [1] * 11
    reasons = dict(line.split("\t") for line in formats.renderer("drain")(view).splitlines())
    assert reasons[faults["port"]] == "fail: NIC port mlx5_4/1 is down"
    left_off = [faults["absent"], *lists.held_back(view)]
    assert sorted([*reasons, *formats.renderer("passed-nodes")(view).split(), *left_off]) == list(view.nodes)


def test_a_reason_to_drain_has_at_most_80_characters():
    evidence = sick(3, {2: "slow"}).run([job("a\tlong\n" * 20, "node", FLOOR)])
    name, reason = formats.renderer("drain")(View(evidence)).removesuffix("\n").split("\t")
    assert (name, len(reason)) == (N2, 80)


def test_pages_start_with_the_part_at_fault_and_health_shows_a_dead_port(dozen):
    faults, view = dozen
    page = node_page.render(view, faults["xid"]).splitlines()
    assert page[2].startswith(f"**GPU 5, serial S{faults['xid']}5: Xid 79")
    assert (view.nodes[faults["port"]].jobs["health"], view.nodes[faults["nic"]].jobs["health"]) == ("fail", "pass")
    pages = fabric_page.pages(view)
    assert sorted(map(str, pages)) == [f"links/{N1}--{N2}.md", "racks/r5.md"]
    assert all("misses the limit" in fabric_page.render([(one, view) for one in own]) for own in pages.values())


def test_a_failed_run_does_not_lead_with_nodes_that_all_passed():
    headline = View(run(6, {(2, 3): "slow"}, "pair", FLOOR, rounds="all")).headline
    assert headline == "1 link failed; no node is at fault (6 passed)"


def test_a_table_breaks_no_word():
    assert "device_to_host_gb_per_sec" in table("abcde", [["device_to_host_gb_per_sec", *["many words " * 9] * 4]])


def test_every_format_says_that_a_run_is_partial_and_changed():
    plan = fleet(3).plan([job(), job("other")]).model_copy(update={"overrides": ["gemm.repeats=2"]})
    view = View(ran(fleet(3), plan, only=["gemm"]).evidence)
    pages = [formats.renderer(form)(view) for form in formats.FORMATS if form not in formats.BARE_LISTS]
    assert all(
        "partial: 1 of 2 jobs" in one and "gemm.repeats=2" in one for one in (*pages, node_page.render(view, N1))
    )
    assert view.report.skipped_jobs == ["other"]


def test_compare_folds_a_regression_of_the_whole_fleet():
    old, new = (sick(64, each(64, speed)).run([job(accept=FLOOR)]) for speed in (700, 500))
    lines = comparison.render(compare(old, new, 10), 10).splitlines()
    assert len(lines) == 5 and re.match(r"gpu\[0001-0064\] +worse -29% +gemm speed, the median of 128", lines[-1])

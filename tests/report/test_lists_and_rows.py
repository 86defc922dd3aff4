"""What a scheduler is told, and what a row says whose reading misses its limit."""

import csv
import io
import re

import pytest

from benchmarks.simulator import job
from orchestrator.model.cluster import Cluster
from orchestrator.report import fabric_page, formats, lists, node_page
from orchestrator.report.view import View
from tests.support.imports import csv_of, from_texts
from tests.support.runs import ran, signed
from tests.support.scenarios import each, every_pair, imported, name, number, run, sick

FLOOR = {"min": 300}


def listed(view, form):
    return [number(line.partition("\t")[0]) for line in formats.renderer(form)(view).splitlines()]


def both(size, faults, scope, accept=None, *, rack_size=None, **options):
    """A run's view, and that of its sign-off."""
    one = ran(sick(size, faults, rack_size=rack_size, gpus=2), [job("job", scope, accept, **options)])
    return View(one.evidence), signed(one)


def test_no_node_behind_a_failed_rack_is_handed_out():
    for view in both(12, {"r1": "slow"}, "pair", FLOOR, rack_size=4):
        (rack,) = view.report.racks
        assert len(view.named("pass")) == 12 and len(rack.nodes) == 4
        assert listed(view, "passed-nodes") == [n for n in range(1, 13) if name(n) not in rack.nodes]
        assert list(lists.notes(view, "passed-nodes")) == [
            "gpu[0005-0008]: passed, but held back, since rack r1 failed"
        ]
        assert listed(view, "drain") == []


def test_one_end_of_a_failed_link_is_held_back():
    for view in both(6, {(2, 3): "slow"}, "pair", FLOOR, rounds="all"):
        assert listed(view, "passed-nodes") == [1, 2, 4, 5, 6]
        assert [listed(view.only(name(n)), "passed-nodes") for n in (2, 3)] == [[2], []]
        assert "gpu0003: passed, but held back, since link gpu0002 - gpu0003 failed" in lists.notes(
            view, "passed-nodes"
        )


def test_the_end_that_links_share_is_the_one_held_back():
    view = View(imported(every_pair(12, slow=[(1, 2), (1, 3), (7, 8)])))
    assert len(view.report.links) == 3 and list(map(number, lists.held_back(view))) == [1, 8]


@pytest.mark.parametrize(
    ("faults", "options", "drained"),
    [
        ({2: "slow"}, {}, [2]),
        ({2: "slow"}, {"retests": 0}, [2]),
        ({2: ["error"]}, {}, [2]),
        ({2: "setup", 3: "busy", 4: 0}, {}, []),
        (each(5, "slow"), {}, []),
        (each(5, "slow"), {"retests": 0}, []),
        (each(5, "error"), {}, []),
        (each(5, "slow") | {2: "wrong"}, {}, [2]),
    ],
)
def test_drain_takes_evidence(faults, options, drained):
    for view in both(5, faults, "node", FLOOR, **options):
        assert listed(view, "drain") == drained
        left_off = [note.partition(": not listed, since ")[0] for note in lists.notes(view, "drain")]
        assert bool(left_off) == (len(faults) > len(drained))


def test_drain_leaves_out_the_absent_and_says_so():
    one = ran(sick(4, {2: "slow"}), [job("job", "node")])
    view = signed(one, cluster=Cluster(nodes="gpu[0001-0005]"))
    (note,) = lists.notes(view, "drain")
    assert listed(view, "drain") == [2] and note.startswith("gpu0005: not listed, since nothing shows a fault")


def test_drain_leaves_out_the_nodes_below_a_failed_switch():
    view = View(run(12, each((5, 6, 7, 8), "slow"), "pair", FLOOR, rack_size=4))
    assert len(view.named("inconclusive")) == 4 and view.report.racks and listed(view, "drain") == []


SLOWED = {
    "slowed by link gpu0002 - gpu0003": lambda: run(6, {(2, 3): "slow"}, "pair", FLOOR, rounds="all"),
    "slowed by rack r0": lambda: run(12, {"r0": "slow"}, "pair", FLOOR, rack_size=4),
    "slowed by gpu0003": lambda: run(6, {3: "slow"}, "pair", FLOOR, rounds="all"),
    "cleared by a retest": lambda: run(6, {2: ["slow"]}, "node", FLOOR),
}


@pytest.mark.parametrize("words", SLOWED)
def test_a_row_under_its_limit_names_what_slowed_it(words):
    view = View(SLOWED[words]())
    assert view.nodes[name(2)].verdict == "pass"
    rows = csv.DictReader(io.StringIO(formats.renderer("csv")(view)))
    slow = [row for row in rows if row["attempt"] and float(row["value"]) < 300]
    assert "pass" not in {row["job_status"] for row in slow}
    assert {row["job_status"] for row in slow if row["node"] == name(2)} == {words}
    for page in (node_page.render(shown, name(2), verbose=True) for shown in (view, view.only(name(2)))):
        assert re.search(rf"\| job +\| {words} +\|", page) and f"## Job job: {words}" in page
        assert not re.search(r"\| ok +\| 200 ", page)
    assert f"<td>job<td>{words}<td>" in formats.renderer("html")(view)
    for faults in fabric_page.pages(view).values():
        page = fabric_page.render([(fault, view) for fault in faults])
        assert page.lower().startswith(f"# {words.removeprefix('slowed by ')}: fail") and "misses the limit" in page


def test_the_table_of_nodes_names_a_failed_rack():
    for view, of_signoff in zip(both(12, {"r0": "slow"}, "pair", FLOOR, rack_size=4), (False, True), strict=True):
        table = formats.renderer("table", of_signoff=of_signoff)(view, verbose=True)
        assert re.search(r"gpu0001 +bad rack .* 0 of 1 +\S*job \(rack r0\)", table)
        assert re.search(r"gpu0005 +pass .* 1 of 1", table)


def test_a_part_that_is_named_stays_text(tmp_path):
    nodes = ["=a<b>", "c", "d", "e", "f", "g"]
    pairs = [(f"{a} {b}", 100 if a == nodes[0] else 350) for n, a in enumerate(nodes) for b in nodes[n + 1 :]]
    view = from_texts(tmp_path, csv_of(pairs))
    assert "slowed by =a&lt;b&gt;" in formats.renderer("html")(view)
    assert "<b>" not in node_page.render(view, "c")


def test_an_impossible_value_is_shown_as_none():
    view = View(run(6, {3: 0}, "pair", FLOOR, rounds="all"))
    assert "no reading: speed is 0" in node_page.render(view, name(1), verbose=True)
    assert "Left out 5 impossible values: job speed" in formats.renderer("table")(view)
    in_full = formats.renderer("table")(view, verbose=True)
    assert "job: left out 5 impossible values of speed (gpu[0001-0006])" in in_full

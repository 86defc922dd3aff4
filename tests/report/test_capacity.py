"""Only a GPU that was tested is usable, and one that is missing still counts in the total."""

from benchmarks.simulator import job
from orchestrator.report import terminal
from orchestrator.report.capacity import Capacity, capacity
from orchestrator.report.signoff.first_page import first_page
from orchestrator.report.view import View
from tests.support.fleets import fleet
from tests.support.runs import ran, signed


def test_gpus_that_had_no_rank_are_not_usable():
    machines = fleet(4, gpus=8)
    run = ran(machines, [job()], found=[n.model_copy(update={"devices": n.devices[:2]}) for n in machines.nodes()])
    assert terminal.render(View(run.evidence)).splitlines()[1] == "8 of 32 GPUs usable; 24 not tested"
    page = first_page(signed(run))
    assert page.counts[1] == ("GPUs", "32", "8", "0", "0", "24")
    assert "The open GPUs include 24 of accepted nodes, which were not tested." in page.terms


def test_an_absent_node_counts_for_what_was_sold_or_else_for_what_most_have():
    machines = fleet(4)
    view = View(machines.run(machines.plan([job()], nodes=[*machines.names, "x1", "x2"])))
    assert capacity(view, None) == Capacity("GPU", usable=8, held_back=0, failed=0, inconclusive=4)
    assert capacity(view, 3) == Capacity("GPU", usable=8, held_back=0, failed=0, inconclusive=6, untested=4)


def test_a_waived_slow_link_is_on_the_first_screen():
    machines = fleet(6)
    machines.slow_links["gpu0003", "gpu0004"] = 0.5
    printed = terminal.render(View(machines.run(machines.plan([job("net", "pair")], waive=["net"]))))
    assert printed.startswith("PASS: 6 of 6 nodes passed; 1 waiver\n")
    assert "\nWaived: net for gpu[0003-0004]: " in printed

"""An unknown ending fails a node only in the company of nodes that completed the job. A hardware fault needs none."""

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.history.baseline import with_baseline
from tests.support.fleets import FLOOR, fleet
from tests.support.runs import ran, retested
from tests.support.scenarios import blamed, each, findings_of, imported, run, sick, verdicts

ECC = {"status": "error", "message": "uncorrectable ECC error encountered", "blames_hardware": True}


@pytest.mark.parametrize("scope", ["device", "node"])
@pytest.mark.parametrize(("status", "kind"), [("error", "crash"), ("died", "crash"), ("hung", "hang")])
def test_an_unknown_ending_fails_a_node_only_beside_one_that_completes(scope, status, kind):
    assert verdicts(1, {1: status}, scope, FLOOR) == {1: f"inconclusive {kind}"}
    assert verdicts(2, each(2, status), scope, FLOOR) == each(2, f"inconclusive {kind}")
    assert verdicts(2, {1: status}, scope, FLOOR) == {1: f"fail {kind}"}


def test_a_nodes_own_devices_are_no_company_and_a_slow_node_is():
    (finding,) = findings_of(run(1, {"1:0": "error"}, "device", FLOOR), 1)
    assert (finding.severity, "no other node has completed" in finding.message) == ("inconclusive", True)
    assert verdicts(2, {1: "error", 2: "slow"}, "device", FLOOR) == {1: "fail crash", 2: "fail limit"}


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_hardware_fault_needs_no_company(size):
    assert verdicts(size, each(size, ECC), "device", FLOOR) == each(size, "fail crash")
    assert blamed(imported([((node,), None) for node in range(1, size + 1)])) == each(size, "fail crash")


def test_a_hardware_fault_does_not_hide_among_nodes_that_all_crash():
    expected = each(4, "inconclusive crash") | {2: "fail crash"}
    assert verdicts(4, each(4, "error") | {2: ECC}, "device", FLOOR) == expected


@pytest.mark.parametrize("scope", ["pair", "rail", "cluster"])
def test_a_hardware_fault_across_nodes_fails_only_the_node_that_has_it(scope):
    assert verdicts(2, {2: ECC}, scope, FLOOR) == {1: "inconclusive crash", 2: "fail crash"}
    assert verdicts(6, {2: ECC}, scope, FLOOR) == {2: "fail crash"}


def test_a_hardware_fault_that_does_not_come_again_leaves_the_node_in_doubt():
    assert verdicts(3, {"2:0": [ECC]}, "device", FLOOR) == {2: "inconclusive crash"}


def test_a_retest_of_a_node_that_still_crashes_fails_it_if_others_passed():
    machines, jobs = sick(4, {2: "error"}), [job(accept=FLOOR)]
    again = retested(machines, ran(machines, jobs))
    assert blamed(again.evidence) == blamed(retested(machines, again).evidence) == {2: "fail crash"}
    alone = sick(1, {1: "error"})
    assert blamed(retested(alone, ran(alone, jobs)).evidence) == {1: "inconclusive crash"}


def test_a_baseline_is_company():
    machines = sick(1, {1: "error"})
    plan = with_baseline(machines.plan([job()]), fleet(4).run([job()]), "earlier")
    assert blamed(machines.run(plan)) == {1: "fail crash"}


def test_a_link_between_the_only_two_nodes_is_not_blamed():
    found = verdicts(2, {(1, 2): ["link_error", None, "link_error"]}, "pair", FLOOR, repeats=3)
    assert found == each(2, "inconclusive crash")


def test_a_record_from_before_endings_were_sorted_keeps_its_verdict():
    record = []
    sick(1, {1: "error"}).run([job(accept=FLOOR)], record.append)
    for sorts_endings, verdict in ((True, "inconclusive"), (False, "fail")):
        started = record[0].model_copy(update={"sorts_endings": sorts_endings})
        assert blamed(Evidence.replay([started, *record[1:]])) == {1: f"{verdict} crash"}

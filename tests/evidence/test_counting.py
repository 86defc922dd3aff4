"""Which readings count as peers, in a baseline, in `compare` and in the report's tables."""

from orchestrator.history.baseline import with_baseline
from orchestrator.history.compare import compare
from orchestrator.report.view import View
from tests.support.fleets import fleet
from tests.support.scenarios import SHORT_RETESTS, run


def peers_of(evidence):
    """How many readings a later run would get from this one as its baseline."""
    plan = with_baseline(fleet().plan(evidence.plan.jobs), evidence, "old")
    return sum(len(values["speed"]) for values in plan.baseline["job"].values())


def test_a_shortened_retest_stands_for_nothing_but_its_own_node():
    evidence = run(4, {2: ["died", 100, *["void"] * 9]}, "node", **SHORT_RETESTS)
    assert "of 3 readings" in View(evidence).report.jobs[0].limits[0].source
    assert [change.subject for change in compare(run(4, {}, "node", **SHORT_RETESTS), evidence, 10).changes] == [
        "verdict"
    ]


def test_a_retest_that_had_its_machine_to_itself_is_no_peer():
    evidence = run(4, {2: ["died", 900]}, "node", on_cpu=True)
    assert "of 3 readings" in View(evidence).report.jobs[0].limits[0].source


def test_the_pairs_of_a_cluster_job_are_not_its_readings():
    evidence = run(6, {2: "slow"}, "cluster", {"min": 300, "peers": "10%"})
    assert {len(one.nodes) for one in View(evidence).firsts["job"]} == {5, 6}
    assert peers_of(evidence) == 1


def test_a_trial_that_failed_does_not_take_the_place_of_a_groups_first_reading():
    assert peers_of(run(4, {2: ["void"]}, "node")) == 4

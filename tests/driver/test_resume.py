"""What a `resume` makes of nodes that were missing, over simulated fleets. test_faults has it on real hosts."""

import pytest

from benchmarks.simulator import job
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.model.health import Health
from orchestrator.model.machine import Port
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from tests.support import scenarios
from tests.support.fleets import FLOOR, N1, fleet, not_passed
from tests.support.scenarios import blamed, each, sick


def test_a_node_whose_gpus_changed_before_a_resume_keeps_its_findings():
    machines, record = fleet(1), []
    machines.override = lambda trial, slot: {"status": "wrong"} if slot.device else None
    machines.run([job(accept=FLOOR), job("next", accept=FLOOR)], record.append)
    engine = Engine(Evidence.replay(record[:7]), lambda event: None)
    (node,) = machines.nodes()
    engine.emit(
        record[1].model_copy(update={"nodes": [node.model_copy(update={"gpus": 1, "devices": node.devices[:1]})]})
    )
    view = View(machines.finish(engine))
    assert view.nodes[N1].jobs == {"gemm": "fail", "next": "not_run"}


JOBS = [job(), job("fabric", "pair"), job("all", "cluster", {"min": 300})]


def resumed(evidence, machines=None, **found):
    """By default with every node there, and sound."""
    return judge(scenarios.resumed(evidence, machines or fleet(), **found))


def without_the_last(machines, jobs=JOBS):
    return machines.run(machines.plan(jobs, nodes=machines.names), nodes=machines.nodes()[:-1])


@pytest.mark.parametrize("present", [1, 4])
def test_nodes_that_were_absent_get_every_job(present):
    machines = fleet()
    evidence = machines.run(machines.plan(JOBS, nodes=machines.names), nodes=machines.nodes()[:present])
    assert judge(evidence).left_waiting >= set(machines.names[present:])
    after = resumed(evidence)
    assert (after.verdict, after.left_waiting) == ("pass", set())


@pytest.mark.parametrize("jobs", [JOBS, JOBS[2:]])
def test_an_outage_at_the_head_is_made_good_and_an_earlier_loss_is_not(jobs):
    machines, record = fleet(), []
    head, *others = machines.nodes()
    machines.broken, machines.between_losses = dict.fromkeys(machines.names[1:], "lost"), 0
    nodes = [head.model_copy(update={"hosts_driver": True}), *others]
    assert judge(machines.run(jobs, record.append, nodes)).left_waiting == set(machines.names)
    assert resumed(Evidence.replay(record)).verdict == "pass"

    later = [
        event.model_copy(update={"time": 3600}) if event.event == "node_lost" and event.node != "gpu0002" else event
        for event in record
    ]
    assert not_passed(resumed(Evidence.replay(later))) == {"gpu0002": "fail"}


def test_one_lost_node_stays_failed():
    machines = fleet()
    machines.broken["gpu0002"] = "lost"
    evidence = machines.run(JOBS)
    assert judge(evidence).left_waiting == set()
    assert resumed(evidence).nodes["gpu0002"].verdict == "fail"


def test_a_larger_cluster_group_is_narrowed_down_afresh_and_keeps_its_convictions():
    before, after = fleet(), fleet()
    before.slow_nics["gpu0002"], after.slow_nics["gpu0006"] = 0.4, 0.4
    assert not_passed(resumed(without_the_last(before, JOBS[2:]), after)) == {"gpu0002": "fail", "gpu0006": "fail"}


def test_a_latecomer_does_not_pass_a_cluster_job_alone():
    evidence = without_the_last(fleet(), JOBS[2:])
    in_use = dict.fromkeys(fleet().names[:5], "in use. Free it.")
    assert not_passed(resumed(evidence, unusable=in_use)) == {"gpu0006": "inconclusive"}
    assert judge(evidence).left_waiting == {"gpu0006"}
    assert resumed(evidence).verdict == "pass"


def test_a_link_that_dropped_while_the_run_was_paused_is_a_warning():
    def counting(downs):
        machines = fleet()
        health = Health(ports=[Port(name="mlx5_0/1", active=True, state="ACTIVE", counters={"link_downed": downs})])
        machines.read_health = lambda emit: emit(events.HealthRead(node="gpu0001", health=health))
        return machines

    node = resumed(without_the_last(counting(0)), counting(1)).nodes["gpu0001"]
    assert [(finding.severity, finding.kind) for finding in node.findings] == [("warning", "infiniband")]


def test_a_required_source_needs_a_closing_reading_from_a_node_that_misses_the_resume():
    machines, record = fleet(), []
    machines.run(machines.plan([job()], require_health=["nvml"]), record.append)
    last_trial = max(index for index, event in enumerate(record) if event.event == "trial_finished")
    assert not_passed(resumed(Evidence.replay(record[: last_trial + 1]), fleet(5))) == {"gpu0006": "inconclusive"}


@pytest.mark.parametrize(
    ("faults", "kept"),
    [
        pytest.param({"group": "slow"}, {}, id="a doubt about speed goes"),
        pytest.param({2: ["died"]}, {2: "inconclusive crash"}, id="a crash stays"),
        pytest.param({2: ["wrong"]}, each(5, "inconclusive wrong"), id="a wrong result stays"),
        pytest.param({(2, 3): "slow"}, {(2, 3): "fail limit"}, id="a bad link stays"),
    ],
)
def test_what_a_good_run_of_the_larger_group_leaves_of_the_smaller_ones_findings(faults, kept):
    assert blamed(scenarios.resumed(without_the_last(sick(6, faults), JOBS[2:]), fleet())) == kept


def test_a_link_that_is_bad_before_and_after_a_resume_is_named_once():
    evidence = without_the_last(sick(6, {(2, 3): "slow"}), JOBS[2:])
    assert len(View(scenarios.resumed(evidence, sick(6, {(2, 3): "slow"}))).report.links) == 1


def test_a_resume_that_brings_no_node_does_not_test_the_cluster_afresh():
    evidence = without_the_last(sick(6, {"group": "slow"}), JOBS[2:])
    assert blamed(scenarios.resumed(evidence, fleet(5))) == {6: "inconclusive absent", "run": "inconclusive limit"}


def test_an_uplink_that_is_bad_before_a_resume_is_named_once_whether_or_not_it_still_is():
    for faults in ({}, {"r1": "slow"}):
        evidence = without_the_last(sick(12, {"r1": "slow"}, rack_size=4), JOBS[2:])
        report = View(scenarios.resumed(evidence, sick(12, faults, rack_size=4))).report
        assert [rack.rack for rack in report.racks] == ["r1"]


def test_a_run_that_passed_in_the_smaller_group_is_in_doubt_when_the_larger_one_is_slow():
    evidence = scenarios.resumed(without_the_last(fleet(), JOBS[2:]), sick(6, {"group": "slow"}))
    assert blamed(evidence) == {"run": "inconclusive limit"}


def test_a_node_that_misses_the_resume_keeps_what_the_earlier_group_showed():
    for faults, kept in ({}, {}), ({"group": "slow"}, {"run": "inconclusive limit"}):
        evidence = without_the_last(sick(6, faults), JOBS[2:])
        assert blamed(scenarios.resumed(evidence, fleet(), fleet().nodes()[1:])) == kept


def test_the_last_node_left_after_a_loss_does_not_pass_the_cluster_job_alone():
    machines = fleet(2)
    machines.broken[N1] = "lost"
    assert blamed(machines.run([job(accept=FLOOR), JOBS[2]])) == {1: "fail lost", 2: "inconclusive not_run"}

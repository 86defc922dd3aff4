"""What a `resume` makes of nodes that were missing, over simulated fleets. test_faults has it on real hosts."""

import pytest

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.core import events
from orchestrator.engine import Engine
from orchestrator.policy.evidence import Evidence
from orchestrator.policy.verdicts import judge

JOBS = [job(), job("fabric", "pair"), job("all", "cluster", {"min": 300})]


def fleet():
    return Fleet(6, gpus=2, noise=QUIET)


def resumed(evidence):
    """With every node there, and sound."""
    machines, engine = fleet(), Engine(evidence, lambda event: None)
    engine.emit(events.FleetFound(device="cuda", nodes=machines.nodes()))
    return judge(machines.finish(engine))


@pytest.mark.parametrize("present", [1, 4])
def test_nodes_that_were_absent_get_every_job(present):
    machines = fleet()
    evidence = machines.run(machines.plan(JOBS, nodes=machines.names), nodes=machines.nodes()[:present])
    assert judge(evidence).left_waiting == set(machines.names[present:])
    after = resumed(evidence)
    assert (after.verdict, after.left_waiting) == ("pass", set())


def test_an_outage_at_the_head_is_made_good_and_an_earlier_loss_is_not():
    machines, record = fleet(), []
    machines.broken = dict.fromkeys(machines.names, "lost")
    assert judge(machines.run(JOBS, record.append)).left_waiting == set(machines.names)
    assert resumed(Evidence.replay(record)).verdict == "pass"

    later = [
        event.model_copy(update={"time": 3600}) if event.event == "node_lost" and event.node != "gpu0002" else event
        for event in record
    ]
    nodes = resumed(Evidence.replay(later)).nodes
    assert {name: node.verdict for name, node in nodes.items() if node.verdict != "pass"} == {"gpu0002": "fail"}


def test_one_lost_node_stays_failed():
    machines = fleet()
    machines.broken["gpu0002"] = "lost"
    evidence = machines.run(JOBS)
    assert judge(evidence).left_waiting == set()
    assert resumed(evidence).nodes["gpu0002"].verdict == "fail"

"""The progress lines of a run do not grow with the fleet."""

import pytest

from benchmarks.simulator import Fleet, job
from orchestrator.driver.engine import Engine
from orchestrator.driver.listener import Listener
from orchestrator.driver.narration import Narrator
from orchestrator.evidence.run import Evidence
from orchestrator.model import events


def progress_of(machines, jobs):
    lines, listener = [], Listener()
    listener.progress = lines.append
    evidence = Evidence(events.RunStarted(format=events.FORMAT, version="0", time=0, plan=machines.plan(jobs)))
    narrator = Narrator(evidence, listener)
    engine = Engine(evidence, narrator.observe)
    engine.emit(events.FleetFound(time=0, ray="a simulated fleet", device="cuda", nodes=machines.nodes()))
    run = engine.run
    engine.run = lambda executor, convict: run(executor, narrator.announce, narrator.convict)
    machines.finish(engine)
    return lines


@pytest.mark.parametrize(
    ("status", "first", "closing"),
    [
        ("setup", "gemm: gpu", "further errors in gemm are not shown here"),
        ("wrong", "FAIL gpu", "further failures are not shown here"),
    ],
)
def test_trouble_on_a_hundred_nodes_takes_few_lines(status, first, closing):
    machines = Fleet(256, gpus=2)
    machines.broken = dict.fromkeys(machines.names[:200:2], status)
    lines = progress_of(machines, [job(), job("fabric", "pair")])
    assert len(lines) <= 35
    assert any(line.startswith(first) for line in lines) and lines.count(closing) == 1
    assert any(line.endswith("(job 2 of 2)") for line in lines)

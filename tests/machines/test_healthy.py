"""Each machine of the table passes at its published figures, and not with a network that is 40% slow."""

import pytest

from orchestrator.policy.forecast import unjudgeable
from tests.machines.fleet import MachineFleet, said, verdicts
from tests.machines.table import MACHINES

RUNS = [(name, suite) for name, make in MACHINES.items() for suite in make.suites]


@pytest.mark.parametrize(("name", "suite"), RUNS)
def test_it_passes_and_not_with_a_slow_network(name, suite):
    fleet = MachineFleet(MACHINES[name])
    view = fleet.judged(suite)
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)
    assert unjudgeable(view.evidence) == []
    slow = MachineFleet(MACHINES[name]).slow_network(0.6).judged(suite)
    assert (slow.named("fail"), slow.to_drain) == (fleet.names, []), said(slow)


@pytest.mark.parametrize("name", [name for name, make in MACHINES.items() if make.sold])
def test_it_passes_with_its_ports_stated_as_they_were_sold(name):
    view = MachineFleet(MACHINES[name]).judged(**MACHINES[name].sold)
    assert (verdicts(view), view.report.verdict) == ({}, "pass"), said(view)

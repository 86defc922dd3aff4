"""The rests between a burn's power steps."""

from unittest import mock

from orchestrator.model.events import Stretch
from orchestrator.rank import context
from orchestrator.rank.stalls import Pace
from orchestrator.workloads.base import Timing
from orchestrator.workloads.burn import Burn, BurnParams


def test_a_long_rest_is_no_stall_and_a_resumed_burn_counts_it_as_done(monkeypatch):
    clock = mock.Mock(monotonic=lambda: clock.now, now=0)
    progress = mock.Mock(pace=Pace(lambda: None, clock.monotonic))
    progress.pace.between_steps = 45

    def sleep(seconds):
        clock.now += seconds
        assert clock.now < progress.pace.deadline

    clock.sleep = sleep
    monkeypatch.setattr(context, "time", clock)
    rank = context.Context(mock.Mock(saved=[Stretch(seconds=300, steps=1, means=[1], began_cold=True)]), progress)
    rank.time = mock.Mock(return_value=Timing([1]))
    rank.time_in_stretches(mock.Mock(), mock.Mock(), warmup_steps=0, duration=900, every=300, idle=0.75)
    assert clock.now == 450
    assert [call.kwargs["duration"] for call in rank.time.call_args_list] == [75, 75]
    assert [call.args[0].seconds for call in progress.save.call_args_list] == [300]


def test_only_a_nodes_ranks_can_rest_together():
    assert [Burn.scopes_for(BurnParams(idle=idle)) for idle in (None, "5%")] == [("device", "node"), ("node",)]

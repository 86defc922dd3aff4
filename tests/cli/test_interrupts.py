import signal

import pytest

from orchestrator.cli.interrupts import Interrupts


def test_an_interrupt_waits_until_an_event_is_whole_and_a_second_is_ignored():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    interrupts, done = Interrupts(), []
    try:
        with pytest.raises(KeyboardInterrupt), interrupts.allowing_one(), interrupts.held():
            signal.raise_signal(signal.SIGINT)
            done.append("the event")
        with interrupts.held():
            signal.raise_signal(signal.SIGTERM)
        done.append("the report")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert done == ["the event", "the report"]

"""When a rank counts as stalled, on a clock and a GPU that the test moves."""

import math
import threading

import pytest

from orchestrator.rank.stalls import Pace


class Rank:
    def __init__(self):
        self.time, self.reached, self.enqueued = 0, 0, 0
        self.pace = Pace(lambda: None, lambda: self.time)

    def steps(self, *seconds):
        """On a CPU."""
        for length in seconds:
            self.time += length
            self.pace.enqueue(None, 1)
        return self

    def enqueue(self, steps=1):
        self.enqueued += 1
        self.pace.enqueue(lambda place=self.enqueued: self.reached >= place, steps)

    def wait(self, seconds):
        self.time += seconds
        self.pace.look()
        return self

    @property
    def left(self):
        return self.pace.deadline - self.time


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        pytest.param((), math.inf, id="the first step may compile, or cross a slow link"),
        pytest.param((300,), 3000, id="so may the second"),
        pytest.param((300, 0.1, 0.1), 45, id="compiling is then forgotten"),
        pytest.param((30, 20, 30, 20), 300, id="ten of its longest steps"),
    ],
)
def test_patience_follows_the_steps(steps, left):
    assert Rank().steps(*steps).left == pytest.approx(left)


def test_a_step_that_announces_other_work_is_no_stall_and_does_not_count_as_a_long_step():
    rank = Rank().steps(1, 1)
    rank.pace.pause()
    assert rank.left == math.inf
    assert rank.steps(600).left == 45


def test_what_follows_the_steps_has_a_patience_of_its_own():
    rank = Rank().steps(1, 1)
    rank.pace.between_steps = 600
    rank.pace.forget_steps()
    assert rank.left == 600


def test_only_completed_work_counts_so_a_hung_gpu_is_behind_those_that_wait_for_it():
    hung, waiting = Rank().steps(1, 1), Rank().steps(1, 1)
    for rank, reached in ((hung, 2), (waiting, 3)):
        for steps in (0, 1) * 20:
            rank.enqueue(steps)
        rank.reached = reached
        rank.wait(4)
        rank.time += 46
        rank.enqueue()
        assert rank.wait(0).left < 0
    assert (hung.pace.completed, waiting.pace.completed) == (4, 5)


def test_a_slow_gpu_that_the_host_waits_for_keeps_making_progress():
    rank = Rank()
    for _ in range(20):
        rank.enqueue()
    for rank.reached in range(1, 21):
        assert rank.left > 60
        rank.wait(60)
    assert rank.pace.completed == 20


def test_saving_a_checkpoint_within_a_step_is_no_stall(tmp_path):
    import torch

    rank, is_saving, may_end = Rank().steps(1, 1), threading.Event(), threading.Event()

    class Slow:
        def __reduce__(self):
            is_saving.set()
            may_end.wait()
            return int, ()

    (saving := threading.Thread(target=torch.save, args=(Slow(), tmp_path / "checkpoint"))).start()
    is_saving.wait()
    left_while_saving = rank.wait(600).left
    may_end.set()
    saving.join()
    assert (left_while_saving, rank.wait(600).left < 0) == (45, True)

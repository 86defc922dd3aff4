"""The rule by which `benchmarks.specialists` judges, and its fio jobs. Nothing here is timed."""

import pytest

from benchmarks.specialists import disk
from benchmarks.specialists.ratio import Ratio
from orchestrator.workloads import storage


@pytest.mark.parametrize(
    ("ours", "again", "holds"),
    [(109, 100, True), (91, 100, True), (112, 100, False), (88, 100, False), (85, 120, True), (125, 80, False)],
)
def test_a_figure_must_be_within_a_tenth_or_within_the_noise(ours, again, holds):
    assert Ratio(ours=[ours, ours, 1], theirs=[100] * 3, again=[again, again, 900]).holds == holds


def test_the_workload_states_the_fio_jobs_that_the_benchmark_runs():
    assert [
        job for job in (disk.EVERY_JOB, disk.WRITE, disk.READ, disk.RANDOM_READ) if job not in storage.__doc__
    ] == []

"""A ten-minute burn on an embedded Ray, which is cut short in the ways that real ones are."""

import signal
import time

import psutil
import pytest

from tests.support.commands import events, finish, start, wait_until, write_yaml


def child(process, name):
    def is_it(one):
        try:
            return name in " ".join(one.cmdline()[:1])
        except psutil.Error:
            return False

    return next(filter(is_it, psutil.Process(process.pid).children(recursive=True)))


@pytest.mark.parametrize("most_seconds", [600, pytest.param(90, marks=pytest.mark.timed)])
def test_a_burn_outlives_rays_head_and_ends_when_its_rank_freezes(tmp_path, most_seconds):
    burn = {"name": "burn", "workload": "burn", "params": {"size": 64, "duration": "10m", "check_every": "1s"}}
    suite, folder = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[burn]), tmp_path / "run"

    cluster = write_yaml(tmp_path / "cluster.yaml", ranks_per_node=2)
    process = start("run", suite, "--cluster", cluster, "--local-nodes", 1, "--out", folder)
    wait_until(lambda: len(events(folder, "trial_saved")) >= 2)
    child(process, "gcs_server").kill()
    result = finish(process, folder).expect(3)
    assert "head at 127.0.0.1" in result.err and f"orchestrator resume {folder}" in result.err
    assert "INCOMPLETE" in result.out
    assert set(result.verdicts.values()) == {"inconclusive"}

    saved = len(events(folder, "trial_saved"))
    process = start("resume", folder)
    wait_until(lambda: len(events(folder, "trial_saved")) > saved)
    assert events(folder, "trial_started")[-1]["trial"]["carried_over"] == pytest.approx(saved)
    assert len(events(folder, "trial_saved")[-1]["stretches"]) == 2
    child(process, "ray::Worker").suspend()
    frozen_at = time.monotonic()
    wait_until(lambda: events(folder, "trial_finished"), most_seconds)
    print(f"the trial ended {time.monotonic() - frozen_at:.0f} s after its rank froze")
    process.send_signal(signal.SIGINT)
    [finding] = finish(process, folder).expect(130).report["nodes"][0]["findings"]
    assert finding["kind"] == "hang"
    assert sorted(event["result"]["status"] for event in events(folder, "rank_finished")) == ["hung", "void"]
    assert "stalled" in finding["message"] and "frozen" in finding["message"]

import subprocess
import sys

import pytest

from orchestrator.compute import tracked
from tests.support.commands import plain_env
from tests.support.ranks import run

TRACKED = """
import os, time
from orchestrator import track
track.init(global_batch_size=8, seq_len=100, precision="bfloat16", param_count=10**6, framework="mine")
for step in range(4):
    if not os.fork():
        track.step()
        os._exit(0)
    os.wait()
    track.step()
track.checkpoint_started()
time.sleep(0.05)
track.checkpoint_persisted()
track.epoch()
"""


def test_a_tracked_script_yields_metrics_and_its_forks_are_silent():
    outcome = run("command", peaks={"bf16": 2}, argv=["python", "-c", TRACKED])
    metrics, told = outcome.metrics, outcome.ranks[0].details["tracked"]
    assert (told["steps"], told["epochs"], told["framework"]) == (4, 1, "mine")
    assert metrics["tokens_per_sec"] == pytest.approx(800 / (metrics["step_time_ms"] / 1000))
    assert metrics["mfu_pct"] == pytest.approx(100 * metrics["tokens_per_sec"] * 6e6 / 2e12)
    assert metrics["checkpoint_stall_sec"] >= 0.05
    assert 0 < metrics["training_time_pct"] < 100


def test_tracking_does_nothing_elsewhere(tmp_path):
    script = TRACKED + "import sys; assert not {'torch', 'pydantic', 'ray'} & sys.modules.keys()"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=plain_env(), capture_output=True)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, b"", b"", [])


def test_checkpoints_are_kept_out_of_the_step_time():
    calls = "1 step", "2 step", "2 checkpoint_started", "7 checkpoint_persisted", "8 step"
    calls += "8 checkpoint_started", "12 step", "12.5 checkpoint_persisted", "13 step"
    script = tracked.read(f"42 {call}\n" for call in calls)
    assert (script.step_seconds, script.stalls) == ([1, 1, 1], [5, 3])
    assert script.metrics(20, 1, {})["training_time_pct"] == 25

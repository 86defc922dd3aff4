"""The public functions on real Ray."""

import logging
import os
import sys
from pathlib import Path

import psutil
import pytest

import orchestrator
from orchestrator.evidence.run import Evidence
from orchestrator.model.events import TrialFinished
from tests.support.commands import cli, events, shell_job, write_yaml
from tests.support.heads import needs_tokens, using


@needs_tokens
def test_a_program_with_its_own_ray_runs_two_suites_at_once_and_is_left_as_it_was(head, tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("job", "echo speed=1")])
    program = [sys.executable, Path(__file__).with_name("shipped") / "caller.py"]
    result = cli(suite, tmp_path, program=program, env=head)
    assert (result.status, result.out, result.err) == (0, "pass pass [1, 2]\n", "")
    rays = [events(tmp_path / run, "fleet_found")[0] for run in ("attached", "embedded")]
    assert [(found["nodes"][0]["name"] == "alpha", found["local_nodes"]) for found in rays] == [
        (True, None),
        (False, 1),
    ]


def test_an_interrupted_run_is_resumed_retested_and_signed_off(head, tmp_path, monkeypatch, capfd, caplog):
    """Ctrl-C comes at the worst moment: an event is in the record, and not yet in the evidence."""
    script = f"[ -e {tmp_path}/repaired ] && echo speed=9 || echo speed=1"
    jobs = [shell_job("first", "echo speed=1"), shell_job("second", script, accept={"speed": {"min": 5}})]
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=jobs)
    add = Evidence.add

    def interrupt_once(evidence, event):
        if isinstance(event, TrialFinished):
            monkeypatch.setattr(Evidence, "add", add)
            raise KeyboardInterrupt
        add(evidence, event)

    monkeypatch.setattr(Evidence, "add", interrupt_once)
    caplog.set_level(logging.INFO, "orchestrator")
    with using(head):
        with pytest.raises(KeyboardInterrupt):
            orchestrator.run(suite, out=tmp_path / "run")
        partial = orchestrator.open_run(tmp_path / "run")
        assert partial.nodes["alpha"].jobs == {"first": "pass", "second": "not_run"}
        assert cli("report", partial.folder, "--format", "json").out == (partial.folder / "report.json").read_text()
        failed = orchestrator.resume(partial)
        (tmp_path / "repaired").touch()
        again = orchestrator.retest(failed, out=tmp_path / "again")
    assert [run.nodes["alpha"].verdict for run in (partial, failed, again)] == ["inconclusive", "fail", "pass"]
    assert [row["job"] for row in failed.measurements() if row["metric"] == "speed"].count("first") == 1
    assert {(row["job"], row["value"]) for row in again.measurements() if row["metric"] == "speed"} == {("second", 9)}
    assert orchestrator.signoff([failed, again]).verdict == "pass"
    assert "FAIL alpha" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_the_death_of_the_process_that_talks_to_ray_is_an_error_and_leaves_a_partial_run(head, tmp_path):
    class Killer(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("job: 1 trial"):
                children = psutil.Process(os.getpid()).children()
                next(child for child in children if "sidecar" in " ".join(child.cmdline())).kill()

    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=[shell_job("job", "echo speed=1")])
    log = logging.getLogger("orchestrator")
    with using(head), pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "handlers", [Killer()])
        patch.setattr(log, "isEnabledFor", lambda _: True)
        with pytest.raises(orchestrator.CannotRun, match=r"logs/driver\.log"):
            orchestrator.run(suite, out=tmp_path / "run")
    assert (tmp_path / "run" / "report.html").exists()
    assert orchestrator.open_run(tmp_path / "run").nodes["alpha"].verdict == "inconclusive"

import json
import os
import shlex
import sys

import pytest

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator import reproduce
from orchestrator.config.load import load_plan
from orchestrator.driver.redaction import with_secrets, without_secrets
from orchestrator.model.plan import Plan
from orchestrator.report import node_page
from orchestrator.report.view import View
from orchestrator.util.errors import InputError

ENV = {"MY_TOKEN": 'quo"ted-token', "DB": "pg://u:pass/word@db"}
ARGV = ["run", json.dumps(ENV["MY_TOKEN"]), "pass/word", "https://me:literal@git/x", "literal", "<secret:HOME>"]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", ENV | {"HOME": "/home/me"})


def plan_of(*argv, **more):
    return Plan(suite="s", jobs=[job(params={"argv": list(argv)}, **more)])


def recorded(plan):
    return Plan.model_validate_json(without_secrets(plan).model_dump_json())


def test_what_runs_again_is_the_very_text_that_ran():
    plan = plan_of(*ARGV)
    kept = recorded(plan)
    assert not any(secret in kept.model_dump_json() for secret in ("ted-token", "pass/word", "literal"))
    with pytest.raises(InputError, match="Set URL_CREDENTIALS_GIT to the text between :// and @"):
        with_secrets(kept)
    os.environ["URL_CREDENTIALS_GIT"] = "me:literal"
    assert with_secrets(kept).jobs == plan.jobs
    assert recorded(with_secrets(kept)) == kept


def test_a_url_whose_password_a_variable_holds_needs_no_other():
    plan = plan_of(f"pg://me:{ENV['MY_TOKEN']}@host", ENV["DB"])
    assert recorded(plan).secrets == ["DB", "MY_TOKEN"] and with_secrets(recorded(plan)).jobs == plan.jobs


def test_a_value_that_lacks_the_part_is_refused():
    kept = recorded(plan_of("pass/word"))
    os.environ["DB"] = "pg://db"
    with pytest.raises(InputError, match="cannot be made from this DB"):
        with_secrets(kept)


def test_a_name_stands_for_one_value_and_never_for_the_users_own_text():
    plan = plan_of("<secret:MY_TOKEN>", ENV["MY_TOKEN"], env={"MY_TOKEN": "another"})
    kept = recorded(plan)
    assert kept.jobs[0].params["argv"] == ["<secret:MY_TOKEN>", "<secret:MY_TOKEN_2>"]
    os.environ |= {"MY_TOKEN_2": ENV["MY_TOKEN"], "MY_TOKEN_3": "another"}
    assert with_secrets(kept).jobs == plan.jobs
    assert recorded(with_secrets(kept)) == kept


def test_a_placeholder_that_the_plan_lists_is_restored():
    assert with_secrets(plan_of("<secret:DB>").model_copy(update={"secrets": ["DB"]})).jobs == plan_of(ENV["DB"]).jobs


def test_a_retest_keeps_the_overrides_and_the_skipped_jobs_as_they_were(tmp_path):
    (tmp_path / "s.yaml").write_text("jobs: [{name: a, workload: command}, {name: b, workload: command}]")
    changes = ['b.params.argv=[x, "quo\\x22ted-token", "pg://u:a/b@db"]', "b.env.API_KEY=hunter22"]
    kept = recorded(load_plan(str(tmp_path / "s.yaml"), overrides=changes, only=["a"]))
    assert not any(secret in kept.model_dump_json() for secret in ("ted-token", "a/b", "hunter22"))
    again = recorded(with_secrets(kept))
    assert (again.overrides, again.skipped) == (kept.overrides, kept.skipped)


def test_the_command_on_a_nodes_page_runs_the_very_text_or_refuses(monkeypatch, capsys):
    fleet, ran = Fleet(4, gpus=1, noise=QUIET), []
    fleet.slow_gpus = {("gpu0001", 0): 0.5}
    fast = {"argv": ARGV, "metrics": {"speed": {"pattern": "(.)"}}}
    page = node_page.render(View(fleet.run(recorded(fleet.plan([job(params=fast)])))), "gpu0001")
    assert "literal" not in page
    monkeypatch.setattr(sys, "argv", shlex.split(next(x for x in page.splitlines() if ".reproduce" in x))[1:])
    monkeypatch.setattr(reproduce, "_run", lambda job, *_: ran.append(job.params["argv"]))
    assert reproduce.main() == 2 and "Set URL_CREDENTIALS_GIT" in capsys.readouterr().err
    os.environ["URL_CREDENTIALS_GIT"] = "me:literal"
    reproduce.main()
    assert ran == [ARGV]

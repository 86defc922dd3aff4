"""The manual's commands, taken from its pages. A reader's hosts, addresses and suites replace the pages' own."""

import json
import re
import shutil
import sysconfig

import pytest
import yaml

from tests.support.commands import ROOT, cli, shell_job, wait_until, write_yaml
from tests.support.installs import needs_of_the_package, python_with
from tests.support.manual import (
    DAILY_CHECKS,
    HOSTS,
    OWN_RAY,
    PAGES,
    README,
    TUTORIAL,
    Terminal,
    blocks,
    starts_ray,
    to_type,
    try_out,
    write_files,
)

# The how-to pages are about where a suite runs, so one short job stands in for the suites that need GPUs.
SHORT_SUITE = dict.fromkeys((" quick ", " acceptance ", " burn-in "), " suite.yaml ")


@pytest.mark.parametrize("page", list(filter(starts_ray, PAGES)), ids=lambda page: page.name)
def test_a_pages_files_and_commands_work(page, tmp_path):
    try_out(page, tmp_path)
    if page == README:
        (demo,) = (tmp_path / "results").glob("*-smoke")
        assert set(verdicts(demo).values()) == {"pass"}
    if page.name == "python.md":
        assert (tmp_path / "printed.txt").read_text() == blocks(page, "text")[0]
    if page.name == "suites.md":
        rows = (tmp_path / "printed.txt").read_text().splitlines()[2:]
        printed = [float(value) for row in rows for value in row.split()[-2:]]
        (study,) = json.loads((tmp_path / "results" / "study" / "report.json").read_text())["studies"]
        # pandas takes the median of all readings, which need not be that of the groups' medians.
        measured = [point for point in study["points"] if point["value"]]
        assert len(printed) == len(measured) == 8
        for value, point in zip(printed, measured, strict=True):
            assert point["lowest"] <= value <= point["highest"]


def verdicts(folder, file="report.json"):
    return {node["name"]: node["verdict"] for node in json.loads((folder / file).read_text())["nodes"]}


def on_the_laptop(ssh_hosts, tmp_path, own_words, cwd=None, env=None):
    """A terminal whose `ssh` has the keys to the hosts, as the reader's has."""
    ssh = tmp_path / "bin" / "ssh"
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {ssh_hosts.config} "$@"\n')
    ssh.chmod(0o755)
    env = {"PATH": ssh_hosts.laptop.env["PATH"]} | (env or {})
    env |= {"PATH": f"{ssh.parent}:{env['PATH']}", "HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
    return Terminal(tmp_path / "terminal", own_words, host=ssh_hosts.laptop, cwd=cwd or tmp_path, env=env)


def without_an_index(folder):
    """The settings under which pip finds what this package requires, and not the package, already installed."""
    python_with([*needs_of_the_package(), "hatchling"], folder)
    packages = sysconfig.get_path("purelib", vars={"base": folder})
    # pip reads the last of these backwards: 0 turns the isolation off.
    return {"PYTHONPATH": packages, "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}


def write_short_suite(folder, script="echo speed=100"):
    job = shell_job("job", script, accept={"speed": {"min": 80}}, retests=1)
    write_yaml(folder / "suite.yaml", device="cpu", jobs=[job])
    write_yaml(folder / "cluster.yaml", device="cpu", ranks_per_node=1)


def test_the_tutorial_leads_from_a_host_list_to_a_signed_document(ssh_hosts, tmp_path):
    """n2 is off during the acceptance run, and is repaired by switching it on."""
    assert "write `smoke` wherever a command says `quick` or `acceptance`" in TUTORIAL.read_text()
    own_words = {"gpu[01-16]": "n[1-2]", " quick ": " smoke ", " acceptance ": " smoke "}
    terminal = on_the_laptop(ssh_hosts, tmp_path, own_words, cwd=ROOT, env=without_an_index(tmp_path / "needs"))
    folder = tmp_path / "handover"
    for command in to_type(TUTORIAL):
        if command.startswith("orchestrator run acceptance"):
            assert yaml.safe_load((folder / "cluster.yaml").read_text())["nodes"] == "n[1-2]"
            with ssh_hosts.switched_off("n2"):
                terminal.type(command).expect(3)
        elif command.startswith("orchestrator report"):
            assert "n2" in terminal.type(command).expect(3).out
        else:
            if "notes.yaml" in command:
                write_files(TUTORIAL, folder)
            terminal.type(command).expect(0)
    assert terminal.type("command -v orchestrator").out == f"{tmp_path}/orchestrator-env/bin/orchestrator\n"

    all_pass = dict.fromkeys(("n1", "n2"), "pass")
    retest, acceptance = sorted((folder / "results").iterdir())
    assert verdicts(folder / "first-look") == all_pass
    assert verdicts(acceptance) == all_pass | {"n2": "inconclusive"}
    assert (acceptance / "report.html").exists()
    assert verdicts(retest) == {"n2": "pass"}
    assert verdicts(folder / "signed", "signoff.json") == all_pass
    document = (folder / "signed" / "signoff.html").read_text()
    assert all(party in document for party in ("Example Labs", "Example Systems", "PO 1234"))
    assert ssh_hosts.running() == []

    # The README has the same steps, but signs without notes.
    (sign,) = set(to_type(README)) - set(to_type(TUTORIAL))
    shutil.rmtree(folder / "signed")
    terminal.type(sign).expect(0)
    assert verdicts(folder / "signed", "signoff.json") == all_pass


def test_the_hosts_page_runs_detached_under_salloc_and_under_sbatch(ssh_hosts, slurm, tmp_path):
    slurm.start()
    write_short_suite(tmp_path)
    (tmp_path / "hosts.txt").write_text("n[1-2]\n")
    own_words = SHORT_SUITE | {"gpu[01-16]": "n[1-2]", "--gpus-per-node=8": "--gpus-per-node=2"}
    terminal = on_the_laptop(ssh_hosts, tmp_path, own_words, env=slurm.env)
    printed = "".join(terminal.type(command).expect(0).out for command in to_type(HOSTS))
    job = re.search(r"Submitted batch job (\d+)", printed)[1]
    slurm.result_of(job, tmp_path, None).expect(0)
    runs = sorted((tmp_path / "results").iterdir())
    assert [verdicts(run) for run in runs] == [{"n1": "pass", "n2": "pass"}] * 3
    assert ssh_hosts.left_running() == []


def test_the_daily_checks_page_drains_the_node_that_failed_in_the_night(ssh_hosts, slurm, tmp_path):
    slurm.start()
    write_short_suite(tmp_path, '[ "$ORCHESTRATOR_NODE" = n2 ] && echo speed=50 || echo speed=100')
    # The date is fixed, since the test may run across midnight.
    own_words = SHORT_SUITE | {"gpu[01-16]": "n[1-3]", "$(date +%F)": "today"}
    terminal = on_the_laptop(ssh_hosts, tmp_path, own_words, env=slurm.env)
    check, run, history, passed, drain = map(terminal.type, to_type(DAILY_CHECKS))
    # This machine's own health decides which verdict it is.
    assert check.out.startswith(f"laptop: { {0: 'pass', 1: 'fail', 3: 'inconclusive'}[check.status] }")
    run.expect(1)
    assert "1 run" in history.expect(0).out
    assert passed.expect(0).out == "n1,n3\n"
    drain.expect(0)
    wait_until(lambda: slurm.states()["n2"] == "drained")
    assert slurm.states() == {"n1": "idle", "n2": "drained", "n3": "idle", "n4": "idle"}
    reason = cli("report", tmp_path / "nightly" / "today", "--format", "drain").out.removeprefix("n2\t")
    assert slurm.run("sinfo", "--noheader", "--nodes=n2", "--format=%E").stdout == reason


def test_the_own_ray_page_runs_on_the_head_and_submits_in_both_ways(head, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    write_short_suite(folder)
    own_words = SHORT_SUITE | {"http://head:8265": head["RAY_API_SERVER_ADDRESS"]}
    terminal = Terminal(tmp_path / "terminal", own_words, cwd=folder, env=head)
    *_, as_a_ray_job = [terminal.type(command).expect(0) for command in to_type(OWN_RAY)]
    assert [verdicts(run) for run in (folder / "results").iterdir()] == [{"alpha": "pass"}] * 2
    assert "PASS: 1 of 1 node passed" in as_a_ray_job.out
    assert f"Run folder: {head['HOME']}/orchestrator-runs/results/" in as_a_ray_job.out

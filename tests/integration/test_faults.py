"""Ranks, nodes, links and the driver break, with real processes on four hosts."""

import signal

import psutil
import pytest

from tests.support.commands import ROOT, cli, events, finish, shell_job, start, wait_until, write_yaml

ALL_PASS = dict.fromkeys(("n1", "n2", "n3", "n4"), "pass")
AFTER = shell_job("after", "echo speed=1")
SLEEPER = "sleep 86400"


def faulty(name, host="", fault="none", once=None, **more):
    params = {"host": host, "fault": fault, "once": once and str(once)}
    return {"name": name, "workload": "faults:Faulty", "scope": "pair", "timeout": "12s", "params": params} | more


def begin(hosts, folder, *jobs, more=()):
    suite = write_yaml(folder / "suite.yaml", jobs=list(jobs))
    options = (
        *more,
        "--address",
        hosts.address,
        "--working-dir",
        ROOT / "tests" / "integration" / "shipped",
        "--out",
        folder / "run",
    )
    return start("run", suite, *options, host=hosts.head)


def run(hosts, folder, *jobs):
    return finish(begin(hosts, folder, *jobs), folder / "run")


def driver_of(process):
    return psutil.Process(process.pid).children()[0]


def waiting_job(name, folder, **more):
    """Leaves a daemon behind, and waits for the file `go`."""
    script = (
        f"(setsid {SLEEPER} &); touch {folder}/$(hostname); "
        f"while [ ! -e {folder}/go ]; do sleep 0.1; done; echo speed=1"
    )
    return shell_job(name, script, **more)


def all_waiting(folder):
    wait_until(lambda: all((folder / name).exists() for name in ALL_PASS))


def test_a_rank_that_raises_or_is_killed_convicts_its_node_and_no_partner(four_hosts, tmp_path):
    killed = faulty("killed", "n3", "killed", scope="cluster", timeout="60s")
    result = run(four_hosts, tmp_path, killed, faulty("raises", "n2", "raises", scope="node"), AFTER).expect(1)
    assert result.verdicts == ALL_PASS | {"n2": "fail", "n3": "fail"}
    for node, job in (("n2", "raises"), ("n3", "killed")):
        assert [(f["job"], f["kind"], f["phase"]) for f in result.node(node)["findings"]] == [
            (job, "crash", "timed steps")
        ]
    assert (result.measured("killed")[-1]["nodes"], result.measured("killed")[-1]["status"]) == (
        ["n1", "n2", "n4"],
        "ok",
    )
    assert 'raise RuntimeError("planted")' in (result.folder / "nodes" / "n2.md").read_text()


def test_a_rank_that_never_joins_a_collective_convicts_its_node(four_hosts, tmp_path):
    result = run(four_hosts, tmp_path, faulty("absent", "n4", "absent", retests=1), AFTER).expect(1)
    assert result.verdicts == ALL_PASS | {"n4": "fail"}
    assert [(f["kind"], f["phase"]) for f in result.node("n4")["findings"]] == [("hang", "timed steps")]
    assert "in go_wrong" in (result.folder / "nodes" / "n4.md").read_text()


def test_a_rank_that_freezes_once_leaves_only_its_own_node_in_doubt(four_hosts, tmp_path):
    job = faulty("frozen", "n2", "frozen", once=tmp_path / "frozen")
    result = run(four_hosts, tmp_path, job, AFTER).expect(3)
    assert result.verdicts == ALL_PASS | {"n2": "inconclusive"}
    finding = result.node("n2")["findings"][0]
    assert "frozen" in finding["message"]
    assert finding["phase"] == "timed steps"
    assert four_hosts.leftovers() == []


def test_two_nodes_that_cannot_reach_each_other_are_a_link(four_hosts, tmp_path):
    with four_hosts.cut("n2", ["n3"]):
        result = run(four_hosts, tmp_path, faulty("fabric", rounds="all")).expect(1)
    assert result.verdicts == ALL_PASS
    assert [(link["nodes"], link["kind"]) for link in result.report["links"]] == [(["n2", "n3"], "hang")]
    assert "the timeout of 12 s" in result.report["links"][0]["message"]


def test_a_failure_that_nccls_watchdog_reports_ends_the_trial(four_hosts, tmp_path):
    job = faulty("watched", "n2", "watchdog", scope="node", timeout="1h", retests=0)
    result = finish(begin(four_hosts, tmp_path, job, more=("--nodes", "n2")), tmp_path / "run").expect(3)
    assert "NCCL's watchdog gave up" in result.node("n2")["findings"][0]["message"]


def test_of_two_runs_that_start_together_one_runs_and_the_other_says_who_has_the_nodes(four_hosts, tmp_path):
    cluster = write_yaml(tmp_path / "cluster.yaml", resource_wait="3s")
    script = f"echo >> {tmp_path}/count; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo speed=1"
    runs = {}
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        runs[folder / "run"] = begin(four_hosts, folder, shell_job("waits", script), more=("--cluster", cluster))
    wait_until(lambda: any(process.poll() is not None for process in runs.values()))
    winner, loser = sorted(runs, key=lambda folder: runs[folder].poll() is not None)
    refused = finish(runs[loser], loser).expect(3)
    assert all(f"the run in {winner}" in refused.node(name)["findings"][0]["message"] for name in ALL_PASS)

    # An agent that is restarted in the middle of a trial finds its rank again.
    wait_until(lambda: (tmp_path / "count").exists() and len((tmp_path / "count").read_text()) == 4)
    [agent] = four_hosts.hosts["n2"].named("ray::Agent")
    agent.kill()
    (tmp_path / "go").touch()
    assert finish(runs[winner], winner).expect(0).verdicts == ALL_PASS
    assert len((tmp_path / "count").read_text()) == 4


def test_a_full_disk_on_a_node_is_named_and_resume_repeats_its_job(four_hosts, tmp_path):
    (tmp_path / "n2").symlink_to("/dev/full")
    job = shell_job("writes", f"cp /etc/passwd {tmp_path}/$(hostname) && echo speed=1")
    result = finish(begin(four_hosts, tmp_path, job, more=("--nodes", "n[1-2]")), tmp_path / "run").expect(3)
    [finding] = result.node("n2")["findings"]
    assert (finding["kind"], f"{tmp_path}/n2" in finding["message"]) == ("setup", True)
    (tmp_path / "n2").unlink()
    cli("resume", result.folder, "--address", four_hosts.address, host=four_hosts.head).expect(0)
    assert [event["trial"]["nodes"] for event in events(result.folder, "trial_started")] == [["n1"], ["n2"], ["n2"]]


def test_an_interrupt_leaves_a_partial_report_and_no_process(four_hosts, tmp_path):
    loader = {"strategy": "single", "seq_len": 8, "data": "loader", "loader_workers": 1, "duration": "10m"}
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[AFTER, {"name": "long", "workload": "train", "params": loader}])
    options = "--address", four_hosts.address, "--nodes", "n2", "--out", tmp_path / "run"
    process = start("run", suite, *options, host=four_hosts.head)
    # Two processes are the rank and its loader only once the first job is over. Before that, one may be an older run's.
    wait_until(lambda: events(tmp_path / "run", "trial_finished"))
    wait_until(lambda: len(four_hosts.hosts["n2"].named("ray::Worker")) == 2)
    assert cli("status", tmp_path / "run").expect(0).out.startswith("RUNNING: suite, job 2 of 2, long")
    driver_of(process).send_signal(signal.SIGINT)
    result = finish(process, tmp_path / "run").expect(130)
    assert "INCOMPLETE" in result.out
    assert result.report["complete"] is False
    assert result.node("n2")["jobs"] == {"after": "pass", "long": "not_run"}
    assert result.verdicts == {"n2": "inconclusive"}
    assert four_hosts.leftovers() == []


def test_a_killed_driver_is_resumed_on_a_restarted_cluster(four_hosts, tmp_path):
    counted = shell_job("counted", f"echo >> {tmp_path}/count; echo speed=1")
    process = begin(four_hosts, tmp_path, counted, waiting_job("waits", tmp_path))
    all_waiting(tmp_path)
    folder = tmp_path / "run"
    assert (
        "another driver" in cli("resume", folder, "--address", four_hosts.address, host=four_hosts.head).expect(2).err
    )
    driver_of(process).kill()
    finish(process)
    assert four_hosts.leftovers(SLEEPER) == []
    with (folder / "events.jsonl").open("a") as record:
        record.write('{"event":"rank_fini')
    assert "INCOMPLETE" in cli("report", folder).expect(3).out

    four_hosts.stop_ray()
    four_hosts.start_ray(["n1", "n2", "n3"])
    (tmp_path / "go").touch()
    process = start("resume", folder, "--address", four_hosts.address, host=four_hosts.head)
    assert any("for n4 to join" in line for line in process.stderr)
    four_hosts.start_ray(["n4"])
    result = finish(process, folder).expect(0)
    assert result.verdicts == ALL_PASS
    assert len((tmp_path / "count").read_text()) == 4
    assert four_hosts.leftovers(SLEEPER) == []


@pytest.mark.ends_nodes
def test_a_node_that_dies_and_one_that_is_cut_off_fail_and_their_partners_go_on(four_hosts, tmp_path):
    process = begin(four_hosts, tmp_path, waiting_job("pairs", tmp_path, scope="pair"), AFTER)
    all_waiting(tmp_path)
    with four_hosts.cut("n3", ["n1", "n2", "n4"]):
        four_hosts.stop_ray(["n4"])
        (tmp_path / "go").touch()
        result = finish(process, tmp_path / "run").expect(1)
    assert result.verdicts == ALL_PASS | {"n3": "fail", "n4": "fail"}
    assert [(f["kind"], f["job"]) for f in result.node("n3")["findings"]] == [("lost", "pairs")]
    assert sorted(event["node"] for event in events(result.folder, "node_lost")) == ["n3", "n4"]


@pytest.mark.ends_nodes
def test_a_node_that_ray_gives_up_before_the_driver_does_is_lost_and_has_no_set_up_error(four_hosts, tmp_path):
    # n1 holds the run up, while n4 fails once, so that its retest needs new ranks.
    wait = f"while [ $(hostname) = n1 -a ! -e {tmp_path}/go ]; do sleep 0.1; done"
    script = f"{wait}; [ $(hostname) != n4 ] && echo speed=1"
    process = begin(four_hosts, tmp_path, shell_job("waits", script), AFTER)
    wait_until(lambda: len(events(tmp_path / "run", "trial_finished")) == 3)
    # A raylet that is asked to end tells the head, so Ray knows of it before the driver misses a heartbeat.
    [raylet] = four_hosts.hosts["n4"].named("raylet/raylet")
    raylet.terminate()
    wait_until(lambda: not four_hosts.hosts["n4"].named("raylet"))
    (tmp_path / "go").touch()
    result = finish(process, tmp_path / "run").expect(1)
    assert result.verdicts == ALL_PASS | {"n4": "fail"}
    assert [event["node"] for event in events(result.folder, "node_lost")] == ["n4"]
    assert "setup" not in {event["result"]["status"] for event in events(result.folder, "rank_finished")}

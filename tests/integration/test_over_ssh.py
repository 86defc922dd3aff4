"""From a list of hosts to a verdict, on hosts that run only sshd."""

import contextlib
import json
import re
import resource
import signal
import subprocess
import sys

import yaml

from tests.support.commands import PROGRAM, Result, cli, events, finish, shell_job, wait_until, write_yaml
from tests.support.installs import needs_of_a_node, python_with, wheels_of

ONE_RANK = {"ranks_per_node": 1}


def waiting_suite(tmp_path):
    """Its second job runs until the file `go` is there."""
    waits = f"touch {tmp_path}/waits-$ORCHESTRATOR_NODE; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo speed=1"
    return write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("first", "echo speed=1"), shell_job("waits", waits)])


def wait_for_file(path, process):
    wait_until(lambda: path.exists() or process.poll() is not None)
    assert path.exists(), process.communicate()


def jobs_started(folder):
    return [event["trial"]["job"] for event in events(folder, "trial_started")]


def test_one_command_gives_the_verdicts_with_a_host_down_and_one_slow_and_retest_works_after_a_restart(
    ssh_hosts, tmp_path
):
    work = tmp_path / "work"
    work.mkdir()
    # Ranks that can see the token in a command line, or that have few open files, are too slow as well.
    (work / "speed.sh").write_text(
        "#!/bin/sh\n"
        'grep -qsFf "$RAY_AUTH_TOKEN_PATH" /proc/[0-9]*/cmdline && exit 1\n'
        f"[ $(ulimit -Sn) -ge {min(2**20, resource.getrlimit(resource.RLIMIT_NOFILE)[1])} ] || exit 1\n"
        '[ -e "$HOME/slow" ] && echo speed=50 || echo speed=100\n'
        'echo "$ORCHESTRATOR_NODE" > where.txt\n'
    )
    (work / "speed.sh").chmod(0o755)
    (ssh_hosts.home("n3") / "slow").touch()
    ring = {"name": "ring", "workload": "collective", "scope": "cluster", "params": {"sizes": ["1KiB"], "steps": 3}}
    jobs = [shell_job("speed", "./speed.sh", accept={"speed": {"min": 80}}, retests=1), ring]
    jobs[0]["params"]["artifacts"] = ["where.txt"]
    options = [write_yaml(tmp_path / "suite.yaml", jobs=jobs), "--working-dir", work, "--out", tmp_path / "run"]
    options += ["--cluster", write_yaml(tmp_path / "cluster.yaml", **ONE_RANK)]
    late_and_chatty = ['ForceCommand printf Welcome; sleep 3; eval "$SSH_ORIGINAL_COMMAND"']
    long_path = tmp_path / ("a-long-temporary-folder-" * 5)
    long_path.mkdir()
    with (
        ssh_hosts.switched_off("n4"),
        ssh_hosts.booted_with("n2", settings=late_and_chatty, env={"TMPDIR": long_path}),
        ssh_hosts.counting_strays() as strays,
    ):
        first = ssh_hosts.cli("run", *options, *ssh_hosts.over_ssh("root@n[1-4]")).expect(1)
        assert ssh_hosts.running() == []
        assert strays() == []
        assert {file.read_text() for file in first.folder.glob("artifacts/speed/n2/*/where.txt")} == {"n2\n"}
        subprocess.run(ssh_hosts.hosts["n1"].argv("bash", "-c", "echo >/dev/udp/192.0.2.1/9"), capture_output=True)
        assert strays() == ["192.0.2.1"]
    assert first.verdicts == {"n1": "pass", "n2": "pass", "n3": "fail", "n4": "inconclusive"}
    (absent,) = first.node("n4")["findings"]
    assert absent["kind"] == "absent"
    assert absent["message"].startswith("ssh: connect to host n4 port 22: ")
    assert [one["nodes"] for one in first.measured("ring")] == [["n1", "n2"]]

    (ssh_hosts.home("n3") / "slow").unlink()
    ssh_hosts.boot("n3")
    again = ssh_hosts.cli("retest", first.folder, "--out", tmp_path / "again").expect(0)
    assert again.verdicts == {"n3": "pass", "n4": "pass"}
    assert "whose head is n1" in again.err
    assert ssh_hosts.running() == []
    cli("signoff", first.folder, again.folder).expect(0)


def test_a_dropped_connection_blames_no_node_and_a_killed_launcher_leaves_only_another_ray(ssh_hosts, tmp_path):
    ssh_hosts.start_ray(["n1"])
    theirs = ssh_hosts.hosts["n1"].named("raylet/raylet", "gcs_server")
    hostfile = tmp_path / "hostfile"
    hostfile.write_text("n1 slots=8\n10.77.0.2 slots=8  # By its address.\n")
    options = "--hostfile", hostfile, "--ssh-config", ssh_hosts.config, "--out", tmp_path / "run"
    try:
        launcher = ssh_hosts.start("run", waiting_suite(tmp_path), *options)
        wait_for_file(tmp_path / "waits-10.77.0.2", launcher)
        wait_until(lambda: jobs_started(tmp_path / "run").count("waits") == 2)
        assert json.loads(cli("status", tmp_path / "run", "--format", "json").out)["state"] == "running"
        scratch = re.search(r"/tmp/orch-\w+", str(ssh_hosts.hosts["n2"].named("ray_node")[0].cmdline()))[0]

        (connection,) = ssh_hosts.laptop.named("-- 10.77.0.2")
        connection.kill()
        wait_until(lambda: not ssh_hosts.hosts["n2"].named("sshd: root"))
        assert not wait_until(lambda: not ssh_hosts.hosts["n2"].named("raylet/raylet"), 3, must=False)

        for process in ssh_hosts.laptop.named("orchestrator run"):
            process.kill()
        finish(launcher)
        wait_until(lambda: not any("/tmp/orch-" in line or host != "n1" for host, line in ssh_hosts.running()))
        wait_until(lambda: not ssh_hosts.hosts["n1"].named("sys.stdin.buffer", "ray::Worker", "ray::Agent", "sleep"))
        assert all(process.is_running() for process in theirs) and len(theirs) >= 2
        assert not (tmp_path / scratch).exists()
    finally:
        ssh_hosts.boot("n1")

    (tmp_path / "go").touch()
    resumed = Result(**vars(ssh_hosts.cli("resume", tmp_path / "run")) | {"folder": tmp_path / "run"}).expect(0)
    assert resumed.verdicts == {"10.77.0.2": "pass", "n1": "pass"}
    assert jobs_started(resumed.folder).count("first") == 2


def test_a_head_that_cannot_start_is_passed_over_and_one_that_dies_is_reported_with_its_log(ssh_hosts, tmp_path):
    # A setting that Ray's head cannot parse.
    with ssh_hosts.booted_with("n1", env={"RAY_gcs_storage": "nonsense"}):
        launcher = ssh_hosts.start(
            "run", waiting_suite(tmp_path), *ssh_hosts.over_ssh("n[1-3]"), "--out", tmp_path / "run"
        )
        wait_for_file(tmp_path / "waits-n3", launcher)
        for process in ssh_hosts.hosts["n2"].named("gcs/gcs_server"):
            process.kill()
        ended = finish(launcher, tmp_path / "run").expect(3)
        assert ssh_hosts.running() == []
    assert re.search(r"Ray's head did not start on n1\. Its log ends:\n(    .*\n)*    .*nonsense", ended.err)
    assert "error: Ray's head has died on n2: Ray's gcs_server ended with status -9. No node is blamed" in ended.err
    assert ended.verdicts == dict.fromkeys(("n1", "n2", "n3"), "inconclusive")
    assert "Ray did not start" in ended.node("n1")["findings"][0]["message"]


def test_ctrl_c_leaves_a_partial_report_and_no_process(ssh_hosts, tmp_path):
    program = ["env", "--default-signal=INT", *PROGRAM]
    options = *ssh_hosts.over_ssh("n1"), "--out", tmp_path / "run"
    launcher = ssh_hosts.start("run", waiting_suite(tmp_path), *options, program=program)
    wait_for_file(tmp_path / "waits-n1", launcher)
    (own,) = (process for process in ssh_hosts.laptop.named("orchestrator run") if process.name() != "nsenter")
    own.send_signal(signal.SIGINT)
    stopped = finish(launcher, tmp_path / "run").expect(130)
    assert ssh_hosts.running() == []
    assert stopped.node("n1")["jobs"] == {"first": "pass", "waits": "not_run"}
    assert f"finish with: orchestrator resume {tmp_path}/run" in stopped.err


def status_of(ssh_hosts, folder):
    return json.loads(ssh_hosts.cli("status", folder, "--format", "json").expect(0).out)["state"]


def test_a_detached_run_needs_no_laptop_is_resumed_after_a_reboot_and_is_fetched(ssh_hosts, tmp_path):
    folder = tmp_path / "my run"
    options = *ssh_hosts.over_ssh("n[1-2]"), "--detach", "--out", folder
    left = ssh_hosts.cli("run", waiting_suite(tmp_path), *options).expect(0)
    assert f"orchestrator status '{folder}' --watch" in left.out
    assert not [line for host, line in ssh_hosts.running() if host == "laptop"]
    wait_until((tmp_path / "waits-n2").exists)
    assert status_of(ssh_hosts, folder) == "running"
    assert "still running" in ssh_hosts.cli("resume", folder).expect(2).err

    for name in ("n1", "n2"):
        ssh_hosts.boot(name)
    assert status_of(ssh_hosts, folder) == "interrupted"
    ssh_hosts.cli("resume", folder, "--detach").expect(0)
    assert "was stopped" in ssh_hosts.cli("fetch", folder, "--stop").expect(130).err
    assert ssh_hosts.left_running() == []

    ssh_hosts.cli("resume", folder, "--detach").expect(0)
    with ssh_hosts.cut("laptop", ["n1", "n2"]):
        (tmp_path / "go").touch()
        assert ssh_hosts.left_running() == []
    assert "copied so far" in cli("report", folder).expect(3).err
    assert status_of(ssh_hosts, folder) == "complete"
    fetched = Result(**vars(ssh_hosts.cli("fetch", folder)) | {"folder": folder}).expect(0)
    assert fetched.verdicts == {"n1": "pass", "n2": "pass"}
    assert jobs_started(folder).count("first") == 2
    assert not (folder / "detached.json").exists()
    assert [list((ssh_hosts.home(name) / "orchestrator-runs").iterdir()) for name in ("n1", "n2")] == [[], []]


def test_one_table_says_what_hosts_lack_and_install_mends_it_and_keeps_torch(ssh_hosts, tmp_path):
    lacking = python_with([need for need in needs_of_a_node() if "numpy" not in need], tmp_path / "lacking")
    before = sorted(lacking.parents[1].rglob("*.dist-info"))
    index = {"UV_NO_INDEX": 1, "UV_OFFLINE": 1, "UV_FIND_LINKS": wheels_of(["numpy"], tmp_path / "wheels")}
    old = tmp_path / "old" / "python3"
    old.parent.mkdir()
    old.write_text(f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = 3, 6; $2"\n')
    old.chmod(0o755)
    own = ssh_hosts.home("n2") / ".cache" / "orchestrator"
    with ssh_hosts.booted_with("n2", python=lacking, env=index), ssh_hosts.booted_with("n3", python=old):
        refused = ssh_hosts.cli("run", "smoke", *ssh_hosts.over_ssh("n[2-3]"), "--out", tmp_path / "run").expect(2)
        assert re.search(r"^n2 +3\.\S+ +2\.\S+ +2\.\S+ +lacks numpy\. Add --install", refused.err, re.M)
        assert re.search(r"^n3 +python3 cannot be used: it is Python", refused.err, re.M)
        assert not own.exists() and not (tmp_path / "run").exists()

        found = ssh_hosts.cli("discover", *ssh_hosts.over_ssh("n[1-2]"), "--install").expect(0)
        assert "installing what n2 lacks" in found.err
        assert "No node differs" in found.out
        assert yaml.safe_load(found.out)["nodes"] == "n[1-2]"
    installed = {path.name.partition("-")[0] for path in own.glob("n2-*/lib/*/site-packages/*.dist-info")}
    assert installed == {"numpy"}
    assert sorted(lacking.parents[1].rglob("*.dist-info")) == before
    subprocess.run(["rm", "-r", own], check=True)


def test_a_host_key_that_is_unknown_or_has_changed_is_refused_in_sshs_words(ssh_hosts, tmp_path):
    known = tmp_path / "known_hosts"
    known.write_text(f"n1 {(ssh_hosts.folder / 'user_key.pub').read_text()}")
    config = ssh_hosts.write_config("strict", f"UserKnownHostsFile {known}")
    before = known.read_text()
    refused = ssh_hosts.cli("run", "smoke", "--hosts", "n[1-2]", "--ssh-config", config, cwd=tmp_path).expect(2)
    assert "Host key for n1 has changed" in refused.err
    assert re.search(r"^n2 +ssh: Host key verification failed", refused.err, re.M)
    assert known.read_text() == before


def test_behind_a_strict_jump_host_rays_network_is_the_one_that_the_hosts_share(ssh_hosts, tmp_path):
    """The hosts cannot reach each other at the addresses at which ssh reaches them, and `twin` is a second name."""
    config = ssh_hosts.write_config("jump", "Host twin\nHostName n2\nHost n1 n2 twin\nProxyJump n4")
    with contextlib.ExitStack() as stack:
        stack.enter_context(ssh_hosts.booted_with("n4", settings=["MaxStartups 1"]))
        stack.enter_context(ssh_hosts.cut("laptop", ["n1", "n2"]))
        stack.enter_context(ssh_hosts.cut("n1", ["n2"]))
        peer = ssh_hosts.hosts["n2"].init.pid
        wire = ["ip", "link", "add", "back", "type", "veth", "peer", "name", "back", "netns", str(peer)]
        subprocess.run(["nsenter", "-t", str(ssh_hosts.hosts["n1"].init.pid), "-n", *wire], check=True)
        stack.callback(ssh_hosts.hosts["n1"].shell, "ip link del back")
        for number in (1, 2):
            ssh_hosts.hosts[f"n{number}"].shell(f"ip addr add 10.88.0.{number}/24 dev back; ip link set back up")
        suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("job", "echo speed=1")])
        options = "--hosts", "n1,twin,n2", "--ssh-config", config, "--out", tmp_path / "run"
        result = ssh_hosts.cli("run", suite, *options).expect(3)
    assert result.verdicts == {"n1": "pass", "n2": "pass", "twin": "inconclusive"}
    assert result.node("twin")["findings"][0]["message"] == "is the same machine as n2"
    assert [result.node(name)["inventory"]["interface"] for name in ("n1", "n2")] == ["back", "back"]


def test_where_only_this_machine_can_join_its_head_nothing_is_run(ssh_hosts, tmp_path):
    here, other = ssh_hosts.hosts["n1"], ssh_hosts.addresses["n2"]
    firewall = "nft add table ip only; nft 'add chain ip only in { type filter hook input priority 0; }'"
    firewall += "; nft add rule ip only in tcp dport 22 accept; nft add rule ip only in tcp sport 22 accept"
    for name, peer in (("n1", other), ("n2", here.address)):
        ssh_hosts.hosts[name].shell(f"{firewall}; nft add rule ip only in ip saddr {peer} drop")
    try:
        refused = cli("run", "smoke", *ssh_hosts.over_ssh("n[1-2]"), "--out", tmp_path / "run", host=here).expect(2)
    finally:
        for name in ("n1", "n2"):
            ssh_hosts.hosts[name].shell("nft delete table ip only")
    assert "only this machine of n[1-2] can be used, so nothing is run. n2: cannot reach n1, Ray's head" in refused.err
    assert ssh_hosts.running() == [] and not (tmp_path / "run").exists()


def test_a_host_that_is_left_out_is_not_logged_in_to_and_the_last_node_does_not_pass_without_a_partner(
    ssh_hosts, tmp_path
):
    suite = write_yaml(
        tmp_path / "suite.yaml",
        jobs=[shell_job("own", "echo speed=1"), shell_job("pair", "echo speed=1", scope="pair")],
    )
    log = ssh_hosts.folder / "sshd-n2.log"
    before = log.read_text()
    result = ssh_hosts.cli(
        "run", suite, *ssh_hosts.over_ssh("n[1-2]"), "--exclude", "n2", "--out", tmp_path / "run"
    ).expect(3)
    assert "it needs a partner" in result.node("n1")["findings"][0]["message"]
    assert "--exclude names" not in result.err
    assert log.read_text() == before

"""Verdicts from real processes on four hosts. None depends on this machine's speed; test_real_speeds has those."""

import json
import re
import shlex
import subprocess

import pytest

from tests.support.commands import ROOT, cli, finish, shell_job, start, wait_until, write_yaml
from tests.support.heads import needs_tokens

ALL_PASS = dict.fromkeys(("n1", "n2", "n3", "n4"), "pass")
RENDEZVOUS = "import torch.distributed as d; d.init_process_group('gloo'); print(f'speed={d.get_world_size()}')"
# At 400 the link is at times no longer the bottleneck on two shared cores, and half of it goes unseen.
MBIT = 100
FABRIC = {
    "name": "fabric",
    "workload": "collective",
    "scope": "pair",
    "params": {"sizes": ["2MiB"], "warmup_steps": 1, "steps": 3},
}
GEMM = {"name": "gemm", "workload": "matmul", "params": {"size": 256, "duration": "0.6s"}}


def run(hosts, folder, *jobs, options=()):
    suite = write_yaml(folder / "suite.yaml", jobs=list(jobs))
    return cli("run", suite, "--address", hosts.address, "--out", folder / "run", *options, host=hosts.head)


def test_without_a_fault_every_scope_passes(four_hosts, tmp_path):
    tiny = {"model": "gpt-tiny", "seq_len": 16, "global_batch_size": 8, "warmup_steps": 1, "steps": 2}
    with four_hosts.shaped(MBIT):
        result = run(
            four_hosts,
            tmp_path,
            GEMM,
            FABRIC,
            shell_job("own", f'python -c "{RENDEZVOUS}"', scope="cluster", accept={"speed": {"min": 4}}),
            FABRIC | {"name": "rails", "scope": "rail", "rounds": "all"},
            {
                "name": "hsdp",
                "workload": "train",
                "scope": "cluster",
                "params": tiny | {"strategy": "hsdp", "shard_size": 2},
            },
        ).expect(0)
    assert result.verdicts == ALL_PASS
    assert "rails: tried 6 of 6 links" in result.in_full
    assert [(one["nodes"], one["ranks"]) for one in result.measured("hsdp")] == [(list(ALL_PASS), 4)]
    # Each host's name resolves to 127.0.1.1, which gloo would have used.
    assert result.node("n2")["inventory"]["settings"]["GLOO_SOCKET_IFNAME"] == "eth0"
    # The link carries 0.0125 GB/s each way, and the formula must not make more of it.
    assert all(one["metrics"]["busbw_gb_per_sec"] < 0.0138 for one in result.measured("fabric"))


def against_the_line_rate(hosts, folder, sold_mbit, mbit, share, size):
    job = FABRIC | {"rounds": 1, "retests": 1, "accept": {"busbw_gb_per_sec": {"of_peak": share}}}
    job["params"] = job["params"] | {"sizes": [size], "steps": 2}
    folder = folder / str(mbit)
    folder.mkdir()
    with hosts.shaped(mbit):
        return run(
            hosts, folder, job, options=("--cluster", write_yaml(folder / "c.yaml", network_gbps=sold_mbit / 1000))
        )


def test_links_at_a_quarter_of_what_was_sold_fail_and_point_at_the_set_up(four_hosts, tmp_path):
    """The rate is so low that the links stay the bottleneck on a busy machine, and the floor lies far from both."""
    slow = against_the_line_rate(four_hosts, tmp_path, 16, 4, "45%", "256KiB").expect(1)
    assert set(slow.verdicts.values()) == {"fail"}
    (finding,) = slow.node("n1")["findings"]
    assert finding["value"] < 4e-3 / 8 * 1.2 < finding["limit"] == pytest.approx(0.45 * 16e-3 / 8)
    assert "Suspect the set-up" in slow.out
    assert cli("report", slow.folder, "--format", "failed-nodes").out == ""


def test_a_broken_rule_fails_its_node_alone_and_a_repair_is_seen(four_hosts, tmp_path):
    script = f'[ "$(hostname)" = n3 ] && [ ! -e {tmp_path}/repaired ] && echo speed=50 || echo speed=200'
    jobs = (
        shell_job("floor", script, accept={"speed": {"min": 100}}),
        shell_job("alike", script, accept={"speed": {"peers": "10%"}}),
    )
    cluster = write_yaml(tmp_path / "cluster.yaml", nodes="n[1-5]")
    first = run(four_hosts, tmp_path, *jobs, options=("--cluster", cluster)).expect(1)
    assert first.verdicts == ALL_PASS | {"n3": "fail", "n5": "inconclusive"}
    assert [(f["job"], f["value"], f["limit"]) for f in first.node("n3")["findings"]] == [
        ("floor", 50, 100),
        ("alike", 50, 180),
    ]
    assert first.node("n5")["findings"][0]["kind"] == "absent"
    assert [one["purpose"] for one in first.measured("alike")].count("reference") >= 3
    assert cli("report", first.folder, "--format", "failed-nodes").out == "n3\n"

    command = re.search(r"```sh\n(.*?)\n```", cli("report", first.folder, "--node", "n3").out, re.S)[1]
    repeated = cli("-c", command, program=["sh"], host=four_hosts.hosts["n3"])
    assert repeated.status == 1
    assert "n3: speed 50 (min 100): FAIL" in repeated.out

    (tmp_path / "repaired").touch()
    assert f"orchestrator retest {first.folder}\n" in first.out
    assert "FAIL n3: speed is 50 in the floor test; the limit is 100" in first.err
    second = cli("retest", first.folder, "--nodes", "n3", "--out", tmp_path / "again", host=four_hosts.head).expect(0)
    assert second.verdicts == {"n3": "pass"}
    assert second.report["left_out"].keys() == {"n1", "n2", "n4"}
    assert re.search(r"n3 +better +verdict +fail +pass", cli("compare", first.folder, second.folder).expect(0).out)
    assert "REGRESSION: 1 worse" in cli("compare", second.folder, first.folder).expect(1).out


def test_a_pages_command_repeats_a_finding_across_two_nodes(four_hosts):
    page = cli("report", ROOT / "tests" / "fixtures" / "format-1", "--node", "n3").out
    command = re.findall(r"```sh\n(.*?)\n```", page, re.S)[1]
    nodes = json.loads(shlex.split(command)[-1])["nodes"]
    with four_hosts.shaped(MBIT):
        hosts = [four_hosts.hosts[name] for name in nodes]
        ranks = [
            start("-c", command, program=["sh"], host=host, env={"NODE_RANK": str(n)}) for n, host in enumerate(hosts)
        ]
        first, _ = map(finish, ranks)
    assert first.status == 1
    assert re.search(r"busbw_gb_per_sec [\d.]+ GB/s \(min 0.037\d*\): FAIL", first.out)


def slow_in(pattern, **more):
    """A pair job that prints half the speed where the pair, in either order, matches a shell pattern."""
    script = f'case "$ORCHESTRATOR_NODES" in {pattern}) echo speed=50;; *) echo speed=100;; esac'
    return shell_job("fabric", script, scope="pair", accept={"speed": {"peers": "25%"}}, **more)


def test_a_fault_that_follows_a_node_to_new_partners_fails_it_alone(four_hosts, tmp_path):
    result = run(four_hosts, tmp_path, slow_in("*n2*")).expect(1)
    assert result.verdicts == ALL_PASS | {"n2": "fail"}
    assert result.report["links"] == []


def test_a_fault_that_stays_with_one_pair_is_a_link(four_hosts, tmp_path):
    result = run(four_hosts, tmp_path, slow_in("n2,n4|n4,n2", rounds="all")).expect(1)
    assert result.verdicts == ALL_PASS
    assert [link["nodes"] for link in result.report["links"]] == [["n2", "n4"]]


def test_groups_run_as_process_groups_of_their_own_and_a_slow_ones_culprit_fails_alone(four_hosts, tmp_path):
    cluster = write_yaml(tmp_path / "cluster.yaml", racks={"odd": ["n1", "n3"], "even": ["n2", "n4"]})
    racks = FABRIC | {"name": "racks", "scope": "group", "params": {"sizes": ["1KiB"], "steps": 2}}
    script = 'case "$ORCHESTRATOR_NODES" in *n2*) echo speed=50;; *) echo speed=100;; esac'
    threes = shell_job("threes", script, scope="group", group=3, accept={"speed": {"min": 75}})
    result = run(four_hosts, tmp_path, racks, threes, options=("--cluster", cluster)).expect(1)
    assert sorted((one["nodes"], one["ranks"]) for one in result.measured("racks")) == [
        (["n1", "n3"], 2),
        (["n2", "n4"], 2),
    ]
    assert len(result.measured("threes")[0]["nodes"]) == 3
    assert result.verdicts == ALL_PASS | {"n2": "fail"}


def test_a_node_that_someone_else_holds_is_left_alone_and_is_no_partner(four_hosts, tmp_path):
    jobs = shell_job("job", "echo speed=1"), shell_job("pairs", "echo speed=1", scope="pair", rounds=1)
    earlier = run(four_hosts, tmp_path, *jobs).expect(0).folder.rename(tmp_path / "earlier")
    tenant = f"""
import ray, sys
from ray.util.placement_group import placement_group
ray.init({four_hosts.address!r})
held = placement_group([{{"CPU": 1, "node:{four_hosts.addresses["n2"]}": 0.01}}])
held.wait(60)
print("holding", flush=True)
sys.stdin.read()
"""
    head = four_hosts.head
    with subprocess.Popen(
        head.argv("python", "-c", tenant), env=head.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"holding\n"
        cluster = write_yaml(tmp_path / "cluster.yaml", resource_wait="3s", nodes=["n1", "n2"])
        result = run(four_hosts, tmp_path, shell_job("job", "echo speed=1"), options=("--cluster", cluster)).expect(3)
        again = cli("retest", earlier, "--nodes", "n1", "--out", tmp_path / "again", host=head).expect(0)
        assert other.poll() is None
    assert (again.verdicts, again.report["partners"]) == ({"n1": "pass"}, ["n3", "n4"])
    assert "partners: n[3-4]" in again.err and [one["nodes"] for one in again.measured("job")] == [["n1"]]
    assert result.verdicts == {"n1": "pass", "n2": "inconclusive"}
    assert "someone else held its CPUs" in result.node("n2")["findings"][0]["message"]


def test_submit_ships_the_code_and_brings_the_run_back(four_hosts, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "speed.sh").write_text('[ "$ORCHESTRATOR_NODE" = n2 ] && echo speed=1 || echo speed=9')
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("mine", "sh speed.sh", accept={"speed": {"min": 5}})])
    options = "--address", four_hosts.dashboard, "--working-dir", tmp_path / "code", "--exclude", "n[3-4]"
    result = cli("submit", suite, *options, "--out", tmp_path / "run", host=four_hosts.laptop).expect(1)
    assert result.verdicts == {"n1": "pass", "n2": "fail"}
    assert result.out.startswith("FAIL")
    assert "mine: retesting n2" in result.err
    assert (result.folder / "report.html").exists()
    (tmp_path / "code" / "speed.sh").write_text("echo speed=9")
    again = cli("retest", result.folder, "--out", tmp_path / "again", host=four_hosts.laptop)
    assert again.expect(0).verdicts == {"n2": "pass"}


@needs_tokens
def test_submit_with_a_wrong_token_is_told(four_hosts, tmp_path):
    options = "--address", four_hosts.dashboard, "--out", tmp_path / "no"
    assert (
        "token" in cli("submit", "smoke", *options, host=four_hosts.laptop, env={"RAY_AUTH_TOKEN": "x"}).expect(2).err
    )


def test_the_hosts_have_only_what_the_manual_lists(four_hosts):
    """So every test here also shows that a head and a node need no more."""
    for module in ("orchestrator", "psutil", "tabulate", "matplotlib", "rich"):
        tried = subprocess.run([four_hosts.python, "-c", f"import {module}"], cwd="/", capture_output=True, text=True)
        assert "ModuleNotFoundError" in tried.stderr


def test_a_submitted_job_outlives_the_connection(four_hosts, tmp_path):
    script = f"touch {tmp_path}/started; while [ ! -e {tmp_path}/go ]; do sleep 0.1; done; echo speed=1"
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[shell_job("slow", script)])
    options = "--address", four_hosts.dashboard, "--nodes", "n2", "--out", tmp_path / "run"
    submitting = start("submit", suite, *options, host=four_hosts.laptop)
    wait_until((tmp_path / "started").exists)
    four_hosts.switch.shell("ip link set laptop down")
    (tmp_path / "go").touch()
    four_hosts.laptop.shell("ip addr flush dev eth0")
    dropped = finish(submitting)
    four_hosts.switch.shell("ip link set laptop up")
    four_hosts.laptop.shell(f"ip addr add {four_hosts.laptop.address}/24 dev eth0")
    command = re.search(r"Get its results with: orchestrator (.*)", dropped.expect(3).err)[1]
    assert cli(*shlex.split(command), host=four_hosts.laptop, cwd=ROOT).expect(0).verdicts == {"n2": "pass"}

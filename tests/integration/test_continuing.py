"""`resume` and `retest` do the same work on the same machines, from wherever they are started."""

import json
import shutil

import pytest

from tests.support.commands import ROOT, cli, events, shell_job, write_yaml
from tests.support.heads import needs_tokens


def unfinished(run, copy):
    """A copy of a run as it was when its nodes had been found."""
    lines = (run / "events.jsonl").read_text().splitlines(keepends=True)
    first_trial = next(n for n, line in enumerate(lines) if json.loads(line)["event"] == "trial_started")
    copy.mkdir()
    (copy / "events.jsonl").write_text("".join(lines[:first_trial]))
    return copy


def addresses(run):
    return {node["name"]: node["address"] for node in events(run, "fleet_found")[-1]["nodes"]}


@pytest.fixture
def ubuntus(started_hosts):
    """The four hosts under one name, each with a board of its own. Their Ray is left stopped."""
    hosts = started_hosts
    hosts.stop_ray()
    for name in hosts.names:
        board = f"mkdir -p /sys/class/dmi/id; echo board-{name} > /sys/class/dmi/id/product_uuid"
        hosts.hosts[name].shell(f"hostname ubuntu; mount -t tmpfs none /sys/class; {board}")
    yield hosts
    hosts.stop_ray()
    for name in hosts.names:
        hosts.hosts[name].shell(f"hostname {name}; umount /sys/class")


@pytest.mark.ends_nodes
def test_of_four_hosts_called_ubuntu_none_is_tested_in_anothers_name(ubuntus, tmp_path):
    hosts, at = ubuntus, ubuntus.addresses
    hosts.start_ray()
    script = "grep -q n2 /sys/class/dmi/id/product_uuid && echo speed=1 || echo speed=9"
    jobs = [
        shell_job("job", script, accept={"speed": {"min": 5}}, retests=1),
        shell_job("pairs", "echo speed=1", scope="pair", rounds=1),
    ]
    options = "--cluster", write_yaml(tmp_path / "cluster.yaml", resource_wait="1s"), "--address", hosts.address
    suite = write_yaml(tmp_path / "suite.yaml", jobs=jobs)
    first = cli("run", suite, *options, "--out", tmp_path / "run", host=hosts.head).expect(1)
    assert first.verdicts == {"ubuntu-1": "pass", "ubuntu-2": "fail", "ubuntu-3": "pass", "ubuntu-4": "pass"}
    assert first.node("ubuntu-2")["inventory"]["machine_ids"] == ["product_uuid:board-n2"]

    # The slow one is switched off, and the fourth comes up at its address.
    hosts.stop_ray()
    hosts.hosts["n2"].shell("echo board-n4 > /sys/class/dmi/id/product_uuid")
    hosts.start_ray(["n1", "n2", "n3"])
    present = {"ubuntu-1": at["n1"], "ubuntu-3": at["n3"], "ubuntu-4": at["n2"]}
    earlier = first.folder
    for name in ("retest", "retest-of-that"):
        again = cli("retest", earlier, "--out", (earlier := tmp_path / name), host=hosts.head).expect(3)
        assert [finding["kind"] for finding in again.node("ubuntu-2")["findings"]] == ["absent"]
        assert addresses(again.folder) and addresses(again.folder).items() <= present.items()
    cli("resume", unfinished(first.folder, tmp_path / "resumed"), host=hosts.head).expect(3)
    assert addresses(tmp_path / "resumed") == present


@needs_tokens
def test_from_another_folder_the_jobs_find_their_files_or_nothing_runs(tmp_path):
    home = shutil.copytree(ROOT / "tests" / "integration" / "shipped", tmp_path / "home")
    (home / "speed.sh").write_text("echo speed=1")
    jobs = [shell_job("script", "sh speed.sh"), {"name": "mine", "workload": "faults:Faulty"}]
    write_yaml(home / "suite.yaml", jobs=jobs)
    write_yaml(home / "cluster.yaml", ranks_per_node=1)
    first = cli("run", "suite.yaml", "--cluster", "cluster.yaml", "--out", tmp_path / "run", cwd=home).expect(0)
    retest = "retest", first.folder, "--nodes", *first.verdicts
    assert cli(*retest, "--out", tmp_path / "again", cwd=tmp_path).expect(0).verdicts == first.verdicts
    home.rename(tmp_path / "moved")
    for command in (retest, ("resume", unfinished(first.folder, tmp_path / "resumed"))):
        assert "--working-dir" in cli(*command, cwd=tmp_path).expect(2).err
    assert not (tmp_path / "results").exists()

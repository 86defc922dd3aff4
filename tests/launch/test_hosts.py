"""The launcher's choices, and its keeper under a local shell. tests/integration has it over SSH and under Slurm."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from orchestrator.launch.hosts import addresses, install, overview, slurm, software
from orchestrator.launch.hosts.channel import stop_all
from orchestrator.launch.hosts.logins import Logins, Setback
from orchestrator.launch.hosts.mirror import Mirror, answer_to, upload
from orchestrator.launch.hosts.ssh import Ssh
from orchestrator.launch.on_host import lifeline, pieces
from orchestrator.launch.on_host.inventory import Interface, Inventory
from orchestrator.launch.on_host.keeper import Keeper
from orchestrator.launch.private_ray import amd_devices
from orchestrator.model.way_in import WayIn
from tests.support.commands import wait_until

READY = {"ray": "2.61.0", "aiohttp": "3.9", "pydantic": "2.9.2", "torch": "2.7.1+cu126", "numpy": "1.26"}


def host(python="3.12.3", interfaces=(), login=None, has_nvidia=False, **packages):
    installed = {name: version for name, version in (READY | packages).items() if version}
    return Inventory("gpu", "id", python, installed, has_nvidia, list(interfaces), login)


@pytest.mark.parametrize(
    ("odd", "reason", "to_install"),
    [
        (host(python="3.12.9", torch="2.7.0a0+7c8ec84"), None, []),
        (host(ray="2.60.0"), "has Ray 2.60.0, where most hosts have 2.61.0", ["ray[default]==2.61.0"]),
        (host(ray="2.49.0"), "has ray 2.49.0, and 2.52 or later is needed", ["ray[default]==2.61.0"]),
        (host(aiohttp=None), "has ray without its extra, ray[default]", ["ray[default]==2.61.0"]),
        (
            host(pydantic="1.10", torch=None),
            "has pydantic 1.10, and 2.9 or later is needed; lacks torch",
            ["pydantic>=2.9", "torch==2.7.1"],
        ),
        (host(has_nvidia=True), "lacks nvidia-ml-py", ["nvidia-ml-py>=12.550"]),
        (
            host(python="3.10.12"),
            "has Python 3.10, where most hosts have 3.12",
            ["ray[default]==2.61.0", "pydantic>=2.9", "torch==2.7.1", "numpy>=1.26", "nvidia-ml-py>=12.550"],
        ),
    ],
)
def test_a_host_is_held_to_what_most_have_and_keeps_its_torch(odd, reason, to_install):
    standard = software.standard_of([odd, host(), host()])
    setback = software.setback_of(odd, standard)
    assert (setback and setback.reason, software.requirements(odd, standard)) == (reason, to_install)


def test_a_ray_without_tokens_is_refused_even_where_every_host_has_it():
    old = host(ray="2.51.1")
    setback = software.setback_of(old, software.standard_of([old, old, old]))
    assert setback.reason == "has ray 2.51.1, and 2.52 or later is needed"


def test_the_python_that_has_torch_is_kept_although_most_hosts_have_another():
    bare = host(python="3.10.12", ray=None, torch=None)
    assert software.standard_of([bare, bare, host(ray=None)]).python == "3.12"


PUBLIC, SLOW = Interface("eth0", "8.8.4.4", 100_000, False), Interface("eno1", "10.0.0.1", 1000, False)
FAST, RAIL = Interface("bond0", "10.1.0.1", 100_000, False), Interface("ib0", "10.2.0.1", 400_000, True)


@pytest.mark.parametrize(
    ("interfaces", "login", "best_first"),
    [
        ([PUBLIC, SLOW], PUBLIC, [SLOW, PUBLIC]),
        ([SLOW, FAST], SLOW, [FAST, SLOW]),
        ([RAIL, FAST, SLOW], SLOW, [SLOW, FAST, RAIL]),
        ([RAIL, SLOW], None, [SLOW, RAIL]),
        ([SLOW._replace(name="docker0"), Interface("usb0", "169.254.0.2", 0, False), FAST], None, [FAST]),
        ([], SLOW, [SLOW]),
    ],
)
def test_ray_takes_a_private_network_that_is_not_under_test_or_else_the_fastest(interfaces, login, best_first):
    head = host(interfaces=interfaces, login=login and login.address)
    assert addresses.candidates(head, []) == [interface.address for interface in best_first]


def test_an_address_that_another_host_has_too_is_not_tried():
    assert addresses.candidates(host(interfaces=[SLOW, FAST]), [host(interfaces=[FAST])]) == [SLOW.address]


def test_a_hundred_hosts_that_are_down_alike_are_one_row():
    down = {f"gpu{n}": Setback(f"ssh: connect to host gpu{n} port 22: timed out", "Check it.") for n in range(2, 102)}
    _, _, first, *wrapped, last = overview.lines({"gpu1": host()}, down)
    assert len(wrapped) <= 1
    assert first.split()[:4] == ["gpu[2-101]", "e.g.", "ssh:", "connect"]
    assert last.split() == ["gpu1", "3.12.3", "2.61.0", "2.7.1+cu126", "ready"]


def test_ssh_keeps_the_users_timeout_and_says_nothing_of_host_keys(tmp_path):
    def options(config):
        (tmp_path / "config").write_text(config)
        return " ".join(Ssh(WayIn(kind="ssh", hosts={"a": "me@a"}, ssh_config=str(tmp_path / "config"))).argv("a", ""))

    assert "ConnectTimeout=10" in options("")
    assert "ConnectTimeout" not in options("ConnectTimeout 45")
    assert "hostkey" not in options("").lower() and "knownhosts" not in options("").lower()


class LocalShell:
    """The host `hangs` logs in, and then never starts Python. Those called `late` take two seconds."""

    name = "sh"
    first_answer_seconds, straggler_seconds = 600, 0

    def __init__(self):
        self.way_in = WayIn(kind="ssh", python=sys.executable)

    def argv(self, host, script):
        script = f"sleep 2; {script}" if host.startswith("late") else script
        return ["sh", "-c", script.replace('exec "$base"', "exec sleep 600 #") if host == "hangs" else script]

    def is_throttled(self, words):
        return False

    def remedy(self, words):
        return "Look at it."


@pytest.fixture
def logins():
    opened = Logins(LocalShell())
    yield opened
    stop_all(list(opened.channels.values()))


def test_a_host_that_hangs_after_its_login_is_given_up_once_another_has_answered(logins):
    logins.open(["hangs", "fine"])
    assert list(logins.inventories) == ["fine"]
    assert logins.setbacks["hangs"].reason.startswith("sh: no answer in ")


def test_a_folder_arrives_whole_and_is_then_kept_in_step(logins, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "head"))
    here = tmp_path / "here"
    here.mkdir()
    files = {"events.jsonl": os.urandom(2 * pieces.BATCH_BYTES + 1), "empty": b"", "a 'name'\n": b"text"}
    for name, content in files.items():
        (here / name).write_bytes(content)
    logins.open(["head"])
    head = logins.channels["head"]
    there = tmp_path / answer_to(head.ask(Keeper.keep_run_as, "run"))
    upload(head, "run", here, files)
    assert {path.name: path.read_bytes() for path in there.iterdir()} == files

    more = os.urandom(2 * pieces.BATCH_BYTES)
    with (there / "events.jsonl").open("ab") as record:
        record.write(more)
    (there / "logs").mkdir()
    (there / "logs" / "new").write_text("said")
    assert Mirror(head, here).catch_up() is False
    assert (here / "events.jsonl").read_bytes() == files["events.jsonl"] + more
    assert (here / "logs" / "new").read_text() == "said"


@pytest.mark.parametrize("name", ["../outside", "/tmp/outside"])
def test_a_head_cannot_write_outside_the_run_folder(tmp_path, name):
    with pytest.raises(ValueError, match="outside the folder"):
        pieces.write(tmp_path / "run", pieces.Piece(name, 0, 0, "", False))


def test_one_quick_host_does_not_cut_the_wait_for_all_the_others(logins):
    logins.open(["quick", "late1", "late2", "late3"])
    assert len(logins.inventories) >= 2


def test_a_head_keeps_no_file_open_for_the_hosts_that_only_tried_an_address():
    anchor = lifeline.Anchor()
    with lifeline.connect("127.0.0.1", anchor.port, anchor.greeting):
        before = psutil.Process().num_fds()
        for _ in range(50):
            assert lifeline.try_each(["127.0.0.1"], anchor.port, anchor.greeting) == ({"127.0.0.1": "127.0.0.1"}, {})
        wait_until(lambda: psutil.Process().num_fds() <= before, 60)
    anchor.stop_listening()


def test_an_install_ends_when_its_launcher_has_gone(tmp_path):
    (tmp_path / "uv").write_text(
        f"#!/bin/sh\necho $$ >{tmp_path}/pid.new; mv {tmp_path}/pid.new {tmp_path}/pid; exec sleep 600\n"
    )
    (tmp_path / "uv").chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "base": sys.executable, "own": f"{tmp_path}/own"}
    with subprocess.Popen(
        ["sh", "-s", "3.12", "torch"], stdin=subprocess.PIPE, env=env, start_new_session=True
    ) as host:
        host.stdin.write(Path(install.__file__).with_suffix(".sh").read_bytes())
        host.stdin.flush()
        wait_until((tmp_path / "pid").exists)
        uv = psutil.Process(int((tmp_path / "pid").read_text()))
    wait_until(lambda: not uv.is_running() or uv.status() == psutil.STATUS_ZOMBIE, 60)


def test_amds_gpus_from_slurm_are_named_as_ray_accepts_them(monkeypatch):
    from ray._private.accelerators import AMDGPUAcceleratorManager

    from_slurm = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), "2,3")
    for name, value in (from_slurm | amd_devices(from_slurm)).items():
        monkeypatch.setenv(name, value)
    assert AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids() == ["0", "1"]


@pytest.mark.parametrize(
    ("words", "is_throttled"),
    [
        ("kex_exchange_identification: read: Connection reset by peer", True),
        ("Connection closed by 10.0.0.1 port 22", True),
        ("channel 0: open failed: connect failed: No route to host\nConnection closed by UNKNOWN port 65535", False),
        ("ssh: connect to host a port 22: Connection refused", False),
    ],
)
def test_only_a_login_that_was_dropped_is_tried_again(words, is_throttled):
    assert Ssh(WayIn(kind="ssh", hosts={"a": "a"}, ssh_config=os.devnull)).is_throttled(words) == is_throttled


def test_a_step_asks_for_each_device_that_the_job_holds_on_its_node():
    shown = (
        "   NumNodes=4 JOB_GRES=gpu:h100:20\n"
        "     Nodes=n[1-2] CPU_IDs=0-95 Mem=0 GRES=gpu:h100:8(IDX:0-7),nic:2(IDX:0,3),bandwidth(CNT:4)\n"
        "     Nodes=n3 CPU_IDs=0-95 Mem=0 GRES=gpu:4(IDX:0-1,4-5)\n"
        "     Nodes=n4 CPU_IDs=0 Mem=0 GRES=\n"
    )
    assert slurm.devices_in(shown) == {"n1": "gpu:h100:8,nic:2", "n2": "gpu:h100:8,nic:2", "n3": "gpu:4"}

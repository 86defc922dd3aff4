"""`check --active`, on real ranks: stand-in GPUs, and CPUs. It starts no Ray."""

import contextlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.check.conftest import verdict_of
from tests.machines.makes import build
from tests.machines.table import MACHINES
from tests.rehearsal import machine
from tests.support.commands import PROGRAM, ROOT, cli, finish, start, wait_until


class Node:
    def __init__(self, folder, env):
        (folder / "sitecustomize.py").write_text("from tests.check import stand_ins\nstand_ins.start()\n")
        self.gpus = Path(env.get("STAND_IN_GPUS", folder))
        self.env = env | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", "XDG_STATE_HOME": str(folder)}
        self.command = ("check", "--root", self.gpus / "root", "--format", "json")

    def check(self, *options, plant="", **env):
        ran = cli(*self.command, *options, program=PROGRAM, env=self.env | {"CHECK_PLANT": plant} | env)
        assert not ran.err
        return json.loads(ran.out)

    def occupy(self, *gpus):
        for gpu in gpus:
            (self.gpus / f"GPU-{gpu}" / str(os.getpid())).touch()

    @property
    def touched(self):
        """The GPUs on which a rank has had a context."""
        contexts = (path for path in self.gpus.glob("GPU-*/*") if path.name != str(os.getpid()))
        return sorted({int(path.parent.name[4:]) for path in contexts})

    def reboot(self):
        (path := self.gpus / "root/proc/sys/kernel/random/boot_id").parent.mkdir(parents=True)
        path.write_text("another")


@contextlib.contextmanager
def stand_in(folder, count, make="DGX H100", **answers):
    parts = build(replace(MACHINES[make], gpus=count, nics=()) if make == "DGX H100" else MACHINES[make])
    parts.files["proc/uptime"] = "86400.00 0.00"
    parts.gpus[-1] |= answers
    with machine.with_gpus(count, parts=parts) as env:
        yield Node(folder, env)


@pytest.fixture
def node(tmp_path):
    with stand_in(tmp_path, 2) as node:
        yield node


def readings(result, job):
    return [(one["device"], one["metrics"]) for one in result["measurements"] if one["job"] == job]


def test_one_slow_reading_is_read_again_and_fails_nothing(node):
    result = node.check("--active", plant="slow once")
    assert (result["verdict"], result["drain"]) == ("pass", None)
    assert result["jobs"] == {"gemm": "pass", "memory": "pass", "all-reduce": "pass"}
    assert [metrics["tflops"] for device, metrics in readings(result, "gemm") if device == 1][:2] == [300, 650]


def test_a_slow_gpu_fails_until_an_active_check_passes(node):
    result = node.check("--active", plant="slow")
    (found,) = result["findings"]
    assert (found["severity"], found["kind"], found["uuid"], found["value"]) == ("fail", "limit", "GPU-1", 300)
    assert result["drain"].startswith("fail: GPU 1: reaches 300 TFLOP/s") and node.check()["drain"] == result["drain"]
    assert verdict_of(node.check("--active", CUDA_VISIBLE_DEVICES="0")) == "fail limit"
    assert [node.check(*options)["verdict"] for options in (["--active"], [])] == ["pass", "pass"]


def test_a_wrong_result_stays_with_its_gpu(node):
    assert (
        node.check("--active", plant="wrong")["drain"]
        == "fail: GPU 1: silent corruption: a wrong result in the gemm test"
    )
    node.reboot()
    assert verdict_of(node.check("--active")) == "fail wrong"
    assert node.check("--forget")["verdict"] == "pass"


def test_an_error_that_the_load_brings_out_fails_even_a_first_check(node):
    assert verdict_of(node.check("--active", plant="xid")) == "fail xid"


def test_a_busy_gpu_is_left_alone_and_named_and_its_links_blame_nobody(tmp_path):
    with stand_in(tmp_path, 3) as node:
        node.occupy(0)
        result = node.check("--active", plant="slow link")
        assert (result["verdict"], node.touched) == ("pass", [1, 2])
    assert "left alone: GPU 0 (in use)" in result["warnings"][0]["message"]


def test_a_machine_with_one_gpu_passes_without_an_all_reduce(tmp_path):
    with stand_in(tmp_path, 1) as node:
        result = node.check("--active")
    assert (result["verdict"], result["jobs"]["all-reduce"]) == ("pass", "not_applicable")


def test_a_slow_link_fails_on_an_idle_machine(node):
    assert [one["metric"] for one in node.check("--active", plant="slow link")["findings"]] == [
        "host_to_device_gb_per_sec"
    ]


def test_without_an_idle_gpu_nothing_runs_and_nothing_is_held_against_the_node(tmp_path):
    with stand_in(tmp_path, 2, GetMigMode=(1, 1)) as node:
        node.occupy(0)
        result = node.check("--active")
        assert (verdict_of(result), result["drain"], node.touched) == ("inconclusive busy", None, [])
    assert "GPU 0 (in use), GPU 1 (split by MIG)" in result["findings"][0]["message"]


@pytest.mark.parametrize(("plant", "verdict"), [("intruder", "inconclusive busy"), ("crash", "inconclusive crash")])
def test_a_job_that_begins_meanwhile_or_a_crash_is_no_evidence(node, plant, verdict):
    result = node.check("--active", plant=plant)
    assert (verdict_of(result), result["drain"]) == (verdict, None)


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_the_deadline_ends_the_ranks_and_an_unconfirmed_reading_is_no_evidence(node, tmp_path):
    hung = tmp_path / "hung"
    result = node.check("--active", plant="slow, then hung", CHECK_SECONDS="25", CHECK_HUNG=str(hung))
    assert (verdict_of(result), result["drain"]) == ("inconclusive limit not_run", None)
    assert is_gone(int(hung.read_text()))


def test_a_check_that_is_killed_takes_its_ranks_with_it(node, tmp_path):
    hung = tmp_path / "hung"
    env = {"CHECK_PLANT": "slow, then hung", "CHECK_HUNG": str(hung), "TMPDIR": str(tmp_path)}
    process = start(*node.command, "--active", env=node.env | env)
    pid = int(wait_until(lambda: hung.exists() and hung.read_text()))
    process.kill()
    finish(process)
    wait_until(lambda: is_gone(pid), seconds=30)


def test_amd_gpus_are_found_by_their_addresses(tmp_path):
    with stand_in(tmp_path, 2, "MI300X") as node:
        result = node.check("--active", CHECK_ON_AMD="1")
    assert result["verdict"] == "pass", result["findings"]
    assert [device for device, _ in readings(result, "gemm")] == [6, 7]  # The stand-in's ROCm counts backwards.


def test_without_gpus_two_cpu_ranks_run_and_the_stated_torch_is_checked(tmp_path):
    (tmp_path / "root/proc").mkdir(parents=True)
    shutil.copy("/proc/meminfo", tmp_path / "root/proc")
    (cluster := tmp_path / "cluster.yaml").write_text("device: cpu\nversions: {torch: '1.0'}\n")
    node = Node(tmp_path, {})
    result = node.check("--active", "--cluster", cluster)
    assert (verdict_of(result), set(result["jobs"].values())) == ("fail version", {"pass"})
    assert [device for device, _ in readings(result, "gemm")] == [0, 1]
    cluster.write_text("device: cpu\n")
    assert verdict_of(node.check("--active", "--cluster", cluster, plant="wrong")) == "fail wrong"


def test_a_torch_that_does_not_load_is_no_evidence(node, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libcudart.so: cannot open it')")
    result = node.check("--active")
    assert (verdict_of(result), result["drain"]) == ("inconclusive setup", None)
    assert "libcudart.so" in result["findings"][0]["message"]

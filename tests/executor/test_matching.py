"""Preflight on a GPU node. The node, its agent and its ranks are the real classes, called without Ray between them."""

import asyncio
import os
import types
from concurrent.futures import Future

import pytest

from benchmarks.simulator import H100, Fleet, job
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import MachineFacts, ProcessId, RankFacts
from orchestrator.executor.matching import mismatch
from orchestrator.executor.node import Node, Obstacle
from orchestrator.executor.preflight import Preflight
from orchestrator.executor.worker import Worker
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.health import read_health
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import GpuHealth, Health
from orchestrator.rank import process
from tests.support import fake_amdsmi

A, B, C = "0000:1b:00.0", "0000:3d:00.0", "0000:9a:00.0"


class Local:
    """An actor in this process, with an environment of its own."""

    def __init__(self, instance, env):
        self._instance, self.env = instance, dict(env)

    def call(self, method, *arguments):
        outer, answer = dict(os.environ), Future()
        os.environ.update(self.env)
        try:
            answer.set_result(method(self._instance, *arguments))
        finally:
            self.env = dict(os.environ)
            os.environ.clear()
            os.environ.update(outer)
        return answer

    def kill(self):
        pass


@pytest.fixture
def preflight(monkeypatch, tmp_path):
    def run(in_hips_order, ids=None, kind="cuda"):
        gpus = list({gpu["pci"]: gpu for gpu in in_hips_order}.values())
        ids = ids or [str(n) for n in range(len(in_hips_order))]
        fake_amdsmi.write(tmp_path, gpus)
        fake_amdsmi.install(monkeypatch, gpus)

        def properties(device):
            visible = [int(n) for n in os.environ["HIP_VISIBLE_DEVICES"].split(",")]
            if visible[device.index] >= len(in_hips_order):
                raise AssertionError("Invalid device id")
            return fake_amdsmi.torch_properties(in_hips_order[visible[device.index]])

        def start(_worker, _prefix, env, *_):
            os.environ.update(env)
            return ProcessId(0, 0)

        facts = MachineFacts("boot", "CPU", 8, ids, None, str(tmp_path), None)
        for name, value in {
            "torch.version.hip": "7.0.1",
            "torch.cuda.init": lambda: None,
            "torch.cuda.get_device_properties": properties,
            "orchestrator.compute.device.loaded_nccl_version": lambda: "2.26.6",
            "orchestrator.executor.worker.gc": types.SimpleNamespace(disable=int, freeze=int, enable=int),
            "orchestrator.executor.agent.gpu_library": lambda: Amdgpu(tmp_path),
        }.items():
            monkeypatch.setattr(name, value)
        monkeypatch.setattr(Worker, "start", start)
        monkeypatch.setattr(Agent, "describe", lambda *_: facts)
        monkeypatch.setattr(Agent, "health", lambda _: read_health(tmp_path).model_dump_json())
        monkeypatch.setattr(Agent, "end", lambda *_: None)
        # As Ray up to 2.52 leaves an actor without GPUs.
        monkeypatch.setattr(Node, "_new_worker", lambda *_: Local(Worker(), {"HIP_VISIBLE_DEVICES": ""}))
        return asyncio.run(_check(len(ids), kind))

    return run


async def _check(count, kind):
    turnstile = types.SimpleNamespace(wait=lambda: asyncio.sleep(0))
    node = Node(NodeInfo(name="n", address="a", gpus=count), "ab" * 28, kind, 0, turnstile)
    node._agent = Local(Agent("run", "holder"), {})
    checks = Preflight.__new__(Preflight)
    selection = types.SimpleNamespace(
        kind=kind, tested={"n": {"Resources": {"GPU": count, "CPU": 2}}}, at_address={"a": 1}
    )
    vars(checks).update(
        _plan=Fleet(1).plan([job()]),
        _selection=selection,
        _env={},
        _watch=id,
        health={},
        unusable={},
        nodes={"n": node},
    )
    await checks._take_inventory(node)
    await checks._start_ranks(node)
    checks._check_gpus_are_distinct()
    assert checks.unusable == {}
    return node


def at(*addresses, **changes):
    return [fake_amdsmi.gpu(pci=address, **changes) for address in addresses]


def test_ranks_get_their_gpus_in_pci_order_whatever_rocms_is(preflight):
    node = preflight(at(C, A, B))
    assert [(one.pci, one.uuid[-2:]) for one in node.info.devices] == [(A, "1b"), (B, "3d"), (C, "9a")]
    assert {node.workers[0].env[name] for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")} == {"1,2,0"}
    assert node.info.versions["driver"] == fake_amdsmi.DRIVER


def test_only_a_tenant_on_one_of_our_own_gpus_blocks_the_node(preflight):
    gpus = [*at(C), *at(A, vram=[2**33])]
    assert [one.pci for one in preflight(gpus, ids=["0"]).info.devices] == [C]
    with pytest.raises(Obstacle, match="another process is on GPU-5f1c9a3e0000001b"):
        preflight(gpus, ids=["1"])


def test_gpus_without_ids_still_run(preflight):
    devices = preflight(at(B, A, has_id=False)).info.devices
    assert [(one.uuid, one.pci, one.kind) for one in devices] == [(None, pci, "AMD Instinct MI300X") for pci in (A, B)]


def test_a_generic_name_gives_way_to_the_librarys(preflight):
    (device,) = preflight(at(A, torch_name="AMD Radeon Graphics")).info.devices
    assert (device.name, device.pci_id, device.memory_gib) == ("AMD Instinct MI300X", "1002:74a1", 192)


def test_partitions_are_distinct_and_are_not_held_to_the_whole_gpus_peaks(preflight):
    devices = preflight(at(A, A, partition="DPX")).info.devices
    assert [(one.name, one.pci, one.peaks) for one in devices] == [("AMD Instinct MI300X (a partition)", A, {})] * 2


def test_a_gpu_that_rocm_cannot_open_comes_last(preflight):
    node = preflight(at(B, A), ids=["2", "0", "1"])
    assert ([one.pci for one in node.info.devices], node.info.warnings) == ([A, B, None], ["Invalid device id"])


def test_a_rank_on_another_gpu_than_its_own_is_noticed():
    found = RankFacts({}, {}, "GPU", None, B, 192, None)
    assert mismatch(DeviceInfo(index=0, name="GPU", pci=A), found) == f"rank 0 got {B} and not {A}"


def test_a_run_on_cpus_hides_the_gpus_from_rocm_too(preflight):
    assert preflight(at(A), kind="cpu")._visible_devices() == {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


def test_a_command_sees_its_own_gpu_by_both_names_and_slurms_choice_stays(monkeypatch):
    given = {"CUDA_VISIBLE_DEVICES": "1,2,0", "HIP_VISIBLE_DEVICES": "1,2,0", "ROCR_VISIBLE_DEVICES": "4,5,6"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    assignment = types.SimpleNamespace(
        **dict.fromkeys(("rank", "world_size", "local_rank", "local_world_size", "master_port"), 1),
        job=job(scope="device"),
        kind="cuda",
        visible_index=1,
        device=DeviceInfo(index=1, name="GPU"),
        master_address="127.0.0.1",
        node="n",
        nodes=["n"],
    )
    env = process.environment(assignment, for_the_node=False)
    assert [env[name] for name in given] == ["2", "2", "4,5,6"]


@pytest.mark.parametrize(
    ("kind", "patience", "dark_readings", "links_up"), [("cuda", 600, 3, 18), ("cuda", 0, 3, 0), ("cpu", 600, 3, 0)]
)
def test_preflight_waits_for_nvlinks_to_train_as_long_as_it_may(monkeypatch, kind, patience, dark_readings, links_up):
    readings = iter([0] * dark_readings + [18])

    async def read():
        up = next(readings)
        return Health(gpus=[GpuHealth(index=n, name=H100, nvlinks_up=up) for n in (0, 1)])

    monkeypatch.setattr("orchestrator.executor.preflight._LOOK_AT_LINKS_SECONDS", 0)
    checks = Preflight.__new__(Preflight)
    checks._plan = Fleet(1).plan([job()], resource_wait=patience or 1e-9)
    health = asyncio.run(checks._read_when_trained(types.SimpleNamespace(kind=kind, read_health=read)))
    assert health.gpus[0].nvlinks_up == links_up

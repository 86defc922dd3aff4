"""What one check finds, and what the next still does."""

import os
import signal
import time

import pynvml
import pytest

from orchestrator.check import reading
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.nvml import Nvml
from tests.check.conftest import verdict_of
from tests.machines.parts import Link, link_files, port_files
from tests.machines.table import MACHINES
from tests.machines.test_broken import STEADY, without_adapters
from tests.support.commands import cli


@pytest.mark.parametrize("make", MACHINES)
def test_a_healthy_machine_passes_with_and_without_a_memory(make_node, make):
    node = make_node(make)
    assert [node.verdict(**MACHINES[make].states) for _ in range(2)] == ["pass", "pass"]


# An idle GPU's link slows down by design, so only a run's samples under load show these.
NEEDS_LOAD = ("a GB300 at generation 1", "AWS's GB200 at generation 1")


@pytest.mark.parametrize("fault", [fault for fault in STEADY if fault not in NEEDS_LOAD])
@pytest.mark.parametrize("was_healthy", [False, True])
def test_no_check_passes_a_fault_that_a_run_finds(make_node, fault, was_healthy):
    make, change, *_ = STEADY[fault]
    node = make_node(make)
    if was_healthy:
        assert node.verdict() == "pass"
    change(node.parts)
    first, second = node.check(), node.check()
    assert first["drain"] and second["drain"]
    assert first["verdict"] == second["verdict"] != "pass"
    assert not any("the run" in finding["message"] for finding in first["findings"] + first["warnings"])


def test_an_error_from_before_the_first_check_is_a_warning(node):
    node.xid(79)
    for _ in range(2):
        result = node.check()
        assert (result["verdict"], [one["kind"] for one in result["warnings"]]) == ("pass", ["xid"])


@pytest.mark.parametrize("ending", ["reboot", "forget"])
def test_a_new_fatal_error_stands_also_when_the_log_wraps(node, ending):
    node.check()
    node.xid(79)
    (found,) = node.check()["findings"]
    assert (found["severity"], found["device"], found["uuid"]) == ("fail", 3, "GPU-3")
    assert "since the last check" in found["message"]
    again = node.check()
    assert (verdict_of(again), again["warnings"]) == ("fail xid", [])
    assert {"name": "kernel_log", "kind": "health", "state": "failed", "waiver": None} in again["checks"]
    node.wrap_log()
    assert node.verdict() == "fail xid"
    if ending == "reboot":
        node.reboot()
    assert [node.verdict(*["--forget"] * (ending == "forget")), node.verdict()] == ["pass", "pass"]


def test_an_error_is_still_new_after_a_check_that_could_not_read_the_log(node):
    node.check()
    node.xid(48)
    log, node.parts.files["dev/kmsg"] = node.parts.files["dev/kmsg"], None
    unread = node.check()
    assert (verdict_of(unread), unread["drain"]) == ("inconclusive not_checked", None)
    assert "Ray" not in unread["findings"][0]["remedy"]
    assert node.verdict(waive=["kernel_log"]) == "pass"
    node.parts.files["dev/kmsg"] = log
    assert node.verdict() == "fail xid"


def test_records_that_were_lost_leave_one_check_inconclusive(node):
    node.check()
    node.wrap_log(lost=50)
    assert [node.verdict(), node.verdict()] == ["inconclusive not_checked", "pass"]


def test_a_counter_counts_only_while_it_rises(node):
    def with_count(count):
        node.parts.set_adapter("mlx5_2", {"ports/1/counters/link_downed": count})
        return [finding["message"] for finding in node.check()["findings"]]

    rose = "mlx5_2/1: its link_downed counter rose by {} since the last check"
    assert [with_count(count) for count in (4, 5, 7, 7)] == [[], [rose.format(1)], [rose.format(2)], []]


def test_a_counter_is_not_compared_with_another_boots(node):
    node.check()
    node.reboot()
    node.parts.set_adapter("mlx5_2", {"ports/1/counters/link_downed": 1})
    assert node.verdict() == "pass"


def port_at(gbps):
    return lambda parts: parts.set_adapter("mlx5_2", port_files(1, gbps, "InfiniBand"))


def gpu_3(**answers):
    return lambda parts: parts.gpus[3].update(answers)


def without_nic(parts):
    del parts.functions[parts.adapters.pop("mlx5_2")]


def without_gpu(parts):
    del parts.functions[parts.gpus.pop(3)["pci"]]


def narrow_nic(parts):
    parts.functions[parts.adapters["mlx5_2"]].files |= link_files((5, 8), (5, 16))


@pytest.mark.parametrize(
    ("make", "change", "verdict"),
    [
        ("DGX H100", port_at(0), "fail infiniband"),
        ("DGX H100", port_at(200), "fail infiniband"),
        ("DGX H100", without_nic, "fail infiniband"),
        ("DGX H100", without_adapters("mlx5_2"), "fail infiniband"),
        ("DGX H100", without_adapters(*(f"mlx5_{n}" for n in range(10))), "fail infiniband not_checked"),
        ("DGX H100", narrow_nic, "fail pcie"),
        ("DGX H100", without_gpu, "fail gpu_lost"),
        ("DGX H100", gpu_3(lost=True), "fail gpu_lost"),
        ("DGX H100", gpu_3(GetNvLinkState=[0] + [1] * 17), "fail nvlink"),
        ("DGX H100", gpu_3(GetNvLinkState=None), "inconclusive not_checked"),
        ("DGX H100", gpu_3(GetRemappedRows=(0, 1, 1, 0)), "fail row_remap"),
        ("AWS g6e", gpu_3(GetCurrPcieLinkWidth=4), "fail pcie"),
        ("MI300X", without_gpu, "fail gpu_lost not_checked"),
        ("MI300X", gpu_3(xgmi="XUUXUUUU"), "fail nvlink"),
        ("MI300X", gpu_3(xgmi="XXXXXXXX"), "inconclusive gpu_lost"),
    ],
)
def test_a_part_that_got_worse_stands_until_it_has_recovered(make_node, make, change, verdict):
    node = make_node(make)
    assert node.verdict() == "pass"
    change(node.parts)
    assert [node.verdict() for _ in range(3)] == [verdict] * 3
    node.parts = make_node(make).parts
    assert node.verdict() == "pass"


def test_a_gpu_keeps_its_number_when_nvml_renumbers_the_rest(node, monkeypatch):
    node.check()
    gpus = Nvml.gpus

    def without_the_third(nvml):
        return [gpu.model_copy(update={"index": n}) for n, gpu in enumerate(g for g in gpus(nvml) if g.index != 2)]

    monkeypatch.setattr(Nvml, "gpus", without_the_third)
    node.parts.gpus[5]["GetTotalEccErrors"] = (0, 1)
    for _ in range(2):
        found = {(one["kind"], one["device"], one["uuid"]) for one in node.check()["findings"]}
        assert found == {("gpu_lost", 2, "GPU-2"), ("ecc", 5, "GPU-5")}


def test_a_gpu_that_was_given_to_a_guest_or_split_by_mig_is_not_blamed(node):
    node.check()
    node.parts.functions[node.parts.gpus.pop()["pci"]].files["driver"] = Link("sys/bus/pci/drivers/vfio-pci")
    node.parts.gpus[0] |= {"GetMigMode": (1, 1), "slices": 2, "GetNvLinkState": [0] * 18}
    assert [node.verdict(), node.verdict()] == ["pass", "pass"]


def test_an_amd_gpu_without_its_driver_fails_the_first_check(make_node):
    node = make_node("MI300X")
    node.parts.gpus[3] |= {"driver": None, "listed": False}
    node.parts.functions[node.parts.gpus[3]["pci"]].files["driver"] = None
    assert node.verdict() == "fail gpu_lost"


def test_nvlinks_get_five_minutes_to_train(node):
    node.reboot(uptime=120)
    node.parts.gpus[3]["GetNvLinkState"] = [0] * 18
    early = node.check()
    assert (verdict_of(early), early["drain"]) == ("inconclusive nvlink", None)
    assert node.check("--active")["findings"][-1]["message"].endswith("the NVLinks are not up yet")
    node.parts.files["proc/uptime"] = "301.00 0.00"
    assert node.check()["drain"] == "fail: GPU 3: has 0 of its 18 NVLinks up"


def test_the_cluster_file_holds_for_this_machine_whatever_its_name(node):
    stated = {"nodes": "gpu[001-004]", "racks": {"a": "gpu[001-004]"}, "gpu": "h100-sxm", "gpus_per_node": 8}
    assert node.verdict(**stated, versions={"driver": "580.65.06", "torch": "1.0", "NCCL": "1.0"}) == "pass"
    assert node.verdict(versions={"driver": "570.1"}) == "fail version"
    assert node.verdict(gpus_per_node=9) == "fail gpu_count"
    assert node.verdict(infiniband={"active_ports": 8, "rate_gbps": 800}) == "fail infiniband"


@pytest.fixture
def no_library(monkeypatch):
    def refuse():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    return lambda: monkeypatch.setattr(pynvml, "nvmlInit", refuse)


@pytest.mark.parametrize("sign", ["bus", "log", "cluster", "memory", None])
def test_an_unreadable_library_is_inconclusive_only_where_there_are_signs_of_gpus(node, no_library, sign):
    if sign == "log":
        node.xid(13)
    if sign != "bus":
        for gpu in node.parts.gpus:
            del node.parts.functions[gpu["pci"]]
    if sign == "memory":
        node.check()
    no_library()
    result = node.check(**({"gpus_per_node": 8} if sign == "cluster" else {}))
    expected = {"memory": "inconclusive gpu_lost not_checked", None: "pass"}.get(sign, "inconclusive not_checked")
    assert (verdict_of(result), bool(result["drain"])) == (expected, sign == "memory")


def test_a_library_that_lists_no_gpu_has_not_counted_none(node, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 0)
    assert node.verdict(gpus_per_node=8) == "inconclusive not_checked"


def test_a_gpu_whose_processes_cannot_be_counted_gets_no_load(node, monkeypatch):
    monkeypatch.setattr(Nvml, "processes", lambda *_: None)
    result = node.check("--active")
    assert (verdict_of(result), result["drain"]) == ("inconclusive busy", None)
    assert "GPUs 0-7 (not known to be idle)" in result["findings"][0]["message"]


def test_a_waived_library_confirms_no_number_of_gpus(node, no_library):
    no_library()
    assert node.verdict(waive=["nvml"]) == "pass"
    assert node.verdict(waive=["nvml"], gpus_per_node=8) == "inconclusive not_checked"


def test_an_empty_root_does_not_pass(tmp_path, no_library):
    no_library()
    ran = cli("check", "--root", tmp_path, "--state", tmp_path / "state").expect(3)
    assert f"no health source was read: cannot read {tmp_path}/proc/meminfo" in ran.out


@pytest.mark.parametrize(("make", "library"), [("DGX H100", Nvml), ("MI300X", Amdgpu)])
@pytest.mark.parametrize(
    ("trouble", "words"),
    [(lambda _: time.sleep(600), "gave no answer"), (lambda _: os.kill(os.getpid(), signal.SIGKILL), "crashed")],
    ids=["hang", "crash"],
)
def test_the_other_sources_are_judged_when_a_library_hangs_or_crashes(
    make_node, monkeypatch, make, library, trouble, words
):
    node = make_node(make)
    node.check()
    monkeypatch.setattr(reading, "PATIENCE", 3)
    monkeypatch.setattr(library, "gpus", trouble)
    node.parts.take_down("mlx5_2")
    result = node.check()
    assert [one["message"] for one in result["findings"] if one["severity"] == "fail"] == ["mlx5_2/1 is DOWN"]
    assert any(words in one["message"] for one in result["findings"])

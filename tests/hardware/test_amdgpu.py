import itertools
import shutil
import sys

import pytest

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.evidence.run import Evidence
from orchestrator.hardware import amd_sysfs
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.catalogue import identify
from orchestrator.hardware.health import read_health
from orchestrator.model import events
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import GpuLoad, Health
from orchestrator.report import node_page
from orchestrator.report.view import View
from tests.support import fake_amdsmi, fake_nvml
from tests.support.fleets import N1, node_after, summary

ADDRESSES = [f"0000:{bus:02x}:00.0" for bus in range(0x10, 0x90, 0x10)]
MI300X = "AMD Instinct MI300X"


def board(make=fake_amdsmi.gpu, **changes):
    """Eight GPUs, of which the one with index 1 has the changes."""
    return [make(pci=address, **changes if n == 1 else {}) for n, address in enumerate(ADDRESSES)]


@pytest.fixture
def machine(monkeypatch, tmp_path):
    numbers = itertools.count()

    def build(gpus, library=True):
        fake_amdsmi.write(root := tmp_path / str(next(numbers)), gpus)
        fake_amdsmi.install(monkeypatch, gpus)
        if not library:
            monkeypatch.setitem(sys.modules, "amdsmi", None)
        return root

    return build


@pytest.fixture
def read(machine):
    return lambda *gpus, **options: read_health(machine(*gpus, **options))


def view_of(before, after=None, tested=range(8), load=None, model=MI300X, **cluster):
    """One node that passes its job on these GPUs of the first snapshot."""
    fleet, record = Fleet(1, gpus=len(tested), noise=QUIET), []
    plan, own = fleet.plan([job(accept={"min": 650})], **cluster), [before.gpus[n] for n in tested]
    devices = [
        identify(DeviceInfo(index=n, name=model, uuid=gpu.uuid, pci=gpu.pci, pci_id=gpu.pci_id), plan.cluster)
        for n, gpu in enumerate(own)
    ]
    fleet.run(plan, record.append, [fleet.nodes()[0].model_copy(update={"devices": devices})])
    readings = iter((before, after or before))
    changes = {
        events.HealthRead: lambda: {"health": next(readings)},
        events.TrialFinished: lambda: {"load": {N1: {own[1].uuid: load}} if load else {}},
    }
    return View(Evidence.replay([event.model_copy(update=changes.get(type(event), dict)()) for event in record]))


def judged(*snapshots, **options):
    return view_of(*snapshots, **options).nodes[N1]


def gpu_gaps(node):
    return {part for part in node.not_checked if part.startswith(("amd", "nvml"))}


def test_a_healthy_board_passes_with_nothing_of_its_gpus_unchecked(read):
    health = read(board())
    gpu = health.gpus[1]
    assert (health.driver, gpu.name, gpu.pci, gpu.pci_id) == (fake_amdsmi.DRIVER, MI300X, ADDRESSES[1], "1002:74a1")
    assert (gpu.uuid, gpu.nvlinks_up, gpu.pcie_generation, gpu.pcie_width) == ("GPU-5f1c9a3e00000020", 7, 5, 16)
    view = view_of(health, nvlinks_per_gpu=18)
    assert (view.nodes[N1].verdict, summary(view.nodes[N1]), gpu_gaps(view.nodes[N1])) == ("pass", [], set())
    assert "XUUUUUUU" in node_page.render(view, N1, verbose=True)


IN_SYSFS = [
    ({"ecc": (2, 0, 0)}, "fail", "ecc", "uncorrected ECC errors: 2, in umc"),
    ({"ecc": (0, 3, 0)}, "warning", "ecc", "corrected ECC errors: 3 "),
    ({"ecc": (0, 0, 1)}, "warning", "ecc", "deferred ECC errors: 1 "),
    ({"bad_pages": "P"}, "fail", "row_remap", "not yet retired: 1"),
    ({"bad_pages": "FF"}, "fail", "row_remap", "could not be retired: 2"),
    ({"bad_pages": "R"}, "warning", "row_remap", "retired during the run: 1"),
    ({"pcie": (2.5, 16)}, "fail", "pcie", "generation 1 of 5"),
    ({"pcie": (32, 8)}, "fail", "pcie", "x8 of x16"),
    ({"replays": 4}, "warning", "pcie", "replays: 4"),
    ({"xgmi_error": 1}, "warning", "nvlink", "XGMI errors"),
    ({"driver": None}, "fail", "gpu_lost", "the amdgpu driver has not taken it"),
]
IN_AMDSMI = [
    ({"xgmi": "XUUDUUUU"}, "fail", "nvlink", "XGMI links up: 6 of 7"),
    ({"naks": (101, 0)}, "fail", "pcie", "NAKs sent: 101"),
    ({"naks": (0, 101)}, "fail", "pcie", "NAKs received: 101"),
    ({"power_cap": 500}, "warning", "power_limit", "500 W, under the default of 750 W"),
    ({"xgmi": None, "naks": None}, "inconclusive", "gpu_lost", "no longer reports PCIe NAKs, XGMI links"),
    ({"listed": False}, "fail", "gpu_lost", "amdsmi does not list it"),
]


@pytest.mark.parametrize(
    ("library", "changes", "severity", "kind", "words"),
    [(True, *case) for case in IN_SYSFS + IN_AMDSMI] + [(False, *case) for case in IN_SYSFS],
)
def test_a_fault_names_its_gpu(read, library, changes, severity, kind, words):
    node = judged(read(board(), library=library), read(board(**changes), library=library))
    assert summary(node) == [(severity, kind, 1)]
    assert words in [*node.findings, *node.warnings][0].message


@pytest.mark.parametrize("changes", [{"bad_pages": "RR"}, {"naks": (100, 100)}, {"ecc": (0, 999, 0)}, {"replays": 9}])
def test_what_is_old_and_harmless_is_no_finding(read, changes):
    assert summary(judged(read(board(**changes)))) == []


@pytest.mark.parametrize("links", ["XUUDUUUU", "XXUUUUUU"])
def test_a_link_that_never_comes_up_fails_and_one_that_was_training_does_not(read, links):
    assert summary(judged(read(board(xgmi=links)))) == [("fail", "nvlink", 1)]
    assert summary(judged(read(board(xgmi=links)), read(board()))) == []


def test_a_guest_with_half_a_board_is_not_failed_for_links_to_the_other_half(read):
    assert summary(judged(read(board(xgmi="XUDDDDUU")[:4]), tested=range(4))) == [("warning", "nvlink", 1)]


def test_a_model_outside_the_catalogue_may_idle_at_a_low_speed(read):
    gpus = [gpu | {"pci_id": "1002:740f", "pcie": (2.5, 16)} for gpu in board()]
    assert summary(judged(read(gpus), model="AMD Instinct MI210")) == []


def test_a_gpu_that_leaves_the_bus_fails_and_the_rest_keep_their_places(read):
    after = board(ecc=(1, 0, 0))[1:]
    assert {("fail", "gpu_lost", 0), ("fail", "ecc", 1)} <= set(summary(judged(read(board()), read(after))))


@pytest.mark.parametrize("changes", [{"listed": False}, {"driver": None}])
def test_a_gpu_that_was_lost_before_the_run_fails_the_node_unless_it_is_shared(read, changes):
    health = read(board(**changes))
    assert summary(judged(health, tested=[0, *range(2, 8)])) == [("fail", "gpu_lost", None)]
    assert summary(judged(health, tested=range(4, 8))) == [("warning", "gpu_lost", None)]


def test_a_gpu_that_works_is_not_lost_because_amdsmi_never_listed_it(read):
    node = judged(read(board(listed=False)))
    assert (summary(node), node.not_checked["amdgpu.xgmi"]) == ([], "amdsmi does not list this GPU")


def test_a_container_answers_only_for_its_own_gpus(machine):
    gpus = [gpu | {"listed": n >= 4} for n, gpu in enumerate(board(ecc=(5, 0, 0)))]
    root = machine(gpus)
    for node in sorted((root / "dev/dri").iterdir())[:4]:
        node.unlink()
    assert summary(judged(read_health(root), tested=range(4, 8))) == []


def test_a_gpu_that_is_given_to_a_guest_is_not_the_machines(read):
    assert [gpu.pci for gpu in read(board(driver="vfio-pci")).gpus] == ADDRESSES[:1] + ADDRESSES[2:]


def test_what_only_amdsmi_gives_is_not_checked_without_it(read):
    node = judged(health := read(board(), library=False))
    assert (node.verdict, gpu_gaps(node)) == ("pass", {"amdgpu.xgmi", "amdgpu.naks", "amdgpu.throttling"})
    assert node.not_checked["amdgpu.xgmi"] == "amdsmi is not installed on the node"
    assert judged(health, require_health=["amdgpu"]).verdict == "inconclusive"


def test_an_amdsmi_without_its_c_library_leaves_sysfs(machine, monkeypatch, tmp_path):
    root = machine(board())
    (tmp_path / "amdsmi.py").write_text("{}['libamd_smi.so']")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "amdsmi")
    gpu = Amdgpu(root).gpus()[0]
    assert (gpu.ecc_uncorrected, gpu.amd.library_error) == (0, "amdsmi cannot load its library: 'libamd_smi.so'")


def test_an_older_amdsmi_lacks_xgmi_and_throttling(machine):
    root = machine(board())
    del sys.modules["amdsmi"].amdsmi_get_gpu_xgmi_link_status, sys.modules["amdsmi"].amdsmi_get_violation_status
    assert gpu_gaps(judged(read_health(root))) == {"amdgpu.xgmi", "amdgpu.throttling"}


def test_a_guest_passes_and_its_silence_is_not_taken_for_clean(read):
    node = judged(read(board(fake_amdsmi.guest)))
    assert (node.verdict, summary(node)) == ("pass", [])
    assert gpu_gaps(node) == {f"amdgpu.{part}" for part in ("ecc", "bad_pages", "xgmi", "naks", "throttling")}


def test_amdsmi_finds_errors_that_sysfs_does_not_show(machine):
    root = machine(board(ecc=(1, 0, 0), bad_pages="P"))
    shutil.rmtree(root / "sys/bus/pci/devices" / ADDRESSES[1] / "ras")
    assert sorted(summary(judged(read_health(root)))) == [("fail", "ecc", 1), ("fail", "row_remap", 1)]


@pytest.mark.parametrize("identity", [{"has_id": False}, {"unique_id": "0"}, {"unique_id": "1234"}])
def test_gpus_without_ids_of_their_own_are_judged_by_address(read, identity):
    health = read([gpu | identity for gpu in board(bad_pages="F")])
    assert ({gpu.uuid for gpu in health.gpus}, summary(judged(health))) == ({None}, [("fail", "row_remap", 1)])


def test_the_link_above_a_gpus_own_switch_is_its_link(tmp_path):
    files = fake_amdsmi.sysfs_files
    chain = {
        "port": files(fake_amdsmi.gpu(pci_id="1000:c030")),
        "port/up": files(fake_amdsmi.gpu(pci_id="1022:1500", pcie=(16, 8))),
        "port/up/down": files(fake_amdsmi.gpu(pci_id="1022:1501")),
        "port/up/down/gpu": files(fake_amdsmi.gpu()),
    }
    for folder, own in chain.items():
        (tmp_path / folder).mkdir()
        for name in ("vendor", "current_link_speed", "current_link_width"):
            (tmp_path / folder / name).write_text(own[name])
    link = amd_sysfs.pcie_link(tmp_path / "port/up/down/gpu")
    assert (link["pcie_generation"], link["pcie_width"]) == (4, 8)


@pytest.mark.parametrize(
    ("violation", "activity", "found"),
    [
        ("prochot_thrm", 100, [("fail", "throttle", 1)]),
        ("prochot_thrm", 0, []),
        ("ppt_pwr", 100, []),
        ("hbm_thrm", 100, [("warning", "throttle", 1)]),
    ],
)
def test_only_prochot_under_load_fails(machine, violation, activity, found):
    root = machine(board(violations=[violation], activity=activity))
    health, load = read_health(root), GpuLoad()
    for _ in range(3):
        load = Amdgpu(root).sample(health.gpus[1].uuid, load)
    assert summary(judged(health, load=load)) == found


def test_only_a_process_with_real_memory_on_a_gpu_counts(machine):
    gpus = Amdgpu(root := machine(board(vram=(0, 4 * 2**20, 30 * 2**30, 2**64 - 4096))))
    uuids = [gpu.uuid for gpu in gpus.gpus()]
    assert [gpus.processes(uuid) for uuid in uuids[:3]] == [0, 1, 0]
    shutil.rmtree(root / "sys/class/kfd")
    assert gpus.processes(uuids[1]) is None


def test_an_amd_card_does_not_replace_a_machines_nvidia_gpus(machine, monkeypatch):
    fake_nvml.install(monkeypatch, [fake_nvml.gpu()] * 2)
    health = read_health(root := machine(board()[:1]))
    assert (health.driver, [gpu.amd for gpu in health.gpus]) == ("580.65.06", [None, None])
    assert len(read_health(machine(board())).gpus) == 8
    folder = root / "sys/bus/pci/devices" / ADDRESSES[0]
    (folder / "class").write_text("0x030000")
    assert read_health(root).not_checked["amdgpu"] == "no AMD Instinct GPU is on the PCI bus"


def test_the_other_makers_source_is_listed_only_where_it_is_required(read):
    blind = Health(not_checked={"nvml": "no library", "amdgpu": "no GPU"})
    assert gpu_gaps(node_after(blind, blind)) == {"nvml"}
    assert node_after(blind, blind, require_health=["amdgpu"]).verdict == "inconclusive"
    assert judged(read(board()), require_health=["nvml"]).verdict == "inconclusive"


def test_a_record_from_before_this_source_shows_it_as_not_checked():
    old = Health(not_checked={"nvml": "no library"})
    assert gpu_gaps(node_after(old, old, model=MI300X)) == {"amdgpu"}


def test_amds_gpus_are_known_without_their_name():
    def node(cuda="12.8", **device):
        return NodeInfo(name="n", gpus=1, devices=[DeviceInfo(index=0, name="?", **device)], versions={"cuda": cuda})

    assert [one.has_amd_gpus for one in (node(), node(pci_id="1002:74a1"), node("ROCm 7.0"))] == [False, True, True]

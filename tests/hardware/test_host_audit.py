"""From a host's files to findings."""

import itertools
import resource

import pytest

from benchmarks.simulator import job
from orchestrator.hardware import Unreadable, host
from orchestrator.model.health import Health
from orchestrator.model.machine import Port
from orchestrator.report import node_page
from orchestrator.report.view import View
from tests.support import sysfs
from tests.support.fleets import FLOOR, N1, N2, fleet, node_after, with_health
from tests.support.sysfs import GOVERNOR, GPU_PORTS, GPUS, MEMORY, NIC_PORTS, NICS, SWITCHES, aer

X8, GEN4 = {"current_link_width": "8"}, {"current_link_speed": "16.0 GT/s PCIe"}
ACS_ON = {GPU_PORTS[0]: {"config": sysfs.config(0x1D)}}
VIRTUAL = {"proc/cpuinfo": "model name\t: Xeon 8480C\nflags\t\t: fpu hypervisor"}


@pytest.fixture
def read(tmp_path, monkeypatch):
    numbers = itertools.count()
    monkeypatch.setattr(host.platform, "machine", lambda: "x86_64")

    def snapshot(changes=None, memlock=resource.RLIM_INFINITY, ports=2):
        with monkeypatch.context() as patch:
            patch.setattr(resource, "getrlimit", lambda _: (memlock, memlock))
            audit = host.audit(sysfs.write(tmp_path / str(next(numbers)), changes))
        found = [Port(name=f"mlx5_{n}/1", active=True, state="ACTIVE", rate_gbps=400) for n in range(ports)]
        return Health(host=audit, ports=found)

    return snapshot


def said(node):
    return [f"{finding.severity}: {finding.message}" for finding in (*node.findings, *node.warnings)]


def among_healthy(read, odd):
    healthy = read()
    return View(with_health(3, lambda node, _: odd if node.name == N2 else healthy))


def test_a_healthy_host_is_read_in_full_and_shown(read):
    view = among_healthy(read, read())
    assert (said(view.nodes[N2]), view.nodes[N2].not_checked) == ([], {})
    audit = view.evidence.health[N2][0].host
    assert (audit.kernel, audit.bios, audit.memory_gib) == ("6.8.0", "1.5.3", 2015.5)
    page = node_page.render(view, N2, verbose=True)
    assert "CPU Xeon 8480C; CPU governor performance; memlock limit unlimited; ACS off; IOMMU identity" in page
    assert f"{SWITCHES[1]} gen 5 x16" in page


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({NICS[1]: X8}, "fail: mlx5_1's PCIe link is x8 of x16"),
        ({NICS[1]: GEN4}, "fail: mlx5_1's PCIe link is generation 4 of 5"),
        ({NICS[1]: X8, NIC_PORTS[1]: {"max_link_width": "8"}}, "fail: mlx5_1's PCIe link is x8 of x16"),
        ({GPUS[0]: X8}, f"fail: the PCIe link of the GPU at {GPUS[0]} is x8 of x16"),
        (
            {SWITCHES[0]: X8},
            f"fail: the PCIe link of the switch at {SWITCHES[0]}, above the GPU at {GPUS[0]} and mlx5_0,",
        ),
        ({NICS[0]: aer("fatal", 1)}, "warning: mlx5_0's PCIe link counted 1 fatal errors (AER) before the run"),
        ({f"{MEMORY}/ue_count": "2"}, "fail: uncorrected errors in the host's memory (EDAC): 2 before the run"),
        ({f"{MEMORY}/ce_count": "2"}, "warning: corrected errors in the host's memory"),
        ({"proc/meminfo": "MemTotal: 2047388800 kB"}, "warning: memory: 1.91 TiB, where most like nodes have 1.97 TiB"),
        ({"proc/cpuinfo": "model name : Xeon 8468"}, "warning: CPU: Xeon 8468, where most like nodes have Xeon 8480C"),
        ({GOVERNOR: "powersave"}, "warning: the CPU governor is powersave"),
        (ACS_ON, "warning: PCIe ACS is on"),
        ({GPUS[0]: {"iommu_group/type": "DMA-FQ"}}, "warning: the IOMMU translates"),
    ],
)
def test_one_odd_node(read, changes, expected):
    view = among_healthy(read, read(changes))
    assert [finding[: len(expected)] for finding in said(view.nodes[N2])[:1]] == [expected]
    assert (said(view.nodes[N1]), view.report.findings) == ([], [])


@pytest.mark.parametrize(
    "changes",
    [
        {NICS[0]: {"current_link_width": "255", "current_link_speed": "Unknown"}},
        {NICS[0]: aer("correctable", 3)},
        {"proc/meminfo": "MemTotal: 2113000000 kB"},
        {GPUS[0]: {"vendor": "0x1002"}, SWITCHES[0]: GEN4},
        {"0000:00:01.0": {"config": sysfs.config(0x1D)}},
    ],
)
def test_what_healthy_hosts_show_is_no_finding(read, changes):
    assert said(among_healthy(read, read(changes)).nodes[N2]) == []


def test_a_degraded_link_that_is_not_in_use_is_a_warning(read):
    health = read({NICS[1]: X8}, ports=1)
    assert said(node_after(health, health)) == ["warning: mlx5_1's PCIe link is x8 of x16"]


def test_a_narrow_link_that_like_nodes_share_and_that_carries_its_port_is_a_warning(read):
    health = read({NICS[1]: X8})
    health = health.model_copy(update={"ports": [port.model_copy(update={"rate_gbps": 200}) for port in health.ports]})
    assert said(node_after(health, health)) == ["warning: mlx5_1's PCIe link is x8 of x16"]


def test_a_setting_of_every_node_explains_only_what_is_slow_on_every_node(read):
    def clued(slow):
        machines, health = fleet(4), read(ACS_ON)
        machines.health, machines.slow_nics = lambda name: health, dict.fromkeys(slow, 0.4)
        return "ACS is on" in View(machines.run([job("fabric", "pair", FLOOR)])).nodes[N2].findings[0].message

    assert (clued([N2]), clued(fleet(4).names)) == (False, True)


def test_a_slot_that_is_narrow_by_design_is_a_warning_if_it_cannot_carry_its_port(read):
    health = read({NICS[1]: X8, NIC_PORTS[1]: {"max_link_width": "8"}})
    assert said(node_after(health, health)) == [
        "warning: mlx5_1's PCIe link carries 252 Gb/s, less than its port's 400 Gb/s"
    ]


@pytest.mark.parametrize(("kind", "verdict"), [("correctable", "pass"), ("nonfatal", "fail"), ("fatal", "fail")])
def test_aer_errors_during_the_run_count_at_either_end_of_a_link(read, kind, verdict):
    node = node_after(read(), read({NIC_PORTS[0]: aer(kind, 5)}))
    assert (node.verdict, said(node)[0].endswith(f"5 {kind} errors (AER) during the run")) == (verdict, True)


def test_a_setting_that_harms_every_node_is_one_finding_of_the_run(read):
    health = read(ACS_ON, memlock=65536)
    report = View(with_health(3, lambda *_: health)).report
    assert [(f.kind, f.remedy.split()[:3]) for f in report.findings] == [
        ("host_setting", ["Switch", "ACS", "off"]),
        ("host_setting", ["Start", "Ray", "after"]),
    ]
    assert [said(node) for node in report.nodes] == [[]] * 3


def test_the_memlock_limit_does_not_bind_a_process_that_may_lock_any_memory(read):
    health = read({"proc/self/status": "CapEff:\t00000000a80465fb"}, memlock=65536)
    assert said(node_after(health, health)) == []


def test_a_virtual_machine_needs_acs(read):
    health = read(ACS_ON | VIRTUAL | {GPUS[0]: {"iommu_group/type": "DMA"}})
    assert said(node_after(health, health)) == []


def test_a_link_that_is_degraded_on_every_node_drains_none(read):
    health = read({NICS[0]: X8})
    view = View(with_health(3, lambda *_: health))
    assert (len(view.named("fail")), view.to_drain) == (3, [])


def test_what_cannot_be_read_is_not_checked(read, tmp_path):
    health = read(
        {GPU_PORTS[0]: {"config": bytes(64)}, GOVERNOR: None, f"{MEMORY}/ce_count": None, f"{MEMORY}/ue_count": None}
    )
    assert set(node_after(health, health).not_checked) == {"host.acs", "host.edac", "host.governor"}
    assert node_after(health, health, require_health=["host"]).verdict == "inconclusive"
    assert "host" in node_after(Health(), Health()).not_checked
    with pytest.raises(Unreadable):
        host.audit(tmp_path / "nothing")


def test_a_slow_rail_names_its_own_nic_and_no_other_job_does(read):
    machines, healthy, odd = fleet(4), read(), read({NICS[1]: X8, NICS[0]: GEN4})
    # A node that had failed for its link from the start would be left out of the rails.
    machines.health = lambda name: odd if name == N2 and machines.trials else healthy
    machines.slow_rails[N2, 1] = machines.slow_gpus[N2, 0] = 0.4
    machines.override = lambda trial, slot: {"network": f"IB (mlx5_{slot.device})"}
    findings = View(machines.run([job("rails", "rail", FLOOR), job("gemm", accept=FLOOR)])).nodes[N2].findings
    assert {f.job: f.message.split("; ")[1:] for f in findings if f.job} == {
        "gemm": [],
        "rails": ["mlx5_1's PCIe link is x8 of x16"],
    }

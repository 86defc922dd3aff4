from typing import get_args

import pytest

from orchestrator.hardware import Unreadable, kmsg, rdma
from orchestrator.hardware.health import SOURCES, read_health
from orchestrator.hardware.health.source import Display, HardwareFault, Source
from orchestrator.model.health import GpuHealth, Health, HealthSource, KernelError
from orchestrator.model.machine import Port
from orchestrator.report import node_page
from orchestrator.report.view import View
from tests.support.fleets import N1, N2, node_after, summary, with_health
from tests.support.scenarios import blamed, run, verdicts


def test_an_unreadable_source_is_never_clean_and_can_be_required(tmp_path):
    for read in (lambda: rdma.read_ports(tmp_path), lambda: kmsg.read(str(tmp_path / "kmsg"))):
        with pytest.raises(Unreadable):
            read()
    blind = Health(not_checked={"kernel_log": "no permission"})
    assert node_after(blind, blind).not_checked["kernel_log"] == "no permission"
    assert node_after(blind, blind, require_health=["kernel_log"]).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("source", "cluster"), [("nvml", {"nvlinks_per_gpu": 18}), ("infiniband", {"infiniband": {"active_ports": 8}})]
)
def test_an_expectation_requires_the_source_that_can_confirm_it(source, cluster):
    blind = Health(not_checked={source: "planted"})
    assert summary(node_after(blind, blind, **cluster)) == [("inconclusive", "not_checked", None)]


def test_a_required_source_must_be_read_at_all():
    assert blamed(with_health(1, lambda *_: None, require_health=["nvml"])) == {1: "inconclusive not_checked"}


def test_what_a_health_job_reads_counts_although_it_is_gone_by_the_end():
    error = KernelError(kind="SXid", code=1, pci="0000:06:00.0", marked_fatal=True, last_line="Fatal")
    assert verdicts(3, {2: {"health": Health(kernel_errors=[error])}}, "node") == {2: "fail xid"}


def test_counters_are_not_compared_across_a_reboot():
    def snapshot(boot, downs):
        return Health(boot_id=boot, ports=[Port(name="a/1", active=True, state="", counters={"link_downed": downs})])

    assert summary(node_after(snapshot("first", 0), snapshot("second", 1))) == []


def test_a_run_on_cpus_does_not_answer_for_the_machines_gpus():
    error = KernelError(kind="SXid", code=1, pci="0000:06:00.0", last_line="")
    health = Health(gpus=[GpuHealth(index=0, lost=True), GpuHealth(index=1)], kernel_errors=[error])
    evidence = run(3, {2: {"health": health}}, "node", on_cpu=True)
    assert (blamed(evidence), "nvml" in View(evidence).nodes[N2].not_checked) == ({}, False)


def test_the_registry_has_every_source_and_a_snapshot_accounts_for_each():
    assert tuple(SOURCES) == get_args(HealthSource)
    snapshot = read_health()
    assert bool(snapshot.driver) != ("nvml" in snapshot.not_checked)
    assert bool(snapshot.ports) != ("infiniband" in snapshot.not_checked)


def test_a_new_source_needs_nothing_of_policy_or_of_the_reports(monkeypatch):
    class Overheated(HardwareFault):
        kind = "pcie"
        remedy = "Clear the riser's air path."

        def describe(self):
            return f"{self.part} is too hot"

    class Thermometer(Source):
        def read(self):
            return Health()

        def judge(self, checkup):
            yield Overheated(severity="fail", part="riser 2")

        def display(self, first, last):
            return Display(summary="2 risers")

    monkeypatch.setitem(SOURCES, "thermometer", Thermometer())
    view = View(run(3, {}, "node"))
    assert [finding.message for finding in view.nodes[N1].findings] == ["riser 2 is too hot"]
    assert "- thermometer: 2 risers" in node_page.render(view, N1, verbose=True)

"""A pass is earned: a node's checks, the health sources that it must have read, and waivers."""

import re

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.model.health import Health
from orchestrator.model.machine import HostAudit, PciDevice, PciLink
from orchestrator.model.notes import Notes
from orchestrator.report import formats, node_page
from orchestrator.report.signoff import folder
from orchestrator.report.view import View
from orchestrator.verdict.forecast import unreadable_sources
from tests.support.fleets import FLOOR, N1, N2, fleet
from tests.support.runs import ran, retested, signed, standing
from tests.support.scenarios import blamed, each, sick

GEMM, OTHER = job(accept=FLOOR), job("other", "node", {"min": 1})
NO_PORTS = {"infiniband": "no ports in /sys/class/infiniband"}


def states(view, node=N1):
    return {check.name: check.state for check in view.nodes[node].checks}


def unable_to_read(*sources, nics=(), device="cuda", is_new=True, record=lambda event: None, **cluster):
    machines = fleet(1)
    devices = [PciDevice(role="NIC", pci_id=nic, links=[PciLink(address="0000:20:00.0")]) for nic in nics]
    unread = NO_PORTS | dict.fromkeys(sources, "no access")
    machines.health = lambda node: Health(host=HostAudit(devices=devices), not_checked=unread)
    plan = machines.plan([GEMM], **cluster).model_copy(update={"requires_own_health": is_new})
    return View(machines.run(plan, record, device=device))


def test_a_node_lists_its_jobs_its_health_sources_and_what_the_file_expects():
    assert states(unable_to_read(gpus_per_node=2)) == dict.fromkeys(
        ("presence", "nvml", "kernel_log", "host", "gpus_per_node", "gemm"), "met"
    ) | {"infiniband": "not_applicable"}
    assert states(unable_to_read(gpus_per_node=8))["gpus_per_node"] == "failed"


@pytest.mark.parametrize("source", ["nvml", "kernel_log", "infiniband"])
def test_on_gpus_a_source_that_cannot_be_read_is_open_until_it_is_waived(source):
    view = unable_to_read(source)
    assert (view.report.verdict, states(view)[source]) == ("inconclusive", "open")
    assert f"waive: [{source}]" in view.nodes[N1].findings[0].remedy
    assert unreadable_sources(view.evidence) == {source: [N1]}
    waived = unable_to_read(source, waive=[source])
    assert not unreadable_sources(waived.evidence)
    assert (waived.report.verdict, states(waived)[source]) == ("pass", "waived")
    assert unable_to_read(source, device="cpu").report.verdict == "pass"
    assert unable_to_read(source, is_new=False).report.verdict == "pass"


def test_an_rdma_adapter_that_shows_no_port_is_open_and_a_plain_nic_is_not():
    assert states(unable_to_read(nics=["15b3:1021"]))["infiniband"] == "open"
    assert states(unable_to_read(nics=["8086:1521"]))["infiniband"] == "not_applicable"


def test_a_node_does_not_pass_before_its_health_is_read_after_the_jobs():
    record = []
    unable_to_read(record=record.append)
    cut = [event for event in record[:-2] if not isinstance(event, events.RunEnded)]
    assert blamed(Evidence.replay(cut)) == {1: "inconclusive not_run"}


@pytest.mark.parametrize(
    ("fault", "verdict"), [("slow", "pass"), ("setup", "pass"), ("wrong", "fail"), ("error", "fail")]
)
def test_a_waiver_excuses_an_open_check_or_a_missed_limit_and_nothing_else(fault, verdict):
    def machines():
        made = sick(4, {2: fault})
        planted = made.override
        made.override = lambda trial, slot: planted(trial, slot) if trial.job == "gemm" else None
        return made

    jobs = [GEMM, job("net", "pair", FLOOR)]
    view = View(ran(machines(), jobs, waive=["gemm"]).evidence)
    assert (view.report.verdict, states(view, N2)["gemm"]) == (verdict, "waived" if verdict == "pass" else "failed")
    assert states(view)["gemm"] == "met"
    notes = Notes(waivers=[{"node": N2, "check": "simulated/gemm", "reason": "ticket 1"}])
    first = ran(machines(), jobs)
    later = [retested(machines(), first, notes=notes)] if standing(first, notes=notes) else []
    assert signed(first, *later, notes=notes).report.verdict == verdict


def test_waivers_alone_pass_nobody():
    run = ran(sick(2, each(2, "setup")), [GEMM], waive=["gemm"])
    assert View(run.evidence).report.verdict == signed(run).report.verdict == "inconclusive"


def test_a_waived_job_fails_no_link_and_its_nodes_still_show_it():
    run = ran(sick(6, {(2, 5): "slow"}), [job("net", "pair", FLOOR, rounds="all")], waive=["net"])
    assert blamed(run.evidence) == each((2, 5), "warning limit")
    assert standing(run) == {}
    assert standing(run, cluster=Cluster()) == {(2, 5): "fail limit"}


def test_a_signoff_waives_what_the_signed_file_waives_or_else_every_run():
    lax, strict = ran(sick(3, {2: "slow"}), [GEMM, OTHER], waive=["gemm"]), ran(fleet(3), [GEMM, OTHER], [1])
    assert standing(lax) == standing(lax, strict, cluster=Cluster(waive=["gemm"])) == {}
    assert standing(lax, strict) == standing(lax, cluster=Cluster()) == {2: "fail limit"}


@pytest.mark.parametrize("form", sorted(formats.FORMATS.keys() - formats.BARE_LISTS))
def test_a_waiver_is_shown_wherever_the_verdict_is(form):
    run = ran(sick(3, {2: "slow"}), [GEMM, OTHER], waive=["gemm"])
    view, signoff = View(run.evidence), signed(run)
    shown = formats.renderer(form)(view), formats.renderer(form, of_signoff=True)(signoff)
    for page in (*shown, node_page.render(view, N2), folder.page_of(signoff, N2)):
        assert re.search(f"gemm is waived for {N2}|Waived: (simulated/)?gemm for {N2}", page)

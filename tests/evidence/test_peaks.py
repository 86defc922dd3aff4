"""What `of_peak` holds a bandwidth against."""

import csv

import pytest

from benchmarks.simulator import A100, H100, QUIET
from benchmarks.worlds.figures import GB200, L40S
from benchmarks.worlds.fleet import PhysicalFleet
from benchmarks.worlds.noise import Gaussian
from orchestrator.evidence.peaks import NoPeak, Peaks
from orchestrator.evidence.site import Site
from orchestrator.hardware.catalogue import identify
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.job import Job, Rule
from orchestrator.model.machine import Port
from orchestrator.report import formats, node_page
from orchestrator.report.view import View
from orchestrator.workloads import registry
from tests.support.commands import shared_data

BUSBW, MI300X = "busbw_gb_per_sec", "AMD Instinct MI300X"
RACKS = {"racks": {"a": ["n0", "n1"], "b": ["n2", "n3"]}, "oversubscription": 2}


def job_of(workload="collective", scope="pair", accept=None, env=None, **params):
    kind = registry.find(workload)
    checked = kind.Params.model_validate(params)
    rules = {metric: Rule.model_validate(rule) for metric, rule in (accept or {}).items()}
    more = {"params": checked.model_dump(mode="json"), "metrics": kind.metrics_for(checked), "env": env or {}}
    return Job(name="job", workload=workload, scope=scope, accept=rules, **more)


def peaks_of(job, size, model=H100, ranks=8, rail=None, ports=(400,) * 8, domain=None, on_cpu=False, **cluster):
    cluster = Cluster.model_validate(cluster)
    devices = [identify(DeviceInfo(index=n, name=model), cluster) for n in range(ranks)]
    facts = {"devices": devices, "gpus": None if on_cpu else 8, "nvlink_domain": domain}
    nodes = {f"n{n}": NodeInfo(name=f"n{n}", **facts) for n in range(size)}
    health = Health(ports=[Port(name=f"p{n}/1", active=r > 0, state="", rate_gbps=r) for n, r in enumerate(ports)])
    peaks = Peaks(cluster, nodes, {name: [health] for name in nodes}, on_cpu)
    return peaks.of(job, list(nodes), rail, Site(cluster, nodes)).of


@pytest.mark.parametrize(
    ("op", "size", "setting", "expected"),
    [
        ("all_reduce", 1, {}, 450),
        ("all_reduce", 1, {"nvlinks_per_gpu": 12}, 300),
        ("all_reduce", 1, {"nvlinks_per_gpu": 0}, 63),
        ("all_reduce", 1, {"model": L40S}, 31.5),
        ("all_reduce", 1, {"model": MI300X}, 448),
        ("all_reduce", 1, {"model": MI300X, "ranks": 2}, 64),
        ("all_reduce", 2, {}, 400),
        ("all_reduce", 2, {"ranks": 4}, 200),
        ("all_reduce", 2, {"network_gbps": 1600}, 200),
        ("all_reduce", 2, {"ports": (400,) * 10}, 400),
        ("all_reduce", 2, {"ports": (400,) * 8 + (200,) * 2}, 400),
        ("all_reduce", 2, {"ports": (400,) * 2 + (0,) * 2, "infiniband": {"active_ports": 2}}, 100),
        ("all_reduce", 2, {"ports": (100,) * 32}, 400),
        ("all_reduce", 2, {"infiniband": {"ports": ["p0", "p1"]}}, 100),
        ("all_reduce", 2, {"model": L40S}, 31.5),
        ("all_reduce", 2, {"model": GB200, "domain": "one"}, 900),
        ("all_reduce", 2, RACKS, 400),
        ("all_reduce", 4, RACKS, 200),
        ("all_reduce", 2, {"oversubscription": 2}, 200),
        ("send_recv", 2, {"rail": 3}, 50),
        ("send_recv", 2, {"rail": 3, "ports": (400,) * 2}, 12.5),
        ("send_recv", 2, {"rail": 3, "model": A100}, 31.5),
        ("send_recv", 2, {}, 50),
        ("all_to_all", 2, {}, 50 * 15 / 8),
        ("all_to_all", 10, {}, 50 * 79 / 72),
        ("all_reduce", 4, {"on_cpu": True, "ranks": 2, "network_gbps": 8}, 1),
        ("send_recv", 4, {"on_cpu": True, "ranks": 2, "network_gbps": 8}, 1),
        ("all_reduce", 2, {"on_cpu": True, "ranks": 2, "network_gbps": 8, "rail": 0}, 0.5),
    ],
)
def test_the_peak_of_a_collective(op, size, setting, expected):
    assert peaks_of(job_of(op=op), size, **setting)[BUSBW].value == pytest.approx(expected)


@pytest.mark.parametrize("ports", [(400,) * 7 + (100,), (400,) + (0,) * 7, (400,) * 3, ()])
def test_ports_that_may_be_a_mistake_do_not_lower_their_own_floor(ports):
    assert peaks_of(job_of(), 2, ports=ports)[BUSBW] == NoPeak("network_gbps")


def test_a_job_that_forces_the_nics_is_held_to_them_and_algbw_allows_for_its_factor():
    peaks = peaks_of(job_of(env={"NCCL_MNNVL_ENABLE": "0"}), 2, GB200, domain="one")
    assert (peaks[BUSBW].value, peaks["algbw_gb_per_sec"].value) == pytest.approx((400, 400 * 16 / 30))


def test_host_copies_are_held_to_the_link_that_the_model_should_have():
    def peak(model, **cluster):
        found = peaks_of(job_of("memory", "device"), 1, model, rail=0, **cluster)["host_to_device_gb_per_sec"]
        return found.value, round(found.healthy, 1)

    assert (peak(H100), peak(GB200)) == ((63, 51), (225, 193))
    assert peak(H100, gpu_catalogue={"h100-sxm": {"pcie_generation": 4}}) == (31.5, 25.5)


def test_healthy_training_allows_for_the_links_that_carry_its_gradients():
    job = job_of("train", "node", model="encoder-1.5b", dtype="bf16", cast_weights=True, batch_size=2, seq_len=2048)
    h100, l40s = (peaks_of(job, 1, model)["mfu_pct"] for model in (H100, L40S))
    assert (h100.value, round(h100.healthy), round(l40s.healthy)) == (100, 34, 3)


def test_a_real_healthy_fleet_reaches_three_quarters_of_every_peak_and_only_nvls_goes_beyond():
    with (shared_data("fleets") / "h100-10-nodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        op, scope, gpus = row["job"].split("-")
        job = job_of(op={"alltoall": "all_to_all", "sendrecv": "send_recv"}.get(op, op))
        peak = peaks_of(job, 1 + (scope == "pair"), ranks=int(gpus[0]))[BUSBW].value
        assert 0.75 < float(row["value"]) / peak < (1.1 if row["job"] == "all_reduce-node-8gpu" else 1), row
    assert rows


def view_of(job, model=H100, device="cuda", **cluster):
    fleet = PhysicalFleet(3, gpu=model, draws=Gaussian(QUIET))
    fleet.health = lambda name: Health()
    return View(fleet.run(fleet.plan([job], **cluster), device=device))


@pytest.mark.parametrize(
    ("scope", "device", "remedy"),
    [("pair", "cuda", "network_gbps"), ("pair", "cpu", "network_gbps"), ("node", "cpu", "Use `min`")],
)
def test_an_unknown_peak_is_inconclusive_with_its_remedy(scope, device, remedy):
    view = view_of(job_of(scope=scope, accept={BUSBW: {"of_peak": "75%"}}), device=device)
    assert len(view.named("inconclusive")) == 3
    assert {(f.kind, remedy in f.remedy) for f in view.report.nodes[0].findings} == {("unknown_peak", True)}


def test_the_lower_of_the_two_floors_holds_and_the_report_says_which():
    def floor(model):
        rule = {"tflops": {"of_peak": "60%", "or_of_healthy": "90%", "source": "annex B"}}
        (limit,) = view_of(job_of("matmul", "device", rule, dtype="bf16"), model).report.jobs[0].limits
        return round(limit.bound), limit.source.partition(", according")[0], limit.source.endswith("; annex B")

    assert floor(A100) == (187, "60% of the a100-80-sxm peak of 312 TFLOP/s", True)
    assert floor(MI300X) == (593, "90% of the 659 TFLOP/s that healthy hardware reaches here", True)


def test_reports_show_each_value_as_a_share_of_its_peak():
    view = view_of(job_of(), network_gbps=3200)
    assert view.report.measurements[0].of_peak_pct[BUSBW] == 91
    assert "(of peak)" in formats.renderer("markdown")(view)
    assert "91% of peak" in formats.renderer("html")(view)
    assert "364 (91% of peak)" in node_page.render(view, view.report.nodes[0].name, verbose=True)


@pytest.mark.parametrize(("params", "verdict"), [({"duration": 5}, "pass"), ({"take_turns": True}, "inconclusive")])
def test_other_rules_lend_an_older_record_their_peaks_only_for_the_same_work(params, verdict):
    old = job_of("memory", "device")
    metrics = {name: metric.model_copy(update={"peak": None}) for name, metric in old.metrics.items()}
    fleet = PhysicalFleet(2, draws=Gaussian(QUIET))
    bare = [node.model_copy(update={"devices": [DeviceInfo(index=0, name=H100)]}) for node in fleet.nodes()]
    evidence = fleet.run([old.model_copy(update={"metrics": metrics})], nodes=bare)
    evidence.rejudge(
        [job_of("memory", "device", {"host_to_device_gb_per_sec": {"of_peak": "30%"}}, **params)], identify
    )
    assert View(evidence).report.verdict == verdict

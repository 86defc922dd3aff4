"""Every kind of finding says what was measured, what was expected and what to do."""

import dataclasses
import inspect
import re
from typing import get_args

import pytest

from orchestrator.evidence.peaks import HOST, NETWORK, NoPeak
from orchestrator.evidence.reasons import Reason
from orchestrator.evidence.site import OVER_NVLINK, Setting
from orchestrator.hardware.health import SOURCES
from orchestrator.hardware.health.nvml import PowerLimited
from orchestrator.hardware.health.pci_links import DegradedLink
from orchestrator.hardware.health.port_faults import PortDown, PortLack, TooFewPorts
from orchestrator.hardware.health.source import HardwareFault
from orchestrator.model.events import CaveatKind
from orchestrator.model.health import KernelError
from orchestrator.model.job import IMPORTED, Job, Metric
from orchestrator.model.machine import Port
from orchestrator.report.wording import gist_of, of_finding
from orchestrator.verdict import causes
from orchestrator.verdict.causes import Grounds
from orchestrator.verdict.findings import Finding
from orchestrator.verdict.health import domains
from orchestrator.verdict.limits.limit import Limit, NearPeers, PeerLevel, Stated

EMPTY_PHRASES = re.compile(r"\bchecked\b|\bmend\b|see its finding|\bcheck\b|look into|investigate", re.I)
VERBS = {
    *("Add", "Boot", "Cable", "Clean", "Compare", "Correct", "Fix", "Give", "Have", "Import", "Install", "Load"),
    *("Make", "Match", "Measure", "Move", "Power-cycle", "Raise", "Reload", "Remount", "Remove", "Repair", "Replace"),
    *("Reseat", "Reset", "Restart", "Restore", "Resume", "Retest", "Run", "Set", "Start", "State", "Stop", "Switch"),
    *("Take", "Test", "Wait"),
}
CONFIRMED = Grounds("confirmed", 2)


def job(name="gemm-bf16", workload="matmul", scope="device", metric="tflops", subject="own_device", **of_metric):
    metrics = {metric: Metric(better="higher", **of_metric)}
    return Job(name=name, workload=workload, scope=scope, metrics=metrics, subject=subject)


def limit(metric="tflops", peers=730, distance=0):
    origin = NearPeers(10, PeerLevel(peers, "peers", 100))
    return Limit(metric, "peers", "min", 0.9 * peers, origin, Setting("H100", rail=2, distance=distance))


def slow(missed=None, value=577, grounds=CONFIRMED, throttled=()):
    return causes.MissedLimit(missed or limit(), value, grounds, None, throttled)


def gist(cause, of=None, severity="fail", has_gpus=True, **place):
    finding = Finding(severity, cause, of and of.name, of and next(iter(of.metrics)), **place)
    return gist_of(finding, of, of_finding(finding, of, has_gpus).message, has_gpus)[:3]


def each(field_of, name):
    return get_args(field_of.__annotations__[name])


def every_grounds():
    for ruling in get_args(causes.Ruling):
        is_about_a_part = ruling in ("shared_part", "behind_part", "rivals")
        for part in ("uplink", "switch", "domain", "power") if is_about_a_part else (None,):
            yield Grounds(ruling, 2, 3, ("gpu1", "gpu2"), "r7", part)


def subclasses(base):
    return [found for child in base.__subclasses__() for found in (child, *subclasses(child))]


def every_hardware_fault():
    assert SOURCES and domains  # Importing these defines every fault.
    by_type = {int: 2, float: 400.0, float | None: 400.0, str: "text", bool: True, tuple[str, ...]: ("a", "b")}
    by_type |= {dict[str, str]: {"Unknown Error": "a call"}, tuple[PortLack, ...]: (PortLack("mlx5_4/1", None, 400),)}
    by_type[KernelError] = KernelError(kind="Xid", code=79, pci="0000:15:00.0", last_line="Xid 79")
    for fault in subclasses(HardwareFault):
        if fault.__module__.startswith("orchestrator") and fault.__name__[0] != "_" and not inspect.isabstract(fault):
            needed = [one for one in dataclasses.fields(fault) if one.default is dataclasses.MISSING]
            own = {one.name: by_type[one.type] for one in needed if one.name != "severity"}
            yield fault(severity="fail", part="mlx5_4/1", code="width", value=8, limit=16, **own)


CAUSES = [
    *(slow(grounds=grounds) for grounds in (None, *every_grounds())),
    *(causes.HardFailure("crash", "CUDA error 719", 8, grounds) for grounds in every_grounds()),
    *(causes.HardFailure(kind, "planted", 8, CONFIRMED) for kind in ("hang", "wrong", "oom")),
    *(causes.NoEvidence(kind, "planted") for kind in get_args(causes.ObstacleKind)),
    *(causes.OddChecksum("a", majority, 3) for majority in ("b", None)),
    causes.SlowerThanFastNodes(limit(), 577),
    causes.FewPeers(3),
    causes.ZeroMedian(),
    *(causes.SlowPath(kind, limit(), 577, 730) for kind in each(causes.SlowPath, "kind")),
    causes.Congestion(5, 100),
    causes.LowInEverything(0.05, 4, 5),
    *(causes.UnknownPeak(NoPeak(figure, "H100")) for figure in (NETWORK, HOST)),
    causes.Unmeasured(),
    causes.ImpossibleValue("tflops", 0),
    causes.MetricNotApplicable("it has no fp8"),
    *(causes.ToolCaveat(kind, "The tool's words", "Run the tool again.") for kind in get_args(CaveatKind)),
    causes.RepeatsDisagree((577, 730), (None, None), 2, 1),
    causes.LowEfficiency("base", 1, "tflops", 60, 80, None),
    causes.NoEfficiency("base", 1),
    *(causes.NotRun(why, ("burn",)) for why in each(causes.NotRun, "why")),
    *(causes.Untested(why, ("burn",)) for why in get_args(causes.Discount)),
    *(causes.Absent(detail) for detail in (None, "ssh: no route to host. Boot the host.")),
    *(causes.Unusable(detail) for detail in ("planted", Reason.DEVICES_CHANGED)),
    *(causes.Lost(60, outage) for outage in (0, 8)),
    causes.GpuUnopened("planted"),
    *(causes.TooFewGpus(7, 8, *how) for how in ((True, False), (False, False), (False, True))),
    causes.UntestedGpus(8, 4),
    *(causes.OtherGpuModel("A100", "H100", is_known) for is_known in (True, False)),
    causes.OddVersion("driver", "550", "570", 7, 8),
    *(causes.OtherVersion("driver", version, "570") for version in ("550", None)),
    causes.NoGpuDirect(frozenset({0}), frozenset({"IB"})),
    *(causes.Throttled(reason, 0.5) for reason in ("hardware slowdown", "power brake", "PROCHOT")),
    causes.SourceNotChecked("kernel_log", "permission denied"),
    *every_hardware_fault(),
]


def test_the_examples_cover_every_cause_and_every_kind():
    assert set(get_args(causes.Cause)) - {type(cause) for cause in CAUSES} == {HardwareFault}
    assert {cause.kind for cause in CAUSES} == set(get_args(causes.Kind))


@pytest.mark.parametrize("cause", CAUSES, ids=lambda cause: type(cause).__name__)
def test_every_cause_has_a_concrete_action_and_a_remedy(cause):
    for severity, workload, fleet_wide in [
        ("fail", "matmul", False),
        ("fail", "matmul", True),
        ("fail", IMPORTED, False),
        ("inconclusive", "matmul", False),
    ]:
        of, finding = job(workload=workload), Finding(severity, cause, "gemm-bf16", "tflops", fleet_wide=fleet_wide)
        message, remedy = of_finding(finding, of, has_gpus=True)
        _, words, action, _ = gist_of(finding, of, message, has_gpus=True)
        assert words and "None" not in words
        assert re.split("[ ,;]", action)[0] in VERBS and not EMPTY_PHRASES.search(action), action
        assert len(action) <= 60 and not (workload == IMPORTED and "retest" in action.lower()), action
        if not isinstance(cause, causes.MetricNotApplicable):  # That is only ever a warning.
            assert remedy and remedy.endswith(".") and not re.search(r"[Hh]ave [^.]* checked|\bmend", remedy), remedy


def test_a_slow_gpu_is_told_beside_its_peers():
    assert gist(slow(), job(), device=3) == (
        "GPU 3",
        "reaches 577 TFLOP/s in gemm-bf16; its peers reach 730",
        "Power-cycle, retest; if still slow, replace the GPU",
    )


def test_without_peers_the_limit_is_what_was_expected():
    floor = Limit("tflops", "min", "min", 577.4, Stated(None), Setting("H100"))
    assert gist(slow(floor), job())[1] == "reaches 577 TFLOP/s in gemm-bf16; the limit is 577.4"


@pytest.mark.parametrize(
    ("of", "device", "distance", "part", "action"),
    [
        (job("rails", "collective", "rail", "busbw"), 2, 0, "NIC 2", "Reseat its cable and adapter"),
        (job("fabric", "collective", "pair", "busbw"), None, 0, "network", "Reseat its network cables"),
        (job("fabric", "collective", "pair", "busbw"), None, OVER_NVLINK, "network", "Reseat the GPU board"),
        (job("sum", "collective", "node", "busbw", collective="all_reduce"), None, 0, "node", "Reseat the GPU board"),
        (job("memory", "memory", metric="to_device", peak=HOST), 1, 0, "GPU 1", "Reseat the GPU and its riser"),
        (
            job("host", "host", "node", "memory_gb_per_sec", "host"),
            None,
            0,
            "host memory",
            "Reseat or replace its DIMMs",
        ),
        (job("host", "host", "node", "cores", "host"), None, 0, "node", "Fix its CPU cooling"),
        (job("disk", "storage", "node", "read_gb_per_sec", "host"), None, 0, "disk", "Reseat the disk"),
        (job("nfs", "storage", "group", "read_gb_per_sec", "host"), None, 0, "storage", "Remount the storage"),
        (job("burn", "burn", metric="droop_pct"), 1, 0, "GPU 1", "Fix its airflow or heatsink"),
    ],
)
def test_the_action_suits_the_part_that_the_job_loads(of, device, distance, part, action):
    named, _, advised = gist(slow(limit(*of.metrics, distance=distance)), of, device=device)
    assert named == part and advised.startswith(action)


def test_a_node_without_gpus_is_not_told_to_replace_one():
    assert gist(slow(), job(), has_gpus=False, device=0)[2] == "Fix its CPU cooling or BIOS profile, then retest"


@pytest.mark.parametrize(
    ("reasons", "cause", "action"),
    [
        (["hardware slowdown", "hardware thermal slowdown"], "throttled by heat to 577", "Fix its airflow"),
        (["power brake"], "throttled by power to 577", "Fix its power supplies"),
        (["software power cap"], "reaches 577", "Power-cycle"),
    ],
)
def test_throttling_chooses_the_action_unless_it_is_the_usual_power_cap(reasons, cause, action):
    _, words, advised = gist(slow(throttled=tuple((reason, 0.5) for reason in reasons)), job(), device=3)
    assert words.startswith(cause) and advised.startswith(action)


def test_the_slow_reading_that_shows_throttling_is_graver_than_one_that_does_not():
    plain, hot = (Finding("fail", slow(throttled=reasons), "burn") for reasons in ((), (("PROCHOT", 0.5),)))
    assert gist_of(hot, job(), "", True).gravity < gist_of(plain, job(), "", True).gravity


def test_a_clue_chooses_the_action_and_a_failed_part_goes_before_throttling():
    capped = PowerLimited(severity="warning", device=3, watts=400, default=700, is_external=False)
    assert gist(slow(), job(), device=3, clues=(capped,))[2] == "Restore its default power limit, then retest"
    narrow = DegradedLink(severity="fail", device=3, code="width", value=8, limit=16, link="its link")
    hot = slow(throttled=(("PROCHOT", 0.5),))
    assert gist(hot, job(), device=3, clues=(narrow,))[2] == "Reseat the card and its riser, then retest"


def test_nothing_is_replaced_on_a_reading_that_no_retest_has_confirmed():
    unconfirmed = slow(grounds=Grounds("unconfirmed"))
    assert gist(unconfirmed, job(), "inconclusive", device=3)[2] == "Retest it to confirm or clear this"


def test_a_port_is_told_with_its_state_or_its_rate():
    assert PortDown(severity="fail", part="mlx5_4/1", code="DOWN").in_short() == "NIC port mlx5_4/1 is down"
    lack = PortLack("mlx5_4/1", Port(name="mlx5_4/1", active=True, state="ACTIVE", rate_gbps=200), 400)
    fault = TooFewPorts(severity="fail", rate_gbps=400, lacking=(lack,), value=7, limit=8)
    assert fault.in_short() == "NIC port mlx5_4/1 runs at 200 Gb/s; it should run at 400"


def test_a_port_that_waits_for_the_subnet_manager_is_not_blamed_on_its_cable():
    waiting = PortDown(severity="fail", part="mlx5_4/1", code="INIT")
    assert gist(waiting)[2] == "Start the subnet manager, then retest"


def test_a_fault_without_an_action_is_given_the_start_of_its_remedy():
    class Overheated(HardwareFault):
        kind = "pcie"
        remedy = "Clear the riser's air path. Then test the node again."

        def describe(self):
            return "the riser is too hot"

    assert gist(Overheated(severity="fail"))[2] == "Clear the riser's air path"


def test_a_crash_quotes_the_first_line_of_its_error():
    crash = causes.HardFailure("crash", "RuntimeError: CUDA error 719\nCompile with ...", 8, CONFIRMED)
    assert gist(crash, job("memory"), device=2)[:2] == ("GPU 2", "crashed in the memory test: CUDA error 719")


def test_a_commands_last_error_keeps_its_own_quotation_marks_and_no_others():
    message = 'exited with status 1: "KeyError: "lr"". Likely cause: no "lr" is set.'
    assert (
        gist(causes.NoEvidence("setup", message), job("mine", "command"), "inconclusive")[1] == 'mine: KeyError: "lr"'
    )


def test_a_host_that_was_set_aside_is_given_the_remedy_of_the_record():
    absent = causes.Absent("python3 cannot be used: not found. Name another with --python, or add --install.")
    assert gist(absent, severity="inconclusive")[1:] == (
        "python3 cannot be used: not found",
        "Name another with --python, or add --install",
    )

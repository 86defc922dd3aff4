"""A limit that every node misses fails them all, and still leaves them the rest of the suite."""

import dataclasses
from functools import cache

import pytest

from benchmarks.costs import Costs
from benchmarks.simulator import A100, QUIET, job
from benchmarks.worlds import fleet as hardware
from benchmarks.worlds.noise import Gaussian
from orchestrator.config.load import load_plan
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.report import node_page
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from orchestrator.verdict.progress import progress_of
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet
from tests.support.scenarios import SHORT_RETESTS, each, resumed, sick, trials_of

TYPO = job("typo", accept={"min": 9000})
LATER = [
    job("long", accept=FLOOR, **SHORT_RETESTS),
    job("pairs", "pair", {"min": 100}),
    job("groups", "group", {"min": 100}),
    job("all", "cluster", {"min": 100}),
]


@pytest.fixture(autouse=True)
def without_hiccups(monkeypatch):
    monkeypatch.setattr(hardware, "HICCUPS", 0)


@cache
def acceptance(wrong=None, floor=10**6):
    """With this `min` on the first rule of one job."""
    jobs = {one.name: one.model_copy(update={"repeats": 1}) for one in load_plan("acceptance").jobs}
    if wrong:
        metric, rule = next(iter((rules := jobs[wrong].accept).items()))
        jobs[wrong] = jobs[wrong].model_copy(
            update={"accept": rules | {metric: rule.model_copy(update={"min": floor})}}
        )
    return list(jobs.values())


def physical(size, **more):
    return hardware.PhysicalFleet(size, draws=Gaussian(QUIET), **more)


def lacking_a_job(view):
    return [name for name, node in view.nodes.items() if "not_run" in node.jobs.values()]


def passed_the_later_jobs(evidence):
    nodes = judge(evidence).nodes.items()
    return [name for name, node in nodes if all(node.jobs[one.name] == "pass" for one in LATER)]


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize("wrong", ["memory", "gpu-pairs", "burn", "rails", "rack-all-reduce"])
def test_a_run_with_one_wrong_floor_has_measured_all_that_it_needs_to_pass_under_the_right_one(wrong, size):
    machines = physical(size)
    evidence = machines.run(acceptance(wrong))
    view = View(evidence)
    does_not_apply = size == 1 and wrong.startswith("ra")
    assert (view.report.verdict == "pass", lacking_a_job(view)) == (does_not_apply, [])
    assert size < 3 or (view.named("fail") and not view.to_drain)
    evidence.rejudge(acceptance())
    assert judge(evidence).verdict == "pass"


@pytest.mark.parametrize(
    ("wrong", "cluster"),
    [
        ("memory", {}),
        ("rails", {}),
        (None, {"gpus_per_node": 9}),
        (None, {"gpu": "h200-sxm"}),
        (None, {"versions": {"driver": "1.0"}}),
        (None, {"infiniband": {"active_ports": 9}}),
    ],
)
def test_a_fault_in_a_later_job_is_found_and_only_its_node_is_drained(wrong, cluster):
    machines = physical(5)
    machines.slow_rails[N3, 2] = 0.4
    view = View(machines.run(machines.plan(acceptance(wrong), **cluster)))
    assert (view.named("fail"), view.to_drain, lacking_a_job(view)) == (machines.names, [N3], [N3])


def test_a_model_whose_nodes_all_miss_a_floor_keeps_its_later_jobs_and_the_note_names_it():
    machines = physical(7, older=4)
    machines.slow_rails["gpu0007", 2] = 0.4
    view = View(machines.run(acceptance("memory", 2000)))
    assert (view.named("pass"), view.to_drain, lacking_a_job(view)) == ([N1, N2, N3], ["gpu0007"], ["gpu0007"])
    assert view.report.notes[0].startswith(f"memory: every tested node with {A100} misses the same limit.")


@pytest.mark.parametrize(("older", "cluster"), [(1, {}), (3, {"gpu": "h100-sxm"})])
def test_a_lone_node_of_its_model_and_nodes_of_the_wrong_model_fail_for_themselves(older, cluster):
    machines = fleet(6, older=older)
    view = View(machines.run(machines.plan([job(accept={"min": 100 if cluster else 500}), LATER[-1]], **cluster)))
    assert view.to_drain == lacking_a_job(view) == machines.names[-older:]


def test_a_fabric_that_is_slow_everywhere_drains_nobody_whatever_the_sizes_of_its_groups():
    machines = physical(7)
    machines.slow_nics = dict.fromkeys(machines.names, 0.4)
    view = View(machines.run([one for one in acceptance() if one.layout.span != "one"]))
    assert (view.named("fail"), view.to_drain, lacking_a_job(view)) == (machines.names, [], [])


@dataclasses.dataclass
class LastIsLate(Costs):
    """Node 6 takes an hour more for each trial of the job with the typo."""

    def of(self, trial, *more):
        return super().of(trial, *more) + 3600 * (trial.job == "typo" and "gpu0006" in trial.nodes)


def test_nodes_go_on_without_waiting_for_a_late_one_to_miss_the_limit_too():
    machines, record, told = fleet(costs=LastIsLate(jitter=20)), [], []
    machines.convict = lambda node, finding: told.append((node, bool(finding)))
    assert passed_the_later_jobs(machines.run([TYPO, *LATER], record.append)) == machines.names
    assert min(e.time for e in record if isinstance(e, events.TrialStarted) and e.trial.job == "pairs") < 3600
    assert set(told) == {(name, True) for name in machines.names}


def test_once_a_late_node_meets_the_limit_the_others_have_failed_for_themselves():
    machines = sick(6, {6: [9999]}, costs=LastIsLate())
    view = View(machines.run([TYPO, LATER[-1]]))
    assert (view.to_drain, view.evidence.observations["all"]) == (machines.names[:5], [])


@pytest.mark.parametrize("fault", ["died", "hung", "wrong", "slow", "absent", "unusable"])
@pytest.mark.parametrize("cluster", [{}, {"versions": {"driver": "1.0"}}], ids=["a floor", "a version"])
def test_a_node_that_is_missing_or_has_another_fault_takes_nothing_from_the_rest(fault, cluster):
    is_there = fault not in ("absent", "unusable")
    machines = sick(5, {5: fault} if is_there else {})
    plan = machines.plan([job(), *[TYPO] * (not cluster), *LATER], nodes=machines.names, **cluster)
    started = events.RunStarted(format=events.FORMAT, version="1", time=0, plan=plan)
    found = {"absent": {"nodes": machines.nodes()[:4]}, "unusable": {"unusable": {"gpu0005": "no torch"}}}
    evidence = resumed(Evidence(started), machines, **found.get(fault, {}))
    assert passed_the_later_jobs(evidence) == [N1, N2, N3, N4]
    assert View(evidence).to_drain == ["gpu0005"] * is_there
    assert all(trial.nodes == ("gpu0005",) for trial in trials_of(evidence) if "gpu0005" in trial.nodes)


@pytest.mark.parametrize("status", [{"status": "error", "blames_hardware": True}, "wrong"])
def test_two_nodes_that_both_break_are_still_spared(status):
    assert sick(2, each(2, status)).run([job(), LATER[-1]]).observations["all"] == []


def test_wherever_the_run_is_cut_its_later_jobs_are_still_to_do_and_a_resume_does_them():
    record = []
    fleet(3).run([TYPO, *LATER], record.append)
    for cut in [n for n, event in enumerate(record) if isinstance(event, events.TrialStarted)]:
        evidence = Evidence.replay(record[:cut])
        assert progress_of(evidence, judge(evidence), None).jobs_done < 1 + len(LATER)
        assert passed_the_later_jobs(resumed(evidence, fleet(3))) == [N1, N2, N3]


def test_a_page_does_not_give_a_common_miss_as_the_reason_for_a_job_that_was_not_run():
    machines = sick(2, {2: "died"})
    view = View(machines.run([TYPO, LATER[-1]]))
    assert "Not run: all." in node_page.render(view, N1)
    assert "Not run, since the node had failed: all." in node_page.render(view, N2)

import pytest

from benchmarks.simulator import job
from benchmarks.worlds.fleet import PhysicalFleet
from orchestrator.config.load import load_plan
from orchestrator.executor.selection import lacking_partners
from orchestrator.history.baseline import with_baseline
from orchestrator.model.job import Metric
from orchestrator.report import formats
from orchestrator.report.view import View
from orchestrator.util.errors import InputError
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet
from tests.support.runs import ran, retest_plan, retested, standing, with_gpu
from tests.support.scenarios import blamed, each, name, number, sick, trials_of

GEMM, FABRIC = job(), job("fabric", "pair")
TOTAL = {"speed": Metric(better="higher", shared=True, total=True)}


def partners_of(run):
    return sorted(map(number, run.evidence.partners))


def test_partners_come_from_the_nodes_rack_join_only_jobs_across_nodes_and_get_no_verdict():
    first = ran(sick(12, {5: "slow"}, rack_size=4), [GEMM, FABRIC])
    again = retested(fleet(12, rack_size=4), first)
    assert partners_of(again) == [6, 7]
    assert {node.name: node.verdict for node in View(again.evidence).report.nodes} == {name(5): "pass"}
    assert {trial.nodes for trial in trials_of(again.evidence) if trial.job == "gemm"} == {(name(5),)}
    assert blamed(retested(sick(12, {5: "slow"}, rack_size=4), first).evidence) == {5: "fail limit"}
    assert partners_of(retested(fleet(4), ran(sick(4, {2: "slow"}), [GEMM]))) == []


def test_a_partner_that_is_not_free_gives_way_to_the_next():
    plan = retest_plan(ran(sick(6, {2: "slow"}), [FABRIC]))
    assert lacking_partners(plan, (), fleet(6).names) == [N1, N3]
    assert lacking_partners(plan, [N3], [N4, name(5)]) == [N4]


def test_a_retest_of_a_retest_keeps_the_fleets_peers_and_partners():
    machines = sick(6, {2: "slow"})
    second = retested(machines, retested(machines, ran(machines, [GEMM, FABRIC])))
    assert blamed(second.evidence) == {2: "fail limit"}
    assert retested(fleet(6), second).judgement.verdict == "pass"


def test_nodes_that_are_all_still_slow_are_not_taken_for_a_typo():
    machines = sick(12, each(3, "slow"))
    assert View(retested(machines, ran(machines, [GEMM])).evidence).to_drain == [N1, N2, N3]


def test_only_known_nodes_and_partners_that_passed_may_be_named():
    first = ran(sick(4, {2: "slow"}), [FABRIC])
    with pytest.raises(InputError, match="--partners: gpu0002 did not pass"):
        retest_plan(first, [N1], [N2])
    with pytest.raises(InputError, match="--nodes: the run does not know nobody"):
        retest_plan(first, ["nobody"])
    assert retest_plan(ran(fleet(4), [GEMM])) is None


@pytest.mark.parametrize("scope", ["pair", "rail", "group", "cluster"])
def test_a_job_that_lacks_partners_which_exist_is_inconclusive(scope):
    jobs, alone = [job(accept=FLOOR), job("net", scope, FLOOR)], fleet(4).nodes()[:1]
    based = with_baseline(fleet(4).plan(jobs), fleet(4).run(jobs), "run")
    for evidence in (
        ran(fleet(4), jobs, [1]).evidence,
        ran(fleet(4), fleet(4).plan(jobs, nodes=fleet(4).names), [1], found=alone).evidence,
        ran(fleet(4, rack_size=2), jobs, found=alone).evidence,
        ran(fleet(4), based, found=alone).evidence,
    ):
        assert blamed(evidence) == {1: "inconclusive not_run"}
    assert blamed(fleet(1).run(jobs)) == {}


def test_a_total_for_the_whole_fleet_fails_no_smaller_group_and_a_retest_takes_the_whole_fleet():
    def by_size(faults):
        machines = sick(6, faults)
        planted = machines.override
        machines.override = lambda trial, slot: planted(trial, slot) or {"metrics": {"speed": 100 * len(trial.nodes)}}
        return machines

    first = ran(by_size({}), [job("all", "cluster", {"min": 550}, metrics=TOTAL)])
    assert blamed(first.evidence) == {}
    few = retested(by_size({}), first, [1], [2, 3])
    assert blamed(few.evidence) == {1: "inconclusive limit"}
    assert blamed(retested(by_size({}), first, [1]).evidence) == {}
    groups = [job("one", "node", {"min": 1}), job("racks", "group", {"min": 550}, metrics=TOTAL, group=6)]
    assert blamed(by_size({6: "wrong"}).run(groups)) == each(5, "inconclusive limit") | {6: "fail wrong"}


@pytest.mark.parametrize("racks", ["declared", "undeclared", "NVLink"])
def test_acceptance_is_signed_after_a_repair_and_not_before(racks):
    def machines(is_mended):
        made = PhysicalFleet(24, gpus=2, rack_size=8, nvlink_racks=racks == "NVLink")
        made.luck = lambda kind, nodes: 1
        if not is_mended:
            made.slow_rails, made.slow_in_groups = {(N2, 1): 0.5}, {name(12): (0.5, 6)}
        return made

    plan = machines(False).plan(load_plan("acceptance").jobs, network_gbps=800)
    if racks == "undeclared":
        plan = plan.model_copy(update={"cluster": plan.cluster.model_copy(update={"racks": {}})})
    first = ran(machines(False), plan)
    assert standing(first) == standing(first, retested(machines(False), first)) == each((2, 12), "fail limit")
    assert standing(first, retested(machines(False), first, [12], [10, 11]))[12] == "fail limit"
    assert standing(first, retested(machines(True), first)) == {}


def test_a_nic_that_was_slow_at_times_needs_as_many_rounds_again():
    first = ran(sick(24, {2: ["slow", None] * 20}), [job("net", "pair", FLOOR, rounds=12)])
    assert standing(first) == standing(first, retested(fleet(24), first, partners=[1, 3])) == {2: "fail limit"}
    again = retested(fleet(24), first)
    assert (len(partners_of(again)), standing(first, again)) == (12, {})


def tried(run):
    """By job, the nodes that ran it."""
    found = {}
    for trial in trials_of(run.evidence):
        found[trial.job] = sorted({*found.get(trial.job, ()), *map(number, trial.nodes)})
    return found


def only_in(work, faults, size=6):
    machines = sick(size, faults)
    planted = machines.override
    machines.override = lambda trial, slot: planted(trial, slot) if trial.job in work else None
    return machines


BURNS = [job(f"burn-{n}", params={"duration": 30}) for n in (1, 2)]


def test_one_retest_does_what_several_runs_have_open_and_no_more():
    day = ran(only_in(["fabric"], {5: "slow"}), [GEMM, FABRIC], suite="day")
    night = ran(only_in(["burn-2"], {2: "slow"}), BURNS, suite="night")
    again = retested(fleet(6), [night, day])
    assert tried(again) == {"burn-2": [2], "fabric": sorted([5, *partners_of(again)])}
    assert [one.name for one in View(again.evidence).report.jobs] == ["fabric", "burn-2"]
    assert (again.judgement.verdict, standing(day, night, again)) == ("pass", {})
    assert retest_plan([day, night, again]) is None
    assert tried(retested(fleet(6), night)) == {"burn-2": [2]}
    assert tried(retested(fleet(6), [day, night], only=["night/burn-2"])) == {"burn-2": [2]}
    assert tried(retested(fleet(6), night, [3])) == {"burn-1": [3], "burn-2": [3]}
    with pytest.raises(InputError, match=r"--only: no job 'burn-3'\. Did you mean"):
        retest_plan(night, only=["burn-3"])


@pytest.mark.parametrize("form", sorted(formats.FORMATS.keys() - formats.BARE_LISTS))
def test_a_retests_report_leaves_out_the_jobs_that_only_a_new_gpu_would_have_needed(form):
    again = retested(fleet(6), ran(only_in(["burn-2"], {2: "slow"}), BURNS))
    assert [job.name for job in again.evidence.started.plan.jobs] == ["burn-1", "burn-2"]
    report = formats.renderer(form)(View(again.evidence))
    assert "burn-2" in report and "burn-1" not in report


def test_a_node_that_turns_out_to_have_a_new_gpu_gets_every_suite_in_the_same_retest():
    day, night = ran(only_in(["gemm"], {2: "slow"}), [GEMM, FABRIC], suite="day"), ran(fleet(6), BURNS, suite="night")
    again = retested(fleet(6), [day, night], found=with_gpu(fleet(6), 2, 0, "GPU-new"))
    assert tried(again) == {"gemm": [2], "fabric": [1, 2, 3], "burn-1": [2], "burn-2": [2]}
    assert standing(day, night, again) == {}


def test_jobs_of_one_name_in_two_suites_are_both_retested():
    runs = [ran(sick(4, {2: "slow"}), [job(params={"size": size})], suite=f"s{size}") for size in (1, 2)]
    again = retested(fleet(4), runs)
    assert (tried(again), standing(*runs, again)) == ({"s1/gemm": [2], "s2/gemm": [2]}, {})

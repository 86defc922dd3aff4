"""A driver that is cut short, nodes that are lost together, set-up errors and clocks, over simulated fleets."""

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.model.health import GpuLoad, Health, KernelError
from orchestrator.report import formats
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from tests.support.fleets import FLOOR, N1, N2, SCOPES, fleet
from tests.support.runs import with_gpu
from tests.support.scenarios import blamed, each, findings_of, name, resumed, sick, trials_of


def cut_after(machines, jobs, is_last):
    """The record of a driver that was ended just after a rank's result."""
    record = []
    machines.run(jobs, record.append)
    last = next(n for n, event in enumerate(record) if event.event == "rank_finished" and is_last(event.result))
    return record[: last + 1]


@pytest.mark.parametrize("scope", SCOPES)
def test_a_wrong_result_counts_although_its_trial_never_finished(scope):
    record = cut_after(sick(6, {"2:0": "wrong"}), [job(scope=scope, accept=FLOOR)], lambda r: r.status == "wrong")
    on_one_node = scope in ("device", "node")
    assert "wrong" in blamed(Evidence.replay(record))[2]
    assert blamed(resumed(Evidence.replay(record), fleet()))[2] == f"{'fail' if on_one_node else 'inconclusive'} wrong"


def test_a_crash_in_a_trial_that_never_finished_is_nobodys():
    record = cut_after(sick(6, {2: "died"}), [job()], lambda result: result.status == "died")
    assert blamed(resumed(Evidence.replay(record), fleet())) == {}


def test_a_wrong_result_counts_although_the_other_ranks_were_lost():
    evidence = sick(6, {"2:0": ["wrong"], "2:1": ["void"]}).run([job(scope="node")])
    assert blamed(evidence) == {2: "fail wrong"}


def test_a_fatal_reading_counts_although_its_trial_never_finished():
    fatal = Health(kernel_errors=[KernelError(kind="Xid", code=79, pci="0000:10:00.0", last_line="NVRM: Xid 79")])
    record = cut_after(sick(6, {"2:0": {"health": fatal}}), [job(scope="node")], lambda result: result.health)
    assert judge(resumed(Evidence.replay(record), fleet())).nodes[N2].verdict == "fail"


def losing(size, lost, seconds_apart=0, **options):
    machines = fleet(size, **options)
    machines.broken, machines.between_losses = dict.fromkeys(map(name, lost), "lost"), seconds_apart
    return machines.run([job(accept=FLOOR), job("fabric", "pair", FLOOR)])


def test_nodes_that_are_lost_together_are_one_outage_and_are_tested_again():
    view = View(evidence := losing(32, range(2, 33), 0.03))
    assert blamed(evidence) == {1: "inconclusive not_run"} | each(range(2, 33), "inconclusive lost")
    assert formats.renderer("failed-nodes")(view) == ""
    assert "31 nodes, gpu[0002-0032]" in formats.renderer("table")(view)
    assert "in an outage of 31 nodes" in findings_of(evidence, 2)[0].message
    assert judge(evidence).left_waiting == set(evidence.nodes)
    assert judge(resumed(evidence, fleet(32))).verdict == "pass"


@pytest.mark.parametrize(
    ("lost", "seconds_apart", "verdict"),
    [((3, 4), 0, "inconclusive"), ((2, 3), 0, "fail"), ((1, 3, 5), 0, "inconclusive"), ((1, 3, 5), 120, "fail")],
)
def test_an_outage_is_a_whole_rack_or_three_nodes_within_a_minute(lost, seconds_apart, verdict):
    assert blamed(losing(12, lost, seconds_apart, rack_size=2)) == each(lost, f"{verdict} lost")


def test_a_node_that_is_lost_again_alone_after_an_outage_fails():
    again = fleet(8)
    again.broken[N2] = "lost"
    assert blamed(resumed(losing(8, (2, 3, 4)), again)) == {2: "fail lost"}


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("status", ["setup", "busy"])
def test_a_resume_repeats_what_a_set_up_error_cost_and_nothing_else(scope, status):
    evidence = sick(6, {2: status}).run([job(scope=scope, accept=FLOOR)])
    assert judge(evidence).left_waiting >= {N2}
    assert blamed(resumed(evidence, fleet(), fleet().nodes()[2:]))[2] == f"inconclusive {status}"
    assert blamed(resumed(evidence, sick(6, {2: status})))[2] == f"inconclusive {status}"
    assert blamed(resumed(evidence, fleet())) == {}
    assert judge(evidence).left_waiting == set()
    assert len([trial for trial in trials_of(evidence) if trial.nodes == (N1,)]) <= 1


BURN = job(accept=FLOOR, params={"duration": 7200}, timeout=7800)


def nearly_burnt(*more, **saved):
    """One node's burn of two hours, which was interrupted five minutes before its end."""
    record, stretch = [], events.Stretch(seconds=300, steps=1000, means=[0.3])
    fleet(1).run([BURN], record.append)
    saves = [events.TrialSaved(trial=1, stretches={0: stretch, 1: stretch}, **saved)] * 23
    return Evidence.replay([*record[:4], *saves, *more])


def test_a_resume_goes_on_from_what_a_long_trial_has_saved_and_says_so():
    machines, given = fleet(1), []
    machines.start = lambda trial, saved, start=machines.start: (given.append(len(saved)), start(trial, saved))
    evidence = resumed(nearly_burnt(), machines)
    [trial] = trials_of(evidence)
    assert (given, trial.seconds(BURN), trial.timeout(BURN)) == ([23], 300, 900)
    assert (judge(evidence).verdict, evidence.saved) == ("pass", {})
    assert "interrupted and resumed" in View(evidence).report.notes[0]


def test_what_was_saved_does_not_count_after_a_crash_or_for_another_gpu():
    crash = events.RankFinished(trial=1, result=events.RankResult(node=N1, device=0, status="died"))
    for evidence in (
        resumed(nearly_burnt(crash), fleet(1)),
        resumed(nearly_burnt(), fleet(1), with_gpu(fleet(1), 1, 0, "new")),
    ):
        assert [trial.seconds(BURN) for trial in trials_of(evidence)] == [7200]


def test_throttling_counts_from_the_moment_that_it_is_saved():
    load = {"GPU-gpu0001-1": GpuLoad(samples=6900, throttled={"power brake": 500})}
    assert blamed(resumed(nearly_burnt(load=load), fleet(1))) == {1: "fail throttle"}


def test_a_clock_that_was_set_back_gives_no_negative_length():
    record = []
    fleet().run([job(), job("next")], record.append, time=1000)
    second = next(n for n, event in enumerate(record) if event.event == "trial_started" and event.trial.job == "next")
    again = [record[1].model_copy(update={"time": 500}), *record[second:]]
    again[1:] = [e.model_copy(update={"time": e.time - 508}) if getattr(e, "time", None) else e for e in again[1:]]
    assert View(Evidence.replay([*record[:second], *again])).report.seconds == 16
    assert View(Evidence.replay([*record[:-1], record[-1].model_copy(update={"time": 5})])).report.seconds == 16

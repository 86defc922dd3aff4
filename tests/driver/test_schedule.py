"""Who waits for whom, and what a failed node is spared, on simulated fleets with a clock."""

import dataclasses

import pytest

from benchmarks import time_to_verdict
from benchmarks.costs import Costs
from benchmarks.simulator import Fleet, Noise, job
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.report import node_page
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from tests.support.fleets import FLOOR, N1, N2, fleet
from tests.support.scenarios import SHORT_RETESTS, blamed, findings_of, sick, trials_of

HOUR = {"params": {"duration": 3600}, "timeout": 4200}


@dataclasses.dataclass
class Late(Costs):
    """Node 1 takes an hour more for each trial of one job."""

    job: str = ""

    def of(self, trial, job, results, is_cold):
        return super().of(trial, job, results, is_cold) + 3600 * (trial.job == self.job and N1 in trial.nodes)


def starts(machines, jobs, **options):
    record = []
    evidence = machines.run(jobs, record.append, **options)
    return evidence, [(event.time, event.trial) for event in record if isinstance(event, events.TrialStarted)]


@pytest.mark.parametrize(
    ("first", "second"),
    [("node", "device"), ("node", "pair"), ("node", "group"), ("pair", "node"), ("rail", "pair"), ("group", "group")],
)
def test_a_late_node_holds_up_only_its_partners(first, second):
    machines = fleet(16, rack_size=4, costs=Late(job="first"))
    evidence, started = starts(machines, [job("first", first), job("second", second)])
    early = {node for time, trial in started if trial.job == "second" and time < 600 for node in trial.nodes}
    assert N1 not in early
    assert len(early) >= 8
    assert judge(evidence).verdict == "pass"


def test_a_cluster_job_waits_for_a_late_node_and_runs_once():
    evidence, started = starts(fleet(costs=Late(job="gemm")), [job(), job("all", "cluster", FLOOR)])
    assert [(time > 3600, len(trial.nodes)) for time, trial in started if trial.job == "all"] == [(True, 6)]
    assert judge(evidence).verdict == "pass"


@pytest.mark.parametrize(("accept", "waits"), [(FLOOR, True), ({}, False)])
def test_on_shared_cores_jobs_that_are_compared_go_one_at_a_time(accept, waits):
    machines = fleet(costs=Late(job="first"))
    nodes = [node.model_copy(update={"boot_id": "one"}) for node in machines.nodes()]
    jobs = [
        job(name, "node", FLOOR).model_copy(update={} if accept else {"accept": {}}) for name in ("first", "second")
    ]
    _, started = starts(machines, jobs, nodes=nodes, device="cpu")
    assert (min(time for time, trial in started if trial.job == "second") > 3600) == waits


def test_a_suspect_is_retested_before_its_next_job_and_without_waiting_for_a_late_peer():
    machines = sick(6, {"2:1": "slow"}, costs=Late(job="gemm", jitter=0.2))
    _, started = starts(machines, [job(), job("burn", **HOUR)])
    own = [(trial.job, trial.purpose, time < 600) for time, trial in started if trial.nodes == (N2,)]
    assert own == [("gemm", "first", True), *[("gemm", "retest", True)] * 3, ("burn", "first", True)]


def test_a_search_keeps_its_partners_from_a_longer_job():
    jobs = [job("rails", "rail", params={"duration": 30}), job("fabric", "pair", **HOUR)]
    evidence, started = starts(sick(12, {"2:1": "slow"}), jobs)
    assert max(time for time, trial in started if trial.job == "rails") < 600
    assert blamed(evidence) == {2: "fail limit"}


def test_nodes_that_crash_first_are_not_taken_for_the_whole_fleet_and_the_whole_fleet_is_not_convicted():
    for crashing, verdict in ((4, "fail crash"), (12, "inconclusive crash")):
        machines, told = fleet(12, costs=Costs(jitter=60)), set()
        machines.broken = dict.fromkeys(machines.names[:crashing], "died")
        machines.convict = lambda node, finding, told=told: told.add(node)
        assert blamed(machines.run([job(**HOUR)])) == dict.fromkeys(range(1, crashing + 1), verdict)
        assert told == (set(machines.broken) if crashing < 12 else set())


def test_a_failed_node_leaves_the_jobs_across_nodes_and_gets_only_short_retests():
    jobs = [job(), job("short"), job("long", **SHORT_RETESTS), job("fabric", "pair"), job("all", "cluster", FLOOR)]
    evidence = sick(6, {"2:1": "slow"}).run(jobs)
    assert [trial.job for trial in trials_of(evidence) if N2 in trial.nodes] == [*["gemm"] * 4, *["short"] * 3, "long"]
    assert blamed(evidence) == {2: "fail limit, inconclusive limit"}
    assert findings_of(evidence, 2)[-1].message.endswith("was not retested, since the node had already failed")
    assert "Not run, since the node had failed: fabric, all." in node_page.render(View(evidence), N2)


@pytest.mark.parametrize(
    ("size", "accept", "stays"), [(2, FLOOR, True), (3, FLOOR, False), (3, None, True), (4, None, False)]
)
def test_a_failed_node_stays_in_pairs_that_the_others_could_not_pass_without_it(size, accept, stays):
    machines = fleet(size)
    machines.slow_gpus[N2, 1] = 0.3
    evidence = machines.run([job(accept=FLOOR), job("fabric", "pair", accept)])
    assert any(N2 in one.nodes for one in evidence.observations["fabric"]) == stays
    assert blamed(evidence) == {2: "fail limit"}


def test_a_node_that_keeps_hanging_leaves_the_run():
    evidence = sick(6, {2: "hung"}).run([job(), job("next"), job("last", "node"), job("fabric", "pair")])
    assert blamed(evidence)[2].startswith("fail hang")
    assert len([trial for trial in trials_of(evidence) if N2 in trial.nodes]) == 2
    assert "Not run, since the node kept hanging: next, last, fabric." in node_page.render(View(evidence), N2)


def test_a_suite_that_hangs_everywhere_takes_no_node_out_of_the_run():
    machines = fleet()
    machines.override = lambda trial, slot: {"status": "hung"} if trial.job != "last" else None
    nodes = judge(machines.run([job(), job("next"), job("last")])).nodes.values()
    assert {(node.verdict, node.jobs["last"]) for node in nodes} == {("inconclusive", "pass")}


@pytest.mark.parametrize(("scope", "good", "most"), [("node", 3, 2), ("pair", 3, 7), ("pair", 10, 7)])
def test_a_node_that_begins_to_hang_does_not_sit_out_the_rest_of_its_plan(scope, good, most):
    evidence = sick(24, {2: [None] * good + ["hung"] * 99}).run([job(scope=scope, rounds=16, repeats=16)])
    assert sum(one.status == "hang" for one in evidence.observations["gemm"]) <= most
    assert all(2 in (place if isinstance(place, tuple) else [place]) for place in blamed(evidence))
    assert judge(evidence).verdict != "pass"


@pytest.mark.parametrize("seed", range(6))
def test_however_the_nodes_drift_apart_the_verdicts_are_right_and_nothing_is_left_to_run(seed):
    machines = Fleet(16, gpus=2, seed=seed, rack_size=4, costs=Costs(jitter=20))
    one, two, three, four = machines.random.sample(machines.names, 4)
    machines.slow_gpus[one, 0], machines.slow_rails[two, 1], machines.broken = 0.5, 0.5, {three: "died", four: "hung"}
    scopes = ("device", "node", "rail", "pair", "group", "cluster")
    record = []
    machines.run([job(scope, scope, {"min": 250, "peers": "15%"}) for scope in scopes], record.append)
    evidence, before = Evidence.replay(record[:-1]), len(machines.trials)
    judgement = judge(machines.finish(Engine(evidence, lambda event: None)))
    assert len(machines.trials) == before
    not_passed = {name: node.verdict for name, node in judgement.nodes.items() if node.verdict != "pass"}
    assert not_passed == dict.fromkeys((one, two, three, four), "fail")


def test_a_gpu_that_stalls_in_a_long_job_does_not_wait_for_its_neighbours():
    evidence, started = starts(sick(1, {"1:1": "hung"}), [job(accept=FLOOR, **HOUR), job("next", accept=FLOOR)])
    # Each job is tried twice. The node is not withdrawn after the first, since no other node shows that it can work.
    assert [time < 120 for time, _ in started[:2]] == [True, True]
    assert (len(started), started[2][0] < 240, blamed(evidence)) == (4, True, {1: "inconclusive hang"})
    evidence, _ = starts(sick(2, {"1:1": "hung"}), [job(accept=FLOOR, **HOUR), job("next", accept=FLOOR)])
    assert blamed(evidence) == {1: "fail hang, inconclusive hang"}


def test_pairs_are_not_given_up_while_a_node_is_untried():
    machines = sick(6, {2: [None, "hung"] + ["hung"] * 9, 3: [None] + ["hung"] * 9})
    machines.slow_gpus["gpu0006", 0] = 0.5
    nodes = judge(machines.run([job(), job("fabric", "pair", FLOOR, rounds=1)])).nodes
    assert [name for name, node in nodes.items() if node.verdict == "pass"] == [N1, "gpu0004", "gpu0005"]


def test_a_failure_that_late_peers_take_back_is_withdrawn_and_the_node_gets_every_job():
    class LateHalf(Costs):
        def of(self, trial, *more):
            return super().of(trial, *more) + 600 * (trial.job == "gemm" and trial.nodes[0] > "gpu0004")

    speeds = {node: 720 if node < 4 else 640 if node == 4 else 680 for node in range(1, 9)}
    machines, told = sick(8, {node: [speed] * 3 for node, speed in speeds.items()}, costs=LateHalf()), []
    machines.convict = lambda node, finding: told.append((node, bool(finding)))
    assert judge(machines.run([job(), job("all", "cluster", FLOOR)])).verdict == "pass"
    assert (told[0], told[-1]) == (("gpu0004", True), ("gpu0004", False))


def test_a_fleet_so_large_that_hiccups_are_weighed_in_batches_settles_them_all():
    machines = Fleet(300, gpus=1, noise=Noise(hiccups=0.03))
    machines.intermittent = dict.fromkeys(machines.names[:3], 0.5)
    record = []
    machines.run([job(repeats=10), job("fabric", "pair")], record.append)
    before = len(machines.trials)
    judgement = judge(machines.finish(Engine(Evidence.replay(record[:-1]), lambda event: None)))
    assert len(machines.trials) == before
    assert [name for name, node in judgement.nodes.items() if node.verdict == "fail"] == machines.names[:3]


def test_a_shortened_retest_has_a_shortened_timeout():
    burn = job(**SHORT_RETESTS, timeout=700)
    assert [trial.timeout(burn) for trial in trials_of(sick(4, {2: "slow"}).run([burn]))[3:]] == [700, 160, 160]


def test_sick_fleets_take_little_longer_than_a_sound_one():
    """The minutes are the simulator's, so they are the same on any machine."""
    faultless, wrong = time_to_verdict.FAULTLESS.run(20, 0)
    assert (faultless <= time_to_verdict.MOST_MINUTES, wrong) == (True, set())
    for row in (row for row in time_to_verdict.ROWS if row.most):
        minutes, wrong = row.run(20, 0)
        assert (minutes <= row.most * faultless, wrong) == (True, set()), (row.title, minutes, faultless)

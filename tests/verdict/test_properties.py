"""What must hold on any fleet, whatever happens on it."""

import random
import sys
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.model import events
from orchestrator.report import formats
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from tests.support.scenarios import SHORT_RETESTS

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
STATUSES = ("died", "hung", "wrong", "oom", "error", "link_error", "setup", "busy", "void", "not_applicable")


@st.composite
def chaos(draw):
    """A fleet on which anything can happen to any trial, and its jobs."""
    size = draw(st.integers(1, 14))
    fleet = Fleet(size, gpus=2, seed=draw(st.integers(0, 10**6)), rack_size=draw(st.sampled_from([None, 1, 3, 5])))
    fleet.model |= dict.fromkeys(fleet.names[: draw(st.integers(0, size))], "NVIDIA A100-SXM4-80GB")
    some = st.sampled_from(fleet.names)
    fleet.broken = draw(st.dictionaries(some, st.sampled_from([*STATUSES, "lost"]), max_size=3))
    fleet.slow_nics = draw(st.dictionaries(some, st.floats(0.2, 0.95), max_size=size))
    fleet.intermittent = draw(st.dictionaries(some, st.just(0.5), max_size=2))
    fleet.slow_racks = dict.fromkeys(list(dict.fromkeys(fleet.rack.values()))[: draw(st.integers(0, 5))], 0.5)
    fleet.link_faults = draw(st.sampled_from([0, 0.2]))
    chance, dice = draw(st.sampled_from([0, 0.02, 0.2])), random.Random(fleet.seed)
    fleet.override = lambda trial, slot: {"status": dice.choice(STATUSES)} if dice.random() < chance else None
    jobs = [
        job(
            f"job{index}",
            draw(st.sampled_from(["device", "node", "rail", "pair", "group", "cluster"])),
            draw(st.sampled_from([{"peers": "10%"}, {"min": 100}, {"min": 300, "peers": "10%"}])),
            rounds=draw(st.sampled_from([1, 2, 3, "all"])),
            retests=draw(st.integers(0, 4)),
            group=draw(st.sampled_from(["rack", 2, 4])),
            **draw(st.sampled_from([{}, SHORT_RETESTS])),
        )
        for index in range(draw(st.integers(1, 2)))
    ]
    return fleet, jobs, draw(st.sampled_from(["cuda", "cpu"]))


@SEEDED
@given(chaos())
def test_the_loop_ends_in_disjoint_rounds_and_nothing_unmeasured_passes(scenario):
    fleet, jobs, device = scenario

    def record(event):
        assert len(fleet.trials) < 5000, "the loop does not end"

    nodes = [node.model_copy(update={"boot_id": "one"}) for node in fleet.nodes()] if device == "cpu" else None
    evidence = fleet.run(jobs, record, nodes, device)
    slots = Counter(
        (t.job, t.round, node) for trials in fleet.trials for t in trials if not t.alone for node in t.nodes
    )
    assert set(slots.values()) <= {1}
    view = View(evidence)
    for name in view.named("pass"):
        applies = [one for one in jobs if view.nodes[name].jobs[one.name] != "not_applicable"]
        assert applies
        for one in applies:
            done = {
                m.device for m in view.report.measurements if m.job == one.name and name in m.nodes and m.status == "ok"
            }
            assert done == ({0, 1} if one.layout.per_device else {None})


@SEEDED
@given(st.integers(4, 30), st.integers(0, 10**6), st.sampled_from(["device", "rail", "pair", "cluster"]))
def test_the_order_of_nodes_does_not_matter_and_no_healthy_node_fails(size, seed, scope):
    outcomes = []
    for shuffle in (False, True):
        dice = random.Random(seed)
        fleet = Fleet(size, gpus=2, noise=QUIET, rack_size=dice.choice([None, 4]))
        sick = dice.sample(fleet.names, int(0.3 * size))
        fleet.slow_nics = dict.fromkeys(sick, 0.5)
        fleet.slow_gpus = {(name, 0): 0.3 for name in sick}
        nodes = dice.sample(fleet.nodes(), size) if shuffle else None
        verdicts = {
            name: node.verdict
            for name, node in judge(fleet.run([job(scope=scope, accept={"min": 300})], nodes=nodes)).nodes.items()
        }
        outcomes.append((verdicts, [sorted(trial.nodes for trial in trials) for trials in fleet.trials]))
        assert all(verdict != ("pass" if name in sick else "fail") for name, verdict in verdicts.items())
    assert outcomes[0] == outcomes[1]


@SEEDED
@given(st.integers(0, 10**6), st.floats(0, 1))
def test_a_run_cut_off_anywhere_resumes_to_the_same_verdicts(seed, share):
    def sick():
        fleet = Fleet(9, gpus=2, noise=QUIET)
        one, other = random.Random(seed).sample(fleet.names, 2)
        fleet.slow_nics[one], fleet.slow_gpus[other, 1] = 0.5, 0.5
        return fleet

    record = []
    whole = judge(sick().run([job(), job("fabric", "pair"), job("all", "cluster", {"min": 300})], record.append))
    kept = record[: 2 + int(share * (len(record) - 3))]
    partial = Evidence.replay(kept)
    assert judge(partial).verdict != "pass"
    again = []
    resumed = judge(sick().finish(Engine(partial, again.append)))
    assert {n: v.verdict for n, v in resumed.nodes.items()} == {n: v.verdict for n, v in whole.nodes.items()}
    finished = {event.trial for event in kept if isinstance(event, events.TrialFinished)}
    trials = [event.trial for event in (*kept, *again) if isinstance(event, events.TrialStarted)]
    last = max(
        (trial.id for trial in trials[: len(trials) - sum(isinstance(e, events.TrialStarted) for e in again)]),
        default=0,
    )
    firsts = [(t.job, t.nodes) for t in trials if t.purpose == "first" and (t.id in finished or t.id > last)]
    assert len(firsts) == len(set(firsts))


def test_work_grows_with_the_fleet_and_not_with_its_square():
    def lines_run(size):
        """Lines of ours, which unlike seconds are the same on a busy machine."""
        fleet, lines = Fleet(size, gpus=2, noise=QUIET, rack_size=16), 0
        fleet.slow_gpus = {(name, 1): 0.7 for name in fleet.names[5::8]}
        fleet.slow_nics = dict.fromkeys(fleet.names[2::8], 0.5)

        def count(frame, event, _):
            nonlocal lines
            lines += event == "line"
            return count if frame.f_globals.get("__name__", "").startswith("orchestrator") else None

        before = sys.gettrace()
        sys.settrace(count)
        try:
            view = View(fleet.run([job(), job("fabric", "pair"), job("all", "cluster", {"min": 300})]))
            formats.renderer("table")(view)
        finally:
            sys.settrace(before)
        assert len(view.named("fail")) == size // 4
        return lines

    assert lines_run(512) < 8 * 1.2 * lines_run(64)

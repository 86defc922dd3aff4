"""Random weeks on a fleet whose truth is known: nothing bad or unmeasured passes, and our advice leads to a pass."""

import os
import random
import sys
from functools import cache

import pytest

from benchmarks.simulator import job
from orchestrator.evidence import record
from orchestrator.model.job import Rule
from tests.support.weeks import FAULTS, Operator, TrueFleet, open_signoff

WEEKS = int(os.environ.get("WEEKS", 60))
# The first may show that a GPU was replaced, which voids what was imported before.
MOST_ROUNDS_OF_ADVICE = 2
GEMM = job("gemm", accept={"peers": "10%"}, params={"work": "gemm"})
NET = job("net", "pair", {"min": 300, "peers": "10%"}, params={"work": "net"})
DISK = job("disk", "node", {"min": 1}, params={"work": "disk"}, workload="storage", subject="host")
BURN = job("burn", accept={"min": 600}, params={"work": "burn", "duration": 600}, timeout=1200)
ALL = job("all", "cluster", {"min": 300}, params={"work": "all"})
SUITES = {"acceptance": [GEMM, DISK, NET, ALL], "burn-in": [BURN], "quick": [GEMM, NET]}


@pytest.fixture(autouse=True)
def judge_each_record_once(monkeypatch):
    """A week signs the same runs off a dozen times. A record only grows, so its size tells when to read it again."""
    module = sys.modules[open_signoff.__module__]
    replayed = module._replayed
    replayed_at = cache(lambda run, size: replayed(run))
    monkeypatch.setattr(module, "_replayed", lambda run: replayed_at(run, (run / record.NAME).stat().st_size))
    monkeypatch.setattr(module, "JudgedRun", cache(module.JudgedRun))


class Week:
    """Up to three nodes are sick from the start, and another may break later."""

    def __init__(self, seed, folder):
        self.dice = dice = random.Random(seed)
        self.fleet = TrueFleet(dice.randint(7, 10))
        self.names = self.fleet.names
        self.fleet.faults = {name: dice.choice(FAULTS) for name in dice.sample(self.names, dice.randint(1, 3))}
        self.operator = Operator(self.fleet, folder)
        self.cluster = self.operator.file("cluster.yaml", nodes=self.names, gpus_per_node=2)
        self.files, self.interrupted, self.imported = [], [], set()
        self.broke_late, self.were_sick = set(), set(self.fleet.faults)

    def some(self, fewest=1):
        return self.dice.sample(self.names, self.dice.randint(fewest, len(self.names)))

    def plan(self, suite):
        plan = self.fleet.plan(SUITES[suite], nodes=self.names)
        return plan.model_copy(update={"suite": suite, "requires_own_health": True})

    def run(self, suite=None, is_plain=False):
        dice, plan = self.dice, self.plan(suite or self.dice.choice(list(SUITES)))
        changes, way = {}, "plain" if is_plain else dice.choice(["plain", "nodes", "only", "lax", "short", "cut"])
        if way == "nodes":
            changes = {"selected": sorted({*self.fleet.faults, *self.some()[:2]})}
        elif way == "only":
            changes = {"jobs": plan.jobs[:1], "skipped": plan.jobs[1:]}
        elif way == "lax":
            changes = {"jobs": [one.model_copy(update={"accept": {"speed": Rule(min=1)}}) for one in plan.jobs]}
        elif way == "short":
            changes = {"jobs": [one.model_copy(update={"params": one.params | {"duration": 1}}) for one in plan.jobs]}
        self.fleet.away = set(self.some()[:2]) if dice.random() < 0.3 else set()
        self.fleet.is_unlucky = dice.random() < 0.5
        run = self.operator.run(plan.model_copy(update=changes), dice.randint(1, 12) if way == "cut" else None)
        self.interrupted += [run] * (way == "cut")

    def measure_elsewhere(self, names):
        rows = [(name, "hpl", 50 if self.fleet.faults.get(name) == "slow GPU" else 100) for name in names]
        # Real readings never repeat to the last digit.
        rows = [(name, work, speed + len(self.files) / 100) for name, work, speed in rows]
        self.files.append(self.operator.save(f"{len(self.files)}.csv", rows))
        self.fleet.shown |= {name for name in names if self.fleet.faults.get(name) == "slow GPU"}
        self.imported |= {(name, self.fleet.new_gpus[name]) for name in names}
        self.operator.import_(self.files[-1], nodes=self.names)

    def step(self):
        dice, fleet, operator = self.dice, self.fleet, self.operator
        what = dice.choice(["run", "run", "retest", "retest", "repair", "import", "import again", "resume", "break"])
        if what == "run":
            self.run()
        elif what == "retest":
            advice = operator.signoff(dice.sample(operator.runs, dice.randint(1, len(operator.runs))), self.cluster)
            for command in (command for _, command in advice.next_steps if command.startswith("orchestrator retest")):
                fleet.is_unlucky = dice.random() < 0.5
                operator.follow(command)
        elif what == "repair" and fleet.faults:
            self.repair(dice.choice(sorted(fleet.faults)))
        elif what == "import":
            self.measure_elsewhere(self.some())
        elif what == "import again" and self.files:
            operator.import_(dice.choice(self.files), nodes=self.names)
        elif what == "resume" and self.interrupted:
            operator.resume(self.interrupted.pop(dice.randrange(len(self.interrupted))))
        elif what == "break" and len(fleet.faults) < 3:
            name = dice.choice([name for name in self.names if name not in fleet.faults])
            fleet.faults[name] = "slow GPU"
            self.broke_late.add(name)
            self.were_sick.add(name)

    def signoff(self):
        return self.operator.signoff(self.dice.sample(self.operator.runs, len(self.operator.runs)), self.cluster)

    def repair(self, name):
        self.fleet.repair(name)
        self.broke_late.discard(name)

    def is_known_to_be_bad(self, name):
        """No tool can know of a fault that hid in every trial, or that came after the node's last."""
        fault = self.fleet.faults.get(name)
        may_hide = fault in ("corrupt GPU", "bad disk") or name in self.broke_late
        return name in self.fleet.shown if may_hide else bool(fault)

    def check(self):
        view, fleet = self.signoff(), self.fleet
        # A new GPU that no run has seen yet is, for all that the records show, the old one.
        seen = {name: max((n for its, n, _ in fleet.measured if its == name), default=0) for name in self.names}
        for name in view.named("pass"):
            assert not self.is_known_to_be_bad(name), f"{name} is accepted with {fleet.faults[name]}"
            for work in ("gemm", "disk", "net", "all", "burn"):
                assert (name, seen[name], work) in fleet.measured, f"{name} is accepted without {work}"
            assert not self.files or any(its == name for its, _ in self.imported), f"{name} is accepted without hpl"
        for name in view.named("fail"):
            assert name in self.were_sick, f"{name} was never sick, and is rejected"
        return view


@pytest.mark.parametrize("seed", range(WEEKS))
def test_a_random_week(seed, tmp_path):
    week = Week(seed, tmp_path)
    for suite in week.dice.sample(["acceptance", "burn-in"], 2):
        week.run(suite, is_plain=True)
    for _ in range(week.dice.randint(2, 7)):
        week.step()
        view = week.check()
    again = week.signoff()
    assert [(n.verdict, n.checks) for n in again.report.nodes] == [(n.verdict, n.checks) for n in view.report.nodes]
    week.fleet.away = set()
    for name in list(week.fleet.faults):
        week.repair(name)
    for _ in range(MOST_ROUNDS_OF_ADVICE):
        for _, command in view.next_steps:
            if command.startswith("orchestrator import"):
                week.measure_elsewhere(week.names)
            elif command:
                week.operator.follow(command)
        view = week.check() if view.next_steps else view
    assert view.report.verdict == "pass", view.next_steps

"""Several runs of one simulated cluster, in order, for sign-offs and retests."""

import itertools

from orchestrator.history.judged import JudgedRun
from orchestrator.history.retest import plan_retest
from orchestrator.history.signoff import Signoff
from orchestrator.model.plan import Plan
from orchestrator.report.signoff.view import SignoffView
from tests.support.scenarios import name, number

_CLOCK = itertools.count(10**6, 10**6)


def ran(machines, plan, nodes=None, *, only=None, suite=None, found=None, **cluster):
    """A run of a plan or of a list of jobs, later than every run before it. `nodes` are numbers."""
    plan = plan if isinstance(plan, Plan) else machines.plan(plan, **cluster)
    changes = {"suite": suite or plan.suite} | ({"selected": list(map(name, nodes))} if nodes else {})
    if only:
        changes |= {
            "jobs": [j for j in plan.jobs if j.name in only],
            "skipped": [j for j in plan.jobs if j.name not in only],
        }
    time = next(_CLOCK)
    return JudgedRun(f"run-{time}", machines.run(plan.model_copy(update=changes), nodes=found, time=time))


def retest_plan(runs, nodes=None, partners=(), only=(), cluster=None, notes=None):
    """Of one run, or of a list of them."""
    planned = plan_retest(Signoff(runs if isinstance(runs, list) else [runs], cluster, notes), nodes, partners, only)
    return planned and planned.plan


def retested(machines, runs, nodes=None, partners=(), found=None, **options):
    plan = retest_plan(runs, nodes and list(map(name, nodes)), list(map(name, partners)), **options)
    return ran(machines, plan, found=found)


def signed(*runs, cluster=None, notes=None):
    return SignoffView(Signoff(runs, cluster, notes), dict.fromkeys((run.name for run in runs), "0" * 64))


def standing(*runs, cluster=None, notes=None):
    """Whatever does not pass the sign-off, with the severities and kinds of its findings."""
    report = signed(*runs, cluster=cluster, notes=notes).report
    found = {number(n.name): ", ".join(sorted({f"{f.severity} {f.kind}" for f in n.findings})) for n in report.nodes}
    found |= {tuple(map(number, link.nodes)): f"fail {link.kind}" for link in report.links}
    found |= {rack.rack: f"fail {rack.kind}" for rack in report.racks}
    found["run"] = ", ".join(f"{f.severity} {f.kind}" for f in report.findings if f.severity != "warning")
    found = {place: what for place, what in found.items() if what}
    assert (report.verdict == "pass") == (not found)
    return found


def with_gpu(machines, node, index, uuid):
    """The fleet's inventory, with another GPU in one slot."""

    def changed(one):
        devices = [d.model_copy(update={"uuid": uuid}) if d.index == index else d for d in one.devices]
        return one.model_copy(update={"devices": devices}) if one.name == name(node) else one

    return list(map(changed, machines.nodes()))

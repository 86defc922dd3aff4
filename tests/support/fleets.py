"""Small simulated fleets under the real engine and judge, so that a test can be a fleet and its verdicts."""

import itertools

from benchmarks.simulator import H100, QUIET, Fleet, job
from orchestrator.evidence.run import Evidence
from orchestrator.hardware.catalogue import identify
from orchestrator.model import events
from orchestrator.model.fleet import DeviceInfo
from orchestrator.report.view import View


def node_after(before, after, load=None, slow=1, model=H100, uuids=None, **cluster):
    """One node of two GPUs, which passes its job unless `slow`, with these health readings. `uuids` are MIG's."""
    fleet, record = Fleet(1, gpus=2, noise=QUIET), []
    fleet.slow_gpus["gpu0001", 1] = slow
    node = fleet.nodes()[0]
    plan = fleet.plan([job(accept={"min": 650})], **cluster)
    places = [{"uuid": uuids[d.index]} if uuids else {"uuid": f"GPU-{d.index}", "pci": d.pci} for d in node.devices]
    devices = [identify(DeviceInfo(index=n, name=model, **place), plan.cluster) for n, place in enumerate(places)]
    fleet.run(plan, record.append, [node.model_copy(update={"devices": devices})])
    readings = iter((before, after))
    changes = {
        events.HealthRead: lambda: {"health": next(readings)},
        events.TrialFinished: lambda: {"load": {node.name: {"GPU-1": load}} if load else {}},
    }
    record = [event.model_copy(update=changes.get(type(event), dict)()) for event in record]
    return View(Evidence.replay(record)).nodes[node.name]


def with_health(size, snapshots, **cluster):
    """The evidence of a sound fleet whose nodes give `snapshots(node, is_closing)`. None is no answer."""
    machines, calls = fleet(size), itertools.count()

    def read_health(emit):
        is_closing = next(calls) > 0
        for node in machines.nodes():
            if health := snapshots(node, is_closing):
                emit(events.HealthRead(node=node.name, health=health))

    machines.read_health = read_health
    return machines.run(machines.plan([job(accept=FLOOR)], **cluster))


def summary(node):
    return [(finding.severity, finding.kind, finding.device) for finding in (*node.findings, *node.warnings)]


N1, N2, N3, N4 = (f"gpu000{number}" for number in range(1, 5))
SCOPES = ("device", "node", "rail", "pair", "group", "cluster")
FLOOR = {"min": 300}


def fleet(size=6, **more):
    return Fleet(size, **{"gpus": 2, "noise": QUIET} | more)


def judged(machines, *jobs, **more):
    return View(machines.run(list(jobs) or [job()], **more))


def not_passed(view):
    return {name: node.verdict for name, node in view.nodes.items() if node.verdict != "pass"}


def scripted(machines, node, *outcomes):
    """Device 0 of the node has these outcomes in its first trials: a speed, or a status."""
    remaining = list(outcomes)

    def override(trial, slot):
        if slot != (node, 0) or not remaining:
            return None
        outcome = remaining.pop(0)
        return (
            {"status": outcome, "message": "planted"} if isinstance(outcome, str) else {"metrics": {"speed": outcome}}
        )

    machines.override = override
    return machines

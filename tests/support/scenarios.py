"""States a scenario as a fleet's faults and the verdicts that they must get. It knows nothing of how they are reached.

Nodes are numbered from 1. A fault's place is a node (2), one of its devices ("2:1"), a pair ((2, 3)), a rack's uplink
("r1"), or "group", which is any trial of more than two nodes. What happens there is "slow", a rank's status, a speed,
or fields of a rank's result. It happens every time or, for a list, in the first trials that touch the place.
"""

import itertools

from benchmarks.simulator import job
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.importers import run as importer
from orchestrator.importers.measurement import ImportedValue, Trouble
from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.model.job import Metric, Rule
from orchestrator.report.view import View
from orchestrator.verdict.judge import judge
from tests.support.fleets import fleet

# Healthy GPUs reach 700, and healthy links 350.
SLOW = 200
SHORT_RETESTS = {"params": {"duration": 600}, "retest_duration": 60}
TIMED_RANKS = {"speed": Metric(better="higher", shared=True), "compute_time_ms": Metric(better="lower")}


def name(number):
    return f"gpu{number:04}"


def number(node):
    return int(node.removeprefix("gpu"))


def _ranks_at(place, trial):
    """The nodes and the device that a fault hits in this trial. A pair's hits its first node."""
    nodes = list(map(number, trial.nodes))
    if place == "group":
        return nodes * (len(nodes) > 2), None
    if isinstance(place, tuple):
        in_ring = any({*place} == {*hop} for hop in itertools.pairwise([*nodes, nodes[0]]))
        return [place[0]] * in_ring, None
    node, _, device = str(place).partition(":")
    return [int(node)] * (int(node) in nodes), int(device) if device else None


def _as_result(happening):
    happening = SLOW if happening == "slow" else happening
    if isinstance(happening, str):
        return {"status": happening, "message": "planted"}
    return {"metrics": {"speed": happening}} if isinstance(happening, int | float) else happening or {}


def sick(size, faults, **options):
    """A simulated fleet with these faults."""
    machines = fleet(size, **options)
    machines.slow_racks = {place: SLOW / 350 for place in faults if str(place).startswith("r")}
    scripts = {place: what for place, what in faults.items() if place not in machines.slow_racks}
    trials = {place: {} for place in scripts}

    def override(trial, slot):
        result = {}
        for place, script in scripts.items():
            nodes, device = _ranks_at(place, trial)
            if number(slot.node) in nodes and device in (None, slot.device):
                turn = trials[place].setdefault(trial.id, len(trials[place]))
                result |= _as_result([*script[turn:], None][0] if isinstance(script, list) else script)
        return result

    machines.override = override
    return machines


def run(size, faults, scope, accept=None, *, rack_size=None, older=0, gpus=2, on_cpu=False, **job_options):
    """The evidence of one job, by default at `peers: 10%`. With `on_cpu`, all nodes share one machine's cores."""
    machines = sick(size, faults, rack_size=rack_size, older=older, gpus=gpus)
    nodes = [node.model_copy(update={"boot_id": "one", "gpus": None}) for node in machines.nodes()] if on_cpu else None
    return machines.run([job("job", scope, accept, **job_options)], nodes=nodes, device="cpu" if on_cpu else "cuda")


def blamed(evidence):
    """Every node, link and rack, and the run, if it has a finding or a warning, with their severities and kinds."""
    report = View(evidence).report
    found = {
        number(node.name): ", ".join(sorted({f"{f.severity} {f.kind}" for f in (*node.findings, *node.warnings)}))
        for node in report.nodes
    }
    found |= {tuple(map(number, link.nodes)): f"fail {link.kind}" for link in report.links}
    found |= {rack.rack: f"fail {rack.kind}" for rack in report.racks}
    found["run"] = ", ".join(sorted(f"{finding.severity} {finding.kind}" for finding in report.findings))
    return {place: what for place, what in found.items() if what}


def forgiven(evidence):
    """The nodes with a slow reading that other trials cleared, in a run that passes without any finding or warning."""
    judgement = judge(evidence)
    assert (judgement.verdict, blamed(evidence)) == ("pass", {})
    return {number(name) for name, node in judgement.nodes.items() if node.forgiven}


def verdicts(*arguments, **options):
    return blamed(run(*arguments, **options))


def each(nodes, verdict):
    """For a count of nodes, all of them."""
    return dict.fromkeys(range(1, nodes + 1) if isinstance(nodes, int) else nodes, verdict)


def findings_of(evidence, node):
    report = View(evidence).nodes[name(node)]
    return [*report.findings, *report.warnings]


def trials_of(evidence):
    return list({one.trial.id: one.trial for found in evidence.observations.values() for one in found}.values())


def rejudged(evidence, accept):
    """As `report --rules` does."""
    rules = {"speed": Rule.model_validate(accept)}
    evidence.rejudge([one.model_copy(update={"accept": rules}) for one in evidence.plan.jobs])
    return evidence


def resumed(evidence, machines, nodes=None, **found):
    """The evidence after a `resume` on these machines."""
    engine = Engine(evidence, lambda event: None)
    engine.emit(events.FleetFound(time=evidence.last_time, device="cuda", nodes=nodes or machines.nodes(), **found))
    return machines.finish(engine)


def imported(speeds, racks=None):
    """The evidence of imported speeds, given as (node numbers, speed). None is a test that failed."""
    values = [
        ImportedValue("job", tuple(map(name, nodes)), None, "file", 1, "speed", "higher", speed)._replace(
            trouble=Trouble("error", "no value") if speed is None else None
        )
        for nodes, speed in speeds
    ]
    cluster = Cluster(racks={rack: list(map(name, nodes)) for rack, nodes in (racks or {}).items()})
    return Evidence.replay(importer.as_events(values, 10, cluster))


def every_pair(size, slow=(), without=()):
    """Speeds for `imported`."""
    pairs = (pair for pair in itertools.combinations(range(1, size + 1), 2) if pair not in without)
    return [(pair, SLOW if pair in slow else 350) for pair in pairs]

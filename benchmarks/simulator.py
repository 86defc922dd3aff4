"""A fleet too big to run: stands in for the executor, under the real engine and judge."""

import heapq
import random
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.costs import Costs
from orchestrator import __version__
from orchestrator.driver.engine import Engine
from orchestrator.evidence.run import Evidence
from orchestrator.executor.selection import lacking_partners
from orchestrator.hardware.catalogue import identify
from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.model.events import RankResult, groups_of
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.job import Job, Metric, Rule
from orchestrator.model.plan import Plan
from orchestrator.model.scope import LAYOUTS

H100, A100 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB"
SPEED = {H100: 700.0, A100: 260.0}


def job(name="gemm", scope="device", accept=None, **more):
    """A job with one metric, `speed`. Local scopes measure the GPUs, and the others the network."""
    rule = Rule.model_validate(accept or {"peers": "10%"})
    local = LAYOUTS[scope].span == "one"
    metrics = {"speed": Metric(better="higher", shared=not local, peak="bf16")}
    fields = {"workload": "command", "metrics": metrics, "accept": {"speed": rule}, "retests": 2 if local else 4} | more
    return Job(name=name, scope=scope, **{"group": "rack" if scope == "group" else None} | fields)


@dataclass
class Noise:
    """Standard deviations, as shares."""

    between_devices: float = 0.02
    between_runs: float = 0.01
    hiccups: float = 0.01
    """The share of readings that lose another 10 to 50%."""


QUIET = Noise(0, 0, 0)


@dataclass
class Fleet:
    """Faults are factors on speed. Set them after construction."""

    size: int
    gpus: int = 8
    seed: int = 0
    noise: Noise = field(default_factory=Noise)
    rack_size: int | None = None
    older: int = 0
    """How many of the nodes are A100s."""
    samples: int = 0
    costs: Costs = field(default_factory=Costs)

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.names = [f"gpu{number:04}" for number in range(1, self.size + 1)]
        self.model = {name: A100 if index >= self.size - self.older else H100 for index, name in enumerate(self.names)}
        self.rack = {name: f"r{index // self.rack_size}" for index, name in enumerate(self.names) if self.rack_size}
        self.slow_gpus, self.slow_nics, self.slow_rails = {}, {}, {}
        self.slow_links, self.slow_racks, self.intermittent = {}, {}, {}
        self.link_faults = 0.0
        """The share of all links that run at 40 to 80%, besides `slow_links`."""
        self.broken = {}
        """By node: the status of its ranks, or "lost"."""
        self.between_losses = 120
        """Seconds. Nodes that die of faults of their own do not die together."""
        self._last_loss = 0
        self.override = lambda trial, slot: None
        self.convict = lambda node, finding: None
        self.trials = []
        """Those that started together form a list."""
        self.clock = 0
        self.running = {}
        self._starting, self._ending, self._warm = [], [], {}
        self._lost = set()
        self._quality = {(name, part): self._born() for name in self.names for part in (*range(self.gpus), "nic")}
        # Drawn once, so that the benchmarks time the product and not the dice; each rank gets its own copies.
        self._step_times = [[round(self.random.gauss(0.1, 0.001), 6) for _ in range(self.samples)] for _ in range(99)]

    def _born(self):
        # Cut off at three deviations: a part further out than that is not one to call healthy.
        return 1 + self.noise.between_devices * max(-3, min(3, self.random.gauss(0, 1)))

    def nodes(self):
        return [
            NodeInfo(
                name=name,
                host=name,
                boot_id=name,
                gpus=self.gpus,
                devices=[self._device(name, index) for index in range(self.gpus)],
                versions={"torch": "2.13.0", "driver": "580.65"},
            )
            for name in self.names
        ]

    def _device(self, name, index):
        identity = {"uuid": f"GPU-{name}-{index}", "serial": f"S{name}{index}", "pci": f"0000:{index + 16:02x}:00.0"}
        return identify(DeviceInfo(index=index, name=self.model[name], **identity))

    def link(self, one, other):
        pair = tuple(sorted((one, other)))
        factor = self.slow_links.get(pair, 1)
        if self.link_faults and (own := random.Random(f"{self.seed}{pair}")).random() < self.link_faults:
            factor = own.uniform(0.4, 0.8)
        if self.rack.get(one) != self.rack.get(other):
            factor = min(factor, *(self.slow_racks.get(self.rack[node], 1) for node in pair))
        return factor

    def _luck(self, nodes):
        factor = self.random.gauss(1, self.noise.between_runs)
        if self.random.random() < self.noise.hiccups:
            factor *= self.random.uniform(0.5, 0.9)
        return factor * min(
            self.intermittent[n] if n in self.intermittent and self.random.random() < 0.5 else 1 for n in nodes
        )

    def compute(self, name, index):
        factor = self._quality[name, index] * self.slow_gpus.get((name, index), 1)
        return SPEED[self.model[name]] * factor * self._luck([name])

    def network(self, nodes, rails):
        ends = min(
            SPEED[self.model[name]]
            / 2
            * self._quality[name, "nic"]
            * self.slow_nics.get(name, 1)
            * self.slow_rails.get((name, rail), 1)
            for name in nodes
            for rail in rails
        )
        ring = min(self.link(one, other) for one, other in zip(nodes, [*nodes[1:], nodes[0]], strict=True))
        return ends * ring * self._luck(nodes)

    def _results(self, trial, job, slots):
        sick = {name: self.broken[name] for name in trial.nodes if name in self.broken}
        forced = {slot: facts for slot in slots if (facts := self.override(trial, slot))}
        stops = sick or any(facts.get("status", "ok") != "ok" for facts in forced.values())
        shared = (
            None if job.layout.span == "one" or stops else self.network(trial.nodes, {slot.device for slot in slots})
        )
        for slot in slots:
            if stops:
                status = sick.get(slot.node, "stopped").replace("lost", "void")
                facts = {"status": status, "phase": "timed steps", "message": f"simulated: {status}"}
            else:
                speed = shared or self.compute(*slot)
                facts = {"status": "ok", "metrics": {"speed": speed}}
                if self.samples:
                    facts["samples"] = {"step": [time + 0 for time in self.random.choice(self._step_times)]}
            yield RankResult(node=slot.node, device=slot.device, **facts | forced.get(slot, {}))

    def now(self):
        return self.clock

    def start(self, trial, saved):
        self._starting.append(trial)
        self.running[trial.id] = trial

    def _begin(self, trials):
        """Results are drawn once all the trials of one moment have started, since they may slow each other."""
        self.trials.append(trials)
        for trial in trials:
            self._draw(trial)

    def _draw(self, trial):
        job = self._jobs[trial.job]
        results = [r for slots in groups_of(trial, job, self._evidence.nodes) for r in self._results(trial, job, slots)]
        if self.costs.ends_in_a_stall(trial, job, results):
            results = [
                r if r.status != "ok" else RankResult(node=r.node, device=r.device, status="void") for r in results
            ]
        is_cold = trial.fresh or any(self._warm.get(name, job.env) != job.env for name in trial.nodes)
        is_clean = all(result.status in ("ok", "not_applicable") for result in results)
        self._warm |= dict.fromkeys(trial.nodes, job.env if is_clean else None)
        end = self.clock + self.costs.of(trial, job, results, is_cold)
        lost = [name for name in trial.nodes if self.broken.get(name) == "lost" and name not in self._lost]
        if lost:
            end = self._last_loss = max(end, self._last_loss + self.between_losses)
        self._lost.update(lost)
        happened = [events.NodeLost(node=name, time=end, silent_for=16, job=job.name) for name in lost]
        heapq.heappush(self._ending, (end, trial.id, happened, results))

    def wait(self, emit, until):
        if self._starting:
            self._begin(self._starting)
            self._starting = []
        self.clock = min([*([] if until is None else [until]), *(ending[0] for ending in self._ending[:1])])
        while self._ending and self._ending[0][0] <= self.clock:
            end, trial, happened, results = heapq.heappop(self._ending)
            load = self.load(self.running.pop(trial))
            for event in (*happened, *(events.RankFinished(trial=trial, result=result) for result in results)):
                emit(event)
            emit(events.TrialFinished(trial=trial, time=end, load=load))

    def load(self, trial):
        """What was sampled of the GPUs in a trial, by node and UUID."""
        return {}

    def health(self, name):
        return Health()

    def read_health(self, emit):
        for name in sorted(self._evidence.available):
            emit(events.HealthRead(node=name, health=self.health(name)))

    def plan(self, jobs, **cluster):
        racks = defaultdict(list)
        for name, rack in self.rack.items():
            racks[rack].append(name)
        return Plan(suite="simulated", jobs=jobs, cluster=Cluster(racks=racks, **cluster))

    def run(self, plan, record=lambda event: None, nodes=None, device="cuda", time=0):
        """Runs a plan, or a list of jobs, and returns the evidence. As on Ray, the plan may pick some of the nodes."""
        plan = plan if isinstance(plan, Plan) else self.plan(plan)
        started = events.RunStarted(format=events.FORMAT, version=__version__, time=time, plan=plan)
        found = {node.name: node for node in nodes or self.nodes()}
        asked = [*(plan.selected or found), *lacking_partners(plan, (), found)]
        tested = [node for name, node in found.items() if name in asked and name not in plan.excluded]
        others = sorted(found.keys() - {node.name for node in tested})
        record(started)
        engine = Engine(Evidence(started), record)
        engine.emit(
            events.FleetFound(time=time, ray="a simulated fleet", device=device, nodes=tested, bystanders=others)
        )
        return self.finish(engine)

    def finish(self, engine):
        self._evidence = engine.evidence
        self.clock = engine.evidence.last_time
        self._jobs = {job.name: job for job in engine.evidence.plan.jobs}
        self.read_health(engine.emit)
        engine.run(self, convict=self.convict)
        engine.emit(events.RunEnded(time=engine.evidence.last_time, complete=True))
        return engine.evidence

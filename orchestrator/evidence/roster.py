"""Which nodes a run has, which of them it can use, and which are due for a job."""

from orchestrator.evidence.outages import outages
from orchestrator.evidence.reasons import Detail
from orchestrator.evidence.site import Site
from orchestrator.model import events
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Retest
from orchestrator.model.topology import listed_paths


class Roster:
    """The part of `Evidence` that no measurement bears on: the plan and the nodes."""

    def __init__(self, started: events.RunStarted) -> None:
        self.started = started
        self.plan: Plan = started.plan
        self.fleet: events.FleetFound | None = None
        self.nodes: dict[str, NodeInfo] = {}
        self.site = Site(self.plan.cluster, self.nodes)
        self.unusable: dict[str, Detail] = {}
        self.lost: dict[str, events.NodeLost] = {}

    @property
    def names(self) -> set[str]:
        """Every node that gets a verdict."""
        return set(self.nodes).union(self.plan.expected or ()) - self.partners

    @property
    def partners(self) -> set[str]:
        """Nodes that a retest has borrowed for its jobs across nodes."""
        return self.plan.possible_partners.intersection(self.nodes)

    @property
    def seen(self) -> set[str]:
        """The nodes that the run found and could have tested, whether it did or not."""
        return set(self.nodes).union(self.fleet.bystanders if self.fleet else ())

    @property
    def fleet_size(self) -> int:
        """How many nodes the cluster has, with those that are absent or that this run leaves out."""
        known = self.names.union(self.nodes, self.plan.cluster.nodes or self.seen)
        return max(len(known), self.plan.earlier_fleet.size)

    @property
    def is_one_node_cluster(self) -> bool:
        """Whether the cluster has only one node, as far as the run and the cluster file show."""
        cluster = self.plan.cluster
        return self.fleet_size < 2 and bool(cluster.nodes or len(listed_paths(cluster)) < 2)

    @property
    def available(self) -> set[str]:
        """The nodes that can be given a trial now."""
        if not self.fleet:
            return set()
        return {node.name for node in self.fleet.nodes} - self.unusable.keys() - self.lost.keys()

    @property
    def outages(self) -> list[set[str]]:
        """The sets of nodes that were lost together."""
        present = self.available.union(self.lost)
        return outages(self.lost.values(), [node for node in self.nodes.values() if node.name in present], self.site)

    def _keep_due_jobs(self) -> None:
        """Drops the jobs of a retest that no node is due for. Its plan has them in case a node has a new GPU."""
        if retest := self.plan.retest:
            jobs = [job for job in self.started.plan.jobs if self._due_for(job, retest)]
            self.plan = self.plan.model_copy(update={"jobs": jobs})

    def _due_for(self, job: Job, retest: Retest) -> set[str]:
        """The nodes of a retest that must run the job: those that have it open, and those with a new GPU."""
        due = set(retest.due.get(job.name, ()))
        for name, known in retest.gpus.items():
            if name in self.nodes and not self.nodes[name].uuids.issubset(known):
                due.add(name)
        return due

    def idle_in(self, job: Job) -> set[str]:
        """The nodes of a retest that take no part in a job. Where partners are few, the other nodes stand in."""
        retest = self.plan.retest
        if not retest:
            return set()
        others = self.names - self._due_for(job, retest)
        if job.layout.span == "one":
            return others | self.partners
        has_enough = len(self.partners) >= max((wish.count for wish in retest.partners), default=1)
        return others.difference(*retest.groups.get(job.name, ())) if has_enough else set()

"""What a run is asked to do. The record stores it whole, so judging needs no file and no workload."""

from pydantic import Field

from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health
from orchestrator.model.job import Job
from orchestrator.model.provenance import Provenance
from orchestrator.util.spec import Fact


class EarlierFleet(Fact):
    """What the baseline shows of the fleet, of which a run may test only a part."""

    size: int = 0
    nvlink_domains: list[str] = Field(default_factory=list)
    """The NVLink domains that join two nodes or more."""
    examples: list[tuple[NodeInfo, Health]] = Field(default_factory=list)
    """A few nodes of each kind that passed. They say what hardware is usual."""
    completed: list[str] = Field(default_factory=list)
    """The jobs that other nodes have completed, so that the work itself is known to run."""


class Wish(Fact):
    """How many partners a retest wants, and the candidates in order. It takes the first that are free."""

    count: int
    among: list[str]


class Origin(Fact):
    """The suite and job that a retest's job was copied from."""

    suite: str
    job: str
    turn: int = 0
    """How many other jobs of that suite do the same work, and come before it by name."""


class Retest(Fact):
    """What `retest` adds to the earlier runs' plans."""

    partners: list[Wish] = Field(default_factory=list)
    groups: dict[str, list[list[str]]] = Field(default_factory=dict)
    """By job, the pairs and groups of the earlier run that are to run again."""
    passed: list[str] = Field(default_factory=list)
    """The nodes that could be partners, in this retest or in a retest of it."""
    due: dict[str, list[str]]
    """By job, the nodes that have it open."""
    gpus: dict[str, list[str]] = Field(default_factory=dict)
    """By node, the UUIDs that it had. One that turns out to have another is due for every job."""
    origins: dict[str, Origin] = Field(default_factory=dict)
    """By job."""
    runs: list[str] = Field(default_factory=list)
    """The runs whose sign-off the retest is for."""
    signoff_options: list[str] = Field(default_factory=list)
    """The `--cluster` and `--notes` options that it was given, which the sign-off needs too."""


class EarlierRun(Fact):
    """A run that a later one names, and which therefore came first whatever the clocks say."""

    name: str
    started: float
    resumes: int


class ImportedFile(Fact):
    """Identifies an imported file, so that importing it again does not count as a new measurement."""

    sha256: str
    modified: float
    jobs: list[str]
    sums: dict[str, str]
    """By node, its values added up. They show that a longer file holds the same old rows."""


class Submission(Fact):
    """Where `submit` sent a run, and the working folder that it shipped."""

    dashboard: str
    working_dir: str | None = None


class Plan(Fact):
    """A suite, a cluster file and the options of `run`, resolved into one."""

    suite: str
    jobs: list[Job]
    skipped: list[Job] = Field(default_factory=list)
    """The suite's jobs that `--only` or `--skip` left out."""
    overrides: list[str] = Field(default_factory=list)
    """Each `--set`, as it was typed."""
    cluster: Cluster = Field(default_factory=Cluster)
    selected: list[str] | None = None
    """The nodes that `--nodes` named."""
    excluded: list[str] = Field(default_factory=list)
    working_dir: str | None = None
    working_files: dict[str, str] = Field(default_factory=dict)
    """By path in the working folder, a digest of each file that a job may read."""
    provenance: Provenance = Field(default_factory=Provenance)
    baseline_run: str | None = None
    baseline: dict[str, dict[str, dict[str, list[float]]]] = Field(default_factory=dict)
    """An earlier run's readings, by job, hardware and metric."""
    earlier_fleet: EarlierFleet = Field(default_factory=EarlierFleet)
    follows: list[EarlierRun] = Field(default_factory=list)
    imported: list[ImportedFile] = Field(default_factory=list)
    requires_own_health: bool = False
    """Whether a GPU node must have every health source of its hardware read, and not only the cluster file's."""
    retest: Retest | None = None
    submission: Submission | None = None
    secrets: list[str] = Field(default_factory=list)
    """The names in the `<secret:NAME>` placeholders that hide something. Any other is the user's own text."""

    @property
    def expected(self) -> list[str] | None:
        """The nodes that must be there, and that get a verdict."""
        named, excluded = self.selected or self.cluster.nodes, set(self.excluded)
        return named and [name for name in named if name not in excluded]

    @property
    def crosses_nodes(self) -> bool:
        return any(job.layout.span != "one" for job in self.jobs)

    @property
    def possible_partners(self) -> set[str]:
        return {name for wish in self.retest.partners for name in wish.among} if self.retest else set()

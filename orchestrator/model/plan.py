"""What a run is asked to do. The record stores it whole, so judging needs no file and no workload."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from orchestrator.model.fleet import NodeInfo
from orchestrator.model.health import Health, HealthSource
from orchestrator.model.provenance import Provenance
from orchestrator.model.scope import LAYOUTS, Layout, Scope
from orchestrator.util.spec import Fact, Spec
from orchestrator.util.units import Count, Duration, Env, Hosts, PciId, Percent, Ratio, Text

DeviceKind = Literal["cpu", "cuda"]
Better = Literal["higher", "lower"]
Grouping = Literal["rack", "nvlink-domain"] | int
Subject = Literal["own_device", "any_device", "host"]
Peak = Annotated[float, Field(gt=0)] | None
Unjudged = Literal["no_direction", "unnamed_partners"]

IMPORTED = "imported"
"""The workload of a job that another tool ran."""


class Metric(Fact):
    """A number that a workload reports."""

    better: Better
    description: str = ""
    combine: Literal["worst", "sum", "mean"] = "worst"
    """How the ranks' values make the group's."""
    shared: bool = False
    """Ranks wait for each other, so the worst value does not point at a device."""
    peak: str | None = None
    """What `of_peak` compares it with: a figure of the catalogue or, for a collective, `busbw` or `algbw`."""
    collective: str | None = None
    """The operation whose bandwidth it is."""
    gb_per_tflop: float | None = None
    """Makes it a training job's utilisation, in percent of the peak. A rank sends this much for its arithmetic."""
    required: bool = False
    """A trial in which no rank reports it has failed."""
    total: bool = False
    """A rank reports it for the whole group."""
    unjudged: Unjudged | None = None
    """Why an imported metric can have no `peers` rule. Its `better` then means nothing."""
    only_informs: bool = False
    """Another tool has judged the test, which therefore passes where this metric or its peers are lacking."""

    @property
    def grows_with_the_group(self) -> bool:
        return self.total or self.combine == "sum"

    @property
    def points_at_a_device(self) -> bool:
        """Whether the group's value is one rank's own, which the other ranks did not cause."""
        return self.combine == "worst" and not self.shared


class Rule(Spec):
    """What one metric must reach. Every limit that is given must hold."""

    min: float | None = Field(None, description="The lowest value that passes.")
    max: float | None = Field(None, description="The highest value that passes.")
    of_peak: Percent | None = Field(None, description="The least share of the peak of the GPU or of the link.")
    or_of_healthy: Percent | None = Field(
        None, description="Lowers of_peak's floor to this share of what healthy hardware reaches, where that is less."
    )
    peers: Percent | None = Field(None, description="How much worse than the median of like hardware.")
    source: Text | None = Field(None, description="Where the limit comes from; shown in reports.")

    @model_validator(mode="after")
    def _can_hold_and_break(self) -> "Rule":
        if self.or_of_healthy and not self.of_peak:
            raise ValueError("or_of_healthy only lowers the floor that of_peak sets. Give the rule an of_peak too.")
        if all(part is None for part in (self.min, self.max, self.of_peak, self.peers)):
            raise ValueError("the rule sets no limit. Give it min, max, of_peak or peers.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}. Swap or correct them.")
        return self


class Job(Fact):
    """One job of a suite, with every default filled in."""

    name: str
    workload: str
    scope: Scope
    group: Grouping | None = None
    """What forms one group in scope `group`: a rack, an NVLink domain, or this many nodes."""
    params: dict[str, Any] = Field(default_factory=dict)
    metrics: dict[str, Metric] = Field(default_factory=dict)
    accept: dict[str, Rule] = Field(default_factory=dict)
    env: dict[str, str] = Field(default_factory=dict)
    timeout: float = 600
    rounds: int | Literal["all"] = 2
    repeats: int = 1
    retests: int = 2
    retest_duration: float | None = None
    subject: Subject = "own_device"
    """What a rank's crash or wrong result speaks of."""
    is_loopback: bool = False
    """Its own `env` sends one node's collective out through that node's NICs, and back in."""

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.scope]

    @property
    def duration(self) -> float:
        """For how long a trial times steps, or 0 if the job does not say."""
        duration = self.params.get("duration")
        return duration if isinstance(duration, int | float) else 0

    @property
    def main_metrics(self) -> list[str]:
        """Those with rules, or else the workload's first that can be judged."""
        return list(self.accept) or [name for name, one in self.metrics.items() if not one.unjudged][:1]

    @property
    def has_peers(self) -> bool:
        """Whether any of its rules compares a reading with other nodes'."""
        return any(rule.peers for rule in self.accept.values())

    @property
    def is_imported(self) -> bool:
        return self.workload == IMPORTED

    @property
    def runs_own_code(self) -> bool:
        """Whether it runs the user's program or workload, and so may read the working folder."""
        return self.workload.lower() == "command" or ":" in self.workload

    @property
    def only_reads_health(self) -> bool:
        return self.workload == "health"


class Rates(Spec):
    """How fast a GPU computes and moves data."""

    fp32: Peak = Field(None, description="Dense TFLOP/s; likewise tf32, bf16, fp16 and fp8.")
    tf32: Peak = None
    bf16: Peak = None
    fp16: Peak = None
    fp8: Peak = None
    memory_gb_per_sec: Peak = None
    host_gb_per_sec: Peak = Field(None, description="To the host, one way. PCIe's peak follows from its two keys.")
    nvlink_gb_per_sec: Peak = Field(None, description="To the node's other GPUs, one way.")
    source: Text = "the cluster file"

    @property
    def rates(self) -> dict[str, float]:
        return self.model_dump(include=Rates.model_fields.keys() - {"source"}, exclude_none=True)


class Reached(Rates):
    """The rates that a healthy GPU reaches."""

    device_to_host_gb_per_sec: Peak = Field(None, description="Where that way is the slower.")

    @property
    def rates(self) -> dict[str, float]:
        return self.model_dump(exclude={"source"}, exclude_none=True)


class GpuModel(Rates):
    """A GPU model's names, peaks and links."""

    names: list[Text] = Field(
        default_factory=list, description="Exactly as nvidia-smi prints them. Without any, it amends a bundled model."
    )
    pci_ids: list[PciId] = Field(default_factory=list, description="Like 1002:74a1, for a GPU whose name varies.")
    pcie_generation: Annotated[int, Field(ge=1, le=7)] | None = None
    pcie_width: Annotated[int, Field(ge=1, le=32)] | None = Field(None, description="Lanes.")
    c2c: bool = Field(False, description="Its link to the host is NVLink-C2C, and not PCIe.")
    nvlinks: Count | None = Field(None, description="How many must be up.")
    nvlinks_optional: bool = Field(False, description="Some boards connect none of them.")
    nvlink_rack: bool = Field(False, description="Its nodes are trays, which NVLink joins across a rack.")
    mesh_links: Count | None = Field(None, description="Without a switch, the links that each lead to one other GPU.")
    reached: Reached | None = Field(None, description="What a healthy one reaches.")


class Infiniband(Spec):
    """What every node's InfiniBand or RoCE ports must be."""

    ports: list[Text] = Field(default_factory=list, description="Must be active: mlx5_0, or mlx5_0/1.")
    active_ports: Count | None = Field(None, description="How many must be active, whatever their names.")
    rate_gbps: Peak = Field(None, description="The least rate of those ports.")


class Switch(Spec):
    """One switch, and what is plugged into it from below."""

    nodes: Hosts | None = Field(None, description="A leaf's nodes.")
    switches: Hosts | None = Field(None, description="The switches below a spine: a range or a list.")

    @model_validator(mode="after")
    def _is_leaf_or_spine(self) -> "Switch":
        if (self.nodes is None) == (self.switches is None):
            raise ValueError("a switch has either nodes or switches below it. Give it one of the two keys.")
        return self


class TopologySpec(Spec):
    """The network's switches, described in one of three ways."""

    slurm: Text | None = Field(None, min_length=1, description="A topology.conf, relative to this file.")
    """Loading turns it into `switches`, so no plan holds it."""
    labels: list[Text] | None = Field(None, min_length=1, description="Ray node labels, innermost first.")
    switches: dict[Text, Switch] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _has_one_source(self) -> "TopologySpec":
        if [self.slurm, self.labels, self.switches].count(None) != 2:
            raise ValueError("it takes exactly one of slurm, labels and switches. Give it one, or remove it.")
        return self


class Cluster(Spec):
    """A cluster file."""

    name: Text | None = None
    nodes: Hosts | None = Field(None, description="Who must be there: a Slurm-style range or a list.")
    device: Literal["auto", "cuda", "cpu"] = Field("auto", description="cuda never falls back to cpu.")
    ranks_per_node: Annotated[int, Field(gt=0, le=1024)] | None = None
    gpu: Text | None = Field(None, description="The expected model, by its catalogue key.")
    gpus_per_node: Count | None = Field(None, description="A node with fewer fails.")
    env: Env = Field(default_factory=dict, description="Environment variables for every job.")
    racks: dict[Text, Hosts] = Field(default_factory=dict)
    topology: TopologySpec | None = Field(None, description="Instead of racks, for a network with levels.")
    oversubscription: Ratio | None = Field(
        None, description="By design, pairs that leave a rack may be this many times slower."
    )
    batches: dict[Text, Hosts] = Field(default_factory=dict, description="Nodes that are peers only of each other.")
    gpu_catalogue: dict[Text, GpuModel] = Field(default_factory=dict, description="More GPU models.")
    nvlinks_per_gpu: Annotated[int, Field(ge=0, le=10**15)] | None = Field(
        None, description="A GPU with fewer links up fails. 0 says that there are none by design."
    )
    network_gbps: Peak = Field(None, description="One node's compute network in all; by default, its ports' rates.")
    versions: dict[Text, Text] = Field(default_factory=dict, description="A node with another version fails.")
    infiniband: Infiniband | None = None
    require_health: list[HealthSource] = Field(default_factory=list, description="Must be readable.")
    waive: list[Text] = Field(default_factory=list, description="Health sources and jobs that need not be met.")
    resource_wait: Duration = Field(
        60, description="How long to wait for a node that someone else uses, or whose NVLinks are not up yet."
    )


class EarlierFleet(Fact):
    """What the baseline shows of the fleet, of which a run may test only a part."""

    size: int = 0
    nvlink_domains: list[str] = Field(default_factory=list)
    """Those that join two nodes or more."""
    examples: list[tuple[NodeInfo, Health]] = Field(default_factory=list)
    """A few nodes of each kind that passed. They say what hardware is usual."""
    completed: list[str] = Field(default_factory=list)
    """The jobs that other nodes have completed, so that the work itself is known to run."""


class Wish(Fact):
    """A retest wants this many partners, and takes the first that are free."""

    count: int
    among: list[str]


class Origin(Fact):
    """Where a job comes from."""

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
    due: dict[str, list[str]] | None = None
    """By job, the nodes that have it open. In an older record, every node is due for every job."""
    gpus: dict[str, list[str]] = Field(default_factory=dict)
    """By node, the UUIDs that it had. One that turns out to have another is due for every job."""
    origins: dict[str, Origin] = Field(default_factory=dict)
    """By job."""
    runs: list[str] = Field(default_factory=list)
    """Those whose sign-off it is for."""
    signoff_options: list[str] = Field(default_factory=list)
    """The files that it was given, which the sign-off needs too."""


class EarlierRun(Fact):
    """A run that a later one names, and which therefore came first whatever the clocks say."""

    name: str
    started: float
    resumes: int


class ImportedFile(Fact):
    """Tells a new measurement from an old file that is imported again."""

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
    """Each health source that a GPU node's hardware has must be read. An older record required only those named."""
    retest: Retest | None = None
    submission: Submission | None = None
    secrets: list[str] | None = None
    """The names in the placeholders that hide something. Others are the user's text; an older record does not say."""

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

"""The cluster file: which nodes there are, what hardware they must have, and how they are connected."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from orchestrator.model.health import HealthSource
from orchestrator.util.spec import Spec
from orchestrator.util.units import Count, Duration, Env, Hosts, PciId, Ratio, Text

DeviceKind = Literal["cpu", "cuda"]
Rate = Annotated[float, Field(gt=0)] | None

NODE_REQUIREMENTS = ("gpu", "gpus_per_node", "nvlinks_per_gpu", "versions", "infiniband", "require_health")
"""The keys of `Cluster` that say what every node must have."""


class Rates(Spec):
    """How fast a GPU computes and moves data."""

    fp32: Rate = Field(None, description="Dense TFLOP/s, as are the next four.")
    tf32: Rate = None
    bf16: Rate = None
    fp16: Rate = None
    fp8: Rate = None
    memory_gb_per_sec: Rate = None
    host_gb_per_sec: Rate = Field(None, description="One way, for a host link that is not PCIe.")
    nvlink_gb_per_sec: Rate = Field(None, description="One way, over all links.")
    source: Text = Field("the cluster file", description="Where the figures come from.")

    @property
    def rates(self) -> dict[str, float]:
        return self.model_dump(include=Rates.model_fields.keys() - {"source"}, exclude_none=True)


class Reached(Rates):
    """The rates that a healthy GPU reaches."""

    device_to_host_gb_per_sec: Rate = Field(None, description="Where that direction is slower.")

    @property
    def rates(self) -> dict[str, float]:
        return self.model_dump(exclude={"source"}, exclude_none=True)


class GpuModel(Rates):
    """A GPU model's names, peaks and links."""

    names: list[Text] = Field(
        default_factory=list, description="As nvidia-smi prints them. Leave out to change a bundled model."
    )
    pci_ids: list[PciId] = Field(default_factory=list, description="Like `1002:74a1`, for a GPU whose name varies.")
    pcie_generation: Annotated[int, Field(ge=1, le=7)] | None = None
    pcie_width: Annotated[int, Field(ge=1, le=32)] | None = Field(None, description="Lanes.")
    c2c: bool = Field(False, description="The host link is NVLink-C2C.")
    nvlinks: Count | None = Field(None, description="How many must be up.")
    nvlinks_optional: bool = Field(False, description="Some boards connect none.")
    nvlink_rack: bool = Field(False, description="NVLink joins the nodes of a rack.")
    mesh_links: Count | None = Field(None, description="Direct links, on a board without a switch.")
    reached: Reached | None = Field(None, description="The same rates, as a healthy GPU reaches them.")


class Infiniband(Spec):
    """What every node's InfiniBand or RoCE ports must be."""

    ports: list[Text] = Field(default_factory=list, description="Ports that must be active, like `mlx5_0/1`.")
    active_ports: Count | None = Field(None, description="How many must be active.")
    rate_gbps: Rate = Field(None, description="Their lowest rate.")


class Switch(Spec):
    """One switch, and what is plugged into it from below."""

    nodes: Hosts | None = Field(None, description="A leaf's nodes, which count as a rack.")
    switches: Hosts | None = Field(None, description="The switches below a spine.")

    @model_validator(mode="after")
    def _is_leaf_or_spine(self) -> "Switch":
        if (self.nodes is None) == (self.switches is None):
            raise ValueError("a switch has either nodes or switches below it. Give it one of the two keys.")
        return self


class TopologySpec(Spec):
    """The network's switches, given by exactly one key. The nodes of a leaf switch are a rack."""

    slurm: Text | None = Field(None, min_length=1, description="The path of a `topology.conf`, relative to this file.")
    """Loading turns it into `switches`, so no plan holds it."""
    labels: list[Text] | None = Field(
        None, min_length=1, description="Ray node labels that name the switches, innermost first."
    )
    switches: dict[Text, Switch] | None = Field(None, min_length=1, description="Each switch, by its name.")

    @model_validator(mode="after")
    def _has_one_source(self) -> "TopologySpec":
        if [self.slurm, self.labels, self.switches].count(None) != 2:
            raise ValueError("it takes exactly one of slurm, labels and switches. Give it one, or remove it.")
        return self


class Cluster(Spec):
    """A cluster file says which nodes and hardware must be there. Every key is optional."""

    name: Text | None = None
    nodes: Hosts | None = Field(
        None, description="By Ray label `node-name` or host name. Default: every node that has GPUs, if any has."
    )
    device: Literal["auto", "cuda", "cpu"] = Field("auto", description="`cuda` never falls back to CPUs.")
    ranks_per_node: Annotated[int, Field(gt=0, le=1024)] | None = Field(
        None, description="Default: one for each GPU, or two on CPUs."
    )
    gpu: Text | None = Field(None, description="The expected model, like `h100-sxm`.")
    gpus_per_node: Count | None = Field(None, description="A node with fewer fails.")
    env: Env = Field(default_factory=dict, description="Environment variables for every job.")
    racks: dict[Text, Hosts] = Field(default_factory=dict, description="The nodes of each rack, by its name.")
    topology: TopologySpec | None = Field(
        None, description="Instead of `racks`, a network with levels. Give exactly one of its keys."
    )
    oversubscription: Ratio | None = Field(
        None, description="How many times slower traffic between racks may be, like `2:1`."
    )
    batches: dict[Text, Hosts] = Field(
        default_factory=dict, description="Named sets of nodes that are compared only with each other."
    )
    gpu_catalogue: dict[Text, GpuModel] = Field(default_factory=dict, description="New or changed GPU models, by key.")
    nvlinks_per_gpu: Annotated[int, Field(ge=0, le=10**15)] | None = Field(
        None, description="A GPU with fewer links up fails. Default: the model's number."
    )
    network_gbps: Rate = Field(
        None, description="One node's total compute network, in Gb/s. Default: its ports' rates."
    )
    versions: dict[Text, Text] = Field(
        default_factory=dict,
        description='A node with another version fails, like `{driver: "580.65.06"}`. The other keys are `torch`, '
        "`cuda`, `nccl`, `GPU firmware`, `NIC firmware`, `kernel` and `BIOS`.",
    )
    infiniband: Infiniband | None = Field(None, description="What InfiniBand or RoCE ports every node needs.")
    require_health: list[HealthSource] = Field(
        default_factory=list, description="Health sources that must be readable."
    )
    waive: list[Text] = Field(default_factory=list, description="Health sources and jobs that need not be met.")
    failures_per_1000_node_days: Annotated[float, Field(ge=0.001, le=1000)] | None = Field(
        None, description="For the goodput forecast and the sign-off. Default: a published rate."
    )
    resource_wait: Duration = Field(60, description="How long to wait for a busy node, or for NVLinks to come up.")

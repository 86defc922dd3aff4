"""How a run gets onto hosts that have no Ray yet. The record keeps it for `resume` and `retest`."""

from typing import Literal

from pydantic import Field

from orchestrator.util.spec import Fact


class WayIn(Fact):
    """The options by which Ray is started over SSH, or on a Slurm allocation."""

    kind: Literal["ssh", "slurm"]
    hosts: dict[str, str] = Field(default_factory=dict)
    """By node, what ssh or srun is given, such as `ubuntu@gpu01`."""
    python: str = "python3"
    ssh_config: str | None = None
    container_image: str | None = None
    container_mounts: str | None = None

"""What one rank is asked to do."""

from datetime import timedelta

from orchestrator.model.cluster import DeviceKind
from orchestrator.model.events import Slot, Stretch
from orchestrator.model.fleet import DeviceInfo
from orchestrator.model.job import Job
from orchestrator.util.spec import Fact


class Assignment(Fact):
    """A trial's job, and this rank's device and place in its process group."""

    trial: int
    job: Job
    node: str
    nodes: tuple[str, ...]
    """The group's nodes. Only a command gets them, since a list for each rank grows with the square of the fleet."""
    device: DeviceInfo
    kind: DeviceKind
    visible_index: int
    """The device's place among those that the process can see."""
    node_gpus: int | None
    node_ranks: int
    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    master_address: str = "127.0.0.1"
    master_port: int = 0
    rendezvous_file: str | None = None
    """Where ranks on one machine meet, instead of at that port."""
    saved: tuple[Stretch, ...] = ()
    """What this rank had saved in the interrupted trial that this one continues."""

    @property
    def backend_timeout(self) -> timedelta:
        """The process group's timeout. It is after the driver's deadline, so waiting ranks can still be examined."""
        return timedelta(seconds=self.job.timeout + 120)


def positions(group: list[Slot]) -> list[dict[str, int]]:
    """Each slot's rank numbers."""
    on_node: dict[str, list[Slot]] = {}
    for slot in group:
        on_node.setdefault(slot.node, []).append(slot)
    return [
        {
            "rank": rank,
            "world_size": len(group),
            "local_rank": on_node[slot.node].index(slot),
            "local_world_size": len(on_node[slot.node]),
        }
        for rank, slot in enumerate(group)
    ]

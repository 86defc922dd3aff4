"""Which GPUs each node has, as runs come and go."""

from orchestrator.core.fleet import NodeInfo


def uuids_of(node: NodeInfo) -> set[str]:
    return {device.uuid for device in node.devices if device.uuid}


class Gpus:
    """A GPU that a run does not show may only be hidden from it. It is gone once its node is full without it."""

    def __init__(self) -> None:
        self.held: dict[str, set[str]] = {}
        self.most: dict[str, int] = {}
        """By node, the most that it has had at once."""

    def meet(self, node: NodeInfo) -> list[str]:
        """Returns the nodes that have got another GPU, or have lost one to this node."""
        now, held = uuids_of(node), self.held.get(node.name, set())
        if not now:
            return []
        new = now - held
        changed = [name for name, gpus in self.held.items() if new and (name == node.name or gpus & new)]
        for name in changed:
            self.held[name] = self.held[name] - new
        self.most[node.name] = max(len(now), self.most.get(node.name, 0))
        self.held[node.name] = now if len(now) == self.most[node.name] else held | now
        return changed

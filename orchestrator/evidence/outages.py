"""Tells nodes that were lost together, to one cause outside them, from those that were lost alone."""

from collections.abc import Collection, Iterable, Iterator

from orchestrator.evidence.site import Site
from orchestrator.model.events import NodeLost
from orchestrator.model.fleet import FEWEST_ALIKE, NodeInfo

_TOGETHER_SECONDS = 60


def outages(losses: Iterable[NodeLost], tested: Collection[NodeInfo], site: Site) -> list[set[str]]:
    """The sets of nodes that were lost together: three or more, a whole rack, or all nodes but the driver's.

    The last case is what the driver sees when its own node is cut off.
    """
    spells, names = list(_spells(losses)), {node.name for node in tested}
    remote = {node.name for node in tested if not node.hosts_driver}
    has_lost_everyone = len(tested) >= FEWEST_ALIKE and remote <= set().union(*spells)

    def holds_a_rack(spell: set[str]) -> bool:
        racks = (names.intersection(site.topology.members[rack]) for rack in map(site.topology.rack, spell) if rack)
        return any(len(rack) > 1 and rack <= spell for rack in racks)

    return [
        spell
        for spell in spells
        if len(spell) >= FEWEST_ALIKE or holds_a_rack(spell) or (has_lost_everyone and spell is spells[-1])
    ]


def _spells(losses: Iterable[NodeLost]) -> Iterator[set[str]]:
    """The lost nodes, divided wherever a minute passed without a loss."""
    spell, last = set[str](), 0.0
    for loss in sorted(losses, key=lambda loss: loss.time):
        if spell and loss.time - last > _TOGETHER_SECONDS:
            yield spell
            spell = set()
        spell.add(loss.node)
        last = loss.time
    if spell:
        yield spell

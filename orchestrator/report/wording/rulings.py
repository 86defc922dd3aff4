"""Says why bad readings fail a node, leave it in doubt, or are forgiven."""

from typing import NamedTuple

from orchestrator.report.wording.words import Words
from orchestrator.util import hosts, text
from orchestrator.verdict.causes import Grounds, Ruling

SUSPECT_THE_SET_UP = "Suspect the suite or the set-up before the hardware."
SLOW_LEVEL = (
    "If the network is built so, give its racks and `oversubscription` in the cluster file. "
    "If not, reseat or replace the links between the racks' switches that are down or count errors."
)
FIX_THE_JOB = "Correct the job or its software, then run again"
REPAIR_THE_SPINE = "Repair the spine's links, or state oversubscription"
_RERUN = "Run the job again on this node."
_RERUN_WITH_PARTNERS = "Run the job on this node and two good nodes, with --only and --nodes."
_MOST_PARTNERS_NAMED = 4


class _SharedPart(NamedTuple):
    """How to speak of a kind of part that nodes share."""

    noun: str
    evidence: str
    remedy: str
    action: str
    """The remedy in a few words."""


_SHARED_PARTS: dict[str | None, _SharedPart] = {
    "uplink": _SharedPart(
        "the uplink of",
        "in {trials} between these nodes and others; they are fine with each other",
        "Reseat or replace the uplink cables of the switch that these nodes share, starting with ports that are down "
        "or count errors. Then test the nodes again.",
        "Reseat its switch's uplink cables, then retest",
    ),
    "switch": _SharedPart(
        "the switch of",
        "in {trials} through the switch that these nodes share, and no one node explains that",
        "Restart the switch that these nodes share, and test them again. If the fault stays, replace the switch.",
        "Restart or replace the switch, then retest",
    ),
    "domain": _SharedPart(
        "the NVLink domain",
        "in {trials} inside this NVLink domain, and no one node explains that",
        "Reseat the domain's NVLink switch trays, restart its Fabric Manager, and test its nodes again.",
        "Reseat its NVLink switch trays, then retest",
    ),
    "power": _SharedPart(
        "the power or cooling of",
        "while these nodes are under load together; a node is fine while the others rest",
        "Raise the power cap, or repair the power supply or the cooling, that these nodes share. Then test them again.",
        "Fix the rack's power cap or cooling, then retest",
    ),
}

# The rulings whose words need only their own numbers. Each continues a sentence such as "crashed".
_WORDS: dict[Ruling, tuple[str, str | None]] = {
    "confirmed": (", confirmed by {retests}", None),
    "cannot_retest": (", judged without a retest", None),
    "spoils_groups": (" {in_group}; halving it led to this node, and the group is good without it", None),
    "too_often": ("; slow in {count} of its {out_of} trials, far more often than the fleet", None),
    "between_racks": (", in {pairs} between groups of nodes that are each fine within themselves", SLOW_LEVEL),
    "all_miss": (", as is every pair that was tried", None),
    "all_fail_alike": (", as did all {count} nodes", SUSPECT_THE_SET_UP),
    "none_completed": (", and none of the {count} nodes completed the job", SUSPECT_THE_SET_UP),
    "passed_shortened": (
        ", then passed a shortened retest, which is too short to clear it",
        "Run the job again at full length.",
    ),
    "too_noisy": (", but other load on the machine spoiled the retests", "Run the job again when the machine is idle."),
    "began_in_group": (" before the other nodes of its group, {times}", _RERUN_WITH_PARTNERS),
    "unconfirmed": (", and no retest has confirmed it", _RERUN),
    "had_failed": (", and was not retested, since the node had already failed", None),
    "ran_nowhere_else": (
        ", and no other node has completed the job, so the cause may be the set-up",
        "Run the same job on this node and on a good one, to see whether the fault follows this node.",
    ),
    "not_narrowed": (
        " {in_group}, and the cause was not traced to one node or link",
        "Run the job on each half of these nodes with --nodes, or a pair job with `rounds: all`.",
    ),
    "total_for_more": (
        " {in_group}, but the limit is on a total and may be meant for {out_of} nodes",
        "Run the job on all nodes, or judge this run by a lower limit with `report --rules`.",
    ),
}
_WITH_PARTNERS = "Retest it with two good partners"
# The rulings that blame no one node. For the others, the part decides what to do.
_ACTIONS: dict[Ruling, str] = {
    "between_racks": REPAIR_THE_SPINE,
    "all_miss": "Correct the limit or the network's settings",
    "all_fail_alike": FIX_THE_JOB,
    "none_completed": FIX_THE_JOB,
    "passed_shortened": "Retest it at full length",
    "too_noisy": "Stop the other load on it, then retest",
    "began_in_group": _WITH_PARTNERS,
    "rivals": _WITH_PARTNERS,
    "ran_nowhere_else": "Run the same job on a node known to be good",
    "not_narrowed": "Run the job on each half of the group",
    "total_for_more": "Run the job on all nodes",
}


def of_grounds(grounds: Grounds | None) -> Words:
    """The message continues a sentence that has said what was bad, such as "crashed"."""
    if grounds is None:
        return Words("")
    count, nodes = grounds.count, hosts.fold(grounds.nodes)
    times = "once" if count == 1 else f"{count} times"
    match grounds.ruling:
        case "repeated":
            return Words(f", {times}" if count > 1 else "")
        case "follows_node" if count == grounds.out_of <= _MOST_PARTNERS_NAMED:
            return Words(f", when paired with each of {nodes}")
        case "follows_node":
            return Words(f", with {count} of the {grounds.out_of} nodes that it was paired with")
        case "passed_later" if nodes:
            return Words(f" when paired with {nodes}, and passed in other trials", _RERUN_WITH_PARTNERS)
        case "passed_later":
            return Words(f" {times}, then passed", _RERUN)
        case "shared_part" | "behind_part" | "rivals":
            return _of_shared_part(grounds)
    message, remedy = _WORDS[grounds.ruling]
    in_group = f"in a group of {text.plural(count, 'node')}" + (f" ({nodes})" if nodes else "")
    counted = {"retests": text.plural(count, "retest"), "pairs": text.plural(count, "pair"), "times": times}
    return Words(message.format(count=count, out_of=grounds.out_of, in_group=in_group, **counted), remedy)


def action_for(grounds: Grounds | None, has_failed: bool) -> str | None:
    """What to do, in a few words. None where the node itself is blamed, and a part of it needs a repair."""
    otherwise = None if has_failed else "Retest it to confirm or clear this"
    if grounds is None:
        return otherwise
    if grounds.ruling == "too_often" and not has_failed:
        return "Run the job again with more repeats"
    if grounds.ruling == "shared_part":
        return _SHARED_PARTS[grounds.part].action
    if grounds.ruling == "behind_part" and grounds.part in _SHARED_PARTS:
        return f"Repair {_SHARED_PARTS[grounds.part].noun} {grounds.rack}, then retest"
    return _ACTIONS.get(grounds.ruling, otherwise)


def _of_shared_part(grounds: Grounds) -> Words:
    paired = f" when paired with {hosts.fold(grounds.nodes)}; the fault may be this node's"
    if grounds.part not in _SHARED_PARTS:
        return Words(f"{paired}, its partner's or their link's", _RERUN_WITH_PARTNERS)
    part = _SHARED_PARTS[grounds.part]
    if grounds.ruling == "shared_part":
        return Words(", " + part.evidence.format(trials=text.plural(grounds.count, "trial")), part.remedy)
    if grounds.ruling == "behind_part":
        message = f", like its neighbours, so the fault is likely in {part.noun} {grounds.rack}"
        return Words(message, "Run the job again when that has been repaired.")
    remedy = "Run the job on this node and two good nodes in its own rack, with --only and --nodes."
    return Words(f"{paired} or in {part.noun} {grounds.rack}", remedy)

"""Says why bad readings fail a node, leave it in doubt, or are forgiven."""

from orchestrator.report.wording.words import Words
from orchestrator.util import hosts, text
from orchestrator.verdict.causes import Grounds

SUSPECT_THE_SET_UP = "Suspect the suite or the set-up before the hardware."
SLOW_LEVEL = (
    "If the network is built so, give its racks and `oversubscription` in the cluster file. "
    "If not, have the switches between the racks checked."
)
_RERUN = "Run the job again on this node."
_RERUN_WITH_PARTNERS = "Run the job on this node and two good nodes."
_MOST_PARTNERS_NAMED = 4


def of_grounds(grounds: Grounds | None) -> Words:
    """The message continues a sentence that has said what was bad, such as "crashed"."""
    if grounds is None:
        return Words("")
    count, nodes = grounds.count, hosts.fold(grounds.nodes)
    in_group = f" in a group of {text.plural(count, 'node')}"
    pairs = text.plural(count, "pair")
    match grounds.ruling:
        case "confirmed":
            return Words(f", confirmed by {text.plural(count, 'retest')}")
        case "repeated":
            return Words(f", {count} times")
        case "cannot_retest":
            return Words(", judged without a retest")
        case "retest_passed":
            return Words(", once; the retest passed" if count == 1 else f", {count} times; other trials passed")
        case "too_often":
            remedy = "The fault comes and goes, so after a repair run the whole suite on this node."
            return Words(f"; slow in {count} of its {grounds.out_of} trials, far more often than the fleet", remedy)
        case "passed_later":
            return Words(f" {'once' if count == 1 else f'{count} times'}, then passed", _RERUN)
        case "passed_shortened":
            remedy = "Run the job again at full length."
            return Words(", then passed a shortened retest, which is too short to clear it", remedy)
        case "too_noisy":
            remedy = "Run the job again when the machine is idle."
            return Words(", but other load on the machine spoiled the retests", remedy)
        case "unconfirmed":
            return Words(", and no retest has confirmed it", _RERUN)
        case "ran_nowhere_else":
            remedy = "Run the same job on this node and on a good one, to see whether the fault follows this node."
            return Words(", and no other node has completed the job, so the cause may be the set-up", remedy)
        case "had_failed":
            return Words(", and was not retested, since the node had already failed")
        case "all_fail_alike":
            return Words(f", as did all {count} nodes", SUSPECT_THE_SET_UP)
        case "none_completed":
            return Words(f", and none of the {count} nodes completed the job", SUSPECT_THE_SET_UP)
        case "every_pair_misses":
            return Words(", as is every pair that was tried")
        case "every_part_misses":
            return Words(", in the full group and in every pair of its nodes that was tried")
        case "follows_node" if count <= _MOST_PARTNERS_NAMED:
            return Words(f", when paired with each of {nodes}")
        case "follows_node" | "most_pairs":
            return Words(f", with {count} of the {grounds.out_of} nodes that it was paired with")
        case "erratic":
            remedy = "Run the job again with more `rounds`, to tell whether the node or its links are at fault."
            return Words(f" when paired with {nodes}, though not with every partner", remedy)
        case "straggler":
            return Words(", confirmed by retests")
        case "wrong_in_a_pair":
            return Words(" in a pair, where it may have come from either node")
        case "either_end":
            return Words(f" when paired with {nodes}, and it may have come from either node", _RERUN_WITH_PARTNERS)
        case "began_here":
            return Words(f" when paired with {nodes}, and passed with other nodes", _RERUN)
        case "node_or_partner":
            remedy = "Run the job on this node and two good nodes, with --only and --nodes."
            return Words(
                f" when paired with {nodes}; the fault may be this node's, its partner's or their link's", remedy
            )
        case "node_or_uplink":
            remedy = "Run the job on this node and two good nodes in its own rack, with --only and --nodes."
            return Words(f" when paired with {nodes}; the fault may be this node's or a rack uplink's", remedy)
        case "uplink":
            return Words(f", in {pairs} that leave the rack; pairs inside the rack are fine")
        case "found_group":
            remedy = "Find the switch that these nodes share, and have its uplink checked."
            return Words(f", in {pairs} with other nodes; these nodes are fine with each other", remedy)
        case "between_racks":
            between = f", in {pairs} between {grounds.out_of} groups of nodes, each of which is fine within itself"
            return Words(between, SLOW_LEVEL)
        case "switch":
            return Words(f"; all {count} nodes below this switch are bad with everyone", "Have the switch checked.")
        case "behind_switch":
            remedy = "Run the job again when the switch has been checked."
            return Words(f", like every node below {grounds.rack}, so the fault is likely the switch's", remedy)
        case "network_at_fault":
            remedy = "Run the job again when the network has been mended."
            return Words(", but its traffic passes through a network that is bad in pairs too", remedy)
        case "whole_group":
            remedy = "Have the switches that join these nodes checked."
            return Words(f"{in_group}, in each retest, while other groups are good; no one node explains it", remedy)
        case "spoils_groups":
            return Words(f"{in_group}; halving it led to this node, and the group is good without it")
        case "link_or_rack":
            remedy = "Run the job with more `rounds`, to tell whether the link or the rack's uplink is at fault."
            return Words(f" between {' and '.join(grounds.nodes)}; no good pair leaves rack {grounds.rack}", remedy)
        case "not_narrowed":
            remedy = "Run the job on each half of these nodes with --nodes, or a pair job with `rounds: all`."
            return Words(
                f"{in_group}{f' ({nodes})' * bool(nodes)}, and the cause was not traced to one node or link", remedy
            )
        case "total_for_more":
            remedy = "Run the job on all nodes, or judge this run by a lower limit with `report --rules`."
            return Words(f"{in_group}, but the limit is on a total and may be meant for {grounds.out_of} nodes", remedy)
        case "group_passed_later":
            return Words(f"{in_group}, and passed in another trial")
        case "began_in_group":
            return Words(f" before the other nodes of its group, {count} times", _RERUN_WITH_PARTNERS)

"""Every number that blame depends on. `python -m benchmarks.accuracy` measures what a change to one does."""

from typing import Literal

State = Literal[
    "steady",  # It is bad in every trial.
    "in_large_groups",  # It is bad in every group from some size up.
    "under_load",  # It is bad unless its nodes' neighbours are at rest.
    "at_times",  # It is bad in a share of its trials.
    "near_limit",  # It meets the limit so narrowly that noise takes some readings below it. This is no fault.
    "spell",  # It was bad for a few minutes, and then good. This is no fault either.
]

# The odds that a part is in each state, before any reading. A part cannot be in a state that its row lacks.
_SHARED: dict[State, float] = {"steady": 2e-3, "near_limit": 2e-3, "at_times": 1e-6, "spell": 1e-4}
PRIOR_ODDS: dict[str, dict[State, float]] = {
    "node": {"steady": 2e-2, "near_limit": 2e-2, "at_times": 4e-3, "spell": 2e-4, "in_large_groups": 2e-5},
    "link": {"steady": 2e-3, "at_times": 1e-4, "spell": 1e-4},
    "uplink": _SHARED,
    "level": _SHARED,
    "switch": _SHARED | {"in_large_groups": 2e-3},
    "domain": _SHARED | {"in_large_groups": 2e-3},
    "power": {"under_load": 2e-3, "spell": 1e-5},
    "group": {"in_large_groups": 2e-3},
    "setup": {"steady": 5e-3, "in_large_groups": 5e-3},
}
# Any set of nodes could be a group that no file declares, so each such set is this much less likely.
UNDECLARED = 1e-3
NEAR_LIMIT_AGAIN = 0.5  # The odds for a node that was near its limit in an earlier job on the network.
AT_TIMES_WITHOUT_RETESTS = 1e-2
FEWEST_IN_AN_UNDECLARED_GROUP = 4
STANDS_OUT = 1.2  # Each node behind a busy uplink is slow this many times as often as the average node.

# What the odds of a fault, against the best explanation without it, lead to.
DISMISSED = 1 / 20  # Below this, the part is no suspect.
ENOUGH = 20  # From here a steady fault is blamed, if no further trial can be had.
SURE = 2e5  # The planner goes on up to here. A fault that comes and goes is blamed only from here.
SURE_OF_A_LINK = 300  # Against its rivals. A NIC that is slow at times takes many trials to rule out any further.

# How often sound hardware gives a bad reading. The fleet's own rate replaces the first, where it is higher.
HICCUPS = 0.01
HICCUPS_UNDER_CONGESTION = 0.5
HICCUPS_BESIDE_A_REFERENCE = 1e-3
HICCUPS_WITHOUT_RETESTS = 1e-5  # An imported reading is taken at its word.
BREAKDOWNS = 1e-4  # Crashes, hangs and wrong results.
READINGS_BEHIND_A_GUESS = 20  # An assumed rate weighs as much as this many readings of the fleet.

# How a fault shows.
ALIKE = 0.05  # Misses within this share of each other look like one fault.
UNLIKE = 0.1  # Misses further apart than this do not. One NIC's misses differ by less, from partner to partner.
HICCUPS_ALIKE = 0.2  # The share of hiccups that are alike by chance.
UNLIKE_AT_TIMES = 0.3  # What is left of the odds of a fault that comes and goes, for each miss unlike its others.
GOOD_DESPITE_A_FAULT = 1e-3
GOOD_DURING_A_SPELL = 0.1
SHARES_OF_TRIALS = (0.25, 0.6)  # Those in which a part that is bad at times is bad.
STRAGGLER = 100  # The odds for a node whose own compute time stood out in all its slow readings.

# A network is congested where its hiccups surely exceed this share.
CONGESTED = 0.02
CONGESTED_BY_CHANCE = 1e-3
MOST_NODES_AT_TIMES = 1 / 3  # It is also where more of the nodes than this share seem slow at times.
FEWEST_COLLISIONS = 5
COLLISION_COST = 2  # Two flows on one link get half each.

# Slowness is confirmed this long after it was first seen, or a fifth of the suite's length if that is less.
MINUTES_TO_CONFIRM = 6
SUITE_TO_CONFIRM = 5
# One hiccup can slow a trial that is this short, so it takes two to confirm.
SHORT_SECONDS = 60

# The further trials that one suspect may cost.
MOST_TRIALS = 64
MOST_TRIALS_ON_CPUS = 8
MOST_SECONDS = 600
TRIALS_AT_ONCE = 16
MOST_LINKS_GOOD_AT_REST = 6  # Each trial at rest holds up the whole fleet, and congestion can slow any link.
MOST_NODES_TO_PAIR_FULLY = 18

"""How long `acceptance` takes on simulated fleets with faults. Exits with 1 if a target is missed.

The real schedule and judge run five fleets of 128 nodes for each case, in about eight minutes. `costs` has the assumed
time of each step. Half of the network's hangs are in a collective, and half while connecting. The noise is that of
`accuracy`, but a hiccup lasts 15 s, and so takes less from a longer trial. Following up hiccups is what makes a
faultless run longer than `validate` estimates. A GPU that slows only late passes its shortened retest, and takes two
of full length, for which the `cluster` jobs wait.
"""

import argparse
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.costs import Costs
from benchmarks.worlds import workloads
from benchmarks.worlds.busy import BusyFleet
from benchmarks.worlds.outcome import Case, acceptance
from benchmarks.worlds.targets import FIRST_SEED
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.model.events import RankResult

MOST_MINUTES = 50
_SICK_SHARE = 0.05
_RACK_SIZE = 16
_JITTER_SECONDS = 0.2


@dataclass
class SickFleet(BusyFleet):
    """Its nodes can also hang."""

    def __post_init__(self):
        super().__post_init__()
        self.hangs, self.network_hangs = set(), {}
        """The nodes that hang in every job; and by node, the phase in which it hangs with any other."""

    def _results(self, trial, job, slots):
        # Only a timed workload can be seen to stall. Any other hang lasts until the timeout.
        phase = "set-up" if workloads.BY_NAME[job.workload] in (workloads.health, workloads.parity) else "timed steps"
        hung = {name: phase for name in trial.nodes if name in self.hangs}
        hung |= {
            name: self.network_hangs[name]
            for name in trial.nodes
            if name in self.network_hangs and len(trial.nodes) > 1
        }
        if not hung:
            return super()._results(trial, job, slots)
        facts = {"status": "hung", "phase": min(hung.values()), "message": "simulated: hung"}
        return [RankResult(node=name, device=index, progress=(name not in hung, 0), **facts) for name, index in slots]


def slow_gpu(fleet, name, dice):
    fleet.slow_gpus[name, dice.randrange(fleet.gpus)] = dice.uniform(0.4, 0.8)


def slow_nic(fleet, name, dice):
    fleet.slow_rails[name, dice.randrange(fleet.gpus)] = dice.uniform(0.4, 0.8)


def crashes(fleet, name, dice):
    fleet.broken[name] = "died"


def hangs_in_a_collective(fleet, name, dice):
    fleet.network_hangs[name] = "timed steps"


def never_connects(fleet, name, dice):
    fleet.network_hangs[name] = "rendezvous"


def always_hangs(fleet, name, dice):
    fleet.hangs.add(name)


def droops(fleet, name, dice):
    fleet.drooping[name, dice.randrange(fleet.gpus)] = dice.uniform(0.6, 0.8), 15 * 60


class Row(NamedTuple):
    title: str
    faults: tuple[Callable, ...]
    """The sick nodes take them in turn."""
    share: float
    most: float | None
    """Times the faultless run."""

    def run(self, size, seed):
        """The minutes, and the sick nodes that do not fail with the healthy ones that do."""
        dice = random.Random(seed)
        costs = Costs(jitter=_JITTER_SECONDS, dice=random.Random(seed))
        fleet = SickFleet(size, seed=seed, rack_size=min(_RACK_SIZE, size // 4), costs=costs)
        sick = dice.sample(fleet.names, max(len(self.faults), round(self.share * size)))
        for place, name in enumerate(sick):
            self.faults[place % len(self.faults)](fleet, name, dice)
        _, judgement = Case(fleet, declared=True).run(acceptance().jobs)
        failed = {name for name, node in judgement.nodes.items() if node.verdict == "fail"}
        return fleet.clock / 60, failed.symmetric_difference(sick)


FAULTLESS = Row("No fault", (), 0, None)
ROWS = (
    Row("5% slow or crashing", (slow_gpu, slow_nic, crashes), _SICK_SHARE, 1.15),
    Row(
        "5% bad, network hangs among them",
        (hangs_in_a_collective, never_connects, slow_gpu, slow_nic, crashes),
        _SICK_SHARE,
        1.3,
    ),
    Row("One node that hangs in every job", (always_hangs,), 0, 1.3),
    Row("One GPU that droops after minute 15", (droops,), 0, None),
)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=128)
    parser.add_argument("--fleets", type=int, default=5, help="for each row")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="tune on seeds below the default")
    arguments = parser.parse_args(argv)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.fleets)
    table, faultless = [], None
    for row in (FAULTLESS, *ROWS):
        minutes, wrong = zip(*(row.run(arguments.nodes, seed) for seed in seeds), strict=True)
        median = statistics.median(minutes)
        faultless = faultless or median
        most = MOST_MINUTES if row is FAULTLESS else row.most and row.most * faultless
        target = f"{MOST_MINUTES} min" if row is FAULTLESS else f"{row.most} times" if row.most else "none"
        is_met = not any(wrong) and (not most or median <= most)
        spread = f"{median:.1f} ({min(minutes):.1f} to {max(minutes):.1f})"
        table.append(
            [row.title, spread, f"{median / faultless:.2f}", target, sum(map(len, wrong)), "yes" if is_met else "NO"]
        )
    print(f"Simulated: `acceptance` on {arguments.nodes} nodes; the median and range of {arguments.fleets} fleets.\n")
    header = ("Fleet", "Minutes", "Times the faultless run", "Target", "Wrong verdicts", "Met")
    print(tabulate(table, header, "github", disable_numparse=True))
    return int(any(row[-1] != "yes" for row in table))


if __name__ == "__main__":
    collect_garbage_rarely()
    sys.exit(main())

"""The flat world under one `device` and one default `pair` job, where simple policies can judge the same fleets."""

from collections import defaultdict

from benchmarks.simulator import job
from benchmarks.worlds.flat import planted
from benchmarks.worlds.outcome import Tally, tally_of
from benchmarks.worlds.plants import flat_case
from benchmarks.worlds.simple import TOLERANCE, simple

NAME = "two-jobs"
OURS = "orchestrator"
SIZES = {8: 120, 9: 120, 16: 90, 17: 90, 33: 60, 64: 45, 127: 30, 256: 18, 1023: 6, 1024: 6}
"""Nodes, and how many fleets of that size."""
JOBS = [job("gemm", "device"), job("fabric", "pair")]


def tallies_of(size, seed):
    """One fleet's counts, by policy."""
    case = flat_case(*planted(size, seed, TOLERANCE))
    evidence, judgement = case.run(JOBS)
    tallies = {OURS: tally_of(case, evidence, judgement)}
    tallies[OURS].add(_fabric_named(case.fleet, judgement.jobs["fabric"]))
    for policy, retest in (("one pass against the mean", False), ("one retest with a passed node", True)):
        tallies[policy] = Tally((case.truth(name), verdict) for name, verdict in simple(case.fleet, retest).items())
    return tallies


def measure(sizes, each=map, first_seed=0):
    totals = defaultdict(Tally)
    fleets = [(size, seed) for size, count in sizes.items() for seed in range(first_seed, first_seed + count)]
    for tallies in each(tallies_of, *zip(*fleets, strict=True)):
        for policy, tally in tallies.items():
            totals[policy].add(tally)
    return totals


def _fabric_named(fleet, fabric):
    tally = Tally({"bad racks": len(fleet.slow_racks)})
    for rack in {found.rack or found.nodes for found in fabric.racks}:
        tally["racks named rightly" if rack in fleet.slow_racks else "racks named wrongly"] += 1
    for link in fabric.links:
        if fleet.link(*link.nodes) < 1:
            tally["links named rightly"] += 1
        elif fleet.intermittent.keys() & link.nodes:
            tally["links named for an intermittent end"] += 1
        else:
            tally["links named wrongly"] += 1
    return tally

"""How often the verdicts are wrong, on simulated fleets with known faults, beside two simple policies."""

import argparse
import random
import statistics
from collections import Counter, defaultdict

from tabulate import tabulate

from benchmarks.simulator import Fleet, job
from orchestrator.policy.verdicts import judge

SIZES = {8: 400, 9: 400, 16: 300, 17: 300, 33: 200, 64: 150, 127: 100, 256: 60, 1023: 20, 1024: 20}
"""Nodes, and how many fleets of that size."""
TOLERANCE = 0.1
JOBS = [job("gemm", "device"), job("fabric", "pair")]
NODE_FAULTS = ("slow node", "slow NIC", "slow GPU", "crashes", "hangs", "lost", "intermittent")


def planted(size, seed):
    """A fleet, and the fault of each sick node. Up to 30% of each GPU model are sick or in a bad rack."""
    dice = random.Random(f"{size}/{seed}")
    rack_size = dice.choice([None, 8, 16]) if size >= 32 else None
    older = dice.choice([0, size // 2 if size < 32 else size // 4]) if size >= 16 else 0
    fleet = Fleet(size, seed=dice.getrandbits(32), rack_size=rack_size, older=older)
    fleet.link_faults = dice.choice([0, 0.002, 0.01])
    share, faults = dice.choice([0, 0.05, 0.1, 0.2, 0.3]), {}

    def slowdown():
        return 1 - dice.uniform(2 * TOLERANCE, 0.6)

    for model in sorted(set(fleet.model.values())):
        names = [name for name in fleet.names if fleet.model[name] == model]
        room = int(share * len(names))
        while rack_size and room >= rack_size and dice.random() < 0.5:
            fleet.slow_racks[fleet.rack[dice.choice(names)]] = slowdown()
            room -= rack_size
        # Half the fleets have one kind of fault only, which is the harder case for a median.
        kinds = NODE_FAULTS if dice.random() < 0.5 else [dice.choice(NODE_FAULTS)]
        faults |= {name: dice.choice(kinds) for name in dice.sample(names, room)}
    for name, fault in faults.items():
        factor = slowdown()
        if fault in ("slow node", "slow GPU"):
            gpus = range(fleet.gpus) if fault == "slow node" else [dice.randrange(fleet.gpus)]
            fleet.slow_gpus |= {(name, index): factor for index in gpus}
        elif fault == "slow NIC":
            fleet.slow_nics[name] = factor
        elif fault == "intermittent":
            fleet.intermittent[name] = factor
        else:
            fleet.broken[name] = {"crashes": "died", "hangs": "hung", "lost": "lost"}[fault]
    return fleet, faults


def ours(fleet):
    """Verdicts, the rounds until the last node's verdict in the pair job was settled, and the judgement."""
    evidence = fleet.run(JOBS)
    judgement = judge(evidence)
    for_nodes = [
        one.trial for one in evidence.observations["fabric"] if one.trial.purpose == "first" or one.trial.suspect
    ]
    failed = {name for name, node in judgement.nodes.items() if node.jobs["fabric"] == "fail"}
    rounds = max((trial.round for trial in for_nodes if trial.suspect in failed), default=0)
    return {name: node.verdict for name, node in judgement.nodes.items()}, rounds, judgement


def simple(fleet, retest):
    """One pass against the mean of like hardware; and, if asked, one retest of each suspect with a node that passed."""
    verdicts = {}
    for model in sorted(set(fleet.model.values())):
        names = [name for name in fleet.names if fleet.model[name] == model]

        def gpus(name):
            return [0] if name in fleet.broken else [fleet.compute(name, index) for index in range(fleet.gpus)]

        def pair(nodes):
            return 0 if any(name in fleet.broken for name in nodes) else fleet.network(nodes, [0])

        order = fleet.random.sample(names, len(names))
        pairs = [(order[index], order[(index + 1) % len(order)]) for index in range(0, len(order), 2)]
        local, linked = {name: gpus(name) for name in names}, {nodes: pair(nodes) for nodes in pairs}
        gpu_floor = (1 - TOLERANCE) * statistics.fmean(v for values in local.values() for v in values if v)
        pair_floor = (1 - TOLERANCE) * statistics.fmean([value for value in linked.values() if value] or [1])
        slow = {name for name in names if min(local[name]) < gpu_floor}
        cut = {name for nodes, value in linked.items() if value < pair_floor for name in nodes}
        passed = sorted(set(names) - slow - cut)
        if retest and passed:
            slow = {name for name in sorted(slow) if min(gpus(name)) < gpu_floor}
            cut = {name for name in sorted(cut) if pair((name, fleet.random.choice(passed))) < pair_floor}
        verdicts |= {name: "fail" if name in slow or name in cut else "pass" for name in names}
    return verdicts


def measure(sizes):
    tallies, extra = defaultdict(Counter), Counter()
    for size, fleets in sizes.items():
        for seed in range(fleets):
            fleet, faults = planted(size, seed)
            verdicts, rounds, judgement = ours(fleet)
            extra["most rounds"] = max(extra["most rounds"], rounds)
            fabric = judgement.jobs["fabric"]
            extra["bad racks"] += len(fleet.slow_racks)
            for rack in fabric.racks:
                extra["racks named rightly" if rack.rack in fleet.slow_racks else "racks named wrongly"] += 1
            for link in fabric.links:
                cause = (
                    "rightly"
                    if fleet.link(*link.nodes) < 1
                    else "for an intermittent end"
                    if fleet.intermittent.keys() & link.nodes
                    else "wrongly"
                )
                extra[f"links named {cause}"] += 1
            policies = {
                "orchestrator": verdicts,
                "one pass against the mean": simple(fleet, False),
                "one retest with a passed node": simple(fleet, True),
            }
            for policy, found in policies.items():
                for name, verdict in found.items():
                    truth = (
                        "healthy"
                        if name not in faults
                        else "intermittent"
                        if faults[name] == "intermittent"
                        else "steady"
                    )
                    tallies[policy][truth, verdict, size >= 16] += 1
    return tallies, extra


def rate(tally, truth, verdict, from_16=False):
    counted = {key: count for key, count in tally.items() if key[0] == truth and (key[2] or not from_16)}
    return sum(count for key, count in counted.items() if key[1] == verdict), sum(counted.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1, help="of the usual number of fleets")
    share = parser.parse_args().share
    tallies, extra = measure({size: max(1, round(share * fleets)) for size, fleets in SIZES.items()})
    questions = (
        ("Healthy nodes failed", ("healthy", "fail"), "at most 0.01%"),
        ("Steady faults passed", ("steady", "pass"), "at most 0.1%"),
        ("Healthy nodes inconclusive, from 16 nodes up", ("healthy", "inconclusive", True), "at most 1%"),
        ("Steady faults inconclusive", ("steady", "inconclusive"), ""),
        ("Intermittent faults passed", ("intermittent", "pass"), ""),
    )
    rows = []
    for label, question, target in questions:
        counts = [rate(tally, *question) for tally in tallies.values()]
        rows.append(
            [
                f"{label}, of {counts[0][1]:,}",
                *(f"{hits:,} ({100 * hits / max(1, total):.2g}%)" for hits, total in counts),
                target,
            ]
        )
    print(tabulate(rows, ["", *tallies, "target"], "github"), end="\n\n")
    print("\n".join(f"{name}: {count:,}" for name, count in sorted(extra.items())))


if __name__ == "__main__":
    main()

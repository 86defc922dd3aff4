"""Two simple policies to compare with, for a fleet with one `device` and one `pair` job."""

import statistics

TOLERANCE = 0.1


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

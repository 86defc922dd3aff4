"""Fleets on an even network, with many faults at once."""

import random

from benchmarks.simulator import Fleet

NODE_FAULTS = ("slow node", "slow NIC", "slow GPU", "crashes", "hangs", "lost", "intermittent")


def planted(size, seed, tolerance, make=Fleet):
    """A fleet, and the fault of each sick node. Up to 30% of each GPU model are sick or in a bad rack."""
    dice = random.Random(f"{size}/{seed}")
    rack_size = dice.choice([None, 8, 16]) if size >= 32 else None
    older = dice.choice([0, size // 2 if size < 32 else size // 4]) if size >= 16 else 0
    fleet = make(size, seed=dice.getrandbits(32), rack_size=rack_size, older=older)
    fleet.link_faults = dice.choice([0, 0.002, 0.01])
    share, faults = dice.choice([0, 0.05, 0.1, 0.2, 0.3]), {}

    def slowdown():
        return 1 - dice.uniform(2 * tolerance, 0.6)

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

"""The faults that each world plants."""

import copy
import itertools
import random
from functools import partial

from benchmarks.worlds.busy import BusyFleet
from benchmarks.worlds.figures import GB200
from benchmarks.worlds.flat import planted
from benchmarks.worlds.fleet import PhysicalFleet
from benchmarks.worlds.outcome import Case

_SHAPES = ((4, 8), (4, 8), (3, 8), (6, 8), (3, 16))
"""Racks, and nodes in each. The seeds take them in turn, as they do `_FLAT_SIZES`."""
_FLAT_SIZES = (16, 8, 9, 17, 33, 64, 127)
_NVL72 = 72 // 8
_NETWORK_TOLERANCE = 0.1
_FIVE_MINUTES = 300


class Maker:
    """The dice and the noise for one fleet of a world."""

    def __init__(self, world, seed, draws, shape=None):
        self.seed, self.draws, self.dice = seed, draws, random.Random(f"{world}/{seed}")
        self.is_scaled_down = shape is not None
        self.racks, self.rack_size = shape or _SHAPES[seed % len(_SHAPES)]

    def fleet(self, kind=PhysicalFleet, **changes):
        usual = {"size": self.racks * self.rack_size, "rack_size": self.rack_size}
        return kind(seed=self.dice.getrandbits(32), draws=self.draws, **usual | changes)

    def nvl72(self, racks):
        return self.fleet(size=racks * _NVL72, rack_size=_NVL72, gpu=GB200, nvlink_racks=True)

    def devices(self, fleet):
        """One device on each of an eighth of the nodes."""
        return {name: self.dice.randrange(fleet.gpus) for name in self.dice.sample(fleet.names, fleet.size // 8)}

    def slowdown(self):
        return 1 - self.dice.uniform(2 * _NETWORK_TOLERANCE, 0.6)

    def rack(self, fleet):
        return fleet.rack[self.dice.choice(fleet.names)]


def healthy_nvl72(make, declared):
    return Case(make.nvl72(make.racks), declared)


def nvl72_with_a_slow_nic(make):
    fleet = make.nvl72(1)
    sick = make.devices(fleet)
    fleet.slow_rails = dict.fromkeys(sick.items(), 0.5)
    return Case(fleet, steady=sick)


def spine(make, declared):
    fleet = make.fleet()
    fleet.spine = 0.5
    return Case(fleet, declared, oversubscription=2 if declared else None)


def spine_with_slow_nics(make):
    """Half of the sick nodes have one slow NIC, and the others eight. Either hides behind the spine's own limit."""
    case = spine(make, declared=False)
    for name, rail in make.devices(case.fleet).items():
        if make.dice.random() < 0.5:
            case.fleet.slow_rails[name, rail], case.steady[name] = 0.5, rail
        else:
            case.fleet.slow_nics[name], case.steady[name] = 0.5, None
    return case


def bad_uplink(make):
    fleet = make.fleet()
    rack = make.rack(fleet)
    fleet.slow_racks[rack] = make.slowdown()
    return Case(fleet, bad_rack=rack)


def bad_leaf(make, one_rail):
    fleet = make.fleet()
    rack, rail = make.rack(fleet), make.dice.randrange(fleet.gpus) if one_rail else None
    rails = [rail] if one_rail else range(fleet.gpus)
    fleet.slow_leaves = dict.fromkeys(((rack, index) for index in rails), make.slowdown())
    return Case(fleet, declared=True, bad_rack=rack, bad_rail=rail, cut_off=True)


def collisions(make, racks):
    fleet = make.fleet() if racks else make.fleet(rack_size=None)
    fleet.collisions = 0.06
    return Case(fleet, declared=racks)


def flaky(make, part, factor, share):
    fleet = make.fleet()
    sick = make.devices(fleet)
    getattr(fleet, part).update(dict.fromkeys(sick.items(), (factor, share)))
    return Case(fleet, declared=make.dice.random() < 0.5, intermittent=set(sick))


def slows_large_groups(make, declared):
    fleet = make.fleet()
    name = make.dice.choice(fleet.names)
    fleet.slow_in_groups[name] = make.slowdown(), min(make.rack_size, make.dice.choice([3, 4, 8]))
    return Case(fleet, declared, steady={name: None})


def late_droop(make):
    fleet = make.fleet()
    sick = make.devices(fleet)
    fleet.drooping = {slot: (make.dice.uniform(0.6, 0.8), 15 * 60) for slot in sick.items()}
    return Case(fleet, steady=sick)


def two_slower_rails(make):
    fleet = make.fleet()
    rails = make.dice.sample(range(fleet.gpus), 2)
    fleet.port_shares = dict.fromkeys(rails, 0.5)
    # Its owner states what a collective can use, in which each rail keeps pace with the slowest.
    return Case(fleet, declared=make.dice.random() < 0.5, network_gbps=8 * 200)


def slow_fabric(make):
    fleet = make.fleet()
    fleet.slow_nics = dict.fromkeys(fleet.names, 0.6)
    return Case(fleet, declared=make.dice.random() < 0.5, steady=dict.fromkeys(fleet.names))


def flat_case(fleet, faults):
    steady = {name: None for name, fault in faults.items() if fault != "intermittent"}
    return Case(fleet, declared=True, steady=steady, intermittent=faults.keys() - steady.keys())


def flat(make):
    size = _FLAT_SIZES[make.seed % len(_FLAT_SIZES)]
    return flat_case(*planted(size, make.seed, _NETWORK_TOLERANCE, partial(PhysicalFleet, draws=make.draws)))


def _small(make):
    return make.fleet(size=3 + make.seed % 2, rack_size=None)


def small_and_healthy(make):
    return Case(_small(make))


def small_with_one_fault(make):
    fleet = _small(make)
    name, device = make.dice.choice(fleet.names), make.dice.randrange(fleet.gpus)
    make.dice.choice([fleet.slow_gpus, fleet.slow_rails])[name, device] = make.slowdown()
    return Case(fleet, steady={name: device})


def disturbed(make, hours=24):
    """Once in so many hours, each node is slow for five minutes."""
    fleet = make.fleet(BusyFleet)
    for name in fleet.names:
        start = make.dice.uniform(-_FIVE_MINUTES, 3600 * hours - _FIVE_MINUTES)
        fleet.disturbed[name] = make.dice.uniform(0.5, 0.9), start, start + _FIVE_MINUTES
    return Case(fleet, declared=make.dice.random() < 0.5)


def bad_rail_leaf(make):
    """Each rail has a leaf for four cabinets. The odd seeds declare the cabinets, and no seed the leaves."""
    cabinet = make.rack_size // 2 if make.is_scaled_down else 8
    fleet = make.fleet(size=8 * cabinet, rack_size=cabinet)
    first, rail, factor = make.dice.choice([0, 4 * cabinet]), make.dice.randrange(fleet.gpus), make.slowdown()
    behind = fleet.names[first : first + 4 * cabinet]
    fleet.slow_rails = {(name, rail): factor for name in behind}
    return Case(fleet, declared=bool(make.seed % 2), bad_group=set(behind), bad_rail=rail, cut_off=True)


def bad_rail(make):
    """It is so slow that it misses the floor. A rail that meets it may have been built so, and is a warning."""
    fleet = make.fleet()
    rail, factor = make.dice.randrange(fleet.gpus), make.dice.uniform(0.4, 0.6)
    fleet.slow_rails = {(name, rail): factor for name in fleet.names}
    return Case(fleet, declared=bool(make.seed % 2), bad_group=set(fleet.names), bad_rail=rail, cut_off=True)


def capped_rack(make):
    fleet = make.fleet(BusyFleet)
    rack = make.rack(fleet)
    fleet.power_caps[rack] = 0.85
    return Case(fleet, declared=bool(make.seed % 2), bad_rack=rack, cut_off=True)


def shared_network(make, hashed=False, spine=None, tenants=False):
    """Racks are declared at the odd seeds, but a spine that is slow under load never is."""
    fleet = make.fleet(BusyFleet)
    twin = copy.deepcopy(fleet)
    fleet.hashes_flows, fleet.spine_capacity = hashed, spine
    for rack in sorted(set(fleet.rack.values())) if tenants else ():
        # Others fill each uplink for two to five minutes, about every quarter of an hour.
        starts = itertools.accumulate(make.dice.uniform(300, 1500) for _ in range(20))
        fleet.tenants[rack] = [(start, start + make.dice.uniform(120, 300)) for start in starts]
    if tenants:
        # One of them is sure to come while the pairs run.
        start = 60 * make.dice.uniform(33, 35)
        fleet.tenants[make.rack(fleet)] = [(start, start + _FIVE_MINUTES)]
    return Case(fleet, declared=bool(make.seed % 2) and not spine, faultless=twin)


def nics_at_the_limit(make):
    fleet = make.fleet()
    sick = make.devices(fleet)
    fleet.slow_rails = dict.fromkeys(sick.items(), 1 - _NETWORK_TOLERANCE)
    return Case(fleet, declared=make.dice.random() < 0.5, borderline=set(sick))


def slow_majority(make):
    """They meet every floor, so only `peers` can tell. Their GPUs are slow, or their NICs, or both."""
    fleet = make.fleet(size=6, rack_size=None)
    sick = make.dice.sample(fleet.names, 4)
    fleet.slow_gpus = {(name, index): 0.84 for name in sick for index in range(fleet.gpus) if make.seed % 3 != 1}
    fleet.slow_nics = {name: 0.84 for name in sick if make.seed % 3 != 2}
    return Case(fleet, steady=dict.fromkeys(sick))

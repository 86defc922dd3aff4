"""The worlds in which `acceptance` is tried: what should come of each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.worlds import plants, targets
from benchmarks.worlds.outcome import Case, acceptance, tally_of
from benchmarks.worlds.plants import Maker
from benchmarks.worlds.targets import Target


class World(NamedTuple):
    name: str
    title: str
    plant: Callable[[Maker], Case]
    fleets: int
    goal: str
    targets: tuple[Target, ...]

    def case(self, seed, draws, shape=None):
        return self.plant(Maker(self.name, seed, draws, shape))

    def tally(self, seed, draws, shape=None):
        case = self.case(seed, draws, shape)
        return tally_of(case, *case.run(acceptance().jobs))


def _worlds():
    declaring = (("declared", True), ("undeclared", False))
    for word, declared in declaring:
        yield World(
            f"nvl72-{word}",
            f"Healthy NVL72 racks, {word}",
            partial(plants.healthy_nvl72, declared=declared),
            5,
            "All pass",
            (targets.ALL_PASS, targets.RUNS_PASS),
        )
    yield World(
        "nvl72-nic",
        "One slow NIC in a single NVL72",
        plants.nvl72_with_a_slow_nic,
        20,
        "Fails, by device",
        (targets.FAULTS_FAIL, targets.BY_DEVICE),
    )
    for word, declared in declaring:
        yield World(
            f"spine-{word}",
            f"Healthy 2:1 spine, {word}",
            partial(plants.spine, declared=declared),
            5,
            "All pass" if declared else "The nodes pass, with one finding of the run",
            (targets.ALL_PASS, targets.RUNS_PASS if declared else targets.ONE_FINDING),
        )
    yield World(
        "spine-nics",
        "The same with NICs at half speed, undeclared",
        plants.spine_with_slow_nics,
        5,
        "At most 1% pass",
        (targets.nodes("steady", "pass", most=0.01),),
    )
    yield World(
        "uplink",
        "A bad uplink, racks undeclared",
        plants.bad_uplink,
        5,
        "None fails; the group is named",
        (targets.NONE_FAILS, targets.runs("name the group", "runs that name the rack")),
    )
    for name, title, one_rail in (("leaf", "A bad leaf", False), ("leaf-rail", "One bad rail of a leaf", True)):
        yield World(
            name,
            f"{title}, declared",
            partial(plants.bad_leaf, one_rail=one_rail),
            10,
            "Named in 99%",
            (targets.runs("name it", "runs that name the rack", least=0.99),),
        )
    for name, where, racks in (("collisions", "anywhere", False), ("collisions-racks", "between declared racks", True)):
        yield World(
            name,
            f"6% of flows collide, {where}",
            partial(plants.collisions, racks=racks),
            5,
            "At most 1 in 10,000 fail and 2% are inconclusive; one finding",
            (targets.HEALTHY_FAIL, targets.nodes("healthy", "inconclusive", most=0.02), targets.ONE_FINDING),
        )
    for name, title, part, factor in (
        ("gpu", "A GPU 40% slow", "flaky_gpus", 0.6),
        ("nic", "A NIC at half speed", "flaky_rails", 0.5),
    ):
        for share, most in ((0.25, 0.1), (0.5, 0.01)):
            yield World(
                f"{name}-{100 * share:.0f}",
                f"{title} in {share:.0%} of trials",
                partial(plants.flaky, part=part, factor=factor, share=share),
                22 if (name, share) == ("nic", 0.25) else 5,
                f"At most {most:.0%} pass, and 90% fail",
                (
                    targets.nodes("intermittent", "pass", most=most),
                    targets.nodes("intermittent", "fail", least=0.9),
                    targets.NO_LINK,
                ),
            )
    for word, declared in declaring:
        yield World(
            f"groups-{word}",
            f"One node slows only large groups, racks {word}",
            partial(plants.slows_large_groups, declared=declared),
            5,
            "It alone fails",
            (targets.FAULTS_FAIL, targets.NONE_FAILS),
        )
    yield World("droop", "Droop after minute 15", plants.late_droop, 5, "Fails", (targets.FAULTS_FAIL,))
    yield World(
        "slower-rails",
        "Two rails slower on every node, by design",
        plants.two_slower_rails,
        5,
        "None fails for it",
        (targets.NONE_FAILS,),
    )
    yield World("slow-fabric", "Every link 40% slow", plants.slow_fabric, 5, "None passes", (targets.STEADY_PASS,))
    yield World(
        "flat",
        "An even network, with up to 30% of the nodes faulty",
        plants.flat,
        14,
        "At most 1 healthy node in 10,000 fails, and 1 steady fault in 1,000 passes",
        (targets.HEALTHY_FAIL, targets.STEADY_PASS),
    )


def _worlds_of_shared_parts():
    none_named = (targets.NONE_FAILS, targets.NO_LINK)
    yield World(
        "small",
        "Healthy fleets of 3 and 4 nodes",
        plants.small_and_healthy,
        500,
        "No node or link is blamed",
        none_named,
    )
    yield World(
        "small-fault",
        "One bad GPU or NIC among 3 or 4 nodes",
        plants.small_with_one_fault,
        200,
        "It alone fails",
        (targets.NONE_FAILS, targets.FAULTS_FAIL),
    )
    goal, rarely = "At most 1 in 1,000 fails", (targets.nodes("healthy", "fail", most=1e-3),)
    yield World(
        "disturbed", "Once a day, each node is 10 to 50% slow for five minutes", plants.disturbed, 45, goal, rarely
    )
    yield World("disturbed-hourly", "The same once an hour", partial(plants.disturbed, hours=1), 3, goal, rarely)
    named = (targets.NONE_FAILS, targets.runs("name it", "runs that name the rack"), targets.NOTHING_ELSE)
    yield World(
        "rail-leaf",
        "A bad leaf of one rail serves 32 of 64 nodes; at most cabinets are declared",
        plants.bad_rail_leaf,
        4,
        "None fails; the rail and its nodes are named",
        named,
    )
    yield World(
        "rail", "The same leaf serves the whole fleet", plants.bad_rail, 4, "None fails; the rail is named", named
    )
    yield World(
        "power",
        "A rack's power is capped at 85% while most of its nodes are under load",
        plants.capped_rack,
        5,
        "None fails; the rack is named",
        named,
    )
    for name, title, options in (
        ("ecmp", "Flows are hashed to ways through the spine, and collide", {"hashed": True}),
        ("loaded-spine", "An undeclared 2:1 spine is slow only under load", {"spine": 0.5}),
        ("tenants", "Other tenants fill each uplink for minutes", {"tenants": True}),
    ):
        yield World(
            name,
            title,
            partial(plants.shared_network, **options),
            5,
            "One finding of the run, and no link; at most 1.3 times as long",
            (targets.NONE_FAILS, targets.ONE_FINDING, targets.IN_TIME),
        )
    yield World("nic-10", "NICs just 10% slow", plants.nics_at_the_limit, 5, "The NIC or nothing", none_named)
    yield World(
        "slow-majority",
        "Four of six nodes are 16% slow",
        plants.slow_majority,
        12,
        "They do not pass",
        (targets.NONE_FAILS, targets.nodes("steady", "pass", most=0)),
    )


WORLDS = {world.name: world for world in (*_worlds(), *_worlds_of_shared_parts())}

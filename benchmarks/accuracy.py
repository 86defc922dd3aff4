"""How often the verdicts are wrong, on simulated fleets with known faults. Exits with 1 if a target is missed.

The real schedule and judge run on nodes of 8 GPUs. In every world, 1% of readings lose another 10 to 50%. The figures
come from seeds of 4000 and up, and the thresholds are tuned on lower ones. With `--processes 2` it takes about 25
minutes. Where a verdict is wrong, it prints the `--worlds` and `--seeds` that repeat it.

The worlds of `worlds.catalogue` run `acceptance`. Most have 3 to 6 racks of 8 or 16 nodes, with a device's fault on an
eighth of the nodes. Their noise is resampled from real readings of Frontera's GPUs (hal-uw/blox-pal) and of ten H100
nodes (xxrjun/nccl-tests-cluster), less the nodes with a GPU that is steadily over 10% slow. `--real-fleets` names the
folder that has those as CSV files for `import`. Without them the noise is Gaussian.

The world `two-jobs` runs a `device` and a `pair` job at `peers: 10%`. Devices differ by 2% and trials by 1% (standard
deviations). Up to 30% of each GPU model's nodes are 20 to 60% slow, crash, hang, vanish, are slow half of the time, or
stand in a slow rack. Up to 1% of links are slow. The policies of `worlds.simple` judge the same fleets.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tabulate import tabulate

from benchmarks.worlds import targets, two_jobs
from benchmarks.worlds.catalogue import WORLDS
from benchmarks.worlds.noise import HICCUPS, Gaussian, noise_from
from benchmarks.worlds.outcome import Tally
from orchestrator.cli.process import collect_garbage_rarely

REAL_FLEETS = Path(__file__).resolve().parents[2] / "shared" / "data" / "fleets"
_SHARES = (
    ("Healthy nodes failed", targets.HEALTHY_FAIL),
    ("Healthy nodes inconclusive", targets.HEALTHY_INCONCLUSIVE),
    ("Steady faults passed", targets.STEADY_PASS),
)
_ALSO_COMPARED = (
    ("Steady faults inconclusive", targets.nodes("steady", "inconclusive")),
    ("Intermittent faults passed", targets.nodes("intermittent", "pass")),
)


def _percent(hits, total):
    return f"{hits:,} of {total:,} ({100 * hits / max(1, total):.2g}%)"


def _met(is_met):
    return "yes" if is_met else "NO"


def _table(rows, header):
    print(tabulate(rows, header, "github", disable_numparse=True), end="\n\n", flush=True)


def _tally(name, draws, seed):
    """Takes the world's name, since a world cannot be sent to another process."""
    return WORLDS[name].tally(seed, draws)


def report_worlds(worlds, seeds_of, draws, each):
    """Prints a row for each world. Returns their counts together, whether all targets were met, and what went wrong."""
    overall, all_met, wrong = Tally(), True, defaultdict(list)
    print("| World | Target | Measured, in simulation | Met |\n|---|---|---|---|")
    for world in worlds:
        total, watched = Tally(), dict.fromkeys((*world.targets, *(target for _, target in _SHARES)))
        for seed, tally in zip(seeds_of(world), each(partial(_tally, world.name, draws), seeds_of(world)), strict=True):
            total.add(tally)
            for target in watched:
                if target.is_hurt_by(tally) and seed not in (seeds := wrong[world.name, _against(target)]):
                    seeds.append(seed)
            if tally["most rounds beyond the plan"] > targets.MOST_ROUNDS:
                wrong[world.name, "too many rounds"].append(seed)
        is_met = all(target.is_met(total) for target in world.targets)
        measured = "; ".join(target.measured(total) for target in world.targets)
        print(f"| {world.title} | {world.goal} | {measured} | {_met(is_met)} |", flush=True)
        overall.add(total)
        all_met &= is_met
    print()
    return overall, all_met, wrong


def _against(target):
    return f"not all {target.what}" if target.least else target.what


def report_two_jobs(tallies):
    """Prints how the policies compare."""
    print(f"One `device` and one `pair` job at 10%, on even networks of 8 to 1,024 nodes. Noise is {Gaussian()}.\n")
    rows = [
        [label, *(_percent(*target.count(tally)) for tally in tallies.values())]
        for label, target in (*_SHARES, *_ALSO_COMPARED)
    ]
    _table(rows, ["In simulation", *tallies])
    named = {key: count for key, count in tallies[two_jobs.OURS].items() if "racks" in key or "links" in key}
    print("; ".join(f"{key}: {count:,}" for key, count in sorted(named.items())).capitalize(), end=".\n\n")


def report_overall(suites):
    """Prints the targets that hold over all worlds. Each suite is held to them alone, so that none dilutes another."""
    rows = []
    for suite, tally in suites.items():
        for label, target in _SHARES:
            # The chosen worlds may have no faults to count.
            if (count := target.count(tally))[1]:
                rows.append([label, suite, f"at most {100 * target.most:g}%", _percent(*count), target.is_met(tally)])
        key = "most rounds" if suite == two_jobs.NAME else "most rounds beyond the plan"
        label, most = f"{key.capitalize()}, to settle a steady pair fault", targets.MOST_ROUNDS
        rows.append([label, suite, f"at most {most}", tally[key], tally[key] <= most])
    _table(
        [[*row, _met(is_met)] for *row, is_met in rows],
        ["Overall", "Suite", "Target", "Measured, in simulation", "Met"],
    )
    return all(row[-1] for row in rows)


def _arguments(argv):
    names = [*WORLDS, two_jobs.NAME]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--share", type=float, default=1, help="of the usual number of fleets")
    parser.add_argument("--seeds", nargs="+", type=int, help=f"run just these fleets of each world but {two_jobs.NAME}")
    parser.add_argument("--first-seed", type=int, default=targets.FIRST_SEED, help="tune on seeds below the default")
    parser.add_argument("--processes", type=int, default=1, help="the figures do not depend on it")
    parser.add_argument("--real-fleets", type=Path, help="the folder of the readings to resample")
    arguments = parser.parse_args(argv)
    arguments.draws = noise_from(arguments.real_fleets or REAL_FLEETS)
    if arguments.real_fleets and isinstance(arguments.draws, Gaussian):
        parser.error(f"{arguments.real_fleets} lacks the real fleets' CSV files")
    return arguments


def report(arguments, each):
    def scaled(fleets):
        return max(1, round(arguments.share * fleets))

    suites, all_met, wrong, first = {}, True, {}, arguments.first_seed
    print(f"All figures are simulated, with 8 GPUs a node. {HICCUPS:.0%} of readings lose another 10 to 50%.\n")
    if worlds := [world for name, world in WORLDS.items() if name in arguments.worlds]:
        print(f"The bundled `acceptance`. Noise is {arguments.draws}.\n")
        suites["acceptance"], all_met, wrong = report_worlds(
            worlds, lambda world: arguments.seeds or range(first, first + scaled(world.fleets)), arguments.draws, each
        )
    if two_jobs.NAME in arguments.worlds:
        tallies = two_jobs.measure({size: scaled(fleets) for size, fleets in two_jobs.SIZES.items()}, each, first)
        report_two_jobs(tallies)
        suites[two_jobs.NAME] = tallies[two_jobs.OURS]
    all_met &= report_overall(suites)
    for (world, what), seeds in wrong.items():
        print(f"- {what.capitalize()}: --worlds {world} --seeds {' '.join(map(str, seeds[:10]))}")
    return 0 if all_met else 1


def main(argv=None):
    arguments = _arguments(argv)
    if arguments.processes <= 1:
        return report(arguments, map)
    with ProcessPoolExecutor(arguments.processes, initializer=collect_garbage_rarely) as pool:
        return report(arguments, pool.map)


if __name__ == "__main__":
    collect_garbage_rarely()
    sys.exit(main())

"""Runs each workload and its specialist alternately, and exits with 1 unless their figures agree.

The workload, the tool and the tool again run in 21 turns of changing order, through the real harness and without Ray.
A ratio is ours over the tool's in the same turn. It must be within 10% of 1, or within the noise, which is the median
difference between the tool's two runs. It needs fio, iperf3 and gcc, and root for the link.
"""

import argparse
import shutil
import sys

from benchmarks.rig import interleaved
from benchmarks.specialists import disk, link, memory
from benchmarks.specialists.ratio import Ratio
from tests.support.hosts import why_not

# Each has the program that it needs, and Debian's package of it.
PAIRS = {"storage": (disk, "fio", "fio"), "host": (memory, "cc", "gcc"), "link": (link, "iperf3", "iperf3")}


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.specialists", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(PAIRS)}; all by default")
    parser.add_argument("--turns", type=int, default=21, help="how often each side runs")
    parser.add_argument("--folder", default="/var/tmp", help="on the disk to measure")
    parser.add_argument("--ranks", type=int, default=1, help="of `storage`, and jobs of fio")
    options = parser.parse_args()
    options.names = options.names or list(PAIRS)
    if options.turns < 3 or options.ranks < 1:
        parser.error("give at least 3 turns and 1 rank")
    for name in options.names:
        if name not in PAIRS:
            parser.error(f"there is no {name}. Choose from {', '.join(PAIRS)}")
        _, program, package = PAIRS[name]
        if not shutil.which(program):
            parser.error(f"{name} needs {program}. Install the package {package}")
    if "link" in options.names and (reason := why_not()):
        parser.error(f"link cannot run: {reason}. Name the others to run only those")
    return options


def main():
    options, missed = arguments(), []
    for name in options.names:
        with PAIRS[name][0].sides(options) as (ours, theirs):
            ours(), theirs()
            turns = interleaved(options.turns, ours=ours, theirs=theirs, again=theirs)
        for figure in turns["ours"][0]:
            ratio = Ratio(**{side: [turn[figure] for turn in results] for side, results in turns.items()})
            is_judged = figure != memory.FOR_INFORMATION
            print(
                f"{figure}: {ratio}: {('met' if ratio.holds else 'MISSED') if is_judged else 'no target'}", flush=True
            )
            if is_judged and not ratio.holds:
                missed.append(figure)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

"""Runs every CUDA path on this machine's GPUs, and holds the rates against bare loops. Prints a table, writes JSON."""

import argparse
import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

from benchmarks.gpu_check.bench import Bench, Broke
from benchmarks.gpu_check.steps import STEPS, Row
from orchestrator.driver.folders import run_name
from orchestrator.hardware.health import read_health
from orchestrator.launch.target import embedded_nodes
from orchestrator.report.tables import table

_WORDS = {True: "ok", False: "MISSED", None: "-"}


def rows_of(name, step, bench):
    """Whatever breaks a step becomes a row, so that the other steps still run."""
    try:
        yield from step(bench)
    except Exception as error:
        if not isinstance(error, Broke):
            traceback.print_exc()
        yield Row(f"step {name}", f"broke: {error}", "it runs", False)


def check(steps, bench):
    """Returns whether every target held."""
    started, rows, written = time.monotonic(), [], bench.folder / "gpu-check.json"
    try:
        card = bench.probe("first_gpu")
    except Broke as error:
        sys.exit(f"gpu-check: {error} Nothing was checked.")
    versions = card.pop("versions")
    inventory = {"devices": [card], "versions": versions}
    for name, step in steps.items():
        for row in rows_of(name, step, bench):
            rows.append(row)
            print(f"gpu-check: {row.check}: {row.result} ({_WORDS[row.held]})", file=sys.stderr)
            # At once, so that a check that is cut short keeps what it has.
            found = {"gpu": bench.is_real, "seconds": time.monotonic() - started, "inventory": inventory}
            written.write_text(json.dumps(found | {"checks": [row._asdict() for row in rows]}, indent=2))
    hardware = ", ".join([card["name"], *map(" ".join, versions.items())])
    shown = hardware if bench.is_real else "stand-in GPU, in a rehearsal that says nothing of speed"
    print(f"{len(bench.gpus)} x {shown}; {time.monotonic() - started:.0f} s")
    print(table(("check", "result", "target", "held"), [(*row[:3], _WORDS[row.held]) for row in rows]))
    print(f"Written: {written}")
    return all(row.held is not False for row in rows)


def rehearse():
    """Starts the check again, in a process that sees two stand-in GPUs."""
    from tests.rehearsal import machine

    with machine.with_gpus(2) as env:
        argv = [sys.executable, "-m", __package__, *sys.argv[1:], "--on-stand-ins"]
        return subprocess.run(argv, env=os.environ | env).returncode


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"any of {', '.join(STEPS)}; default: all")
    parser.add_argument("--rehearse", action="store_true", help="use stand-in GPUs and tiny sizes; checks no GPU")
    parser.add_argument("--on-stand-ins", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, default=Path("results", run_name("gpu-check")))
    options = parser.parse_args()
    if unknown := set(options.steps) - STEPS.keys():
        parser.error(f"no step {', '.join(sorted(unknown))}. Use any of: {', '.join(STEPS)}.")
    if options.out.exists():
        parser.error(f"{options.out} exists. Choose another --out.")
    if options.rehearse and not options.on_stand_ins:
        sys.exit(rehearse())
    ((_, gpus),) = embedded_nodes(1)
    if not gpus:
        why = read_health().not_checked.get("nvml", "NVML lists none, or CUDA_VISIBLE_DEVICES hides them")
        sys.exit(f"gpu-check: no GPU here ({why}); nothing was checked.")
    options.out.mkdir(parents=True)
    bench = Bench(options.out.resolve(), gpus, is_real=not options.rehearse)
    sys.exit(not check({name: STEPS[name] for name in options.steps or STEPS}, bench))


if __name__ == "__main__":
    main()

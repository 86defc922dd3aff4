"""Runs GPU suites, scaled down, through `orchestrator.run` on stand-in GPUs. Prints a line for each."""

import argparse
import contextlib
import os
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import orchestrator
from orchestrator.config.extension import bundled_suites
from orchestrator.config.load import load_plan
from orchestrator.launch.embedded import embedded_ray
from orchestrator.util.text import plural
from tests.machines.makes import build
from tests.machines.table import MACHINES
from tests.rehearsal import machine
from tests.rehearsal.scaling import scaled_down
from tests.rehearsal.selection import as_suites, distinct_jobs, takes_one_node
from tests.support.commands import write_yaml

GPUS_PER_NODE = 2
NODES_IN_DOMAIN = 2
CLUSTER = {
    "name": "of simulated GPUs",
    "gpu": "h100-sxm",
    "gpus_per_node": GPUS_PER_NODE,
    "nvlinks_per_gpu": 18,
    "network_gbps": 800,
    "require_health": ["nvml"],
    "waive": ["kernel_log", "infiniband"],  # Only a whole stand-in machine has its own.
}


class WholeMachine(NamedTuple):
    """A machine of tests/machines/table.py on which `acceptance`'s jobs run too, with no cluster file."""

    env: dict[str, str] = {}
    warning: str | None = None
    """The one that it must give."""
    workloads: tuple[str, ...] | None = None
    """Where its GPU is the plain stand-in's, only those that use the rest of the machine are new work."""


WHOLE_MACHINES = {
    "AWS p5": WholeMachine(
        env={"STAND_IN_OFI_PLUGIN": "1.19.0"},
        warning="pcie: the machine is built with PCIe generation 4 x8",
        workloads=("health", "host", "memory", "gpu_pairs", "collective"),
    ),
    "MI300X": WholeMachine(),
}


def gpu_suites():
    return [name for name in bundled_suites() if load_plan(name).cluster.device == "cuda"]


def problems_of(report, jobs, in_domain):
    """Stricter than the verdict: no job that applies may be skipped, warned of, or saved by a second try."""
    problems = [f"{m.job}: {m.status}: {m.message}" for m in report.measurements if m.status != "ok"]
    problems += [f"{found.kind}: {found.message}" for found in report.findings]
    of_domains = {job["name"] for job in jobs if job.get("group") == "nvlink-domain"}
    for index, node in enumerate(report.nodes):
        expected = dict.fromkeys(of_domains if index >= in_domain else (), "not_applicable")
        problems += [f"{job}: {status}" for job, status in node.jobs.items() if status != expected.get(job, "pass")]
        problems += [f"{found.kind}: {found.message}" for found in node.findings + node.warnings]
    if report.verdict != "pass":
        problems.append(f"the verdict is {report.verdict}")
    return list(dict.fromkeys(problems))


def without_the_warning(problems, warning):
    others = [problem for problem in problems if not problem.startswith(warning)]
    return others if len(others) < len(problems) else [*others, f"no warning of {warning}"]


@contextlib.contextmanager
def stand_in_cluster(nodes, make, log):
    """One Ray for all the suites, since it takes as long to start as a short one does to run."""
    if make:
        gpus = machine.with_gpus(nodes * GPUS_PER_NODE, parts=build(MACHINES[make]))
    else:
        gpus = machine.with_gpus(nodes * GPUS_PER_NODE, in_domain=NODES_IN_DOMAIN * GPUS_PER_NODE)
    own = WHOLE_MACHINES.get(make, WholeMachine()).env
    with gpus as env, mock.patch.dict(os.environ, env | own), embedded_ray(nodes, log) as ray:
        try:
            address = ray.wait_for_address()
        except orchestrator.CannotRun:
            sys.exit(f"Ray did not start:\n{log.read_text()}")
        with mock.patch.dict(os.environ, ray.env, clear=True):
            yield address


def nodes_needed(jobs, available):
    """More nodes cost time, and show something new only to jobs that form groups."""
    if all(map(takes_one_node, jobs)):
        return 1
    return available if any(job.get("group") for job in jobs) else min(available, NODES_IN_DOMAIN)


def rehearse(small, address, available, make, folder):
    """Prints how it went, and returns whether all was well."""
    started = time.monotonic()
    name = f"{small['name']} on {make}" if make else small["name"]
    folder /= name
    folder.mkdir(parents=True)
    nodes = nodes_needed(small["jobs"], available)
    try:
        run = orchestrator.run(
            write_yaml(folder / "suite.yaml", **small),
            cluster=None if make else write_yaml(folder / "cluster.yaml", **CLUSTER),
            nodes=f"{socket.gethostname()}-[1-{nodes}]" if nodes < available else None,
            address=address,
            out=folder / "run",
        )
    except (orchestrator.InputError, orchestrator.CannotRun) as error:
        problems = [f"no verdict: {error}"]
    else:
        in_domain = nodes * MACHINES[make].in_a_rack if make else NODES_IN_DOMAIN
        problems = problems_of(run.report, small["jobs"], in_domain)
    if warning := WHOLE_MACHINES.get(make, WholeMachine()).warning:
        problems = without_the_warning(problems, warning)
    what = f"{plural(len(small['jobs']), 'job')} on {plural(nodes, 'node')} of {GPUS_PER_NODE} stand-in GPUs"
    print(f"{name:24} {'FAILED' if problems else 'ok':6} {what}, {time.monotonic() - started:.0f} s")
    for problem in problems:
        print(f"    {problem}")
    sys.stdout.flush()
    return not problems


def bundled_stages(make):
    """By machine, suites that hold each distinct job of the bundled ones."""
    stages = {make: as_suites(distinct_jobs(map(scaled_down, gpu_suites())))}
    if not make:
        jobs = distinct_jobs([scaled_down("acceptance")])
        for name, whole in WHOLE_MACHINES.items():
            stages[name] = as_suites([job for job in jobs if not whole.workloads or job["workload"] in whole.workloads])
    return stages


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rehearsal", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help="files or bundled names; default: each distinct bundled GPU job"
    )
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--out", type=Path, help="keep the small suites and their runs in this new folder")
    parser.add_argument("--machine", choices=MACHINES, metavar="NAME", help="one of tests/machines/table.py")
    options = parser.parse_args()
    try:
        named = [scaled_down(suite) for suite in options.suites]
    except orchestrator.InputError as error:
        parser.error(str(error))
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists. Choose another --out.")
    if options.machine and options.nodes * GPUS_PER_NODE > MACHINES[options.machine].gpus:
        parser.error(f"{options.machine} has too few GPUs for {options.nodes} nodes. Lower --nodes.")
    went_well = []
    for make, suites in ({options.machine: named} if named else bundled_stages(options.machine)).items():
        with (
            tempfile.TemporaryDirectory(prefix="rehearsal-") as scratch,
            stand_in_cluster(options.nodes, make, Path(scratch, "ray.log")) as address,
        ):
            folder = (options.out or Path(scratch)).resolve()
            went_well += [rehearse(suite, address, options.nodes, make, folder) for suite in suites]
    sys.exit(not all(went_well))


if __name__ == "__main__":
    main()

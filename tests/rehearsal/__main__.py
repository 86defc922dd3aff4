"""Runs GPU suites, scaled down, through `orchestrator run` on stand-in GPUs. Prints a line for each."""

import argparse
import contextlib
import os
import socket
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from orchestrator.config.extension import bundled_suites
from orchestrator.config.load import load_plan
from orchestrator.launch.embedded import embedded_ray
from orchestrator.util.errors import InputError
from orchestrator.util.text import plural
from tests.machines.makes import build
from tests.machines.table import MACHINES
from tests.rehearsal import machine
from tests.rehearsal.scaling import scaled_down
from tests.support.commands import cli, write_yaml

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
# `acceptance` runs on these too, with no cluster file. Each has its variables, and the warning that it must give.
WHOLE_MACHINES = {
    "AWS p5": ({"STAND_IN_OFI_PLUGIN": "1.19.0"}, "pcie: the machine is built with PCIe generation 4 x8"),
    "MI300X": ({}, None),
}


def gpu_suites():
    return [name for name in bundled_suites() if load_plan(name).cluster.device == "cuda"]


def problems_of(result, jobs, in_domain):
    """Stricter than the verdict: no job that applies may be skipped, warned of, or saved by a second try."""
    if not (result.folder / "report.json").exists():
        return [f"no report, and exit status {result.status}: {result.err}"]
    report = result.report
    problems = [f"{m['job']}: {m['status']}: {m['message']}" for m in report["measurements"] if m["status"] != "ok"]
    problems += [f"{found['kind']}: {found['message']}" for found in report["findings"]]
    of_domains = {job["name"] for job in jobs if job.get("group") == "nvlink-domain"}
    for index, node in enumerate(report["nodes"]):
        expected = dict.fromkeys(of_domains if index >= in_domain else (), "not_applicable")
        problems += [f"{job}: {status}" for job, status in node["jobs"].items() if status != expected.get(job, "pass")]
        problems += [f"{found['kind']}: {found['message']}" for found in node["findings"] + node["warnings"]]
    return list(dict.fromkeys(problems)) + [f"exit status {result.status}: {result.err[-300:]}"] * bool(result.status)


@contextlib.contextmanager
def stand_in_cluster(nodes, make, log):
    """One Ray for all the suites, since it takes as long to start as a short one does to run."""
    if make:
        gpus = machine.with_gpus(nodes * GPUS_PER_NODE, parts=build(MACHINES[make]))
    else:
        gpus = machine.with_gpus(nodes * GPUS_PER_NODE, in_domain=NODES_IN_DOMAIN * GPUS_PER_NODE)
    own, _ = WHOLE_MACHINES.get(make, ({}, None))
    with gpus as env, mock.patch.dict(os.environ, env | own), embedded_ray(nodes, log) as ray:
        address = ray.wait_for_address()
        with mock.patch.dict(os.environ, ray.env, clear=True):
            yield address


def rehearse(small, address, nodes, make, folder):
    """Prints how it went, and returns whether all was well."""
    started = time.monotonic()
    name = f"{small['name']} on {make}" if make else small["name"]
    folder /= name
    folder.mkdir(parents=True)
    arguments = [write_yaml(folder / "suite.yaml", **small)]
    if not make:
        arguments += "--cluster", write_yaml(folder / "cluster.yaml", **CLUSTER)
    # More nodes cost time, and show something new only to a suite that forms groups.
    if nodes > NODES_IN_DOMAIN and not any(job.get("group") for job in small["jobs"]):
        nodes = NODES_IN_DOMAIN
        arguments += "--nodes", f"{socket.gethostname()}-[1-{nodes}]"
    result = cli("run", *arguments, "--address", address, "--out", folder / "run", env=dict(os.environ))
    in_domain = nodes * MACHINES[make].in_a_rack if make else NODES_IN_DOMAIN
    problems = problems_of(result, small["jobs"], in_domain)
    if warning := WHOLE_MACHINES.get(make, ({}, None))[1]:
        others = [problem for problem in problems if not problem.startswith(warning)]
        problems = others if len(others) < len(problems) else [*others, f"no warning of {warning}"]
    what = f"{plural(len(small['jobs']), 'job')} on {plural(nodes, 'node')} of {GPUS_PER_NODE} stand-in GPUs"
    print(f"{name:20} {'FAILED' if problems else 'ok':6} {what}, {time.monotonic() - started:.0f} s")
    for problem in problems:
        print(f"    {problem}")
    sys.stdout.flush()
    return not problems


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rehearsal", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="files or bundled names; default: all for GPUs")
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--out", type=Path, help="keep the small suites and their runs in this new folder")
    parser.add_argument("--machine", choices=MACHINES, metavar="NAME", help="one of tests/machines/table.py")
    options = parser.parse_args()
    try:
        suites = [scaled_down(suite) for suite in options.suites or gpu_suites()]
    except InputError as error:
        parser.error(str(error))
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists. Choose another --out.")
    if options.machine and options.nodes * GPUS_PER_NODE > MACHINES[options.machine].gpus:
        parser.error(f"{options.machine} has too few GPUs for {options.nodes} nodes. Lower --nodes.")
    stages = [(suites, options.nodes, options.machine)]
    if not options.suites and not options.machine:
        stages += [([scaled_down("acceptance")], options.nodes, make) for make in WHOLE_MACHINES]
    went_well = []
    for small, nodes, make in stages:
        with (
            tempfile.TemporaryDirectory(prefix="rehearsal-") as scratch,
            stand_in_cluster(nodes, make, Path(scratch, "ray.log")) as address,
        ):
            folder = (options.out or Path(scratch)).resolve()
            went_well += [rehearse(suite, address, nodes, make, folder) for suite in small]
    sys.exit(not all(went_well))


if __name__ == "__main__":
    main()

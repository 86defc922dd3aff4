"""Runs as each Python of an active check starts. It makes the jobs small, and plants what CHECK_PLANT names."""

import itertools
import os
import time
from pathlib import Path

from tests.rehearsal import machine

# The stand-in's own speed is a CPU's, and depends on the load. These pass on an H100, and on an MI300X.
SPEEDS = {
    "tflops": 650,
    "copy_gb_per_sec": 3200,
    "host_to_device_gb_per_sec": 52,
    "device_to_host_gb_per_sec": 52,
    "busbw_gb_per_sec": 45 if os.environ.get("CHECK_ON_AMD") else 350,
}
SMALL = {
    "gemm": {"size": 64, "duration": 0.1},
    "memory": {"size": 4096, "duration": 0.1, "share": "1%"},
    "all-reduce": {"sizes": [1024], "steps": 2},
}
PLANT = os.environ.get("CHECK_PLANT")
FAULTY = 1


def start():
    if "STAND_IN_GPUS" in os.environ:
        machine.start()
    seconds = float(os.environ.get("CHECK_SECONDS", 300))
    machine.after_import("orchestrator.check.checking", lambda module: setattr(module, "SECONDS_FOR_JOBS", seconds))
    machine.after_import("orchestrator.check.jobs", _make_small)
    machine.after_import("orchestrator.rank.harness", _plant)


def _make_small(module):
    for job, params in SMALL.items():
        module.ON_GPUS[job] |= params


def _plant(harness):
    run_rank, trials = harness.run_rank, itertools.count()

    def planted(assignment, *arguments):
        is_faulty, trial = assignment.device.index == FAULTY, next(trials)
        if is_faulty:
            _before_a_trial(assignment, trial)
        result, files = run_rank(assignment, *arguments)
        speeds = SPEEDS | (_slow_speeds(trial) if is_faulty else {})
        metrics = {name: speeds.get(name, value) for name, value in result.metrics.items()}
        return result.model_copy(update={"metrics": metrics}), files

    harness.run_rank = planted


def _before_a_trial(assignment, trial):
    if PLANT == "wrong" and trial == 0:
        from tests.support import plants

        plants.exponent_bit_of_every_product(assignment.rank)
    elif PLANT == "slow, then hung" and trial == 1:
        Path(os.environ["CHECK_HUNG"]).write_text(str(os.getpid()))
        time.sleep(600)
    elif PLANT == "intruder":
        Path(os.environ["STAND_IN_GPUS"], assignment.device.uuid, str(os.getppid())).touch()
    elif PLANT == "xid" and trial == 0:
        with Path(os.environ["STAND_IN_GPUS"], "root/dev/kmsg").open("a") as log:
            print(f"3,2,2,-;NVRM: Xid (PCI:{assignment.device.pci[:-2]}): 48, an error", file=log)
    elif PLANT == "crash" and assignment.job.name == "all-reduce":
        os._exit(1)


def _slow_speeds(trial):
    if PLANT in ("slow", "intruder") or (PLANT in ("slow once", "slow, then hung") and trial == 0):
        return {"tflops": 300}
    return {"host_to_device_gb_per_sec": 20} if PLANT == "slow link" else {}

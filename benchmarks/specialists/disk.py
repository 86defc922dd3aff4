"""`storage` with its defaults, and the fio jobs that orchestrator/workloads/storage.py states for them."""

import contextlib
import json
import subprocess
import tempfile

from orchestrator.util.units import GB
from tests.support.ranks import run

EVERY_JOB = "--name=storage --size=256m --direct=1 --loops=3 --group_reporting"
WRITE = "--rw=write --bs=4m --overwrite=1 --end_fsync=1"
READ = "--rw=read --bs=4m"
RANDOM_READ = "--rw=randread --bs=4k --ioengine=libaio --iodepth=32"


def _figures(write_gb_per_sec, read_gb_per_sec, random_read_iops, **_):
    return {
        "storage beside fio, writes in GB/s": write_gb_per_sec,
        "storage beside fio, reads in GB/s": read_gb_per_sec,
        "storage beside fio, thousands of random reads a second": random_read_iops / 1000,
    }


def _fio(job, folder, jobs):
    argv = ["fio", f"--directory={folder}", f"--numjobs={jobs}", *EVERY_JOB.split(), *job.split()]
    (group,) = json.loads(subprocess.check_output([*argv, "--output-format=json"]))["jobs"]
    return group


@contextlib.contextmanager
def sides(options):
    def ours():
        return _figures(**run("storage", options.ranks, folder=options.folder).metrics)

    def theirs():
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            write, read, random = (_fio(job, folder, options.ranks) for job in (WRITE, READ, RANDOM_READ))
        return _figures(write["write"]["bw_bytes"] / GB, read["read"]["bw_bytes"] / GB, random["read"]["iops"])

    yield ours, theirs

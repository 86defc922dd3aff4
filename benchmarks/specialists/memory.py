"""`host`'s memory bandwidth, and STREAM's copy kernel as copy.c has it, on the same cores with the same sizes.

The kernel is our own few lines, and not the STREAM program. It takes the best of nine runs, where `host` takes a
median. gcc turns it into a call of the C library's copy.
"""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from orchestrator.hardware import numa
from tests.support.ranks import run

SIZE = 2**28
FOR_INFORMATION = "host beside that kernel kept as a vector loop, in GB/s"
# With its usual options gcc turns the kernel into a call of the C library's copy, which is what `host` uses too.
BUILDS = {"host beside STREAM's copy kernel, in GB/s": "-O2", FOR_INFORMATION: "-O3 -march=native -fno-builtin"}


def _build(flags, program):
    source = Path(__file__).with_name("copy.c")
    subprocess.run(["cc", *flags.split(), "-fopenmp", f"-DWORDS={SIZE // 8}", source, "-o", program], check=True)
    return program


def _copy_on(node, program):
    places = ",".join(f"{{{min(cpus)}}}" for cpus in node.cores)
    threads = {"OMP_PLACES": places, "OMP_PROC_BIND": "true", "OMP_NUM_THREADS": str(len(node.cores))}
    return float(subprocess.check_output([program], env=os.environ | threads))


@contextlib.contextmanager
def sides(options):
    nodes, _ = numa.survey(numa.allowed_cpus())
    with tempfile.TemporaryDirectory() as folder:
        programs = {figure: _build(flags, Path(folder, str(n))) for n, (figure, flags) in enumerate(BUILDS.items())}

        def ours():
            return dict.fromkeys(BUILDS, run("host", size=SIZE).metrics["memory_gb_per_sec"])

        def theirs():
            return {figure: min(_copy_on(node, program) for node in nodes) for figure, program in programs.items()}

        yield ours, theirs

"""Times `orchestrator check` as a new process, and finds its peak memory. The target is half a second.

The figures of the stand-in DGX H100 include its NVML, and a long kernel log.

Usage: python -m benchmarks.check [--times N]
"""

import argparse
import compileall
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orchestrator
from tests.machines.makes import build
from tests.machines.table import MACHINES

ROOT = Path(__file__).resolve().parents[1]
LOG_LINES = 5000
CHECK = ["-m", "orchestrator", "check"]
_LIBRARIES = "import click, pydantic, yaml; pydantic.create_model('Model', field=(int, pydantic.Field(0)))"
# The stand-in is loaded with pynvml, so in the process that reads NVML, where the real library would be.
_STAND_IN = """
import importlib.machinery, importlib.util, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name != "pynvml":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_install(module):
            import pickle, types
            execute(module)
            from tests.support import fake_nvml
            fake_nvml.install(types.SimpleNamespace(setattr=setattr), pickle.loads({answers!r}))

        spec.loader.exec_module = execute_and_install
        return spec

sys.meta_path.insert(0, Finder())
"""
# A child's peak starts at its parent's size, so a small parent stands between this process and the command.
_METER = """
import os, sys, time
began = time.perf_counter()
pid = os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ)
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def stand_in_machine(folder):
    """Writes a DGX H100's files, and returns the options and the PYTHONPATH that show it to a check."""
    parts = build(MACHINES["DGX H100"])
    line = "pci 0000:{0:02x}:00.0: BAR 0 [mem 0x{1:012x}-0x{1:012x} 64bit pref]: assigned"
    parts.files["dev/kmsg"] = "\n".join(f"6,{n},{n},-;{line.format(n % 256, n)}" for n in range(LOG_LINES))
    parts.files["proc/uptime"] = "86400.00 0.00"
    (folder / "sitecustomize.py").write_text(_STAND_IN.format(answers=pickle.dumps(parts.gpus)))
    compileall.compile_file(folder / "sitecustomize.py", quiet=1)
    return ["--root", str(parts.write(folder / "root"))], f"{folder}{os.pathsep}{ROOT}"


def measure(arguments, env):
    """Seconds on the clock and on the CPUs, and the largest process's peak in MB."""
    argv = [sys.executable, "-S", "-c", _METER, *arguments]
    ended = subprocess.run(argv, env=os.environ | env, cwd=ROOT, text=True, capture_output=True)
    if ended.returncode:
        sys.exit(f"the check did not pass, so its time means nothing:\n{ended.stdout}{ended.stderr}")
    clock, cpu, kib = map(float, ended.stderr.split()[-3:])
    return clock, cpu, kib * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check", description=__doc__)
    parser.add_argument("--times", type=int, default=21)
    times = parser.parse_args().times
    compileall.compile_dir(Path(orchestrator.__file__).parent, quiet=1)  # As pip does.
    compileall.compile_dir(ROOT / "tests" / "support", quiet=1)
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Python {sys.version.split()[0]}, {time.strftime('%F')}"
    )
    with tempfile.TemporaryDirectory() as folder:
        root, path = stand_in_machine(Path(folder))
        own, stand_in = {"XDG_STATE_HOME": folder}, {"XDG_STATE_HOME": folder, "PYTHONPATH": path}
        cluster = ["--cluster", "clusters/h100-8gpu.yaml"]
        cases = {
            "only the libraries' imports": (["-c", _LIBRARIES], own, times),
            "this machine": (CHECK, own, times),
            "a stand-in DGX H100": ([*CHECK, *root], stand_in, times),
            "the same, with a cluster file": ([*CHECK, *root, *cluster], stand_in, times),
            "this machine, --active": ([*CHECK, "--active"], own, 3),
        }
        for name, (arguments, env, count) in cases.items():
            measure(arguments, env)  # So that there is a reading to compare with.
            clock, cpu, peak = zip(*(measure(arguments, env) for _ in range(count)), strict=True)
            spread = f"{statistics.median(clock):.2f} s ({min(clock):.2f} to {max(clock):.2f})"
            print(f"{name:32}{spread}, {statistics.median(cpu):.2f} s of CPU, {max(peak):.0f} MB", flush=True)


if __name__ == "__main__":
    main()

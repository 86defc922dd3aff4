"""Runs a step's commands, each with a deadline, on real GPUs or on stand-ins."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from orchestrator.executor.reaping import end_tree
from orchestrator.model.fleet import VISIBLE_DEVICES

_ROOT = Path(__file__).resolve().parents[2]


class Broke(Exception):
    """A command gave no result."""


@dataclass
class Bench:
    folder: Path
    gpus: list[str]
    """As CUDA_VISIBLE_DEVICES names them."""
    is_real: bool

    def write(self, suite):
        """`suite` is plain data or a bundled name. Returns what to give to `run`."""
        if isinstance(suite, dict):
            suite = self._save(suite)
        if not self.is_real:
            from tests.rehearsal.scaling import scaled_down

            suite = self._save(scaled_down(suite))
        return suite

    def _save(self, suite):
        path = self.folder / f"{suite['name']}.yaml"
        path.write_text(yaml.safe_dump(suite, sort_keys=False))
        return str(path)

    def run(self, suite, nodes=1):
        """Returns the report of an embedded run on as many GPUs as the nodes can share equally."""
        out = self.folder / Path(suite).stem
        gpus = self.gpus[: len(self.gpus) // nodes * nodes]
        # A rented GPU is usually in a container, which hides these. They are no part of the CUDA path.
        (cluster := self.folder / "cluster.yaml").write_text("waive: [kernel_log, infiniband]\n")
        argv = ["orchestrator", "run", suite, "--cluster", cluster, "--local-nodes", nodes, "--out", out]
        status, _ = self._call(argv, gpus, 900, None)
        if not (out / "report.json").exists():
            raise Broke(f"`orchestrator run` left no report, and exited {status}")
        return json.loads((out / "report.json").read_text())

    def probe(self, name, **arguments):
        argv = ["benchmarks.gpu_check.probes", name, json.dumps(arguments)]
        status, (out, err) = self._call(argv, self.gpus, 180, subprocess.PIPE)
        if status:
            (self.folder / f"{name}.log").write_text(err)
            raise Broke((err.strip().splitlines() or [f"{name} exited {status}"])[-1])
        return json.loads(out.splitlines()[-1])

    def _call(self, argv, gpus, seconds, capture):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_ROOT)]))
        env = os.environ | dict.fromkeys(VISIBLE_DEVICES, ",".join(gpus)) | {"PYTHONPATH": path}
        streams = {"stdout": capture or sys.stderr, "stderr": capture}
        with subprocess.Popen([sys.executable, "-m", *map(str, argv)], env=env, text=True, **streams) as process:
            try:
                output = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                end_tree(process.pid)
                raise Broke(f"{argv[1]} gave no result within {seconds} s") from None
        return process.returncode, output

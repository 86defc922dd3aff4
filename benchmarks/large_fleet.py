"""Plans, records, judges and writes every report for a simulated fleet; the simulator's own time is included."""

import contextlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.simulator import Fleet, job
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.evidence import record
from orchestrator.report import folder as report_folder
from orchestrator.report import formats
from orchestrator.report.view import View

SCOPES = ["device"] * 7 + ["node"] * 9 + ["rail", "pair", "pair", "cluster"]


def main(nodes):
    collect_garbage_rarely()
    fleet = Fleet(nodes, rack_size=32, samples=20)
    fleet.slow_gpus = {(name, 3): 0.7 for name in fleet.names[5::64]}
    fleet.slow_nics = dict.fromkeys(fleet.names[9::64], 0.5)
    jobs = [job(f"{scope}{n}", scope, {"min": 200} if scope == "cluster" else None) for n, scope in enumerate(SCOPES)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(scratch), time.perf_counter()
        with contextlib.closing(record.Writer(folder)) as writer:
            view = View(fleet.run(jobs, writer.append))
        report_folder.write(view, folder)
        for form in formats.FORMATS.keys() - {"table", "json", "html"}:
            formats.renderer(form)(view)
        result = {
            "seconds": time.perf_counter() - start,
            "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
            "html_mb": (folder / "report.html").stat().st_size / 1e6,
            "record_mb": writer.path.stat().st_size / 1e6,
            "failed": len(view.named("fail")),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]))

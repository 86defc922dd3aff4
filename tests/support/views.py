"""Judged runs of simulated fleets, which the tests of several report formats share."""

import json
from functools import cache

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.report.view import View

HOSTILE = '=1+1</td><script>document.title="ran"</script>|[x](y)`\x1b[31m\x9b$a$\n../../up'


def sick(size):
    fleet = Fleet(size, gpus=2 if size < 100 else 8, noise=QUIET, rack_size=32, samples=5)
    fleet.slow_gpus = {(name, 1): 0.7 for name in fleet.names[2::50]}
    fleet.slow_links[tuple(fleet.names[:2])] = 0.5
    return fleet


@cache
def large_view():
    fleet = sick(1024)
    fleet.broken = dict.fromkeys(fleet.names[510:520], "lost")
    return View(fleet.run([job(), job("fabric", "pair")]))


def hostile_view(words=HOSTILE):
    """A slow node, a job and an error message that are all called `words`."""
    fleet = Fleet(4, gpus=1, noise=QUIET)
    fleet.override = lambda trial, slot: (
        {"status": "error", "message": words, "log": f"```\n{words}"} if slot.node == "gpu0002" else None
    )
    fleet.slow_gpus["gpu0001", 0] = 0.5
    lines = []
    fleet.run([job("JOBNAME"), job("pairs", "pair")], lambda event: lines.append(event.model_dump_json()))
    quoted = json.dumps(words)[1:-1]
    text = "\n".join(lines).replace('"gpu0001"', f'"{quoted}"').replace("JOBNAME", quoted)
    return View(Evidence.replay(record.event_of(line.encode()) for line in text.split("\n")))

"""A simulated fleet whose truth is known, and an operator who works on it through run folders and files."""

import contextlib
import os
import shlex
from pathlib import Path
from unittest import mock

import yaml

from benchmarks.simulator import QUIET, Fleet
from orchestrator.cli.run_commands import retest as retest_command
from orchestrator.driver.engine import Engine
from orchestrator.driver.folders import read_evidence
from orchestrator.driver.signoff import open_signoff
from orchestrator.evidence import record
from orchestrator.history.retest import plan_retest
from orchestrator.importers import names, readers
from orchestrator.importers.run import as_events
from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.model.health import GpuHealth, Health
from orchestrator.model.machine import HostAudit
from orchestrator.report.signoff.view import SignoffView
from orchestrator.util import hosts

DAY = 86400
FAULTS = ("slow GPU", "slow NIC", "corrupt GPU", "bad disk", "crashes in burn", "dies in burn", "ECC", "hidden log")


class Interrupted(Exception):
    pass


class TrueFleet(Fleet):
    """`faults` has each sick node's. A corrupt GPU and a bad disk show only while `is_unlucky`."""

    def __init__(self, size):
        super().__init__(size, gpus=2, noise=QUIET)
        self.faults, self.away, self.is_unlucky = {}, set(), True
        self.new_gpus, self.new_disks = dict.fromkeys(self.names, 0), dict.fromkeys(self.names, 0)
        self.measured = set()
        """Each node, GPU generation and kind of work that a trial has completed."""
        self.shown = set()
        """The nodes whose present fault has shown in a trial."""
        self.override = self._planted

    def nodes(self):
        return [node for node in super().nodes() if node.name not in self.away]

    def _device(self, name, index):
        device = super()._device(name, index)
        return device.model_copy(update={"uuid": f"{device.uuid}-{self.new_gpus[name] * index}"})

    def health(self, name):
        fault = self.faults.get(name)
        gpus = [
            GpuHealth(index=n, uuid=self._device(name, n).uuid, nvlinks_up=18, ecc_uncorrected=int(fault == "ECC") * n)
            for n in range(self.gpus)
        ]
        unread = {"infiniband": "no ports"} | ({"kernel_log": "no access"} if fault == "hidden log" else {})
        return Health(gpus=gpus, host=HostAudit(), not_checked=unread)

    def read_health(self, emit):
        """As on Ray, also of a node that a `resume` finds again and cannot use."""
        for node in self._evidence.fleet.nodes:
            if node.name not in self._lost:
                emit(events.HealthRead(node=node.name, health=self.health(node.name)))

    def _draw(self, trial):
        work = self._jobs[trial.job].params["work"]
        dying = (name for name in trial.nodes if self.faults.get(name) == "dies in burn" and work == "burn")
        self.broken = dict.fromkeys(dying, "lost")
        self.slow_nics = {name: 0.5 for name, fault in self.faults.items() if fault == "slow NIC"}
        self.measured |= {(name, self.new_gpus[name], work) for name in trial.nodes}
        super()._draw(trial)

    def _planted(self, trial, slot):
        fault, work = self.faults.get(slot.node), self._jobs[trial.job].params["work"]
        facts = {"details": {"disk": f"{slot.node}-{self.new_disks[slot.node]}"}} if work == "disk" else {}
        if (fault, slot.device) == ("slow GPU", 1) and work in ("gemm", "burn"):
            self.shown.add(slot.node)
            return {"metrics": {"speed": 350}}
        if (fault, work, slot.device) == ("crashes in burn", "burn", 1):
            return {"status": "error", "message": "planted"}
        if self.is_unlucky and (fault, work, slot.device) in (("corrupt GPU", "gemm", 1), ("bad disk", "disk", 0)):
            self.shown.add(slot.node)
            return facts | {"status": "wrong", "message": "planted"}
        return facts

    def finish(self, engine):
        self._ending, self._lost, self._last_loss = [], set(), 0
        return super().finish(engine)

    def repair(self, name):
        fault = self.faults.pop(name)
        self.new_gpus[name] += fault in ("slow GPU", "corrupt GPU", "ECC")
        self.new_disks[name] += fault == "bad disk"
        self.shown.discard(name)


class Operator:
    """Each run gets a folder, and starts a day after the one before, by a clock that is `skew` seconds ahead."""

    def __init__(self, machines, folder):
        self.machines, self.folder, self.runs = machines, folder, []
        self.now, self.skew = 1_800_000_000, 0

    def _next(self):
        self.now += DAY
        self.runs.append(self.folder / f"run-{len(self.runs)}")
        return self.runs[-1]

    def run(self, plan, trials=None):
        """It is interrupted when it has finished so many `trials`."""
        with contextlib.closing(record.Writer(self._next())) as writer, contextlib.suppress(Interrupted):
            self.machines.run(plan, _stopping(writer, trials), time=self.now + self.skew)
        return self.runs[-1]

    def resume(self, run):
        self.now += DAY
        evidence = read_evidence(run)
        found = [node for node in self.machines.nodes() if node.name in evidence.names | evidence.partners]
        with contextlib.closing(record.Writer(run, resume=True)) as writer:
            engine = Engine(evidence, writer.append)
            engine.emit(events.FleetFound(time=self.now + self.skew, device="cuda", nodes=found))
            self.machines.finish(engine)

    def save(self, name, rows):
        """A CSV file of (node, job, speed), written now."""
        path = self.folder / name
        path.write_text(
            "nodes,device,job,metric,value,better\n" + "".join(f"{n},,{j},speed,{v},higher\n" for n, j, v in rows)
        )
        os.utime(path, (self.now, self.now))
        return path

    def import_(self, *files, **cluster):
        values, folder = names.matched(readers.read(files, None, ()), (), Cluster(**cluster)), self._next()
        with mock.patch("time.time", lambda: self.now), contextlib.closing(record.Writer(folder)) as writer:
            list(writer.appended(as_events(values, 10, Cluster(**cluster))))
        return folder

    def file(self, name, **content):
        (self.folder / name).write_text(yaml.safe_dump(content))
        return self.folder / name

    def signoff(self, runs=None, cluster=None, notes=None):
        return SignoffView(*open_signoff(runs or self.runs, cluster, notes))

    def retest(self, runs=None, cluster=None, notes=None, nodes=None, only=()):
        signoff, _ = open_signoff(runs or self.runs, cluster, notes)
        planned = plan_retest(signoff, nodes and hosts.expand(nodes), only=only)
        return planned and self.run(planned.plan)  # A `resume` may have left nothing to do.

    def follow(self, command):
        """Does what a sign-off has advised, read by the real command's own parser."""
        _, name, *words = shlex.split(command)
        if name == "resume":
            return self.resume(Path(words[0]))
        given = retest_command.make_context(name, words).params
        return self.retest(*(given[key] for key in ("runs", "cluster", "notes", "nodes", "only")))


def _stopping(writer, trials):
    finished = 0

    def append(event):
        nonlocal finished
        writer.append(event)
        finished += isinstance(event, events.TrialFinished)
        if finished == trials:
            raise Interrupted

    return append


def verdicts(view):
    """Of the nodes that are not accepted."""
    return {node.name: node.verdict for node in view.report.nodes if node.verdict != "pass"}

"""A simulated fleet of one make, whose inventory and health come from the package's real readers."""

import copy
import pickle
import tempfile
from functools import cache
from pathlib import Path

import pytest

from benchmarks.simulator import QUIET
from benchmarks.worlds import fleet as hardware
from benchmarks.worlds.figures import FIGURES
from benchmarks.worlds.noise import Gaussian
from orchestrator.config.load import load_plan
from orchestrator.hardware import Unreadable
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.catalogue import identify
from orchestrator.hardware.health import read_health
from orchestrator.hardware.inventory import as_built
from orchestrator.hardware.nvml import Nvml
from orchestrator.model.cluster import Cluster
from orchestrator.model.events import TrialFinished
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.health import GpuLoad
from orchestrator.report.view import View
from tests.machines.makes import build

_SAMPLES = 10
_READINGS = {}


def read(parts):
    """A snapshot of a machine, and what a trial's sampler sees of each GPU. Equal machines are read only once."""
    content = pickle.dumps((parts.functions, parts.gpus, parts.adapters, parts.files))
    if content not in _READINGS:
        _READINGS[content] = _write_and_read(parts)
    return _READINGS[content]


@cache
def _jobs_of(suite):
    return load_plan(suite).jobs


def _write_and_read(parts):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        root = parts.write(Path(folder))
        parts.install(patch)
        health = read_health(root)
        try:
            library = Amdgpu(root) if parts.is_amd else Nvml()
        except Unreadable:
            return health, {}
        loads = dict.fromkeys((gpu.uuid for gpu in health.gpus if gpu.uuid), GpuLoad())
        for _ in range(_SAMPLES):
            loads = {uuid: library.sample(uuid, load) for uuid, load in loads.items()}
        return health, {uuid: load for uuid, load in loads.items() if load.samples}


class MachineFleet(hardware.PhysicalFleet):
    """Nodes are numbered from 1. They run at the make's figures, whatever their parts say."""

    def __init__(self, make, size=3, parts=None):
        parts = parts or build(make)
        super().__init__(size, gpus=make.gpus, gpu=make.gpu, draws=Gaussian(QUIET))
        self._make = make
        self._parts = {(name, at_end): parts for name in self.names for at_end in (False, True)}
        self._readings = {}
        self._cluster = Cluster()
        self._has_begun = False

    def change(self, change, nodes=None, when="always"):
        """Calls `change(parts)` for these nodes, or for all. `when` may also be "first" or "last"."""
        changed = {}
        for name in [self.names[number - 1] for number in nodes] if nodes else self.names:
            for at_end in {"always": (False, True), "first": (False,), "last": (True,)}[when]:
                old = self._parts[name, at_end]
                if id(old) not in changed:
                    changed[id(old)] = old, copy.deepcopy(old)
                    change(changed[id(old)][1])
                self._parts[name, at_end] = changed[id(old)][1]
        return self

    def slow_network(self, share):
        self.slow_nics = dict.fromkeys(self.names, share)
        return self

    def _reading(self, name):
        parts = self._parts[name, self._has_begun]
        if id(parts) not in self._readings:
            self._readings[id(parts)] = parts, read(parts)
        return self._readings[id(parts)][1]

    def health(self, name):
        return self._reading(name)[0]

    def nodes(self):
        return [self._node(name, self.health(name)) for name in self.names]

    def _node(self, name, health):
        """As preflight finds it."""
        devices = [
            identify(
                DeviceInfo(index=index, name=gpu.name or "", uuid=gpu.uuid, pci=gpu.pci, pci_id=gpu.pci_id),
                self._cluster,
            )
            for index, gpu in enumerate(gpu for gpu in health.gpus if gpu.uuid and not gpu.lost)
        ]
        node = NodeInfo(name=name, host=name, boot_id=health.boot_id, gpus=len(devices), devices=devices)
        return as_built(node, health, self._cluster)

    def _results(self, trial, job, slots):
        results = super()._results(trial, job, slots)
        if job.is_loopback and not self.health(slots[0].node).ports:
            return [result.model_copy(update={"network": "Socket (eth0)"}) for result in results]
        return results

    def start(self, trial, saved):
        self._has_begun = True
        super().start(trial, saved)

    def wait(self, emit, until):
        def with_load(event):
            if isinstance(event, TrialFinished):
                nodes = next(one.nodes for batch in reversed(self.trials) for one in batch if one.id == event.trial)
                event = event.model_copy(update={"load": {name: self._reading(name)[1] for name in nodes}})
            emit(event)

        super().wait(with_load, until)

    def judged(self, suite="quick", only=None, **stated):
        """The view of a run of a bundled suite, with each job run once. `stated` is the cluster file."""
        jobs = [job for job in _jobs_of(suite) if not only or job.name in only]
        jobs = [job.model_copy(update={"repeats": 1, "rounds": min(job.rounds, 2)}) for job in jobs]
        plan = self.plan(jobs, **self._make.states | stated)
        self._cluster, self._has_begun = plan.cluster, False
        nodes = self.nodes()
        if any(node.nvlink_domain for node in nodes):
            self.domain = {node.name: node.nvlink_domain or node.name for node in nodes}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(hardware, "HICCUPS", 0)
            patch.setitem(FIGURES, self._make.gpu, self._make.figures)
            return View(self.run(plan, nodes=nodes))


def gpus(indices=None, **answers):
    """A change to the answers of some GPUs, or of all."""

    def change(parts):
        for index, gpu in enumerate(parts.gpus):
            gpu |= answers if indices is None or index in indices else {}

    return change


def verdicts(view):
    """By number, each node that does not pass, with its verdict and the kinds of finding that stand against it."""
    return {
        number: " ".join([node.verdict, *sorted({one.kind for one in node.findings})])
        for number, node in enumerate(view.report.nodes, 1)
        if node.verdict != "pass"
    }


def said(view):
    """Every finding and warning of the run and of its nodes."""
    report = view.report
    own = [one for node in report.nodes for one in (*node.findings, *node.warnings)]
    return list(dict.fromkeys(one.message for one in (*report.findings, *own)))

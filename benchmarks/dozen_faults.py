"""Writes the run folder of a simulated fleet with a dozen different faults, for looking at the reports."""

import argparse
import contextlib
import time
from pathlib import Path

from benchmarks.worlds import sensors
from benchmarks.worlds.fleet import PhysicalFleet
from orchestrator.config.load import load_plan
from orchestrator.evidence import record
from orchestrator.model.health import GpuHealth, KernelError
from orchestrator.model.machine import HostAudit
from orchestrator.report import folder as report_folder
from orchestrator.report.view import View

XID = "NVRM: Xid (PCI:0000:15:00): 79, GPU has fallen off the bus."
_FIRST_GUID = 0x0200_0000_0000_0100


class SickFleet(PhysicalFleet):
    """It needs five racks of eight nodes or more. `faults` says which node has which."""

    def __post_init__(self):
        super().__post_init__()
        kinds = "slow", "slower", "xid", "wrong", "port", "nic", "ecc", "crash", "droop", "dimm", "gpus", "absent"
        self.faults = dict(zip(kinds, self.names[2 :: (self.size - self.rack_size) // len(kinds)], strict=False))
        self.slow_gpus = {(self.faults["slow"], 3): 0.8, (self.faults["slower"], 6): 0.6}
        self.slow_rails = {(self.faults["nic"], 2): 0.5, (self.faults["port"], 4): 0.1}
        self.drooping = {(self.faults["droop"], 1): (0.7, 300)}
        self.slow_links = {tuple(self.names[:2]): 0.5}
        self.slow_racks = {self.rack[self.names[-1]]: 0.5}
        self._snapshots = []

    def _has(self, name, fault):
        return self.faults.get(fault) == name

    def nodes(self):
        def found(node):
            lacking = {"gpus": 7, "devices": node.devices[:7]} if self._has(node.name, "gpus") else {}
            return node.model_copy(update={"chassis_serial": f"SIM-{node.name.upper()}", **lacking})

        return [found(node) for node in super().nodes() if not self._has(node.name, "absent")]

    def health(self, name):
        ports, is_closing = super().health(name).ports, name in self._snapshots
        self._snapshots.append(name)
        first_guid = _FIRST_GUID + 0x100 * self.names.index(name)
        ports = [port.model_copy(update={"guid": f"{first_guid + n:#018x}"}) for n, port in enumerate(ports)]
        if self._has(name, "port"):
            ports[4] = ports[4].model_copy(update={"active": False, "state": "DOWN"})
        gpus = [
            GpuHealth(
                index=n, uuid=f"GPU-{name}-{n}", nvlinks_up=18, ecc_uncorrected=2 * self._has(name, "ecc") * (n == 7)
            )
            for n in range(self.gpus - self._has(name, "gpus"))
        ]
        errors = [KernelError(kind="Xid", code=79, pci="0000:15:00.0", last_line=XID)]
        host = HostAudit(memory_errors={"uncorrected": int(self._has(name, "dimm"))})
        logged = errors * (is_closing and self._has(name, "xid"))
        return (
            super()
            .health(name)
            .model_copy(update={"ports": ports, "gpus": gpus, "kernel_errors": logged, "host": host})
        )

    def _results(self, trial, job, slots):
        for result in super()._results(trial, job, slots):
            if job.workload == "matmul" and self._has(result.node, "wrong") and result.device == 0:
                result = result.model_copy(update={"status": "wrong", "message": "a product differs from the first"})
            if job.workload == "memory" and self._has(result.node, "crash") and result.device == 2:
                result = result.model_copy(update={"status": "error", "message": "CUDA error: illegal memory access"})
            yield result

    def load(self, trial):
        job, name = self._jobs[trial.job], trial.nodes[0]
        if job.workload != "burn":
            return {}
        slots = {gpu.uuid: (name, gpu.index) for gpu in self._evidence.nodes[name].devices}
        loads = {
            uuid: sensors.under_load(uuid, trial.seconds(job), self.slow_gpus.get(slot, 1), self.drooping.get(slot))
            for uuid, slot in slots.items()
            if trial.device in (None, slot[1])
        }
        return {name: loads}

    def planned(self, suite):
        expected = {"nodes": self.names, "gpus_per_node": 8, "infiniband": {"active_ports": 8}, "network_gbps": 3200}
        return self.plan(load_plan(suite).jobs, name="simulated", **expected).model_copy(update={"suite": suite})


def write_run(fleet, plan, folder, started):
    with contextlib.closing(record.Writer(folder)) as writer:
        return fleet.run(plan, writer.append, time=started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--suite", default="acceptance")
    options = parser.parse_args()
    fleet = SickFleet(128, rack_size=16)
    evidence = write_run(fleet, fleet.planned(options.suite), options.out, time.time())
    report_folder.write(View(evidence, options.out), options.out)


if __name__ == "__main__":
    main()

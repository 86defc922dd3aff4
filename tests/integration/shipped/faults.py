"""Workloads that break on purpose. Tests ship this folder as --working-dir."""

import os
import signal
import socket
import time
from pathlib import Path

from orchestrator.workloads import Metric, Params, Workload


class Faulty(Workload):
    """All-reduces, and on one host goes wrong in the third step."""

    class Params(Params):
        host: str = ""
        fault: str = "none"
        once: str | None = None
        """A file whose existence says that the fault has happened."""

    metrics = {"steps": Metric(better="higher")}

    def run(self, rank):
        import torch

        value, steps = torch.ones(8), []

        def step():
            steps.append(1)
            if len(steps) == 3 and socket.gethostname() == self.params.host:
                self.go_wrong()
            torch.distributed.all_reduce(value)

        rank.time(step, steps=5)
        return {"steps": len(steps)}

    def go_wrong(self):
        if self.params.once:
            if Path(self.params.once).exists():
                return
            Path(self.params.once).touch()
        if self.params.fault == "raises":
            raise RuntimeError("planted")
        if self.params.fault == "watchdog":
            print("[PG ID 0 Rank 0] failure detected by watchdog at work sequence id: 3", flush=True)
        if self.params.fault in ("absent", "watchdog"):
            time.sleep(3600)
        os.kill(os.getpid(), {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}[self.params.fault])


class OnTheHost(Workload):
    """Forgets to put a tensor on the device, which only a GPU minds."""

    metrics = {"total": Metric(better="higher")}

    def run(self, rank):
        import torch

        return {"total": (torch.ones(8, device=rank.device) + torch.ones(8)).sum()}

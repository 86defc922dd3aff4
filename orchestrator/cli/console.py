"""The user's terminal: the report on stdout, progress on stderr, and everyone else's chatter in a file."""

import contextlib
import os
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.cli import streams
from orchestrator.model import events
from orchestrator.model.job import Job
from orchestrator.util import hosts, text


class Console:
    """Tells the user how a run is going, and keeps other programs' output away from them."""

    def __init__(self) -> None:
        self._jobs: list[str] = []
        self._of_devices: set[str] = set()
        self._retested: dict[str, set[str]] = {}
        self._running = Counter[str]()
        # Copies, which keep pointing at the user when the originals are diverted.
        self.outlet = streams.Outlet(os.dup(1))
        self.out = self.outlet.as_text()
        self.err = streams.Outlet(os.dup(2)).as_text()
        self._began = time.monotonic()
        self._live: Any = None
        self._trials: dict[int, events.Trial] = {}
        self._troubled: set[int] = set()

    def expect(self, jobs: Sequence[Job]) -> None:
        """A retest knows its jobs only when it has seen its nodes."""
        self._jobs = [job.name for job in jobs]
        self._of_devices = {job.name for job in jobs if job.subject == "own_device"}

    def say(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        line = f"[{minutes:02}:{seconds:02}] {text.printable(message)}"
        if self._live:
            self._live.console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            print(line, file=self.err)

    @contextlib.contextmanager
    def diverted(self, log: Path) -> Iterator[None]:
        """Ray and gloo write straight to the descriptors, some of it as late as at exit; so this is not undone."""
        log.parent.mkdir(exist_ok=True)
        with log.open("a") as file:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(file.fileno(), stream.fileno())
        streams.protect()  # New outlets, so that chatter which is lost does not count as lost output.
        if not self.err.isatty():
            yield
            return
        from rich import console, progress

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
        )
        terminal = console.Console(file=self.err)
        with progress.Progress(
            *columns,
            console=terminal,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as self._live:
            self._task = self._live.add_task("preflight", total=None)
            try:
                yield
            finally:
                self._live = None

    def announce(self, trials: Sequence[events.Trial]) -> None:
        """Nodes go at their own pace, so only a job's beginning and each node's first retest in it are news."""
        for job, count in Counter(trial.job for trial in trials).items():
            own = [trial for trial in trials if trial.job == job]
            suspects = {n for t in own if t.purpose == "retest" for n in ([t.suspect] if t.suspect else t.nodes)}
            place = f" (job {self._jobs.index(job) + 1} of {len(self._jobs)})"
            if new := suspects - self._retested.get(job, set()):
                self.say(f"{job}: retesting {hosts.fold(new)[:200]}{place}")
            elif job not in self._retested:
                nodes = text.plural(len({node for trial in own for node in trial.nodes}), "node")
                self.say(f"{job}: {text.plural(count, 'trial')} on {nodes}{place}")
            self._retested.setdefault(job, set()).update(suspects)

    def _show_running(self) -> None:
        """The bar stands at the job that most trials are in."""
        if self._live and (commonest := (+self._running).most_common(1)):
            job = commonest[0][0]
            place = self._jobs.index(job)
            self._live.update(self._task, total=len(self._jobs), completed=place, description=text.printable(job)[:40])

    def observe(self, event: events.Event) -> None:
        match event:
            case events.FleetFound():
                ranks = sum(len(node.devices) for node in event.nodes if node.name not in event.unusable)
                self.say(
                    f"found {text.plural(len(event.nodes), 'node')}, "
                    f"{text.plural(ranks, 'GPU' if event.device == 'cuda' else 'CPU rank')}"
                )
                for name, reason in list(event.unusable.items())[:10]:
                    self.say(f"{name} cannot be tested: {reason}")
            case events.TrialStarted():
                self._trials[event.trial.id] = event.trial
                self._running[event.trial.job] += 1
                self._show_running()
            case events.RankFinished(result=result) if result.status not in (
                "ok",
                "not_applicable",
                "stopped",
            ):
                if event.trial not in self._troubled:
                    self._troubled.add(event.trial)
                    job = self._trials[event.trial].job
                    device = f", device {result.device}" * (job in self._of_devices)
                    self.say(f"{job}: {result.node}{device}: {result.message[:200]}")
            case events.TrialFinished():
                self._running[self._trials.pop(event.trial).job] -= 1
                self._show_running()
            case events.NodeLost():
                self.say(f"{event.node} is lost: silent for {text.duration(event.silent_for)}")

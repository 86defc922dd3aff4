"""How long a trial takes on a simulated fleet. None of these costs has been measured on a GPU."""

import math
import random
from dataclasses import dataclass, field

from orchestrator.rank.stalls import LEAST_PATIENCE, patience_to_connect


@dataclass
class Costs:
    """Seconds. The first two are those of the estimate that `run` prints."""

    set_up: float = 3
    steps: float = 5
    """For a job that states no duration."""
    new_ranks: float = 15
    """After a failure, before a retest, and where `env` changes."""
    crash: float = 5
    """Until a rank has crashed or been found stalled, and its group has been examined and ended."""
    jitter: float = 0
    """Each trial takes up to this much longer."""
    dice: random.Random = field(default_factory=lambda: random.Random(0))

    def _until_a_hang_ends(self, trial, job, results):
        """As the executor would end it, which depends on the phase that it is in. None if no rank hangs."""
        patience = {"timed steps": LEAST_PATIENCE, "rendezvous": patience_to_connect(len(results))}
        phase = next((result.phase for result in results if result.status == "hung"), None)
        return phase and min(trial.timeout(job), patience.get(phase, trial.timeout(job)))

    def ends_in_a_stall(self, trial, job, results):
        """Whether its sound groups are called off before they finish."""
        return (self._until_a_hang_ends(trial, job, results) or math.inf) < trial.seconds(job)

    def of(self, trial, job, results, is_cold):
        if hang := self._until_a_hang_ends(trial, job, results):
            work = hang + self.crash
        else:
            work = trial.seconds(job) or self.steps if any(result.status == "ok" for result in results) else self.crash
        return self.new_ranks * is_cold + self.set_up + work + self.jitter * self.dice.random()

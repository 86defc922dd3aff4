"""Turns the lines that earlier releases wrote into today's, so that no other code has to know of them.

Each line is upgraded by what it lacks, and not by the record's version: a resumed record has old lines followed by
new ones. The file itself is never changed.
"""

import json
import re
from typing import Any

from orchestrator.model import events
from orchestrator.util.secrets import names_in

Fields = dict[str, Any]

# The start time of a run that is known only by its folder's name. No run has it.
_UNKNOWN_START = -1
# Most lines are ranks' results, which need no upgrade and should not be parsed twice.
_MAY_BE_OLD = re.compile(rb'"event": ?"(run_started|fleet_found|trial_started)"')


class Upgrade:
    """Follows one record. Give each line to `line`, and the event that is read from the result to `note`."""

    def __init__(self) -> None:
        self.has_health_lines = True
        """Whether the latest driver wrote a health_read or node_lost line for every node, before and after its jobs."""
        self._tests_selected_nodes = False
        self._last_time = 0.0
        self._started = 0.0
        self._free_since: dict[str, float] = {}
        self._nodes_of_trial: dict[int, tuple[str, ...]] = {}

    def line(self, line: bytes) -> bytes:
        """The line as today's release would have written it. A damaged one is left for the parser to explain."""
        if not _MAY_BE_OLD.search(line):
            return line
        try:
            written = json.loads(line)
            upgraded = self._upgraded(written)
        except (ValueError, LookupError, TypeError, AttributeError):
            return line
        return line if upgraded == written else json.dumps(upgraded).encode()

    def note(self, event: events.Event) -> None:
        """Remembers what later lines may leave out."""
        match event:
            case events.RunStarted():
                self._tests_selected_nodes = bool(event.plan.selected)
                self._last_time = self._started = event.time
            case events.TrialStarted():
                self._nodes_of_trial[event.trial.id] = event.trial.nodes
            case events.TrialFinished():
                self._free_since |= dict.fromkeys(self._nodes_of_trial.pop(event.trial), event.time)
                self._last_time = max(self._last_time, event.time)
            case events.RunEnded():
                self._last_time = max(self._last_time, event.time)

    def _upgraded(self, event: Fields) -> Fields:
        match event["event"]:
            case "run_started":
                return _run_started(event)
            case "fleet_found":
                return self._fleet_found(event)
            case "trial_started":
                return self._trial_started(event)
        return event

    def _fleet_found(self, event: Fields) -> Fields:
        # The releases that wrote no time here wrote nothing for a node that gave no answer after its last job.
        self.has_health_lines = event.get("time") is not None
        if event.get("time") is None:
            event = event | {"time": self._last_time}
        if event.get("bystanders") is None:
            # Under --nodes, those that were left out are taken to be the rest of the fleet.
            event = event | {"bystanders": list(event.get("left_out", ())) if self._tests_selected_nodes else []}
        return event

    def _trial_started(self, event: Fields) -> Fields:
        """A trial without a time began when the last of its nodes became free."""
        if event.get("time") is not None:
            return event
        free_since = (self._free_since.get(node, self._started) for node in event["trial"]["nodes"])
        return event | {"time": max(free_since, default=self._started)}


def _run_started(event: Fields) -> Fields:
    plan = _with_due_nodes(_with_followed_runs(_with_secret_names(event["plan"])))
    # A run whose results do not say which errors are the hardware's keeps its verdicts, also when it is resumed.
    return {"sorts_endings": False} | event | {"plan": plan}


def _with_secret_names(plan: Fields) -> Fields:
    """A plan that does not list its secrets has no way to tell them from the user's text: every placeholder is one."""
    if plan.get("secrets") is not None:
        return plan
    jobs = [*plan["jobs"], *plan.get("skipped", ())]
    hidden_in = [plan.get("cluster", {}).get("env"), *((job.get("env"), job.get("params")) for job in jobs)]
    return plan | {"secrets": sorted(names_in(hidden_in))}


def _with_followed_runs(plan: Fields) -> Fields:
    """A plan that does not list the runs before it still names its baseline."""
    if plan.get("follows") or not plan.get("baseline_run"):
        return plan
    return plan | {"follows": [{"name": plan["baseline_run"], "started": _UNKNOWN_START, "resumes": 0}]}


def _with_due_nodes(plan: Fields) -> Fields:
    """A retest that does not list who is due for each job runs every job on every node that it retests."""
    retest = plan.get("retest")
    if retest is None or retest.get("due") is not None:
        return plan
    return plan | {"retest": retest | {"due": {job["name"]: plan["selected"] for job in plan["jobs"]}}}

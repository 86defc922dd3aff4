"""What a sign-off's runs tested, to which limits, and what they did not. A study counts as one check."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from orchestrator.evidence.site import Site
from orchestrator.history.job_checks import JobCheck
from orchestrator.model.cluster import NODE_REQUIREMENTS
from orchestrator.model.job import Job
from orchestrator.report import summary
from orchestrator.report.signoff.view import SignoffView
from orchestrator.report.tables import rule_text
from orchestrator.util import hosts, text
from orchestrator.verdict.checks import State
from orchestrator.verdict.job import SMALLEST_LIKE_GROUP

CHECK_HEADERS = ("check", "passed", "failed", "open", "waived", "not applicable")
LIMIT_HEADERS = ("check", "metric", "rule", "limit")
_WORST_FIRST: tuple[State, ...] = ("failed", "open", "waived", "met", "not_applicable")


def check_rows(view: SignoffView) -> Iterator[tuple[str, ...]]:
    """The jobs, and then the health sources and expectations. In a study, a node counts by its worst point."""
    counts: dict[str, Counter[str]] = {view.as_written(job.name): Counter() for job in view.report.jobs}
    for node in view.report.nodes:
        states = defaultdict(list)
        for check in node.checks:
            states[view.as_written(check.name)].append(check.state)
        for name, own in states.items():
            counts.setdefault(name, Counter())[min(own, key=_WORST_FIRST.index)] += 1
    for name, count in counts.items():
        yield name, *(f"{count[state]:,}" if count[state] else "-" for state in get_args(State))


def expectations(view: SignoffView) -> list[tuple[str, str]]:
    keys = {*NODE_REQUIREMENTS, "network_gbps", "oversubscription"}
    stated = view.signoff.terms.cluster.model_dump(include=keys, exclude_defaults=True)
    return [(key, _in_words(value)) for key, value in stated.items()]


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_in_words(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(map(_in_words, value))
    return text.number(value, 6) if isinstance(value, float) else str(value)


def gaps(view: SignoffView) -> Iterator[str]:
    lacking, shortcomings = defaultdict(list), defaultdict(list)
    for key, check in view.checks.items():
        label = str(key)
        if names := [node.name for node in view.report.nodes if node.jobs[label] == "not_run"]:
            lacking[hosts.fold(names)].append(label)
        for shortcoming in _shortcomings(view, check):
            shortcomings[view.as_written(label), shortcoming].append(label)
    yield from (f"no result for {names}: {view.in_short(labels)}" for names, labels in lacking.items())
    yield from (f"{view.in_short(labels)} {shortcoming}" for (_, shortcoming), labels in shortcomings.items())
    yield from summary.gaps_of(view, view.nodes)


def _shortcomings(view: SignoffView, check: JobCheck) -> Iterator[str]:
    if check.job.layout.span in ("group", "all"):
        yield from _small_groups(view, check)
    elif check.job.layout.span == "two" and len(view.signoff.names) > 1:
        yield from _links_tried(view, check)


def _small_groups(view: SignoffView, check: JobCheck) -> Iterator[str]:
    """The nodes that passed only in a much smaller group than most."""
    sizes = {name: check.largest_group(name) for name in view.nodes if check.passes.get(name)}
    usual = statistics.median_low(sizes.values()) if sizes else 0
    for size in sorted({size for size in sizes.values() if size < SMALLEST_LIKE_GROUP * usual}):
        few = hosts.fold(name for name in sizes if sizes[name] == size)
        yield f"passed on {few} only in a group of {text.plural(size, 'node')}"


def _links_tried(view: SignoffView, check: JobCheck) -> Iterator[str]:
    fleet, inventory = view.signoff.names, view.signoff.inventory.nodes
    tried = {
        observation.nodes
        for run, job in check.runs.items()
        for name in fleet
        for observation in run.completed(job, name)
    }
    yield f"tried {len(tried):,} of {text.plural(math.comb(len(fleet), 2), 'link')}"
    site = Site(check.defined_by.evidence.plan.cluster, inventory)
    if idle := set(site.uplinks(list(inventory))).difference(*map(site.uplinks, tried)):
        yield f"did not cross the uplinks of {hosts.fold(idle)}"


def limit_rows(view: SignoffView) -> Iterator[tuple[str, ...]]:
    """The points of a study share their rows, as far as they share their rules."""
    jobs = view.signoff.terms.jobs
    alike: dict[tuple[str, tuple[tuple[str, str], ...]], dict[str, JobCheck]] = defaultdict(dict)
    for key, check in view.checks.items():
        rules = tuple((metric, rule_text(rule)) for metric, rule in jobs[check].rules.items())
        alike[view.as_written(str(key)), rules][str(key)] = check
    for (_, rules), checks in alike.items():
        lead = view.in_short(checks)
        measured = list(filter(None, map(view.measured_in, checks.values())))
        for metric, rule in rules:
            limits = dict.fromkeys(summary.limit_text(*found, metric) for found in measured)
            yield lead, metric, rule, "; ".join(filter(None, limits))
            lead = ""
        if not rules:
            yield lead, "", "its own checks", ""


def work_rows(view: SignoffView) -> list[tuple[str, str]]:
    jobs = defaultdict(list)
    for key, check in view.checks.items():
        jobs[view.as_written(str(key))].append(check.job)
    return [(name, _work(own)) for name, own in jobs.items()]


def _work(jobs: Sequence[Job]) -> str:
    """What one job does, or several points of a study. Their differing values are joined by "or"."""
    job, values = jobs[0], defaultdict[str, dict[str, None]](dict)
    for point in jobs:
        group = {"group": point.group} if point.study else {}
        for key, value in (group | point.params | point.env).items():
            if value and key != "metrics":
                values[key][str(value)] = None
    stated = ", ".join(f"{key} {' or '.join(own)}" for key, own in values.items())
    times = f" x {job.rounds}" if job.layout.span == "two" else f" x {job.repeats}" * (job.repeats > 1)
    return f"{job.workload}, scope {job.scope}{times}" + f": {stated}" * bool(stated)

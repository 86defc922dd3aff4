"""Sorts imported values into jobs, within which they are each other's peers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from orchestrator.importers.measurement import ImportedValue, Variant
from orchestrator.model.job import IMPORTED, Job, Metric, Rule
from orchestrator.model.scope import LAYOUTS, Scope
from orchestrator.util.errors import bad_input


def jobs_of(
    values: Sequence[ImportedValue], peers: float, earlier: Sequence[Job]
) -> Iterator[tuple[Job, list[ImportedValue]]]:
    """A test whose values cannot all be compared is split, with a suffix for each part.

    A part that the baseline has among its `earlier` jobs takes its name from there, whatever else was imported then.
    """
    tests: dict[str, dict[Scope, list[ImportedValue]]] = defaultdict(lambda: defaultdict(list))
    known_jobs = Counter(one.job for one in values if not one.joins).most_common()
    for one in values:
        test = next((job for job, _ in known_jobs if job.startswith(one.joins)), one.job) if one.joins else one.job
        tests[test][_scope(len(one.nodes), one.device is not None)].append(one)
    taken: dict[str, ImportedValue] = {}
    for test, by_scope in tests.items():
        for scope, own in by_scope.items():
            parts = _by_variant(own)
            shared = set.intersection(*map(set, parts))
            for variant, part in parts.items():
                params = {"test": test, **{key: label for key, label in variant if label}} if variant else {}
                labels = [scope] * (len(by_scope) > 1) + [pair[1] for pair in variant if pair not in shared]
                known = (job.name for job in earlier if params and (job.scope, job.params) == (scope, params))
                name = next(known, "-".join(filter(None, (test, *labels))))
                if (other := taken.setdefault(name, part[0])) is not part[0]:
                    message = f"this and the other work at {other.file}:{other.line} would both be the job '{name}'"
                    raise bad_input(message, "Rename one of them, or import them apart.", part[0].file, part[0].line)
                job = Job(name=name, workload=IMPORTED, scope=scope, params=params, retests=0)
                yield _with_rules(job, part, peers), part


@cache
def _scope(nodes: int, has_device: bool) -> Scope:
    """The first scope whose groups have this shape."""
    shape = {1: "one", 2: "two"}.get(nodes, "all"), has_device
    return next(scope for scope, layout in LAYOUTS.items() if (layout.span, layout.per_device) == shape)


def _by_variant(values: list[ImportedValue]) -> dict[Variant, list[ImportedValue]]:
    """A run that gave no figure does not say what it would have measured, and joins the commonest variant."""
    usual = next(iter(Counter(one.variant for one in values if one.variant).most_common(1)), ((), 0))[0]
    parts = defaultdict(list)
    for one in values:
        parts[one.variant or usual].append(one)
    return parts


def _with_rules(job: Job, values: list[ImportedValue], peers: float) -> Job:
    first: dict[str, ImportedValue] = {}
    with_partners = {one.metric for one in values if one.has_unnamed_partners}
    for one in (one for one in values if one.metric):
        if (other := first.setdefault(one.metric, one)).better != one.better:
            ways = [value.better or "neither" for value in (one, other)]
            message = f"{ways[0]} is better for {one.metric} here, but {ways[1]} at {other.file}:{other.line}"
            raise bad_input(message, "Make them agree.", one.file, one.line)
    metrics = {
        name: Metric(
            better=one.better or "higher",
            shared=True,
            unjudged="unnamed_partners" if name in with_partners else None if one.better else "no_direction",
            only_informs=one.only_informs,
        )
        for name, one in first.items()
    }
    rule = Rule.model_validate({"peers": f"{peers}%"})
    accept = {name: rule for name, metric in metrics.items() if not metric.unjudged}
    return job.model_copy(update={"metrics": metrics, "accept": accept})

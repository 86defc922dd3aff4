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
    """Yields each job with its values. A test whose values cannot all be compared becomes several jobs.

    A job that the baseline has among its `earlier` ones keeps its name from there.
    """
    first_value_of: dict[str, ImportedValue] = {}
    for test, by_scope in _by_test_and_scope(values).items():
        for job, part in _jobs_of_test(test, by_scope, earlier):
            if (other := first_value_of.setdefault(job.name, part[0])) is not part[0]:
                message = f"this and the other work at {other.file}:{other.line} would both be the job '{job.name}'"
                raise bad_input(message, "Rename one of them, or import them apart.", part[0].file, part[0].line)
            yield _with_rules(job, part, peers), part


def _by_test_and_scope(values: Sequence[ImportedValue]) -> dict[str, dict[Scope, list[ImportedValue]]]:
    tests: dict[str, dict[Scope, list[ImportedValue]]] = defaultdict(lambda: defaultdict(list))
    commonest_first = [job for job, _ in Counter(value.job for value in values if not value.joins).most_common()]
    for value in values:
        test = value.job
        if value.joins:
            test = next((job for job in commonest_first if job.startswith(value.joins)), test)
        tests[test][_scope(len(value.nodes), value.device is not None)].append(value)
    return tests


def _jobs_of_test(
    test: str, by_scope: dict[Scope, list[ImportedValue]], earlier: Sequence[Job]
) -> Iterator[tuple[Job, list[ImportedValue]]]:
    """Yields a job, still without rules, for each scope and variant. Its name has only the labels that differ."""
    for scope, values in by_scope.items():
        parts = _by_variant(values)
        shared = set.intersection(*map(set, parts))
        for variant, part in parts.items():
            params = {"test": test, **{key: label for key, label in variant if label}} if variant else {}
            labels = [test, scope] if len(by_scope) > 1 else [test]
            labels += [label for key, label in variant if (key, label) not in shared]
            earlier_names = (job.name for job in earlier if params and (job.scope, job.params) == (scope, params))
            name = next(earlier_names, "-".join(filter(None, labels)))
            yield Job(name=name, workload=IMPORTED, scope=scope, params=params, retests=0), part


@cache
def _scope(nodes: int, has_device: bool) -> Scope:
    """Returns the first scope whose groups have this shape."""
    shape = {1: "one", 2: "two"}.get(nodes, "all"), has_device
    return next(scope for scope, layout in LAYOUTS.items() if (layout.span, layout.per_device) == shape)


def _by_variant(values: list[ImportedValue]) -> dict[Variant, list[ImportedValue]]:
    """Groups values by variant. A failed run has none, and joins the commonest."""
    counts = Counter(value.variant for value in values if value.variant)
    usual = counts.most_common(1)[0][0] if counts else ()
    parts = defaultdict(list)
    for value in values:
        parts[value.variant or usual].append(value)
    return parts


def _with_rules(job: Job, values: list[ImportedValue], peers: float) -> Job:
    """Adds the job's metrics, with a `peers` rule for each one that can be judged."""
    first: dict[str, ImportedValue] = {}
    with_partners = {value.metric for value in values if value.has_unnamed_partners}
    for value in (value for value in values if value.metric):
        if (other := first.setdefault(value.metric, value)).better != value.better:
            here, there = value.better or "neither", other.better or "neither"
            message = f"{here} is better for {value.metric} here, but {there} at {other.file}:{other.line}"
            raise bad_input(message, "Make them agree.", value.file, value.line)
    metrics = {
        name: Metric(
            better=value.better or "higher",
            shared=True,
            unjudged="unnamed_partners" if name in with_partners else None if value.better else "no_direction",
            only_informs=value.only_informs,
        )
        for name, value in first.items()
    }
    rule = Rule.model_validate({"peers": f"{peers}%"})
    accept = {name: rule for name, metric in metrics.items() if not metric.unjudged}
    return job.model_copy(update={"metrics": metrics, "accept": accept})

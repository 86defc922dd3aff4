"""One run of an nccl-tests program, from a log or from JSON, and what it has measured."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

from orchestrator.compute.bandwidth import Op, bandwidths
from orchestrator.importers.measurement import ImportedValue, Trouble, Variant, trouble_of
from orchestrator.importers.source import Source
from orchestrator.model import endings
from orchestrator.util import text
from orchestrator.util.errors import InputError, bad_input, suggest

_OTHER_SPELLINGS = {"alltoall": "all_to_all", "sendrecv": "send_recv", "allreduce": "all_reduce"}
_COLLECTIVES = (*get_args(Op), "gather", "scatter", "hypercube", "alltoallv")
_REDUCING = ("all_reduce", "reduce_scatter", "reduce")
_ROOTED = ("broadcast", "reduce")
_MEND_SETUP = "Mend the software or the setting that the error names, and run the test again."
_MOST_REMARKS = 500
_WHOLE_LOG = "Import the whole log, as the program printed it. NCCL_DEBUG_FILE keeps NCCL's own lines out of it."


class Rank(NamedTuple):
    """Where one rank ran."""

    host: str
    device: int
    gpu: str
    group: int
    """Its communicator, where NCCL_TESTS_SPLIT has made several."""


class Row(NamedTuple):
    """One size of one kind of work. Its figures are the first of the two sets, which is the out-of-place one."""

    size: int
    type: str
    redop: str
    root: int
    time_us: float
    algbw: float
    busbw: float
    is_wrong: bool
    is_unchecked: bool = False

    @property
    def kind(self) -> Variant:
        return ("type", self.type), ("op", self.redop), ("root", f"rank{self.root}" if self.root > 0 else "")


class Remark(NamedTuple):
    """An error of nccl-tests, a warning of NCCL, or a line of the launcher."""

    line: int
    text: str
    host: str | None = None


@dataclass
class Run:
    """One invocation, as far as it has been read."""

    line: int
    program: str | None = None
    ranks: dict[int, Rank] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    lacks_its_start: bool = False
    is_in_place: bool = False
    """It has no out-of-place figures."""
    is_unchecked: bool = False
    """Its header says `validation: 0`."""
    finished: bool = False
    wrong: bool = False
    """The footer counts wrong values."""
    failed_checks: list[tuple[int, str]] = field(default_factory=list)
    """The line and the words of the footer's other checks that FAILED."""
    error: tuple[int, str] | None = None
    remarks: deque[Remark] = field(default_factory=lambda: deque(maxlen=_MOST_REMARKS))
    """The last lines that are no part of its table, which may say why it ended."""
    failed_on: str | None = None
    """The one host of a run that lists no ranks."""
    unreadable: tuple[int, Trouble] | None = None

    @property
    def hosts(self) -> set[str]:
        return {rank.host for rank in self.ranks.values()}

    @property
    def is_open(self) -> bool:
        """Whether it has yet to say how it ended."""
        return not self.finished and not self.error

    def take_error(self, line: int, message: str, host: str | None = None) -> None:
        self.error = self.error or (line, message.strip()[:200])
        self.remarks.append(Remark(line, message, host))

    def cannot_read(self, line: int, message: str, remedy: str = _WHOLE_LOG) -> None:
        self.unreadable = self.unreadable or (line, Trouble("unreadable", message, remedy))


def values_of(runs: Sequence[Run], source: Source) -> list[ImportedValue]:
    if source.collective and _collective(source.collective) not in _COLLECTIVES:
        remedy = suggest(source.collective, _COLLECTIVES)
        raise bad_input(f"--collective: unknown collective '{source.collective}'", remedy)
    if refusals := [refusal for run in runs for refusal in _lacking(run, source)]:
        raise InputError(*(problem for refusal in refusals for problem in refusal.problems))
    return [value for run in runs for value in _values(run, source)]


def _collective(program: str) -> str:
    name = program.lower().removesuffix("_mpi").removesuffix("_perf")
    return _OTHER_SPELLINGS.get(name, name)


def _names_its_hosts(run: Run) -> bool:
    return not {"localhost", None}.issuperset(run.hosts or [run.failed_on])


def _is_on_one_node(run: Run) -> bool:
    """Containers on several nodes may all be called localhost, but then their devices' numbers repeat."""
    return len(run.hosts) == 1 and len({rank.device for rank in run.ranks.values()}) == len(run.ranks)


def _lacking(run: Run, source: Source) -> Iterator[InputError]:
    """What neither the file nor the command line says."""
    fitting = [] if run.program else _fitting(run)
    choice = f"Its figures fit {' or '.join(f'--collective {name}' for name in fitting)}." if fitting else None
    if not run.program and not source.collective:
        remedy = choice or "Give its program's name, without _perf, as --collective."
        yield source.refusal(run.line, "this run does not name its collective", remedy)
    elif not run.program and _collective(str(source.collective)) in _REDUCING and run.rows and not _reduces(run):
        remedy = f"{choice or 'Correct --collective.'} Logs of several collectives need an import each."
        yield source.refusal(run.line, f"this run reduces nothing, so it is no {source.collective}", remedy)
    if not _names_its_hosts(run) and not source.hosts:
        remedy = "Give it, as in --hosts gpu001." if _is_on_one_node(run) else "Give them, as in --hosts gpu001,gpu002."
        yield source.refusal(run.line, f"this run does not name its host{'s' * (not _is_on_one_node(run))}", remedy)
    elif run.hosts == {"localhost"} and not _is_on_one_node(run) and len(run.ranks) % len(source.hosts):
        message = f"this run's {len(run.ranks)} ranks cannot have been on the {len(source.hosts)} nodes of --hosts"
        yield source.refusal(run.line, message, "Name each file after its nodes, as in gpu001-gpu002.log.")


def _reduces(run: Run) -> bool:
    return any(row.redop not in ("", "none") for row in run.rows)


def _fitting(run: Run) -> list[str]:
    """The collectives that have this table's operation and root, and its ratio of bus to algorithm bandwidth."""
    row = max(run.rows, key=lambda one: one.algbw, default=None)
    if not row:
        return []
    # Newer versions print an operation for send_recv, which has none.
    alike = [op for op in get_args(Op) if op == "send_recv" or (op in _REDUCING) == _reduces(run)]
    alike = [op for op in alike if (op in _ROOTED) == (row.root >= 0)]
    ranks = len(run.ranks) // (len({rank.group for rank in run.ranks.values()}) or 1)

    def has_the_ratio(op: str) -> bool:
        algorithm, bus = bandwidths(op, 1, 1, ranks)
        return math.isclose(row.busbw, row.algbw * bus / algorithm, rel_tol=0.01, abs_tol=0.02)

    return list(filter(has_the_ratio, alike)) if ranks else alike


def _values(run: Run, source: Source) -> Iterator[ImportedValue]:
    """For each type, operation and root, the bus bandwidth at the largest size, once for each cycle."""
    gpus = {rank.host: rank.gpu for rank in run.ranks.values()}
    nodes = tuple(
        (gpus or [str(run.failed_on)]) if _names_its_hosts(run) else () if _is_on_one_node(run) else source.hosts
    )
    count = len(nodes) or 1
    each = max(1, len(run.ranks) // count)
    collective = _collective(run.program or str(source.collective))
    job = f"{collective}-{count}x{each if run.ranks else 'N'}{_split(run)}"
    models = tuple(gpus.values()) * (1 if _names_its_hosts(run) else count)
    about = ImportedValue(job, nodes, None, source.file, run.line, "busbw_gb_per_sec", "higher")
    about = about._replace(ranks_per_node=each, gpus=models)
    if found := _without_a_figure(run):
        # A run that lists no ranks was most likely of the usual shape.
        yield about._replace(line=found[0], trouble=found[1], joins="" if run.ranks else job.removesuffix("N"))
        return
    by_kind = defaultdict(list)
    for row in run.rows:
        # Versions differ in what they print for the operation of a collective that has none.
        by_kind[(row if collective in _REDUCING else row._replace(redop="")).kind].append(row)
    # One --collective may have been given to the logs of several, which must not become each other's peers.
    fitting = [] if run.program else _fitting(run)
    like = f"like-{fitting[0]}" if fitting and collective not in fitting else ""
    common = ("placement", "in-place" if run.is_in_place else ""), ("figures", like)
    line, trouble = _objection(run) or (run.line, None)
    for kind, rows in by_kind.items():
        largest = max(row.size for row in rows)
        own = about._replace(variant=(("size", text.size(largest).replace(" ", "")), *kind, *common))
        for row in (row for row in rows if row.size == largest):
            if math.isfinite(row.busbw):
                is_unchecked = run.is_unchecked or row.is_unchecked
                yield own._replace(line=line, value=row.busbw, trouble=trouble, is_unchecked=is_unchecked)
            else:
                yield own._replace(trouble=Trouble("unmeasured", f"its bandwidth is {row.busbw}", "Run it again."))


def _split(run: Run) -> str:
    """Where the ranks form several communicators, the nodes of one and its ranks on each."""
    groups = defaultdict(list)
    for rank in run.ranks.values():
        groups[rank.group].append(rank.host)
    shapes = sorted({f"{len(set(hosts))}x{len(hosts) // len(set(hosts))}" for hosts in groups.values()})
    return f"-split-{'+'.join(shapes)}" if len(groups) > 1 else ""


def _without_a_figure(run: Run) -> tuple[int, Trouble] | None:
    """Only what the tool says, or a log that was read to its end and stops there, counts against the hardware."""
    if run.wrong or any(row.is_wrong for row in run.rows):
        return run.line, Trouble("wrong", "nccl-tests found wrong values")
    if not run.finished and (found := _explained(run)):
        return found
    if run.error and not run.finished:
        return run.error[0], Trouble("unknown", run.error[1])
    if run.ranks and max(run.ranks) >= len(run.ranks):
        run.cannot_read(run.line, "some of this run's ranks are not listed")
    if run.finished and not run.rows:
        run.cannot_read(run.line, "this run has ended, and no row of it can be read")
    if not run.finished and run.lacks_its_start:
        run.cannot_read(run.line, "this table has neither the start nor the end of its run")
    if run.unreadable:
        return run.unreadable
    if not run.finished:
        return run.line, Trouble("unknown", "the log is cut off")
    if min(Counter(rank.group for rank in run.ranks.values()).values(), default=0) == 1:
        remedy = (
            "Start it with -g and the number of GPUs, or build it with MPI=1. Import that log in place of this one."
        )
        return run.line, Trouble("unmeasured", "a rank ran by itself, so it exchanged nothing", remedy)
    return None


def _explained(run: Run) -> tuple[int, Trouble] | None:
    """The remark that shows whose fault the ending is. The first error is often only a victim's."""
    ending = endings.classify("\n".join(remark.text for remark in run.remarks))
    telling = [remark for remark in run.remarks if ending.words and ending.words in remark.text]
    if not telling:
        return None
    trouble = trouble_of(ending, telling[0].text.strip()[:200], _MEND_SETUP)
    hosts = list(dict.fromkeys(rank.host for rank in run.ranks.values()))
    reporting = {short_name(remark.host) for remark in telling if remark.host}
    places = [place for place, host in enumerate(hosts) if short_name(host) in reporting]
    if len(hosts) > 1 and len(places) == 1:
        trouble = trouble._replace(reported_by=places[0])
    return telling[0].line, trouble


def short_name(host: str) -> str:
    """NCCL cuts its host's name at the first dot."""
    return host.partition(".")[0]


def _objection(run: Run) -> tuple[int, Trouble] | None:
    """What the tool holds against a run that finished."""
    if run.failed_checks:
        message = f"nccl-tests' own check FAILED: {', '.join(words for _, words in run.failed_checks)}"
        remedy = "If the check's setting, such as NCCL_TESTS_MIN_BW, is right, have the node checked."
        return run.failed_checks[0][0], Trouble("tool_failure", message, remedy)
    if run.error:
        remedy = "Find out whose error that is, since it may be that of a run which left no other trace."
        return run.error[0], Trouble("tool_warning", f"the run finished, but the log says: {run.error[1]}", remedy)
    return None

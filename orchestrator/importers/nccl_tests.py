"""Logs of NVIDIA's nccl-tests, old and new, bare or behind mpirun's and srun's prefixes."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from orchestrator.compute.bandwidth import Op
from orchestrator.core import text as texts
from orchestrator.core.errors import InputError, Problem, bad_input, suggest
from orchestrator.importers.measurement import ImportedValue

_PREFIX = re.compile(r"^(\[\d+,\d+\]<std\w+>:|\s*\d+: ?|\x1b\[[\d;]*m)+")
_NAMED = re.compile(r"# Collective test starting: (\w+)")
_INVOKED = re.compile(r"\b(\w+)_perf(?:_mpi)? +-")
_RANK = re.compile(r"#\s+Rank\s+(\d+).*? on\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*)")
_NUMBER = r"\d[\d.]*(?:e[-+]?\d+)?"
_CHECK = rf"(?:N/A|nan|inf|{_NUMBER})"
_SIDE = rf"\s+({_NUMBER})\s+({_NUMBER})\s+({_NUMBER})\s+({_CHECK})"
_ROW = re.compile(rf"\s*(\d+)\s+{_NUMBER}\s+[a-z]\w*(?:\s+[a-z]+)?(?:\s+-?\d+)??{_SIDE}{_SIDE}(?:\s+\d{{4}}-.*)?\s*")
_BOUNDS = re.compile(r"# Out of bounds values\s*:\s*(\d+)")
_FAILURE = re.compile(r"Test (NCCL |CUDA )?failure|Test timeout|Segmentation fault")
_OTHER_SPELLINGS = {"alltoall": "all_to_all", "sendrecv": "send_recv", "allreduce": "all_reduce"}


@dataclass(frozen=True)
class Row:
    """Out of place, as the first of nccl-tests' two sets of columns."""

    size: int
    time_us: float
    algbw: float
    busbw: float


@dataclass
class Run:
    """One invocation of an nccl-tests program, as far as its log has been read."""

    line: int
    collective: str | None = None
    ranks: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Each rank's host and GPU."""
    rows: list[Row] = field(default_factory=list)
    stage: int = 0
    counts_wrong: bool = False
    wrong: bool = False
    finished: bool = False
    error: str | None = None

    @property
    def failure(self) -> tuple[Literal["error", "wrong"], str] | None:
        if self.wrong:
            return "wrong", "nccl-tests found wrong values"
        if self.error:
            return "error", self.error
        return None if self.finished and self.rows else ("error", "the log is cut off")


def _operation(name: str) -> str:
    name = name.lower().removesuffix("_mpi").removesuffix("_perf")
    return _OTHER_SPELLINGS.get(name, name)


def parse(text: str) -> list[Run]:
    runs: list[Run] = []
    invoked = None
    for number, raw in enumerate(text.split("\n"), 1):
        line = _PREFIX.sub("", raw).strip()
        named = _NAMED.match(line)
        # A run's header has up to three parts, in this order; one that comes again starts the next run.
        stage = 1 if named else 2 if line.startswith("# nThread") else 3 if re.match(r"#\s+size\s+count", line) else 0
        if stage and (not runs or stage <= runs[-1].stage):
            runs.append(Run(number, _operation(named[1]) if named else invoked))
            invoked = None
        if not stage and (command := _INVOKED.search(line)):
            invoked = _operation(command[1])
        if runs:
            runs[-1].stage = stage or runs[-1].stage
            _read_line(runs[-1], line)
    return runs


def _read_line(run: Run, line: str) -> None:
    if rank := _RANK.match(line):
        run.ranks[int(rank[1])] = rank[2], rank[3].strip()
    elif row := _ROW.fullmatch(line):
        run.rows.append(Row(int(row[1]), float(row[2]), float(row[3]), float(row[4])))
        # The old `error` column is a rounding error, which only the footer judges.
        run.wrong |= run.counts_wrong and any(check != "N/A" and float(check) != 0 for check in (row[5], row[9]))
    elif bounds := _BOUNDS.match(line):
        run.finished = True
        run.wrong |= int(bounds[1]) > 0
    elif "#wrong" in line:
        run.counts_wrong = True
    elif _FAILURE.search(line) and not run.finished:
        run.error = run.error or line[:200]


def read(runs: list[Run], file: str, collective: str | None, hosts: list[str] | None) -> list[ImportedValue]:
    if collective and _operation(collective) not in get_args(Op):
        raise bad_input(f"--collective: unknown collective '{collective}'", suggest(collective, get_args(Op)))
    problems, measurements = [], []
    for run in runs:
        operation = run.collective or (collective and _operation(collective))
        named = list(dict.fromkeys(host for host, _ in run.ranks.values()))
        nodes = named if named not in ([], ["localhost"]) else hosts
        if not operation:
            problems.append(
                Problem(
                    "this run does not name its collective",
                    "Give it with --collective all_reduce.",
                    file,
                    run.line,
                )
            )
        if not nodes:
            problems.append(
                Problem("this run does not name its hosts", "Give them with --hosts gpu[001-002].", file, run.line)
            )
        if not operation or not nodes:
            continue
        each = max(1, len(run.ranks) // len(nodes))
        largest = max(run.rows, key=lambda row: row.size, default=None)
        # Runs are peers only at the same shape and size; a failed one joins those of its shape.
        size = f"-{texts.size(largest.size).replace(' ', '')}" if largest and not run.failure else ""
        measurements.append(
            ImportedValue(
                job=f"{operation}-{len(nodes)}x{each if run.ranks else 'N'}",
                nodes=tuple(nodes),
                device=None,
                metric="busbw_gb_per_sec",
                better="higher",
                value=largest.busbw if largest and not run.failure else None,
                file=file,
                line=run.line,
                failure=run.failure or ("error", ""),
                ranks_per_node=each,
                gpu=next((gpu for _, gpu in run.ranks.values()), None),
                variant=size,
            )
        )
    if problems:
        raise InputError(*problems)
    return measurements

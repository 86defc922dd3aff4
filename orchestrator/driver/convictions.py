"""The failures that are settled while a run goes on, and so decide what else their nodes are given."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence

from orchestrator.verdict.findings import Finding

Convict = Callable[[str, Finding | None], None]
"""Hears of a node's failure or, with None, that further evidence has taken all its failures back."""
Findings = Sequence[tuple[str, Finding]]

MACHINE, OVER_JOBS = object(), object()
"""The sources of convictions that are not jobs. A job is its own name."""


class Convictions:
    """By source, the nodes that it has failed. Further evidence can take a conviction back."""

    def __init__(self, tell: Convict, single_out: Callable[[Findings], set[str]]) -> None:
        """`single_out` gives the nodes that some findings fail for more than what all their peers miss."""
        self._tell = tell
        self._single_out = single_out
        self._by_source: dict[object, set[str]] = defaultdict(set)
        self._singled_out: dict[object, set[str]] = defaultdict(set)
        self._hangs: dict[object, Counter[str]] = {}

    def update(self, source: object, findings: Findings, unsettled: Container[str] = ()) -> None:
        """An `unsettled` node keeps a conviction that it had, and gets no new one."""
        before, now, hangs = self._by_source[source], set(), Counter[str]()
        for node, finding in findings:
            if finding.severity == "fail" and (node in before or node not in unsettled):
                now.add(node)
                self._tell(node, finding)
            if finding.kind == "hang" and not finding.fleet_wide:
                hangs[node] = max(hangs[node], 2 if finding.severity == "fail" else 1)
        self._by_source[source], self._hangs[source] = now, hangs
        self._singled_out[source] = now & self._single_out(findings) if now else set()
        for node in sorted(before.difference(*self._by_source.values())):
            self._tell(node, None)

    def failed(self, apart_from: object = None) -> set[str]:
        """The nodes that later trials leave out. A limit that all their peers miss too does not count."""
        return set[str]().union(*(nodes for source, nodes in self._singled_out.items() if source != apart_from))

    @property
    def withdrawn(self) -> set[str]:
        """The failed nodes that have hung twice. Each further trial of theirs could cost a whole timeout."""
        hangs = sum(self._hangs.values(), Counter[str]())
        return {node for node in self.failed() if hangs[node] >= 2}

"""Notices ranks that reach the network by another transport than their node did before.

NCCL 2.28.3 to 2.29.7 can lose their network plugin in a process that is used again, and fall back without an error.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.evidence.observations import Observation
from orchestrator.evidence.reasons import TransportChanged
from orchestrator.model.events import RankResult, Trial
from orchestrator.model.job import Job


class Transports:
    """The transports that each node first used under each env, and the nodes that have since used another."""

    def __init__(self) -> None:
        self._first: dict[frozenset[tuple[str, str]], dict[str, set[str]]] = defaultdict(dict)
        self.changed: set[str] = set()
        """Each further trial of these nodes starts new processes, since used ones would fall back again."""

    def check(self, trial: Trial, job: Job, observations: Sequence[Observation]) -> None:
        """Voids the observations of a trial in which a transport changed, except those with a wrong result.

        If it happens again in fresh processes, they become set-up errors.
        """
        first = self._first[frozenset(job.env.items())]
        ranks = [result for observation in observations for result in observation.results if result.network]
        odd = [rank for rank in ranks if rank.node in first and not _transports([rank]) <= first[rank.node]]
        if not odd:
            measured = [
                rank
                for observation in observations
                if not observation.could_not_run
                for rank in observation.results
                if rank.network
            ]
            for node, own in _by_node(rank for rank in measured if rank.node not in first).items():
                first[node] = _transports(own)
            return
        again = [rank for rank in odd if trial.fresh and rank.node in self.changed]
        culprits = again or odd
        earlier = first[culprits[0].node]
        detail = TransportChanged(tuple(sorted(earlier)), tuple(sorted(_transports(culprits[:1]) - earlier)))
        for observation in observations:
            if observation.status != "wrong":
                observation.status = "setup" if again else "void"
                observation.detail, observation.culprits = detail, culprits
                observation.metrics, observation.phase = {}, None
        self.changed.update(rank.node for rank in odd)


def _transports(ranks: Iterable[RankResult]) -> set[str]:
    """Without the NICs, which differ by rank and job: `IB (mlx5_0) and Socket (eth0)` gives IB and Socket."""
    return {route.partition(" (")[0] for rank in ranks for route in str(rank.network).split(" and ")}


def _by_node(ranks: Iterable[RankResult]) -> dict[str, list[RankResult]]:
    found = defaultdict(list)
    for rank in ranks:
        found[rank.node].append(rank)
    return found

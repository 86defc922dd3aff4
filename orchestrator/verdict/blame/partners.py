"""Who has met whom in a job of pairs, and who is still free in the round that is being filled."""

import itertools
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator

from orchestrator.util.hosts import ordered
from orchestrator.verdict.blame.explanation import Pair
from orchestrator.verdict.blame.rounds import STAND_IN_RACK
from orchestrator.verdict.job import MOST_VOIDS, JobEvidence

Fits = Callable[[str], bool]


class Candidates:
    """Possible partners, in order and by kind of hardware, so that finding one need not walk the whole fleet."""

    def __init__(self, nodes: Iterable[str], class_of: dict[str, list[str]]) -> None:
        self._class_of = class_of
        self._all = OrderedDict.fromkeys(nodes)
        self._by_class: dict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        for node in self._all:
            self.like(node)[node] = None

    def __contains__(self, node: object) -> bool:
        return node in self._all

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def like(self, node: str) -> OrderedDict[str, None]:
        return self._by_class[self._class_of[node][0]]

    def discard(self, node: str) -> None:
        self._all.pop(node, None)
        self.like(node).pop(node, None)


class Matchmaker:
    """Finds partners for one round of disjoint pairs. A node that is taken is no longer free."""

    def __init__(self, evidence: JobEvidence, usable: set[str]) -> None:
        self._evidence = evidence
        self.everyone = ordered(usable)
        self.classes = self._classes()
        self.class_of = {node: members for members in self.classes for node in members}
        self.start_round()
        self.tried: dict[str, set[str]] = defaultdict(set)
        self.completed: dict[str, set[str]] = defaultdict(set)
        self.hung_with: dict[str, set[str]] = defaultdict(set)
        """By node, the partners that it has hung with since its last completed pair."""
        self.attempts: Counter[str] = Counter()
        voids: Counter[Pair] = Counter()
        for observation in {one.trial.id: one for one in evidence.observations}.values():
            pair = observation.nodes
            voids[pair] += observation.status == "void"
            for node, partner in (pair, pair[::-1]):
                self.attempts[node] += observation.trial.purpose == "first"
                if observation.status != "void" or voids[pair] >= MOST_VOIDS:
                    self.tried[node].add(partner)
                if observation.status == "ok":
                    self.completed[node].add(partner)
                    self.hung_with[node].clear()
                elif observation.status == "hang":
                    self.hung_with[node].add(partner)
        for trial in evidence.pending:
            for node, partner in (trial.nodes, trial.nodes[::-1]):
                self.tried[node].add(partner)

    def start_round(self) -> None:
        self._shrinking: list[Candidates] = []
        self._taken = set(self._evidence.busy)
        self.free = self.free_among(self.everyone)

    def _classes(self) -> list[list[str]]:
        """Nodes meet their own kind, so that pairs have peers. A node unlike any other joins the largest class."""
        kinds = defaultdict(list)
        for node in self.everyone:
            kinds[self._evidence.site.kind(node)].append(node)
        largest, *rest = sorted(kinds.values(), key=len, reverse=True) or [[]]
        largest += [members[0] for members in rest if len(members) == 1]
        return [largest, *(members for members in rest if len(members) > 1)]

    def among(self, nodes: Iterable[str]) -> Candidates:
        """The usable ones of these, whether they are free or not."""
        return Candidates(filter(self.class_of.__contains__, nodes), self.class_of)

    def free_among(self, nodes: Iterable[str]) -> Candidates:
        """Candidates that lose each node which is taken."""
        self._shrinking.append(self.among(node for node in nodes if node not in self._taken))
        return self._shrinking[-1]

    def near(self, node: str) -> Iterable[str]:
        """The nodes of its rack or, without a topology, its neighbours by name, nearest first."""
        topology = self._evidence.site.topology
        if rack := topology.rack(node):
            return topology.members[rack]
        by_distance = itertools.islice(itertools.zip_longest(*self._evidence.outwards(node)), STAND_IN_RACK)
        return filter(None, itertools.chain.from_iterable(by_distance))

    def find_alike(self, node: str, among: Candidates, fits: Fits = bool, *, new: bool = True) -> str | None:
        """A partner of the node's own kind, and a near one if there is any."""
        alike = among.like(node)
        return self._first(node, itertools.chain(filter(alike.__contains__, self.near(node)), alike), fits, new)

    def find(self, node: str, among: Candidates, fits: Fits = bool, *, new: bool = True) -> str | None:
        return self.find_alike(node, among, fits, new=new) or self._first(node, among, fits, new)

    def _first(self, node: str, partners: Iterable[str], fits: Fits, new: bool) -> str | None:
        return next((p for p in partners if p != node and (p not in self.tried[node]) == new and fits(p)), None)

    def take(self, pair: Pair) -> Pair:
        self._taken.update(pair)
        for candidates, node in itertools.product(self._shrinking, pair):
            candidates.discard(node)
        return ordered(pair)

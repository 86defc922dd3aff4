"""Crashes, hangs and wrong results. They are rare and no noise, so a few rules hold them, beside the explanation.

| Ending | Fails the node | Otherwise leaves in doubt |
|---|---|---|
| A wrong result | Once on its own | Every node of the trial |
| An error of the hardware | Twice, or once if it never completes the job | That node |
| A crash or hang | Twice on its own, if another node completed the job | The nodes that it began on |
| Out of memory | Twice on its own, if like hardware ran the job | The nodes that it began on |

Across nodes, a node also fails where the explanation blames it. `model/endings.py` sorts the errors.
"""

from collections.abc import Sequence

from orchestrator.evidence.observations import Observation
from orchestrator.model.events import RankResult
from orchestrator.model.fleet import FEWEST_ALIKE
from orchestrator.verdict.blame.lanes import Lane, Sample
from orchestrator.verdict.blame.suspects import Suspect
from orchestrator.verdict.job import JobEvidence
from orchestrator.verdict.limits.readings import Reading


def hardware_fault(observation: Observation) -> RankResult | None:
    """The rank with an error of the hardware, unless another node reports one too, which could have caused it."""
    if observation.status == "ok":
        return None
    ranks = [rank for rank in observation.results if rank.blames_hardware and rank.reported_by in (None, rank.node)]
    return ranks[0] if len({rank.node for rank in ranks}) == 1 else None


def only_node(sample: Sample) -> str | None:
    """The node that a bad ending can only have come from."""
    if faulty := hardware_fault(sample.observation):
        return faulty.node
    return sample.nodes[0] if len(sample.nodes) == 1 else None


def convicts(lane: Lane, own: Sequence[Sample]) -> bool:
    """Whether these endings, which can only be one node's own, need no further trial."""
    return len(own) >= (1 if lane.symptom == "wrong" else 2)


def is_decisive(suspect: Suspect) -> bool:
    is_an_ending = suspect.part.kind == "node" and suspect.lane.symptom != "slow"
    return is_an_ending and convicts(suspect.lane, [sample for sample in suspect.explained if only_node(sample)])


def may_be_the_setup(lane: Lane, readings: Sequence[Reading]) -> bool:
    """Whether every like trial broke. If other devices ran the job, all must have crashed or hung in the same way."""
    size = min(len(sample.nodes) for sample in lane.bad)
    like = [reading for reading in readings if len(reading.observation.nodes) >= size]
    broken = {node for reading in like if reading.is_hard_failure for node in reading.observation.nodes}
    if len(broken) < FEWEST_ALIKE or any(not sample.is_bad and len(sample.nodes) >= size for sample in lane.samples):
        return False
    are_alike = lane.symptom == "broken" and len({sample.observation.status for sample in lane.bad}) == 1
    return are_alike or not any(reading.observation.status == "ok" for reading in like)


def has_company(evidence: JobEvidence, node: str, sample: Sample, completed: Sequence[Observation]) -> bool:
    """Whether the job is known to work elsewhere. If not, the job itself may be what is broken, or too big."""
    observation = sample.observation
    if observation.status == "wrong" or hardware_fault(observation):
        return True
    if observation.status == "oom":
        return len(sample.nodes) > 1 or any(other.setting == observation.setting for other in completed)
    return evidence.completed_earlier or any(other.nodes != (node,) for other in completed)


def always_began_on(samples: Sequence[Sample]) -> set[str]:
    """The few nodes of a group on which each of its repeated crashes began. This is a hint, and fails nobody."""
    if len(samples) < 2 or any(sample.reading.grade != "broken" or len(sample.nodes) < 3 for sample in samples):
        return set()
    nodes = set.intersection(*(sample.observation.culprit_nodes for sample in samples))
    return nodes if len(nodes) < len(samples[-1].nodes) else set()


def left_in_doubt(sample: Sample) -> set[str]:
    """The nodes that answer for an ending which nothing explains."""
    if node := only_node(sample):
        return {node}
    began_on = sample.observation.culprit_nodes if sample.reading.grade == "broken" else None
    return began_on or set(sample.nodes)

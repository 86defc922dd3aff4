"""Like devices on like software must compute the same bits."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.policy.causes import OddChecksum
from orchestrator.policy.findings import Finding
from orchestrator.policy.job.evidence import JobEvidence


def odd_checksums(evidence: JobEvidence) -> Iterator[tuple[str, Finding]]:
    """A device that differs from the majority fails. Where there is no majority, all are inconclusive."""
    seen: dict[object, dict[str, set[tuple[str, int | None]]]] = defaultdict(lambda: defaultdict(set))
    for result in (result for one in evidence.observations for result in one.results):
        if result.checksum:
            stack = evidence.nodes[result.node].software_stack(result.device)
            seen[stack][result.checksum].add((result.node, result.device))
    for holders in seen.values():
        votes = Counter({checksum: len(devices) for checksum, devices in holders.items()})
        commonest, count = votes.most_common(1)[0]
        majority = commonest if 2 * count > votes.total() else None
        for checksum, devices in holders.items():
            if checksum != majority:
                cause = OddChecksum(checksum, majority, count)
                for name, index in sorted(devices):
                    yield name, Finding("fail" if majority else "inconclusive", cause, evidence.job.name, device=index)

"""Sentences about peaks: where a floor comes from, and what to do where there is none."""

from collections.abc import Iterable, Iterator

from orchestrator.evidence.peaks import HOST, NETWORK, NVLINK, NoPeak
from orchestrator.report.wording.words import Words
from orchestrator.util import hosts, text
from orchestrator.verdict.forecast import Unjudgeable
from orchestrator.verdict.limits.limit import ShareOfPeak

_LINKS = {HOST: "host link's ", NVLINK: "NVLink "}


def of_floor(metric: str, floor: ShareOfPeak) -> str:
    peak = floor.peak
    value = text.quantity(metric, peak.value, 5)
    if floor.of_healthy:
        basis = f"according to {peak.healthy_source}" if peak.healthy_source else "by our estimate"
        whole = f"the {text.quantity(metric, peak.healthy)} that healthy hardware reaches here, {basis}"
    elif peak.figure == NETWORK:
        basis = "network_gbps" if peak.source else "the compute ports, since the cluster file has no network_gbps"
        whole = f"the {value} that {peak.gbps:g} Gb/s a node give this job, according to {basis}"
    elif peak.path:
        whole = f"the {value} that this machine is built for, with its {peak.path}"
    else:
        whole = f"the {peak.model} {_LINKS.get(peak.figure, '')}peak of {value}, according to {peak.source}"
    if peak.oversubscription != 1:
        whole += f", allowing for an oversubscription of {peak.oversubscription:g}"
    return f"{floor.percent:g}% of {whole}" + (f"; {floor.source}" if floor.source else "")


def of_unknown_peak(lacking: NoPeak) -> Words:
    why, remedy = _what_to_state(lacking)
    return Words(f"cannot be judged: {why}", remedy + " Then run the job again." * (lacking.figure == NETWORK))


def without_a_verdict(found: Iterable[Unjudgeable]) -> Iterator[str]:
    """Lines for the start of a run."""
    for lacking, jobs, nodes in found:
        why, remedy = _what_to_state(lacking)
        yield f"{', '.join(jobs)} can give no verdict on {hosts.fold(nodes)[:200]}: {why}. {remedy}"


def _what_to_state(lacking: NoPeak) -> tuple[str, str]:
    if lacking.figure == NETWORK:
        why = "" if lacking.on_cpu else ", since the RDMA ports do not settle it"
        return (
            f"the network's rate is unknown{why}",
            "Give one node's rate, in Gb/s over all its compute ports, as network_gbps in the cluster file.",
        )
    if lacking.model is None:
        return ("no peak is known for it in this run", "Use `min` in place of `of_peak`.")
    keys = f"{HOST}, or pcie_generation and pcie_width" if lacking.figure == HOST else lacking.figure
    return (
        f"the catalogue has no {lacking.figure} peak for {lacking.model}",
        f"Give the model's {keys} under gpu_catalogue in the cluster file, or use `min`.",
    )

"""The work that would settle what a sign-off has open."""

from collections import defaultdict

from orchestrator.history.job_checks import JobCheck
from orchestrator.history.judged import Carried
from orchestrator.history.signoff import NodeSignoff, Signoff
from orchestrator.model.length import length_of

Due = dict[JobCheck, set[str]]
"""By check, the nodes that must run it."""


def can_run(check: JobCheck) -> bool:
    return not check.job.is_imported


def due_in(signoff: Signoff) -> Due:
    """The nodes that are due for each check, in the order of the checks. Imported checks are included."""
    due: Due = defaultdict(set)
    for standing in signoff.of_the_network:
        carried = standing.carried
        if carried.job and standing.finding.severity != "warning":
            nodes = signoff.names if standing.finding.is_a_gap else carried.concerned
            for job in carried.jobs_to_repeat:
                due[signoff.check_of[carried.run, job]].update(filter(signoff.nodes.__contains__, nodes))
    of_hardware = defaultdict(list)
    for standing in signoff.uncleared:
        if standing.carried.place == "node" and not standing.carried.job and standing.finding.severity != "warning":
            of_hardware[standing.carried.node].append(standing.carried)
    for name, node in signoff.nodes.items():
        for check in _due_for_node(signoff, node, of_hardware[name]):
            due[check].add(name)
    return {check: due[check] for check in signoff.jobs if due.get(check)}


def _due_for_node(signoff: Signoff, node: NodeSignoff, of_hardware: list[Carried]) -> list[JobCheck]:
    """Its unmet jobs, those that provoked its hardware faults, and one job to have its health read, if need be."""
    unmet = {key for key, check in node.checks.items() if check.state in ("open", "failed")}
    due = [check for check in signoff.jobs if check.key in unmet]
    for carried in of_hardware:
        if carried.run.evidence.is_imported:
            due += [check for check in signoff.jobs if carried.run in check.runs and check.job.layout.per_device]
            unmet.discard(signoff.key_of(carried))
        else:
            due += signoff.clearing.load_of(carried)
    if any(key.kind != "job" for key in unmet):
        due += _to_read_the_hardware(signoff, due)
    return due


def _to_read_the_hardware(signoff: Signoff, due: list[JobCheck]) -> list[JobCheck]:
    """The cheapest job, unless one is due anyway, since any run reads its nodes' health. GPU jobs are preferred."""
    live = [check for check in signoff.jobs if can_run(check)]
    fitting = [check for check in live if not check.last_run.evidence.on_cpu] or live
    if not fitting or any(check in fitting for check in due):
        return []

    def cost(check: JobCheck) -> tuple[bool, bool, bool, float]:
        length, job = length_of([check.job], None), check.job
        return not any(check.passes.values()), job.layout.span != "one", bool(length.unknown), length.seconds

    return [min(fitting, key=cost)]


def is_of_one_run(signoff: Signoff) -> bool:
    return len(signoff.runs) == 1 and not signoff.cluster


def limited_to(signoff: Signoff, due: Due, *, all_nodes: bool = False, all_jobs: bool = False) -> Due:
    """For a sign-off of one run, leaves out the nodes and jobs that the run itself was told to leave out."""
    if not is_of_one_run(signoff):
        return due
    limited, run = {}, signoff.runs[0]
    for check, nodes in due.items():
        job = run.jobs.get(check.asked_by[run].name)
        asked = run.evidence.names - (run.evidence.idle_in(job) if job else set())
        if (job or all_jobs) and (own := nodes if all_nodes else nodes & asked):
            limited[check] = own
    return limited

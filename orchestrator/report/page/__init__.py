"""`report.html`: one file that works offline. The files beside this one prepare its parts for `templates/report`."""

from collections import defaultdict

from orchestrator.report import goodput, html, summary
from orchestrator.report.capacity import capacity
from orchestrator.report.equivalents import equivalent
from orchestrator.report.identity import identity
from orchestrator.report.leads import lead_of, leads
from orchestrator.report.model import LinkFinding
from orchestrator.report.page import promised
from orchestrator.report.page.job_charts import charts_of
from orchestrator.report.page.nodes import burns_of, results_by_node
from orchestrator.report.page.racks import WORDS, racks_of, tiles_of
from orchestrator.report.proof import proof_of
from orchestrator.report.studies.plots import plots_of
from orchestrator.report.studies.words import answers
from orchestrator.report.view import View

_MOST_POINTS = 12


def render(view: View) -> str:
    tiles = tiles_of(view)
    racks = racks_of(view, tiles)
    areas = promised.areas_of(view)
    parts: dict[str, list[LinkFinding]] = defaultdict(list)
    for fault in (*view.report.racks, *view.report.links):
        parts[fault.name].append(fault)
    jobs = _jobs_to_show(view)
    return html.filled(
        "report/page.html",
        view=view,
        report=view.report,
        capacity=capacity(view, view.gpus_per_node),
        leads=leads(view),
        tiles=tiles,
        racks=racks,
        words=WORDS,
        node_ids={name: f"node-{index}" for index, name in enumerate(view.nodes, 1)},
        parts=parts,
        part_ids={name: f"part-{index}" for index, name in enumerate(parts, 1)},
        areas=areas,
        not_measured=[name for name in promised.PROMISED if all(area.name != name for area in areas)],
        studies=[(answer, plots_of(answer.report)) for answer in answers(view)],
        forecasts=[(goodput.heading(forecast), goodput.lines(forecast)) for forecast in view.report.goodput],
        entries=summary.entries(view),
        remarks=summary.remarks(view),
        charts={job: charts_of(view, job, racks) for job in jobs},
        spreads={job: {m: s for m in view.jobs[job].metrics if (s := view.spread(job, m))} for job in jobs},
        results=results_by_node(view),
        burns_of=burns_of,
        lead_of=lead_of,
        proof_of=proof_of,
        equivalent=equivalent,
        identity=identity,
        limit_text=summary.limit_text,
        catches_text=summary.catches_text,
    )


def _jobs_to_show(view: View) -> list[str]:
    """A point of a study gets a section of its own only if something was found in it."""
    with_findings = {finding.job for node in view.report.nodes for finding in node.findings if not finding.fleet_wide}
    with_findings.update(fault.job for fault in (*view.report.links, *view.report.racks))
    points = [job for job in view.study_of if job in with_findings][:_MOST_POINTS]
    return [job.name for job in view.jobs.values() if not job.study or job.name in points]

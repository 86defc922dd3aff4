"""The files of `signoff --out`, and a node's page among them."""

from collections import defaultdict
from pathlib import Path

from orchestrator.report import fabric_page, node_page
from orchestrator.report.formats import renderer
from orchestrator.report.markdown import bullets, joined
from orchestrator.report.shortfalls import job_status_text
from orchestrator.report.signoff.view import SignoffView
from orchestrator.report.tables import escaped, markdown_table
from orchestrator.util.files import write_atomically
from orchestrator.util.text import file_name


def write(view: SignoffView, folder: Path) -> None:
    for ending, form in (("json", "json"), ("md", "markdown"), ("html", "html")):
        write_atomically(folder / f"signoff.{ending}", renderer(form, of_signoff=True)(view))
    pages = {Path("nodes", f"{file_name(name)}.md"): page_of(view, name) for name in view.nodes}
    for place, faults in fabric_page.pages(view).items():
        pages[Path(place)] = fabric_page.render([(fault, view.view_of(fault.run)) for fault in faults])
    for place, page in pages.items():
        (folder / place).parent.mkdir(exist_ok=True)
        write_atomically(folder / place, page)


def page_of(view: SignoffView, name: str) -> str:
    """The node's standing in each check, and then its page from each run that found a fault which stands."""
    node = next(node for node in view.report.nodes if node.name == name)
    alike = defaultdict(list)
    for job, status in node.jobs.items():
        passed_in = node.passed_in.get(job, "") if status in ("pass", "warning") else ""
        alike[view.as_written(job), job_status_text(view, name, job), passed_in].append(job)
    checks = [(view.in_short(jobs), shown, passed_in) for (_, shown, passed_in), jobs in alike.items()]
    checks += [(check.name, check.state.replace("_", " "), "") for check in node.checks if check.kind != "job"]
    blocks = [f"# {escaped(name)}: {node.verdict.upper()}", node_page.summary_of(node), escaped(view.byline) + "."]
    blocks += [bullets(view.caveats), markdown_table(("check", "status", "passed in"), checks)]
    listed = [
        node_page.described(finding.severity, finding, node.inventory) for finding in (*node.findings, *node.warnings)
    ]
    listed += [node_page.described(f"{fault.noun} {fault.name} failed", fault) for fault in view.fabric[name]]
    blocks += ["## Findings", *listed] if listed else []
    noted = [
        f"{repair.part}, {repair.at}" + f": {repair.note}" * bool(repair.note)
        for repair in view.report.repairs
        if name in repair.nodes
    ]
    blocks += ["## Repairs", bullets([*noted, *node.repairs])] if noted or node.repairs else []
    blocks += node_page.inventory(node.inventory) if node.inventory else ()
    for run in map(view.view_of, dict.fromkeys(finding.run for finding in node.findings if finding.kind != "not_run")):
        if name in run.nodes:
            _, *evidence = node_page.blocks_of(run, name)
            blocks += [f"## Its page in {escaped(str(run.folder))}", *("#" * b.startswith("#") + b for b in evidence)]
    return joined(blocks)

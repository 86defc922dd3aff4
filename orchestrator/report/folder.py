"""The reports in a run folder."""

from pathlib import Path

from orchestrator.report import fabric_page, node_page
from orchestrator.report.formats import renderer
from orchestrator.report.view import View
from orchestrator.util.files import write_atomically
from orchestrator.util.text import file_name


def write(view: View, folder: Path) -> None:
    """Writes the quickest reports first, since the process may be about to be killed."""
    write_atomically(folder / "report.json", renderer("json")(view))
    write_atomically(folder / "report.txt", renderer("table")(view))
    for part in ("nodes", "logs"):
        (folder / part).mkdir(exist_ok=True)
    for name in view.nodes:
        write_atomically(folder / "nodes" / f"{file_name(name)}.md", node_page.render(view, name))
    for place, faults in fabric_page.pages(view).items():
        (folder / place).parent.mkdir(exist_ok=True)
        write_atomically(folder / place, fabric_page.render([(fault, view) for fault in faults]))
    write_atomically(folder / "report.html", renderer("html")(view))

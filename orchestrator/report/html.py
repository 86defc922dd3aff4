"""Fills the HTML templates. Each page is one file that works offline, and all text in it stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from orchestrator.report import summary
from orchestrator.report.leads import leads
from orchestrator.report.outcome import Outcome, sentence
from orchestrator.util import text

_SYMBOLS = {
    "pass": "✓",
    "warning": "!",
    "fail": "✗",
    "inconclusive": "?",
    "not_run": "·",
    "not_applicable": "–",
    "waived": "~",
}


def filled(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.filters |= {"number": text.number, "percent": text.percent, "sentence": sentence, "unit": text.unit}
    environment.filters["short"] = lambda line: text.shortened(line, 120)
    return environment.get_template(template).render(symbols=_SYMBOLS, **values)


def verdicts_of(view: Outcome) -> dict[str, Any]:
    """The variables that `opening.html` and `findings.html` need."""
    return {"view": view, "report": view.report, "leads": leads(view), "entries": summary.entries(view)}

"""Fills the HTML templates. Each page is one file that works offline, and all text in it stays text."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.report.outcome import sentence
from orchestrator.util import text

# Each state has a symbol, so that no page depends on colour.
_SYMBOLS = {
    "pass": "✓",
    "warning": "!",
    "fail": "✗",
    "inconclusive": "?",
    "held": "↓",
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
    environment.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    environment.filters |= {"number": text.number, "percent": text.percent, "sentence": sentence, "unit": text.unit}
    environment.filters |= {
        "short": lambda line: text.shortened(line, 120),
        "quantity": text.quantity,
        "plural": text.plural,
    }
    environment.globals |= {"symbols": _SYMBOLS, "plotly_js": _plotly_js}
    return environment.get_template(template).render(**values)


def _plotly_js() -> Markup:
    from plotly.offline import get_plotlyjs  # Only pages with charts need it.

    return Markup(get_plotlyjs())

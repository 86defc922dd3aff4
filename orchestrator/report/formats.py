"""Every report format. Each renderer takes a `View` and returns text."""

import pkgutil
from collections.abc import Callable
from typing import Any

FORMATS = {
    "table": "terminal:render",
    "markdown": "markdown:render",
    "json": "machine:as_json",
    "csv": "machine:as_csv",
    "junit": "machine:as_junit",
    "html": "page:render",
    "prometheus": "machine:as_prometheus",
    "failed-nodes": "machine:failed_nodes",
}


def renderer(form: str) -> Callable[[Any], str]:
    found: Callable[[Any], str] = pkgutil.resolve_name(f"orchestrator.report.{FORMATS[form]}")
    return found

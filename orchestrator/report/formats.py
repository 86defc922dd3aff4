"""Every report format. Each renderer takes a `View`, or a sign-off's, and returns text."""

import pkgutil
from collections.abc import Callable

FORMATS = {
    "table": "terminal:render",
    "markdown": "markdown:render",
    "json": "machine:as_json",
    "csv": "machine:as_csv",
    "measurements": "measurements:as_csv",
    "junit": "junit:render",
    "html": "page:render",
    "prometheus": "prometheus:render",
    "failed-nodes": "machine:failed_nodes",
    "passed-nodes": "machine:passed_nodes",
    "drain": "machine:drain",
}
_OF_A_SIGNOFF = FORMATS | {
    "table": "signoff.document:as_text",
    "markdown": "signoff.document:as_markdown",
    "html": "signoff.document:as_html",
}
BARE_LISTS = ("measurements", "failed-nodes", "passed-nodes", "drain")
"""These have no room for a note."""


def renderer(form: str, *, of_signoff: bool = False) -> Callable[..., str]:
    found: Callable[..., str] = pkgutil.resolve_name(
        f"orchestrator.report.{(_OF_A_SIGNOFF if of_signoff else FORMATS)[form]}"
    )
    return found

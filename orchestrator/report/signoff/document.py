"""The document that buyer and vendor sign, and its summary for a terminal."""

from collections.abc import Iterator

from orchestrator.report import markdown, screen, summary, terminal
from orchestrator.report.signoff import coverage, reliability
from orchestrator.report.signoff.annexes import RUN_HEADERS, Section, annexes, run_rows
from orchestrator.report.signoff.first_page import COUNT_HEADERS, EXCEPTION_HEADERS, FirstPage, first_page
from orchestrator.report.signoff.view import SignoffView
from orchestrator.report.tables import WIDTH, code, escaped, markdown_table, table
from orchestrator.util import hosts, text

_BLANK = "\\_" * 24
"""A line to write on, in Markdown."""
_NEW_PAGE = '<div style="break-before: page"></div>'


def as_html(view: SignoffView) -> str:
    from orchestrator.report import html

    headers = {"count_headers": COUNT_HEADERS, "exception_headers": EXCEPTION_HEADERS}
    return html.filled("signoff.html", page=first_page(view), annexes=annexes(view), **headers)


def as_markdown(view: SignoffView) -> str:
    blocks = list(_first_page_blocks(first_page(view)))
    for title, sections in annexes(view).items():
        blocks += [_NEW_PAGE, f"## {title}", *(block for section in sections for block in _section_blocks(section))]
    return markdown.joined(blocks)


def _first_page_blocks(page: FirstPage) -> Iterator[str]:
    yield f"# {escaped(page.title)}"
    yield "\n".join(f"- {role}: {escaped(name) or _BLANK}" for role, name in page.parties.items())
    yield f"**{page.verdict.upper()}: {page.result}**"
    yield markdown_table(COUNT_HEADERS, page.counts)
    yield "## Terms"
    yield "\n".join(f"{number}. {escaped(term)}" for number, term in enumerate(page.terms, 1))
    yield "## Exceptions" + " (in full in annex A)" * bool(page.exceptions)
    yield markdown_table(EXCEPTION_HEADERS, page.exceptions) if page.exceptions else "None."
    yield "## Signatures"
    yield f"{page.records} {page.sha256}"
    lines = (f"| {label} | {_BLANK} | {_BLANK} |" for label in ("Name", "Date", "Signature"))
    yield "\n".join(["| | For the buyer | For the vendor |", "|---|---|---|", *lines])


def _section_blocks(section: Section) -> Iterator[str]:
    yield f"### {escaped(section.title)}"
    yield escaped(section.intro)
    yield markdown.bullets(section.lines)
    yield "\n".join(f"- {escaped(step)}" + (f": {code(command)}" if command else "") for step, command in section.steps)
    yield markdown_table(section.headers, section.rows) if section.rows else ""


def as_text(view: SignoffView, colour: bool = False, verbose: bool = False) -> str:
    gpus_per_node = view.signoff.terms.cluster.gpus_per_node
    if not verbose:
        return screen.framed(view, colour, gpus_per_node, view.nodes, _in_brief(view))
    tables = [table(coverage.CHECK_HEADERS, coverage.check_rows(view)), table(RUN_HEADERS, run_rows(view))]
    remarks = [*_parties(view), *(f"repair noted: {repair}" for repair in _noted(view))]
    remarks += [f"repaired: {part}: {finding}" for part, findings in view.cleared for finding in findings]
    verdicts = terminal.framed(view, tables, [*remarks, *summary.gaps_of(view, view.nodes)], colour, gpus_per_node)
    if view.narrowed_to:
        return verdicts
    bound = view.report.failure_bound
    proved = [terminal.headed(reliability.TITLE, reliability.lines(bound))] if bound else []
    return "\n".join([verdicts, *proved, *terminal.forecasts(view)])


def _in_brief(view: SignoffView) -> Iterator[str]:
    """At most one line of each sort, however many repairs there were."""
    yield from _parties(view)
    cleared = [part for part, _ in view.cleared]
    nodes = hosts.abridged(hosts.fold(part for part in cleared if part in view.nodes))
    parts = [nodes] * bool(nodes) + [part for part in cleared if part not in view.nodes]
    for label, items in (("Repairs noted: ", _noted(view)), ("Cleared by a later run: ", parts)):
        if items:
            yield label + text.first_few(items, WIDTH - len(label))
    yield "Details: add --verbose. --out DIR writes the document to sign."


def _parties(view: SignoffView) -> list[str]:
    named = "; ".join(f"{role}: {name}" for role, name in view.report.parties if name)
    return [named[0].upper() + named[1:]] if named else []


def _noted(view: SignoffView) -> list[str]:
    return [
        f"{hosts.fold(repair.nodes)}: {repair.part}, {repair.at}" + f" ({repair.note})" * bool(repair.note)
        for repair in view.report.repairs
        if not view.nodes.keys().isdisjoint(repair.nodes)
    ]

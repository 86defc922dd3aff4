"""What a verdict does not cover, and the warnings and notes, in a few lines however large the run is."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping

from orchestrator.report import summary
from orchestrator.report.outcome import Outcome, waived_nodes
from orchestrator.report.tables import WIDTH, wrap
from orchestrator.report.wording.gists import with_part
from orchestrator.util import hosts, text

_MOST_NOTE_LINES = 4


def lines(view: Outcome, with_health: Container[str]) -> list[str]:
    """`with_health` has the nodes whose health was to be read."""
    return [*_not_covered(view, with_health), *_warnings(view), *_notes(view)]


def _not_covered(view: Outcome, with_health: Container[str]) -> Iterator[str]:
    report = view.report
    if report.skipped_jobs:
        yield _listing("Not run", report.skipped_jobs)
    if report.overrides:
        yield _listing("Changed by --set", report.overrides)
    if view.waived:
        yield _waivers(view)
    if unread := _unread_sources(view, with_health):
        yield _with_their_nodes("Health not checked", unread, view)
    if inapplicable := _inapplicable_jobs(view):
        yield _with_their_nodes("Not applicable", inapplicable, view)
    if report.left_out:
        reasons = "; ".join(dict.fromkeys(report.left_out.values()))
        yield text.shortened(f"Left out: {hosts.in_brief(report.left_out)} ({reasons})", WIDTH)


def _unread_sources(view: Outcome, with_health: Container[str]) -> dict[str, list[str]]:
    """By health source, the nodes on which it was not checked."""
    unread = defaultdict(list)
    for node in view.report.nodes:
        if node.inventory and node.name in with_health:
            for source in node.not_checked:
                unread[source].append(node.name)
    return unread


def _inapplicable_jobs(view: Outcome) -> dict[str, list[str]]:
    """By job or study, the nodes to which it does not apply."""
    inapplicable = defaultdict(list)
    for node in view.report.nodes:
        for job in node.not_applicable:
            if job not in view.study_of or not view.report.studies:  # A study's own table says it.
                inapplicable[view.study_of.get(job, job)].append(node.name)
    return inapplicable


def _listing(label: str, items: Iterable[str], ending: str = "") -> str:
    return f"{label}: {text.first_few(list(items), WIDTH - len(label) - len(ending) - 2)}{ending}"


def _with_their_nodes(label: str, nodes_of: Mapping[str, list[str]], view: Outcome) -> str:
    """The nodes are named once if they are the same for every item. What concerns most nodes comes first."""
    items = sorted(nodes_of, key=lambda item: -len(nodes_of[item]))
    places = {item: _where(view, set(nodes_of[item])) for item in items}
    if len(set(places.values())) == 1:
        return _listing(label, items, places[items[0]])
    return _listing(label, (item + place for item, place in places.items()))


def _where(view: Outcome, names: set[str]) -> str:
    """Names the nodes, unless they are all that were found."""
    is_everywhere = all(node.name in names for node in view.report.nodes if node.inventory)
    return "" if is_everywhere else text.printable(f" (on {hosts.in_brief(names, 30)})")


def _waivers(view: Outcome) -> str:
    """A single waiver has room for its reason."""
    if len(view.waived) == 1:
        return text.shortened(f"Waived: {hosts.abridged(view.waived[0]).replace(' is waived', '', 1)}", WIDTH)
    nodes_of: dict[str, list[str]] = defaultdict(list)
    for (check, _), names in waived_nodes(view.report).items():
        nodes_of[check] += names or view.nodes
    return _with_their_nodes("Waived", nodes_of, view)


def _warnings(view: Outcome) -> Iterator[str]:
    found = [entry for entry in summary.entries(view) if entry.severity == "warning" and not entry.finding.waiver]
    if not found:
        return
    total, commonest = sum(entry.count for entry in found), max(found, key=lambda entry: entry.count)
    gist = commonest.finding.gist
    which = f"; the commonest ({commonest.count:,})" if len(found) > 1 else ""
    where = f" on {commonest.who}" if total == 1 and commonest.who in view.nodes else ""
    said = hosts.abridged(f"{text.plural(total, 'warning')}{where}{which}: {with_part(gist.part, gist.cause)}")
    yield from wrap(text.shortened(said, 2 * WIDTH - 30), rest="    ")


def _notes(view: Outcome) -> list[str]:
    """The first notes, as far as they fit. Those that have a line of their own above are not repeated."""
    said = {*view.waived, *view.caveats}
    notes = [note for note in view.report.notes if note not in said]
    shown: list[str] = []
    for index, note in enumerate(notes):
        own = wrap(text.shortened(hosts.abridged(note), 2 * WIDTH - 30), first="Note: ", rest="      ")
        is_last = index == len(notes) - 1
        if shown and len(shown) + len(own) + (not is_last) > _MOST_NOTE_LINES:
            return [*shown, f"      and {text.plural(len(notes) - index, 'more note')}"]
        shown += own
    return shown

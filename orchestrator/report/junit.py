"""JUnit XML, with a test suite for each node. A `failure` is the hardware's; an `error` is anything inconclusive."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from orchestrator.report.model import Finding, NodeReport
from orchestrator.report.outcome import Outcome, sentence
from orchestrator.util.text import printable

_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
_SKIPPED = {"not_run": "not run", "waived": "waived"}


def render(view: Outcome) -> str:
    report = view.report
    root = Element("testsuites", name=printable(f"{report.suite} on {view.ran_on}"), time=str(report.seconds))
    root.extend(map(_suite_of_node, report.nodes))
    if len(of_the_run := _suite_of_run(view)):
        root.append(of_the_run)
    for element in (root, *root):
        for attribute, tag in _COUNTED_TAGS.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _suite_of_node(node: NodeReport) -> Element:
    suite = Element("testsuite", name=printable(node.name))
    _add_case(suite, "presence and hardware", [finding for finding in node.findings if finding.check not in node.jobs])
    for job, status in node.jobs.items():
        skipped = _SKIPPED.get(status) or node.not_applicable.get(job)
        _add_case(suite, job, [finding for finding in node.findings if finding.check == job], skipped)
    return suite


def _suite_of_run(view: Outcome) -> Element:
    """All that belongs to no node. It has no cases if the run is whole and its network sound."""
    report, suite = view.report, Element("testsuite", name="run")
    for caveat in view.caveats:
        _add_case(suite, caveat, [], caveat)
    for link in report.links:
        _add_case(suite, f"link {link.name}: {link.check}", [link])
    for rack in report.racks:
        _add_case(suite, f"rack {rack.name}: {rack.check}", [rack])
    for finding in report.findings:
        if finding.severity != "warning":
            _add_case(suite, f"{finding.kind}: {finding.check}", [finding])
    if not report.complete:
        state = "still running" if report.running else "incomplete"
        _add_case(suite, "complete", [Finding(severity="inconclusive", kind="not_run", message=f"the run is {state}")])
    return suite


def _add_case(suite: Element, name: str, findings: list[Finding], skipped: str | None = None) -> None:
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))
    if findings:
        tag = "failure" if any(finding.severity == "fail" for finding in findings) else "error"
        lines = [printable(sentence(finding)) for finding in findings]
        SubElement(case, tag, message=lines[0], type=findings[0].kind).text = "\n".join(lines)
    elif skipped:
        SubElement(case, "skipped", message=printable(skipped))

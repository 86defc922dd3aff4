"""A check's result as one line, as JSON, or as Prometheus's text."""

from collections.abc import Callable, Iterator

from orchestrator.check.result import Result
from orchestrator.report.model import Finding
from orchestrator.report.outcome import subject
from orchestrator.report.wording.gists import with_part
from orchestrator.util.text import plural, printable

_MEANINGS = {
    "verdict": "1 for the machine's verdict.",
    "drain": "1 if there is evidence against the machine.",
    "finding": "1 for each kind of finding or warning of each part.",
    "time_seconds": "When the check was made.",
}


def summary(result: Result) -> str:
    """The gravest finding in full or, after a pass, what was checked and the first warning."""
    if result.findings:
        first, *others = result.findings
        counts = [plural(len(others), "more finding")] * bool(others)
        counts += [plural(len(result.warnings), "warning")] * bool(result.warnings)
        rest = f" ({' and '.join(counts)} in --format json)" if counts else ""
        return printable(_sentence(first) + rest + (f". {first.remedy}" if first.remedy else ""))
    gpus = result.inventory.gpus if result.inventory else None
    met = ", ".join(check.name for check in result.checks if check.state == "met")
    clauses = [f"{plural(gpus, 'GPU') if gpus else 'no GPU'}; checked {met}"]
    if waived := [check.name for check in result.checks if check.state == "waived"]:
        clauses.append(f"waived {', '.join(waived)}")
    if unread := [key for key in result.not_checked if key in ("kernel_log", "host") and key not in waived]:
        clauses.append(f"could not read {', '.join(unread)}")
    if count := len(result.warnings):
        clauses.append(
            f"{'warning' if count == 1 else f'{count} warnings, the first'}: {_sentence(result.warnings[0])}"
        )
    return printable("; ".join(clauses))


def _sentence(finding: Finding) -> str:
    message = f"{subject(finding)}: {finding.message}" if finding.job else finding.message
    return with_part(finding.gist.part, message.removesuffix("."))


def as_line(result: Result) -> str:
    return f"{printable(result.name)}: {result.verdict}: {summary(result)}\n"


def as_json(result: Result) -> str:
    return result.model_dump_json(indent=2) + "\n"


def as_prometheus(result: Result) -> str:
    """Written by hand, since importing prometheus_client would take a fifth of a check's time."""
    return "".join(f"{line}\n" for line in _gauges(result))


def _gauges(result: Result) -> Iterator[str]:
    # Without their messages, whose counts would start a new series at each check.
    found = dict.fromkeys((one.severity, one.kind, one.gist.part) for one in (*result.findings, *result.warnings))
    series: dict[str, list[tuple[dict[str, str], float]]] = {
        "verdict": [({"verdict": word}, int(result.verdict == word)) for word in ("pass", "fail", "inconclusive")],
        "drain": [({}, int(bool(result.drain)))],
        "finding": [({"severity": severity, "cause": kind, "part": part}, 1) for severity, kind, part in found],
        "time_seconds": [({}, result.time)],
    }
    for name, meaning in _MEANINGS.items():
        yield f"# HELP orchestrator_check_{name} {meaning}"
        yield f"# TYPE orchestrator_check_{name} gauge"
        for labels, value in series[name]:
            pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in ({"node": result.name} | labels).items())
            yield f"orchestrator_check_{name}{{{pairs}}} {value}"


def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace('"', '\\"')


FORMATS: dict[str, Callable[[Result], str]] = {"table": as_line, "json": as_json, "prometheus": as_prometheus}

"""The values behind a node's metrics: a row for each NUMA node, and a matrix of its pairs of devices."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.evidence.observations import Observation
from orchestrator.report.tables import escaped, markdown_table
from orchestrator.util import text

_Matrix = dict[tuple[int, int], float]
"""By sender and receiver."""


def matrices_of(observation: Observation) -> dict[str, _Matrix]:
    found: dict[str, _Matrix] = defaultdict(dict)
    for result in observation.results:
        for part in (part for part in result.parts if part.kind == "partner"):
            found[part.metric][part.number, result.device or 0] = part.value
    return found


def tables_of(observation: Observation) -> Iterator[str]:
    """Markdown tables of the values between devices and of each NUMA node, for the node's page."""
    devices = [result.device or 0 for result in observation.results]
    for metric, matrix in matrices_of(observation).items():
        rows = [[str(sender), *(_cell(matrix.get((sender, to))) for to in devices)] for sender in devices]
        table = markdown_table(["from", *(f"to {device}" for device in devices)], rows)
        yield f"{escaped(metric)} between devices, in trial {observation.trial.id}:\n\n{table}"
    values = {
        (part.number, part.metric): part.value
        for result in observation.results
        for part in result.parts
        if part.kind == "numa_node"
    }
    if metrics := list(dict.fromkeys(metric for _, metric in values)):
        numbers = sorted({number for number, _ in values})
        rows = [[str(number), *(_cell(values.get((number, metric))) for metric in metrics)] for number in numbers]
        yield f"Each NUMA node, in trial {observation.trial.id}:\n\n" + markdown_table(["NUMA node", *metrics], rows)


def _cell(value: float | None) -> str:
    return "-" if value is None else text.number(value)

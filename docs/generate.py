"""Writes the reference pages that follow from the commands and the models. `make docs` runs it."""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from orchestrator.cli.main import commands
from orchestrator.compute.architecture import MODELS
from orchestrator.config.extension import bundled_suites
from orchestrator.config.suite import JobEntry, SuiteFile
from orchestrator.model.cluster import Cluster, GpuModel, Infiniband, Switch, TopologySpec
from orchestrator.model.job import Rule
from orchestrator.model.notes import Notes, Parties, Repair, Waiver
from orchestrator.model.scope import LAYOUTS
from orchestrator.util import text
from orchestrator.util.spec import choices
from orchestrator.util.units import parse_bytes, parse_duration
from orchestrator.workloads import Params, TimedParams, Workload, registry
from orchestrator.workloads.model_params import ModelParams
from orchestrator.workloads.parallel_params import ParallelParams
from orchestrator.workloads.training import TrainingParams

FOLDER = Path(__file__).parent / "reference"
GENERATED = "This page is generated from the code by `make docs`."

FILES: dict[str, type[BaseModel]] = {
    "## Suite": SuiteFile,
    "### Job": JobEntry,
    "### Rule": Rule,
    "## Cluster file": Cluster,
    "### `topology`": TopologySpec,
    "### `switches`": Switch,
    "### `infiniband`": Infiniband,
    "### `gpu_catalogue`": GpuModel,
    "## Notes file": Notes,
    "### `parties`": Parties,
    "### `repairs`": Repair,
    "### `waivers`": Waiver,
}
SHARED_PARAMS: dict[str, type[Params]] = {
    "seed": Params,
    "timing": TimedParams,
    "model": ModelParams,
    "parallelism": ParallelParams,
    "training": TrainingParams,
}
# Options get a section of their own where that saves this many rows.
_ROWS_SAVED = 3

_ABOUT_FILES = """\
Durations are written `90`, `10m` or `1h30m`, sizes `8GB` or `8GiB`, percentages `10%`, and nodes `gpu[001-128]` or as a
list. `orchestrator schema suite` and `schema cluster` print JSON Schemas for your editor.
[Write a suite](../how-to/suites.md) has examples."""
_ABOUT_WORKLOADS = """\
Ranks start together, and work on a GPU is timed by CUDA events. Workloads check their own results, and a wrong
result fails the node. A rank is one process, with one GPU. The column "Ranks" says how the ranks' values make the
group's; a `total` is already the whole group's. A GB is 10⁹ bytes. Each workload's first [scope](files.md#scopes) is
its default."""


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table without its empty columns, or nothing if it has no rows."""
    columns = [column for column in zip(headers, *rows, strict=True) if any(column[1:])]
    if not columns:
        return ""
    head, *body = ([cell.replace("|", "\\|") for cell in row] for row in zip(*columns, strict=True))
    return "\n".join(f"|{'|'.join(row)}|" for row in (head, ["---"] * len(head), *body))


def listed(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def prose(docstring: str | None) -> str:
    """Returns a docstring as one paragraph, without click's marks."""
    return " ".join(inspect.cleandoc(docstring or "").replace("\b", "").split())


def meaning(description: str | None, allowed: Iterable[str]) -> str:
    words = listed(allowed)
    return " ".join(filter(None, (words and f"{words}.", description)))


def page(title: str, blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, (f"# {title}", GENERATED, *blocks))) + "\n"


def options_of(command: click.Command) -> list[click.Option]:
    return [param for param in command.params if isinstance(param, click.Option) and not param.hidden]


def _option_row(option: click.Option) -> tuple[str, str]:
    allowed = option.type.choices if isinstance(option.type, click.Choice) else ()
    description = (option.help or "").replace("[default: ", "Default: ").replace("*", "\\*").replace("<", "\\<")
    if "[default: " in (option.help or ""):
        description = description.removesuffix("]") + "."
    if option.required:
        description += " Required."
    elif option.show_default:
        description += f" Default: `{option.default}`."
    usage = " ".join(filter(None, (max(option.opts, key=len), option.metavar)))
    return f"`{usage}`", meaning(description.strip(), allowed)


def _usage(name: str, command: click.Command) -> str:
    arguments = (param for param in command.params if isinstance(param, click.Argument))
    context = click.Context(command)
    return " ".join((name, *(piece for argument in arguments for piece in argument.get_usage_pieces(context))))


def _commands() -> Iterator[str]:
    rows = {name: [_option_row(option) for option in options_of(one)] for name, one in commands.commands.items()}
    by_takers = defaultdict(list)
    for row in dict.fromkeys(row for own in rows.values() for row in own):
        by_takers[tuple(name for name in rows if row in rows[name])].append(row)
    shared = {takers: group for takers, group in by_takers.items() if len(group) * (len(takers) - 1) >= _ROWS_SAVED}
    shared_rows = {row for group in shared.values() for row in group}

    yield prose(commands.help)
    yield table(("Option", "Meaning"), map(_option_row, options_of(commands)))
    for name, command in commands.commands.items():
        takes_shared = shared_rows.intersection(rows[name])
        yield f"## `{_usage(name, command)}`"
        yield prose(command.help) + (" See also the [shared options](#shared-options)." if takes_shared else "")
        yield table(("Option", "Meaning"), [row for row in rows[name] if row not in shared_rows])
    yield "## Shared options"
    for takers, group in shared.items():
        yield f"### {listed(takers)}"
        yield table(("Option", "Meaning"), group)


def _is_read_by(annotation: Any, parser: Callable[..., object]) -> bool:
    """Whether a type, or any type inside it, is validated by this function."""
    return getattr(annotation, "func", None) is parser or any(_is_read_by(one, parser) for one in get_args(annotation))


def _written(value: Any, field: FieldInfo) -> str:
    """Returns a value as one would write it in YAML."""
    if isinstance(value, list):
        return f"[{', '.join(_written(item, field) for item in value)}]"
    parts = (field.annotation, *field.metadata)
    if any(_is_read_by(part, parse_bytes) for part in parts):
        return text.size(value).replace(" ", "")
    if any(_is_read_by(part, parse_duration) for part in parts):
        return f"{value:g}s"
    return value if isinstance(value, str) else json.dumps(value)


def _fields(heading: str, fields: dict[str, FieldInfo]) -> str:
    rows = []
    for name, field in fields.items():
        if field.is_required():
            default = "required"
        elif field.default_factory or field.default in (None, ""):
            default = ""
        else:
            default = f"`{_written(field.default, field)}`"
        # Where a number will do too, the description names the words.
        allowed = () if int in get_args(field.annotation) else choices(field.annotation)
        rows.append((f"`{name}`", default, meaning(field.description, allowed)))
    if not any(default or said for _, default, said in rows):
        return f"{heading}s: {listed(fields)}."
    return table((heading, "Default", "Meaning"), rows)


def _purpose(suite: Path) -> str:
    """Returns the first sentence of the file's opening comment."""
    first_line = suite.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
    return re.split(r"(?<=[.?]) (?=[A-Z])", first_line)[0]


def _files() -> Iterator[str]:
    yield _ABOUT_FILES
    for heading, model in FILES.items():
        yield heading
        if heading.startswith("## "):  # The key that holds a lower section describes it.
            yield prose(model.__doc__)
        yield _fields("Key", model.model_fields)
    yield "## Scopes"
    yield table(("Scope", "One group is"), [(f"`{name}`", layout.description) for name, layout in LAYOUTS.items()])
    yield "## Bundled suites"
    yield "`orchestrator suites` gives their lengths, and `orchestrator suites NAME` prints one."
    yield table(("Suite", "Purpose"), [(f"`{name}`", _purpose(path)) for name, path in bundled_suites().items()])


def _declared_by(params: type[Params]) -> dict[str, FieldInfo]:
    """Returns the parameters that this class adds or redefines."""
    return {name: field for name, field in params.model_fields.items() if name in inspect.get_annotations(params)}


def _workload(name: str, workload: type[Workload]) -> Iterator[str]:
    yield f"## `{name}`"
    yield prose(workload.__doc__)
    default, *others = workload.scopes
    scopes = f"`{default}`, or any other" if len(workload.scopes) == len(LAYOUTS) else listed((default, *others))
    groups = [f"[{group}](#{group})" for group, base in SHARED_PARAMS.items() if issubclass(workload.Params, base)]
    yield f"Scopes: {scopes}. Takes: {', '.join(groups)}."
    if workload.Params not in SHARED_PARAMS.values():
        yield _fields("Parameter", _declared_by(workload.Params))
    rows = [
        (f"`{key}`", metric.better, "total" if metric.total else metric.combine, metric.description)
        for key, metric in workload.metrics.items()
    ]
    yield table(("Metric", "Better", "Ranks", "Meaning"), rows)


def _workloads() -> Iterator[str]:
    yield _ABOUT_WORKLOADS
    for name in registry.BUILT_IN:
        yield from _workload(name, registry.find(name))
    yield "## Shared parameters"
    for group, params in SHARED_PARAMS.items():
        yield f"### {group.capitalize()}"
        yield _fields("Parameter", _declared_by(params))
    yield "## Models"
    yield "A model named `hf:…` needs `transformers` on the nodes. These are built in:"
    rows = [(f"`{name}`", str(size.layers), f"{size.width:,}", f"{size.parameters:,}") for name, size in MODELS.items()]
    yield table(("Model", "Layers", "Width", "Parameters"), rows)


def pages() -> dict[str, str]:
    return {
        "commands.md": page("Commands", _commands()),
        "files.md": page("Suites, cluster files and notes", _files()),
        "workloads.md": page("Workloads and metrics", _workloads()),
    }


if __name__ == "__main__":
    for file_name, content in pages().items():
        (FOLDER / file_name).write_text(content, encoding="utf-8")

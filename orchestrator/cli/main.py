"""The commands. Each imports what it needs when it runs, so that the light ones start fast."""

import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from orchestrator import __version__
from orchestrator.cli import status, streams
from orchestrator.report.formats import FORMATS
from orchestrator.util.errors import CannotRun, InputError
from orchestrator.util.files import is_a_full_disk
from orchestrator.util.text import printable

PATH = click.Path(path_type=Path)
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False)
TABLE_OR_JSON = click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
CLUSTER = click.option("--cluster", type=PATH, metavar="FILE", help="Who must be there, and what they must have.")
OUT = click.option("--out", type=PATH, metavar="DIR", help="The run folder. [default: results/<UTC time>-<suite>]")
COPY = click.option("--working-dir", type=FOLDER, metavar="DIR", help="A copy of the run's own, where that is gone.")
RUNS = click.argument("runs", nargs=-1, required=True, type=PATH, metavar="RUN...")
SIGNED_FOR = click.option(
    "--cluster", type=PATH, metavar="FILE", help="The nodes to sign for, and what they must have."
)
NOTES = click.option("--notes", type=PATH, metavar="FILE", help="The parties, repairs and waivers.")
DASHBOARD = click.option("--address", required=True, metavar="URL", help="Ray's dashboard, like http://head:8265.")
HEAD = click.option(
    "--address",
    metavar="ADDR",
    help="A Ray head's host:port. [default: RAY_ADDRESS, a running Ray, or an embedded one]",
)


class Percentage(click.ParamType):  # type: ignore[type-arg]
    """An option's value, written with its sign, like 10%."""

    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from orchestrator.util.units import parse_percent

        try:
            percent = parse_percent(value)
        except ValueError as error:
            self.fail(str(error))
        return percent if 0 < percent <= 100 else self.fail("it must be above 0% and at most 100%.")


def with_options(*options: Callable[[Any], Any]) -> Callable[[Callable[..., int]], Callable[..., int]]:
    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


plan_options = with_options(
    click.argument("suite"),
    CLUSTER,
    click.option("--nodes", metavar="LIST", help="Test only these nodes, like gpu[001-004],gpu009."),
    click.option("--exclude", metavar="LIST", multiple=True, help="Leave these nodes out."),
    click.option("--only", multiple=True, metavar="JOB", help="Run only this job; may be repeated."),
    click.option("--skip", multiple=True, metavar="JOB", help="Leave this job out; may be repeated."),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="PATH=VALUE",
        help="Change one value of a job, or of all with *, like burn.params.duration=5m; may be repeated.",
    ),
    click.option("--baseline", type=PATH, metavar="RUN", help="An earlier run, as the peers of this one."),
    click.option("--working-dir", type=FOLDER, metavar="DIR", help="Shipped to every node; commands run there."),
)
verdict_options = with_options(
    click.option("--format", "form", type=click.Choice(list(FORMATS)), default="table", show_default=True),
    click.option("--node", metavar="NAME", help="One node: its page for the vendor, or its part of another format."),
    click.option("--exit-zero", is_flag=True, help="Exit 0 whatever the verdict is."),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="orchestrator")
def commands() -> None:
    """Acceptance tests for GPU clusters: which nodes are good, and proof of the others.

    \b
    Exit status: 0 all passed; 1 a node, link or rack failed; 2 bad input;
    3 nothing failed, but something is inconclusive or could not run; 130 interrupted.
    """


@commands.command()
@plan_options
@OUT
@HEAD
@click.option("--local-nodes", type=click.IntRange(1, 64), metavar="N", help="Use an embedded Ray of N nodes.")
def run(out: Path | None, address: str | None, local_nodes: int | None, **options: Any) -> int:
    """Run a suite and print the report. SUITE is a file, or a bundled suite's name."""
    from orchestrator.cli import driver, folders, planning, publish
    from orchestrator.executor.target import choose

    target = choose(address, local_nodes)
    plan = planning.make_plan(**options, known_shape=target.shape)
    return driver.start(plan, target, folders.run_folder(out, plan.suite), publish.publish)


@commands.command()
@click.argument("run", type=PATH)
@HEAD
@COPY
def resume(**options: Any) -> int:
    """Finish a run that was interrupted or lacked nodes, without repeating a finished trial."""
    from orchestrator.cli import again

    return again.resume(**options)


@commands.command()
@RUNS
@click.option("--nodes", metavar="LIST", help="The nodes to test again. [default: those that have something open]")
@click.option("--only", multiple=True, metavar="JOB", help="Run only this job; may be repeated.")
@SIGNED_FOR
@NOTES
@click.option("--partners", metavar="LIST", help="Nodes that passed, for the jobs across nodes. [default: free ones]")
@click.option("--address", metavar="ADDR", help="A Ray head's host:port, or its dashboard's URL. [default: the run's]")
@OUT
@COPY
def retest(**options: Any) -> int:
    """After a repair, run just what the sign-off of these runs has open, in one run."""
    from orchestrator.cli import again

    return again.retest(**options)


@commands.command("status")
@click.argument("run", type=PATH)
@click.option("--watch", is_flag=True, help="Keep showing it until the run ends.")
@TABLE_OR_JSON
def status_(run: Path, watch: bool, form: str) -> int:
    """Show where a run stands, also while it runs."""
    from orchestrator.cli import reporting

    return reporting.watch(run, form, until_the_end=watch)


@commands.command()
@plan_options
@OUT
@DASHBOARD
def submit(out: Path | None, address: str, **options: Any) -> int:
    """Run a suite as a Ray job, and bring the run folder back."""
    from orchestrator.cli import folders, planning, remote

    plan = planning.make_plan(**options)
    return remote.submit(plan, address, folders.run_folder(out, plan.suite))


@commands.command()
@click.argument("job")
@DASHBOARD
@OUT
def fetch(job: str, address: str, out: Path | None) -> int:
    """Wait for a submitted job, and bring its run folder back."""
    from orchestrator.cli import remote
    from orchestrator.util.text import file_name

    return remote.fetch(job, address, out or Path("results", file_name(job)))


@commands.command()
@plan_options
def validate(**options: Any) -> int:
    """Check a suite and a cluster file, and print the plan with its expected length."""
    from orchestrator.cli import describe, planning

    click.echo(describe.plan(planning.make_plan(**options)))
    return status.PASSED


@commands.command()
@click.argument("run", type=PATH)
@verdict_options
@click.option("--rules", metavar="SUITE", help="Judge the run again by this suite's accept rules.")
def report(exit_zero: bool, **options: Any) -> int:
    """Print a report from a run's record."""
    from orchestrator.cli import reporting

    code = reporting.report(**options)
    return status.PASSED if exit_zero else code


@commands.command()
@RUNS
@SIGNED_FOR
@NOTES
@verdict_options
@click.option("--out", type=PATH, metavar="DIR", help="Also write the document to sign, and the vendor's pages.")
def signoff(exit_zero: bool, **options: Any) -> int:
    """Give each node one verdict, from all the checks of several runs."""
    from orchestrator.cli import several

    code = several.signoff(**options)
    return status.PASSED if exit_zero else code


@commands.command()
@RUNS
@click.option("--format", "form", type=click.Choice(["table", "json", "html"]), default="table")
def history(**options: Any) -> int:
    """Show trends over many runs. Exits 1 if a node drifts, or is a repeat offender."""
    from orchestrator.cli import several

    return several.history(**options)


@commands.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option("--tolerance", type=Percentage(), default="10%", show_default=True, help="Smaller changes are not shown.")
@TABLE_OR_JSON
def compare(old: Path, new: Path, tolerance: float, form: str) -> int:
    """Show what got worse or better, node by node. Exits 1 on a regression."""
    from orchestrator.cli import reporting

    return reporting.compare(old, new, tolerance, form)


@commands.command("import")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The run folder to make.")
@click.option(
    "--peers",
    type=Percentage(),
    default="10%",
    show_default=True,
    help="How much worse than the median passes.",
)
@CLUSTER
@click.option("--collective", metavar="OP", help="For nccl-tests logs that do not name theirs.")
@click.option("--hosts", metavar="LIST", help="For DCGM's files, and nccl-tests logs that do not name theirs.")
@click.option("--baseline", type=PATH, metavar="RUN", help="An earlier run, as the peers of these measurements.")
def import_(**options: Any) -> int:
    """Judge measurements made by nccl-tests, SuperBench or dcgmi diag, or given as CSV."""
    from orchestrator.cli import reporting

    return reporting.import_files(**options)


@commands.command()
@click.argument("name", required=False)
def suites(name: str | None) -> int:
    """List the bundled suites with their expected length, or print one."""
    from orchestrator.cli import describe

    click.echo(describe.suite(name) if name else describe.suites())
    return status.PASSED


@commands.command()
@click.argument("name", required=False)
def workloads(name: str | None) -> int:
    """List the workloads, or one's parameters and metrics."""
    from orchestrator.cli import describe

    click.echo(describe.workload(name) if name else describe.workloads())
    return status.PASSED


@commands.command()
@click.argument("model")
@click.option("--seq-len", type=click.IntRange(1), default=1024, show_default=True)
@click.option("--batch-size", type=click.IntRange(1), default=1, show_default=True, help="Sequences on each GPU.")
@click.option("--gpu", metavar="NAME", default="h100-sxm", show_default=True, help="A catalogue key or device name.")
@click.option("--gpus", type=click.IntRange(1), default=8, show_default=True)
@click.option("--tokens", type=click.FloatRange(1, 1e30), metavar="N", help="To train on, like 1e9.")
@click.option("--mfu", type=Percentage(), default="40%", show_default=True, help="Assumed, of the bf16 peak.")
@TABLE_OR_JSON
def budget(form: str, **options: Any) -> int:
    """Work out a model's size, FLOPs, memory and training time."""
    from orchestrator.cli import budgeting

    click.echo(budgeting.render(budgeting.work_out(**options), form))
    return status.PASSED


@commands.command()
@click.argument("kind", type=click.Choice(["suite", "cluster", "report"]))
def schema(kind: str) -> int:
    """Print the JSON Schema of suites, cluster files or report.json."""
    from orchestrator.cli import describe

    click.echo(describe.schema(kind))
    return status.PASSED


def collect_garbage_rarely() -> None:
    """A large run is millions of objects that all stay in use; by default Python walks them again and again."""
    gc.set_threshold(100_000, 20, 100)


def main() -> None:
    stdout = streams.protect()
    collect_garbage_rarely()
    code = _run_command()
    sys.stdout.flush()
    if stdout.failure:
        # A list that was cut short must not be taken for the whole.
        reason = stdout.failure.strerror
        click.echo(f"error: cannot write to stdout: {reason}. Make room, or send it elsewhere.", err=True)
        code = status.INCONCLUSIVE
    sys.exit(code)


def _run_command() -> int:
    try:
        code: int = commands(prog_name="orchestrator", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = status.BAD_INPUT
    except InputError as error:
        for problem in error.problems:
            click.echo(f"error: {printable(str(problem))}", err=True)
        code = status.BAD_INPUT
    except CannotRun as error:
        click.echo(f"error: {printable(str(error))}", err=True)
        code = status.INCONCLUSIVE
    except (click.Abort, KeyboardInterrupt):
        code = status.INTERRUPTED
    except Exception as error:
        if is_a_full_disk(error):
            click.echo(f"error: {printable(str(error))}. Make room, and give the command again.", err=True)
        else:
            sys.excepthook(*sys.exc_info())
        # Python would exit 1, which says that a node failed.
        code = status.INCONCLUSIVE
    return code

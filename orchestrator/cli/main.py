"""The commands. Each calls the library, which it imports when it runs so that the light ones start fast."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import orchestrator
from orchestrator.cli import status
from orchestrator.cli.check import check
from orchestrator.cli.process import run_as_main
from orchestrator.report.formats import FORMATS
from orchestrator.util.text import file_name, printable

if TYPE_CHECKING:
    from orchestrator.cli.console import Console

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
LOCAL_NODES = click.option(
    "--local-nodes", type=click.IntRange(1, 64), metavar="N", help="Use an embedded Ray of N nodes."
)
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
way_in_options = with_options(
    click.option("--hosts", metavar="LIST", help="Start Ray on these hosts over SSH, like 'ubuntu@gpu[01-16]'."),
    click.option("--hostfile", type=PATH, metavar="FILE", help="The same, with a host on each line. MPI's will do."),
    click.option("--ssh-config", type=PATH, metavar="FILE", help="Given to ssh -F."),
    click.option("--slurm", is_flag=True, help="Start Ray on the Slurm allocation that this command runs in."),
    click.option("--container-image", metavar="IMAGE", help="With --slurm, given to Pyxis."),
    click.option("--container-mounts", metavar="LIST", help="With --slurm, given to Pyxis."),
    click.option("--python", metavar="PATH", help="The interpreter on the hosts. [default: python3]"),
    click.option("--install", is_flag=True, help="Install what a host lacks, in a folder of our own there."),
    click.option("--detach", is_flag=True, help="Leave the run going in the background."),
)
verdict_options = with_options(
    click.option("--format", "form", type=click.Choice(list(FORMATS)), default="table", show_default=True),
    click.option("--node", metavar="NAME", help="One node: its page for the vendor, or its part of another format."),
    click.option("--exit-zero", is_flag=True, help="Exit 0 whatever the verdict is."),
)


def _console(detach: bool = False) -> "Console":
    from orchestrator.cli.background import BackgroundConsole
    from orchestrator.cli.console import Console

    return BackgroundConsole() if detach else Console()


def _status_of(run: "orchestrator.Run") -> int:
    """A run that was left going has no verdict yet."""
    from orchestrator.driver.folders import detached_run

    return status.PASSED if detached_run(run.folder) else status.OF_VERDICT[run.verdict]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(orchestrator.__version__, prog_name="orchestrator")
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
@LOCAL_NODES
@way_in_options
def run(overrides: tuple[str, ...], **options: Any) -> int:
    """Run a suite and print the report. SUITE is a file, or a bundled suite's name."""
    return _status_of(orchestrator.run(**options, set=overrides, listener=_console(options["detach"])))


@commands.command()
@click.argument("run", type=PATH)
@HEAD
@COPY
@way_in_options
def resume(**options: Any) -> int:
    """Finish a run that was interrupted or lacked nodes, without repeating a finished trial."""
    return _status_of(orchestrator.resume(**options, listener=_console(options["detach"])))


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
@way_in_options
def retest(**options: Any) -> int:
    """After a repair, run just what the sign-off of these runs has open, in one run."""
    result = orchestrator.retest(**options, listener=_console(options["detach"]))
    if isinstance(result, orchestrator.NothingToRetest):
        click.echo(printable(result.reason))
        return status.OF_VERDICT[result.verdict]
    return _status_of(result)


@commands.command()
@click.option("--nodes", metavar="LIST", help="Look only at these nodes.")
@HEAD
@LOCAL_NODES
@way_in_options
def discover(nodes: str | None, **options: Any) -> int:
    """Print a cluster file for the nodes as they are found, with a comment on each that differs."""
    from orchestrator.api import way_in_of
    from orchestrator.driver import discovery
    from orchestrator.report import cluster_file

    click.echo(cluster_file.render(discovery.discover(way_in_of(options), nodes, _console())), nl=False)
    return status.PASSED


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
    from orchestrator.driver import folders, planning, submission

    console = _console()
    plan = planning.make_plan(**options, listener=console)
    return status.OF_VERDICT[submission.submit(plan, address, folders.run_folder(out, plan.suite), console).verdict]


@commands.command()
@click.argument("job", metavar="RUN|JOB")
@click.option("--stop", is_flag=True, help="Interrupt a detached run first.")
@click.option("--address", metavar="URL", help="For a submitted job: Ray's dashboard, like http://head:8265.")
@click.option("--out", type=PATH, metavar="DIR", help="For a submitted job: the run folder. [default: results/JOB]")
def fetch(job: str, stop: bool, address: str | None, out: Path | None) -> int:
    """Wait for a detached run or a submitted job, and bring its run folder back."""
    from orchestrator.driver import detached, submission

    if not address and not Path(job).is_dir():
        raise click.UsageError(f"there is no run folder {printable(job)}. For a submitted job, give --address.")
    if stop if address else out:
        raise click.UsageError("--stop is for a detached run, and --out for a submitted job.")
    if not address:
        return status.OF_VERDICT[detached.fetch(Path(job), _console(), stop=stop).verdict]
    return status.OF_VERDICT[submission.fetch(job, address, out or Path("results", file_name(job)), _console()).verdict]


@commands.command()
@plan_options
def validate(**options: Any) -> int:
    """Check a suite and a cluster file, and print the plan with its expected length."""
    from orchestrator.cli import describe
    from orchestrator.driver import planning

    click.echo(describe.plan(planning.make_plan(**options, listener=_console())))
    return status.PASSED


@commands.command()
@click.argument("run", type=PATH)
@verdict_options
@click.option("--rules", metavar="SUITE", help="Judge the run again by this suite's accept rules.")
def report(run: Path, rules: str | None, form: str, node: str | None, exit_zero: bool) -> int:
    """Print a report from a run's record."""
    from orchestrator.cli import reporting

    code = reporting.report(orchestrator.open_run(run, rules=rules, listener=_console()), form, node)
    return status.PASSED if exit_zero else code


@commands.command()
@RUNS
@SIGNED_FOR
@NOTES
@verdict_options
@click.option("--out", type=PATH, metavar="DIR", help="Also write the document to sign, and the vendor's pages.")
def signoff(form: str, node: str | None, out: Path | None, exit_zero: bool, **options: Any) -> int:
    """Give each node one verdict, from all the checks of several runs."""
    from orchestrator.cli import reporting

    code = reporting.signoff(orchestrator.signoff(**options), form, node, out)
    return status.PASSED if exit_zero else code


@commands.command()
@RUNS
@click.option("--format", "form", type=click.Choice(["table", "json", "html"]), default="table")
def history(runs: tuple[Path, ...], form: str) -> int:
    """Show trends over many runs. Exits 1 if a node drifts, or is a repeat offender."""
    from orchestrator.cli import reporting

    return reporting.history(runs, form)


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
    from orchestrator.driver import importing, reports

    console = _console()
    gc.disable()  # Reading makes millions of objects that stay in use, and no garbage.
    evidence = importing.record_files(**options, listener=console)
    gc.freeze()
    gc.enable()
    return status.OF_VERDICT[reports.publish(evidence, options["out"], console).verdict]


@commands.command()
@click.argument("name", required=False)
def suites(name: str | None) -> int:
    """List the bundled suites with their expected length, or print one."""
    from orchestrator.cli import describe

    click.echo(describe.suite(name) if name else describe.suites())
    return status.PASSED


@commands.command()
@click.argument("name", required=False)
def template(name: str | None) -> int:
    """List the example cluster files, launchers and hooks, or print one."""
    from orchestrator.cli import templates

    click.echo(templates.text_of(name) if name else templates.listing(), nl=False)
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
    from orchestrator.driver.budget import work_out

    click.echo(budgeting.render(work_out(**options), form))
    return status.PASSED


@commands.command()
@click.argument("kind", type=click.Choice(["suite", "cluster", "report"]))
def schema(kind: str) -> int:
    """Print the JSON Schema of suites, cluster files or report.json."""
    from orchestrator.cli import describe

    click.echo(describe.schema(kind))
    return status.PASSED


commands.add_command(check)


def main() -> None:
    run_as_main(_run_command)


def _run_command() -> int:
    try:
        code: int = commands(prog_name="orchestrator", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return status.BAD_INPUT
    except click.Abort:
        return status.INTERRUPTED
    return code

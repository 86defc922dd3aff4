"""The commands that start, follow and finish work on a cluster."""

from pathlib import Path
from typing import Any

import click

import orchestrator
from orchestrator.cli import status
from orchestrator.cli.options import (
    COPY,
    DASHBOARD,
    HEAD,
    LOCAL_NODES,
    NOTES,
    OUT,
    PATH,
    RUNS,
    SIGNED_FOR,
    VERBOSE,
    console_for,
    format_option,
    plan_options,
    way_in_options,
)
from orchestrator.util.text import file_name, printable


def _status_of(run: "orchestrator.Run") -> int:
    """A run that was left going has no verdict yet."""
    from orchestrator.driver.folders import detached_run

    return status.PASSED if detached_run(run.folder) else status.OF_VERDICT[run.verdict]


@click.command()
@plan_options
@OUT
@HEAD
@LOCAL_NODES
@way_in_options
@VERBOSE
def run(overrides: tuple[str, ...], verbose: bool, **options: Any) -> int:
    """Run a suite and print the report. SUITE is a file, or a bundled suite's name."""
    return _status_of(orchestrator.run(**options, set=overrides, listener=console_for(verbose, options["detach"])))


@click.command()
@click.argument("run", type=PATH)
@HEAD
@COPY
@way_in_options
@VERBOSE
def resume(verbose: bool, **options: Any) -> int:
    """Finish a run that was interrupted or lacked nodes, without repeating a finished trial."""
    return _status_of(orchestrator.resume(**options, listener=console_for(verbose, options["detach"])))


@click.command()
@RUNS
@click.option("--nodes", metavar="LIST", help="The nodes to test again. [default: those with an open check]")
@click.option("--only", multiple=True, metavar="JOB", help="Run only this job; may be repeated.")
@SIGNED_FOR
@NOTES
@click.option("--partners", metavar="LIST", help="Good nodes to pair them with. [default: free ones]")
@click.option("--address", metavar="ADDR", help="A Ray head's host:port, or its dashboard's URL. [default: the run's]")
@OUT
@COPY
@way_in_options
@VERBOSE
def retest(verbose: bool, **options: Any) -> int:
    """After a repair, run again the checks that these runs left failed or open."""
    result = orchestrator.retest(**options, listener=console_for(verbose, options["detach"]))
    if isinstance(result, orchestrator.NothingToRetest):
        click.echo(printable(result.reason))
        return status.OF_VERDICT[result.verdict]
    return _status_of(result)


@click.command()
@click.option("--nodes", metavar="LIST", help="Look only at these nodes.")
@HEAD
@LOCAL_NODES
@way_in_options
def discover(nodes: str | None, **options: Any) -> int:
    """Print a cluster file for the nodes as found, and note those that differ."""
    from orchestrator.api import way_in_of
    from orchestrator.driver import discovery
    from orchestrator.report import cluster_file

    click.echo(cluster_file.render(discovery.discover(way_in_of(options), nodes, console_for())), nl=False)
    return status.PASSED


@click.command("status")
@click.argument("run", type=PATH)
@click.option("--watch", is_flag=True, help="Keep showing it until the run ends.")
@format_option("table", "json")
def status_(run: Path, watch: bool, form: str) -> int:
    """Show where a run stands, also while it runs."""
    from orchestrator.cli import reporting

    return reporting.watch(run, form, until_the_end=watch)


@click.command()
@plan_options
@OUT
@DASHBOARD
@VERBOSE
def submit(out: Path | None, address: str, verbose: bool, **options: Any) -> int:
    """Run a suite as a Ray job, and bring the run folder back."""
    from orchestrator.driver import folders, planning, submission

    console = console_for(verbose)
    plan = planning.make_plan(**options, listener=console)
    return status.OF_VERDICT[submission.submit(plan, address, folders.run_folder(out, plan.suite), console).verdict]


@click.command()
@click.argument("job", metavar="RUN|JOB")
@click.option("--stop", is_flag=True, help="Interrupt a detached run first.")
@click.option("--address", metavar="URL", help="For a submitted job: Ray's dashboard, like http://head:8265.")
@click.option("--out", type=PATH, metavar="DIR", help="For a submitted job: the run folder. [default: results/JOB]")
@VERBOSE
def fetch(job: str, stop: bool, address: str | None, out: Path | None, verbose: bool) -> int:
    """Wait for a detached run or a submitted job, and bring its run folder back."""
    from orchestrator.driver import detached, submission

    if not address and not Path(job).is_dir():
        raise click.UsageError(f"there is no run folder {printable(job)}. For a submitted job, give --address.")
    if stop if address else out:
        raise click.UsageError("--stop is for a detached run, and --out for a submitted job.")
    console = console_for(verbose)
    if not address:
        return status.OF_VERDICT[detached.fetch(Path(job), console, stop=stop).verdict]
    return status.OF_VERDICT[submission.fetch(job, address, out or Path("results", file_name(job)), console).verdict]


COMMANDS = run, resume, retest, discover, status_, submit, fetch

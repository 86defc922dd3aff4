"""The commands that judge and print results which are already there."""

import gc
from pathlib import Path
from typing import Any

import click

import orchestrator
from orchestrator.cli import status
from orchestrator.cli.options import (
    CLUSTER,
    NOTES,
    PATH,
    RUNS,
    SIGNED_FOR,
    VERBOSE,
    Percentage,
    console_for,
    format_option,
    verdict_options,
)


@click.command()
@click.argument("run", type=PATH)
@verdict_options
@click.option("--rules", metavar="SUITE", help="Judge the run again by this suite's accept rules.")
def report(run: Path, rules: str | None, form: str, node: str | None, exit_zero: bool, verbose: bool) -> int:
    """Print a report from a run's record."""
    from orchestrator.cli import reporting

    code = reporting.report(orchestrator.open_run(run, rules=rules, listener=console_for()), form, node, verbose)
    return status.PASSED if exit_zero else code


@click.command()
@RUNS
@SIGNED_FOR
@NOTES
@verdict_options
@click.option("--out", type=PATH, metavar="DIR", help="Also write the document to sign, and the vendor's pages.")
def signoff(form: str, node: str | None, out: Path | None, exit_zero: bool, verbose: bool, **options: Any) -> int:
    """Give each node one verdict, from all the checks of several runs."""
    from orchestrator.cli import reporting

    code = reporting.signoff(orchestrator.signoff(**options), form, node, out, verbose)
    return status.PASSED if exit_zero else code


@click.command()
@RUNS
@format_option("table", "json", "html")
def history(runs: tuple[Path, ...], form: str) -> int:
    """Show trends over many runs. Exits 1 if a node drifts, or is a repeat offender."""
    from orchestrator.cli import reporting

    return reporting.history(runs, form)


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option(
    "--tolerance", type=Percentage(), default="10%", show_default=True, help="Hide changes smaller than this."
)
@format_option("table", "json")
def compare(old: Path, new: Path, tolerance: float, form: str) -> int:
    """Show what got worse or better, node by node. Exits 1 on a regression."""
    from orchestrator.cli import reporting

    return reporting.compare(old, new, tolerance, form)


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="FILE...")
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The run folder to make.")
@click.option(
    "--peers",
    type=Percentage(),
    default="10%",
    show_default=True,
    help="How much worse than the median a result may be.",
)
@CLUSTER
@click.option("--collective", metavar="OP", help="The collective, if an nccl-tests log does not name it.")
@click.option("--hosts", metavar="LIST", help="The hosts, for files that do not name them.")
@click.option("--baseline", type=PATH, metavar="RUN", help="Take peer limits from this earlier run.")
@VERBOSE
def import_(verbose: bool, **options: Any) -> int:
    """Judge measurements made by nccl-tests, SuperBench or dcgmi diag, or given as CSV."""
    from orchestrator.driver import importing, reports

    console = console_for(verbose)
    gc.disable()  # Reading makes millions of objects that stay in use, and no garbage.
    evidence = importing.record_files(**options, listener=console)
    gc.freeze()
    gc.enable()
    return status.OF_VERDICT[reports.publish(evidence, options["out"], console).verdict]


COMMANDS = report, signoff, history, compare, import_

"""The commands that help to plan a run, and need no cluster."""

from typing import Any

import click

from orchestrator.cli import status
from orchestrator.cli.options import Percentage, console_for, format_option, plan_options


@click.command()
@plan_options
def validate(**options: Any) -> int:
    """Check a suite and a cluster file, and print the plan with its expected length."""
    from orchestrator.cli import describe
    from orchestrator.driver import planning

    click.echo(describe.plan(planning.make_plan(**options, listener=console_for())))
    return status.PASSED


@click.command()
@click.argument("name", required=False)
def suites(name: str | None) -> int:
    """List the bundled suites with their expected length, or print one."""
    from orchestrator.cli import describe

    click.echo(describe.suite(name) if name else describe.suites())
    return status.PASSED


@click.command()
@click.argument("name", required=False)
def template(name: str | None) -> int:
    """List the example cluster files, launchers and hooks, or print one."""
    from orchestrator.cli import templates

    click.echo(templates.text_of(name) if name else templates.listing(), nl=False)
    return status.PASSED


@click.command()
@click.argument("name", required=False)
def workloads(name: str | None) -> int:
    """List the workloads, or one's parameters and metrics."""
    from orchestrator.cli import describe

    click.echo(describe.workload(name) if name else describe.workloads())
    return status.PASSED


@click.command()
@click.argument("model")
@click.option("--seq-len", type=click.IntRange(1), default=1024, show_default=True, help="Tokens in a sequence.")
@click.option("--batch-size", type=click.IntRange(1), default=1, show_default=True, help="Sequences on each GPU.")
@click.option("--gpu", metavar="NAME", default="h100-sxm", show_default=True, help="The GPU's catalogue key or name.")
@click.option("--gpus", type=click.IntRange(1), default=8, show_default=True, help="The number of GPUs.")
@click.option("--tokens", type=click.FloatRange(1, 1e30), metavar="N", help="Tokens to train on, like 1e9.")
@click.option("--mfu", type=Percentage(), default="40%", show_default=True, help="The assumed share of the bf16 peak.")
@format_option("table", "json")
def budget(form: str, **options: Any) -> int:
    """Work out a model's size, FLOPs, memory and training time."""
    from orchestrator.cli import budgeting
    from orchestrator.driver.budget import work_out

    click.echo(budgeting.render(work_out(**options), form))
    return status.PASSED


@click.command()
@click.argument("kind", type=click.Choice(["suite", "cluster", "report"]))
def schema(kind: str) -> int:
    """Print the JSON Schema of suites, cluster files or report.json."""
    from orchestrator.cli import describe

    click.echo(describe.schema(kind))
    return status.PASSED


COMMANDS = validate, suites, template, workloads, budget, schema

"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.report.formats import FORMATS

if TYPE_CHECKING:
    from orchestrator.cli.console import Console

PATH = click.Path(path_type=Path)
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False)
VERBOSE = click.option("--verbose", "-v", is_flag=True, help="Print every finding, node and job, not one screen.")
CLUSTER = click.option(
    "--cluster", type=PATH, metavar="FILE", help="The cluster file: the expected nodes and hardware."
)
OUT = click.option("--out", type=PATH, metavar="DIR", help="The run folder. [default: results/<UTC time>-<suite>]")
COPY = click.option(
    "--working-dir", type=FOLDER, metavar="DIR", help="A copy of the run's working folder, if that has moved."
)
RUNS = click.argument("runs", nargs=-1, required=True, type=PATH, metavar="RUN...")
SIGNED_FOR = click.option(
    "--cluster", type=PATH, metavar="FILE", help="The cluster file: the nodes to sign for, and their hardware."
)
NOTES = click.option("--notes", type=PATH, metavar="FILE", help="A YAML file of the parties, repairs and waivers.")
DASHBOARD = click.option("--address", required=True, metavar="URL", help="Ray's dashboard, like http://head:8265.")
LOCAL_NODES = click.option(
    "--local-nodes", type=click.IntRange(1, 64), metavar="N", help="Start N Ray nodes on this machine."
)
HEAD = click.option(
    "--address",
    metavar="ADDR",
    help="A Ray head's host:port. [default: RAY_ADDRESS, a running Ray, or a new local one]",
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


def format_option(*forms: str) -> Callable[[Any], Any]:
    choices = click.Choice(forms)
    return click.option("--format", "form", type=choices, default="table", show_default=True, help="The output format.")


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
    click.option("--baseline", type=PATH, metavar="RUN", help="Take peer limits from this earlier run."),
    click.option(
        "--working-dir", type=FOLDER, metavar="DIR", help="Copy this folder to every node, and run commands in it."
    ),
)
way_in_options = with_options(
    click.option("--hosts", metavar="LIST", help="Start Ray on these hosts over SSH, like 'ubuntu@gpu[01-16]'."),
    click.option("--hostfile", type=PATH, metavar="FILE", help="Like --hosts, from a file with a host on each line."),
    click.option("--ssh-config", type=PATH, metavar="FILE", help="The configuration file for ssh."),
    click.option("--slurm", is_flag=True, help="Start Ray on the Slurm allocation that this command runs in."),
    click.option("--container-image", metavar="IMAGE", help="With --slurm: the image for Pyxis."),
    click.option("--container-mounts", metavar="LIST", help="With --slurm: the mounts for Pyxis."),
    click.option("--python", metavar="PATH", help="The interpreter on the hosts. [default: python3]"),
    click.option("--install", is_flag=True, help="Install what a host lacks, in ~/.cache/orchestrator."),
    click.option("--detach", is_flag=True, help="Leave the run going in the background."),
)
verdict_options = with_options(
    format_option(*FORMATS),
    VERBOSE,
    click.option("--node", metavar="NAME", help="Print this node's page, or its part of another format."),
    click.option("--exit-zero", is_flag=True, help="Exit 0 whatever the verdict is."),
)


def console_for(verbose: bool = False, detach: bool = False) -> "Console":
    from orchestrator.cli.background import BackgroundConsole
    from orchestrator.cli.console import Console

    return BackgroundConsole(verbose) if detach else Console(verbose)

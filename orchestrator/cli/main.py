"""The program's entry. Each command imports the library only when it runs, so that the light ones start fast."""

import click

import orchestrator
from orchestrator.cli import plan_commands, result_commands, run_commands, status
from orchestrator.cli.check import check
from orchestrator.cli.process import run_as_main


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(orchestrator.__version__, prog_name="orchestrator")
def commands() -> None:
    """Acceptance tests for GPU clusters: find the bad nodes, links and racks, with evidence.

    \b
    Exit status: 0 all passed; 1 a node, link or rack failed; 2 bad input;
    3 nothing failed, but something is inconclusive or could not run; 130 interrupted.
    """


for command in (*run_commands.COMMANDS, *result_commands.COMMANDS, *plan_commands.COMMANDS, check):
    commands.add_command(command)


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

"""The `check` command. With `--for`, no way of ending it may give a status that the caller would misread."""

import contextlib
import gc
import itertools
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from orchestrator.check.callers import CALLERS, Reply, error_for, reply_to
from orchestrator.cli import status, streams
from orchestrator.cli.options import format_option
from orchestrator.util.errors import InputError
from orchestrator.util.secrets import Secrets
from orchestrator.util.text import printable


class _Check(click.Command):
    """A usage error is told in the caller's way too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        caller = _caller_in(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not caller:
                raise
            ctx.exit(_say(error_for(caller, error.format_message())))


def _caller_in(args: list[str]) -> str | None:
    words = [word for arg in args for word in arg.split("=", 1)]
    named = [value for option, value in itertools.pairwise(words) if option == "--for" and value in CALLERS]
    return named[-1] if named else None


@click.command(cls=_Check)
@click.option(
    "--cluster", type=click.Path(path_type=Path), metavar="FILE", help="The cluster file: the expected hardware."
)
@click.option(
    "--root",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    default="/",
    metavar="DIR",
    help="Where the host's sys, proc and dev/kmsg are, as in a container.",
)
@click.option("--active", is_flag=True, help="Also run a matmul, a copy and an all-reduce on idle GPUs, within 30 s.")
@click.option("--for", "caller", type=click.Choice(CALLERS), help="Use the exit statuses that this caller expects.")
@format_option("table", "json", "prometheus")
@click.option(
    "--state",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where the last reading is kept. [default: in ~/.local/state/orchestrator]",
)
@click.option("--forget", is_flag=True, help="After a repair: forget the last reading and earlier failures.")
def check(caller: str | None, form: str, **options: Any) -> int:
    """Judge this machine's health, without Ray. It disturbs no running job."""
    if not caller:
        return _check(None, form, **options)
    try:
        return _check(caller, form, **options)
    except InputError as error:
        reply = error_for(caller, " ".join(map(str, error.problems)))
    except Exception as error:
        secrets = Secrets(os.environ)
        sys.stderr.write(secrets.hide(traceback.format_exc()))
        reply = error_for(caller, secrets.hide(f"the check crashed: {error!r}"))
    # A line of words would spoil a file of JSON or of metrics.
    return _say(reply, descriptor=1 if form == "table" else 2)


def _check(caller: str | None, form: str, cluster: Path | None, root: Path, state: Path | None, **flags: bool) -> int:
    gc.disable()  # The imports make many objects and no garbage.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Looking for them opens every installed package.
    from orchestrator.check import reading

    with contextlib.closing(reading.Readers(root, reading.PATIENCE)) as readers:
        from orchestrator.check import checking, formats  # While the readers work.

        result = checking.check(readers, cluster, state, **flags)
    gc.freeze()  # Or Python would collect them all on its way out.
    if result.findings and form == "table":  # The one line has no room for them then.
        for trouble in result.memory_troubles:
            _say(Reply(0, f"warning: {printable(trouble)}"), descriptor=2)
    if not caller:
        streams.print_out(formats.FORMATS[form](result))
        return status.OF_VERDICT[result.verdict]
    reply = reply_to(caller, result)
    return _say(reply if form == "table" else reply._replace(line=formats.FORMATS[form](result).rstrip()))


def _say(reply: Reply, descriptor: int = 1) -> int:
    """Goes past `sys.stdout`, where a full disk would change the status."""
    with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(f"{reply.line}\n".encode(errors="backslashreplace"))
    return reply.status

"""Whether the user's own code has changed between two runs."""

from collections.abc import Sequence

from orchestrator.model.plan import Plan
from orchestrator.util.errors import bad_input

_FILES_NAMED = 5


def changed_files(earlier: Plan, later: Plan) -> list[str]:
    """The files of the earlier working folder that have changed or gone. New ones make no difference."""
    return [
        name
        for name, digest in earlier.working_files.items()
        # The later run's own suite and cluster file have no digest, but are not gone.
        if later.working_files.get(name) != digest and name not in later.provenance.plan_files
    ]


def have_changed(files: Sequence[str]) -> str:
    more = f" and {len(files) - _FILES_NAMED:,} more" if len(files) > _FILES_NAMED else ""
    return f"{', '.join(files[:_FILES_NAMED])}{more} {'has' if len(files) == 1 else 'have'} changed or gone"


def check_same_work(recorded: Plan, now: Plan) -> None:
    """Refuses a `resume` that would put readings of two different programs into one run."""
    if (files := changed_files(recorded, now)) and any(job.runs_own_code for job in now.jobs):
        remedy = "Restore the folder as it was, or name a copy of that with --working-dir. Otherwise start a new run."
        raise bad_input(f"{have_changed(files)} since the run began", remedy, now.working_dir)

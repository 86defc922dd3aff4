"""Turns a suite's entries into jobs. The points of a study are checked together, since some may not exist."""

import itertools
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from orchestrator.config.document import Document
from orchestrator.config.entries import Entry
from orchestrator.config.matrix import Choice
from orchestrator.config.suite import read_job
from orchestrator.model.job import Job
from orchestrator.util.errors import SetupError, message_and_remedy
from orchestrator.workloads import registry


def read_jobs(entries: Sequence[Entry], document: Document) -> dict[Entry, Job]:
    """Returns the valid jobs. Problems are added to the document."""
    jobs = {}
    for _, of_one_place in itertools.groupby(entries, lambda entry: entry.key_path):
        conflicts = {entry: _conflict_in(entry) if entry.study else None for entry in of_one_place}
        # If no point can exist, the study has a mistake like any other job.
        example = next((entry for entry, conflict in conflicts.items() if not conflict), None)
        for entry, conflict in conflicts.items():
            if example and conflict:
                job = _ruled_out(entry, example, conflict, document)
            else:
                job = read_job(entry.data, document, entry.key_path)
            if job:
                jobs[entry] = _as_a_point(job, entry) if entry.study else job
    return jobs


def _conflict_in(entry: Entry) -> str | None:
    """Why the parameters do not go together, if each of them is valid by itself."""
    try:
        registry.find(str(entry.data.get("workload"))).Params.model_validate(entry.data.get("params") or {})
    except SetupError:
        return None
    except ValidationError as invalid:
        error = invalid.errors()[0]
        if not error["loc"] and error["type"] == "value_error":
            message, remedy = message_and_remedy(str(error["ctx"]["error"]))
            return message or remedy
    return None


def _ruled_out(entry: Entry, example: Entry, conflict: str, document: Document) -> Job | None:
    """A point that never runs. Its metrics and defaults are those of one that does."""
    work = {key: example.data.get(key) for key in ("workload", "params")}
    job = read_job(entry.data | work, document, entry.key_path)
    params = to_jsonable_python(entry.data.get("params") or {})
    return job and job.model_copy(update={"params": params, "conflict": conflict})


def _as_a_point(job: Job, entry: Entry) -> Job:
    point = {choice.key: _value_of(choice, job) for choice in entry.choices}
    return job.model_copy(update={"name": entry.name, "study": entry.study, "point": point})


def _value_of(choice: Choice, job: Job) -> Any:
    """The value as it was written, except where only the field's type tells `no` or `1.10` from text."""
    section, _, key = choice.key.partition(".")
    read = {"params": job.params, "env": job.env}.get(section, {}).get(key)
    is_read_by_type = isinstance(read, bool) or isinstance(choice.value, float)
    if is_read_by_type and read is not None and choice.value is not None:
        return read
    return float(choice.value) if isinstance(choice.value, float) else to_jsonable_python(choice.value)

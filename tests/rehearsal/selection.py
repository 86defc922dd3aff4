"""Picks the jobs of the bundled GPU suites, so that each distinct one is rehearsed once."""

import json

from orchestrator.model.scope import LAYOUTS

_NOT_THE_WORK = ("name", "timeout", "retest_duration")


def distinct_jobs(suites):
    """From scaled-down suites. A job is named after the first suite that has it."""
    found = {}
    for suite in suites:
        for job in suite["jobs"]:
            work = json.dumps({key: value for key, value in job.items() if key not in _NOT_THE_WORK}, sort_keys=True)
            found.setdefault(work, job | {"name": f"{suite['name']}-{job['name']}"})
    return list(found.values())


def as_suites(jobs):
    """One suite of the jobs that take one node, and one of the rest. Jobs with the same env come together in each."""
    envs = [job.get("env") for job in jobs]
    in_order = sorted(jobs, key=lambda job: envs.index(job.get("env")))  # Each change of env restarts the ranks.
    return [
        {"name": "one node", "device": "cuda", "jobs": [job for job in in_order if takes_one_node(job)]},
        {"name": "all nodes", "device": "cuda", "jobs": [job for job in in_order if not takes_one_node(job)]},
    ]


def takes_one_node(job):
    """False also for a job that compares nodes with their peers, which scaling down leaves for counts."""
    return LAYOUTS[job["scope"]].span == "one" and not any("peers" in rule for rule in job["accept"].values())

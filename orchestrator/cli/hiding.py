"""A plan as the record keeps it, without its secrets, and as it runs."""

import os
import re

from orchestrator.core import secrets
from orchestrator.core.errors import bad_input
from orchestrator.core.plan import Job, Plan


def without_secrets(plan: Plan) -> Plan:
    known = secrets.Secrets(os.environ, plan.cluster.env, *(job.env for job in (*plan.jobs, *plan.skipped)))

    def hidden(job: Job) -> Job:
        return job.model_copy(update={"env": known.hide_env(job.env), "params": known.hide_within(job.params)})

    def hidden_override(override: str) -> str:
        """Its text may spell a secret otherwise than its value does, or one that a later override replaced."""
        path, _, value = map(str.strip, override.partition("="))
        names = [path.rpartition(".")[2], *(re.findall(r"(\w+)\W*:", value) if path.endswith(".env") else ())]
        secret = next((name for name in names if ".env" in path and secrets.is_secret(name, value)), None)
        return f"{path}=<secret:{secret}>" if secret and value != "null" else known.hide(override)

    sent = plan.submission
    return plan.model_copy(
        update={
            "jobs": list(map(hidden, plan.jobs)),
            "skipped": list(map(hidden, plan.skipped)),
            "overrides": list(map(hidden_override, plan.overrides)),
            "cluster": plan.cluster.model_copy(update={"env": known.hide_env(plan.cluster.env)}),
            "submission": sent and sent.model_copy(update={"dashboard": re.sub("//[^/]*@", "//", sent.dashboard)}),
        }
    )


def with_secrets(plan: Plan) -> Plan:
    """Only what runs needs them."""
    try:
        restored = secrets.restore(plan.model_dump(mode="json", include={"suite", "jobs", "cluster"}), os.environ)
    except KeyError as error:
        message = f"the suite used {error.args[0]}, which the record does not keep"
        raise bad_input(message, "Set it in the environment.") from None
    running = Plan.model_validate(restored)
    return plan.model_copy(update={"jobs": running.jobs, "cluster": running.cluster})

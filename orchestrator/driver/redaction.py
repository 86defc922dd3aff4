"""Takes the secrets out of a plan for the record, and puts them back for a run."""

import contextlib
import json
import os
import re
from typing import Any

from orchestrator.config.document import OptionValue
from orchestrator.config.overrides import path_and_value
from orchestrator.model.job import Job, Rule
from orchestrator.model.plan import Plan
from orchestrator.util import secrets
from orchestrator.util.errors import InputError, bad_input


def without_secrets(plan: Plan) -> Plan:
    # In order of name, so that a secret gets the same name whichever jobs are skipped.
    jobs = sorted((*plan.jobs, *plan.skipped), key=lambda job: job.name)
    envs = (job.env for job in jobs)
    environments = secrets.with_logins([job.params for job in jobs], os.environ, plan.cluster.env, *envs)
    for_good = secrets.Secrets(*environments)
    known = secrets.Restorable(
        *environments,
        named={name: os.environ[name] for name in plan.secrets if name in os.environ},
        literal=_placeholders(plan),
    )

    def hidden(job: Job) -> Job:
        # A retest's plan comes from a record, and only what runs was restored.
        was_hidden = bool(plan.retest or plan.secrets) and job in plan.skipped
        env = {name: value for name, value in job.env.items() if not (was_hidden and secrets.names_in(value))}
        params = {name: known.hide_within(value) for name, value in job.params.items()}
        changes = {
            "env": job.env | known.hide_env(env),
            "params": params,
            "accept": {metric: _hidden_rule(rule, for_good) for metric, rule in job.accept.items()},
            "efficiency": job.efficiency and _hidden_rule(job.efficiency, for_good),
            "point": {key: _hidden_value(key, value, for_good) for key, value in job.point.items()},
            "conflict": job.conflict and for_good.hide(job.conflict),
        }
        return job.model_copy(update=changes)

    cluster = plan.cluster.model_copy(update={"env": known.hide_env(plan.cluster.env)})
    kept = {job.name: hidden(job) for job in jobs}
    sent = plan.submission
    return plan.model_copy(
        update={
            "jobs": [kept[job.name] for job in plan.jobs],
            "skipped": [kept[job.name] for job in plan.skipped],
            "overrides": [_hidden_override(override, for_good) for override in plan.overrides],
            "cluster": cluster,
            "submission": sent and sent.model_copy(update={"dashboard": re.sub("//.*@", "//", sent.dashboard)}),
            "secrets": sorted(known.names),
        }
    )


def _hidden_rule(rule: Rule, known: secrets.Secrets) -> Rule:
    return rule.model_copy(update={"source": rule.source and known.hide(rule.source)})


def _hidden_value(key: str, value: Any, known: secrets.Secrets) -> Any:
    """Hides a value of a matrix. A variable whose name marks it as a secret is hidden however short it is."""
    section, _, name = key.partition(".")
    if section == "env" and isinstance(value, dict):
        return {name: _hidden_value(f"env.{name}", own, known) for name, own in value.items()}
    if section == "env" and value is not None and secrets.is_secret(name, str(value)):
        return f"<secret:{name}>"
    return known.hide_within(value)


def _hidden_override(override: str, known: secrets.Secrets) -> str:
    """Hides a --set. Its text may spell a secret in another way than its value, or hold one that was overridden."""
    path, written = (str(part).strip() for part in path_and_value(override))
    names = [path.rpartition(".")[2], *(re.findall(r"(\w+)\W*:", written) if path.endswith(".env") else ())]
    secret = next((name for name in names if ".env" in path and secrets.is_secret(name, written)), None)
    if secret and written != "null":
        return f"{path}=<secret:{secret}>"
    # One that was hidden before may be YAML no more.
    with contextlib.suppress(InputError):
        value = OptionValue(path, written).value
        if (hidden := known.hide_within(value)) != value:
            return f"{path}={hidden if isinstance(hidden, str) else json.dumps(hidden)}"
    return known.hide(override)


def _placeholders(plan: Plan) -> set[str]:
    return secrets.names_in([plan.cluster.env, *((job.env, job.params) for job in plan.jobs)])


def with_secrets(plan: Plan) -> Plan:
    """Restores the secrets of the cluster file and of the jobs that will run, from the environment."""
    ours = plan.secrets
    hidden = [{"env": plan.cluster.env}, *({"env": job.env, "params": job.params} for job in plan.jobs)]
    try:
        of_cluster, *of_jobs = secrets.restore(hidden, os.environ, ours)
    except secrets.Missing as error:
        raise bad_input(*error.args) from None
    jobs = [job.model_copy(update=own) for job, own in zip(plan.jobs, of_jobs, strict=True)]
    return plan.model_copy(
        update={"jobs": jobs, "cluster": plan.cluster.model_copy(update=of_cluster), "secrets": ours}
    )

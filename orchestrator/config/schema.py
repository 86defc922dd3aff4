"""JSON Schemas for editors, made from the models that validate the files."""

from typing import Any

from pydantic.json_schema import models_json_schema

from orchestrator.config.suite import JobEntry, SuiteFile
from orchestrator.model.cluster import Cluster
from orchestrator.workloads import registry

DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_ANCHOR_KEYS: dict[str, Any] = {"patternProperties": {"^x-": {}}}


def cluster_schema() -> dict[str, Any]:
    return DIALECT | Cluster.model_json_schema() | _ANCHOR_KEYS


def suite_schema() -> dict[str, Any]:
    workloads = {name: registry.find(name) for name in registry.BUILT_IN}
    models: list[Any] = [JobEntry, *(workload.Params for workload in workloads.values())]
    refs, shared = models_json_schema([(model, "validation") for model in models])
    job = shared["$defs"]["JobEntry"]
    job["properties"]["workload"]["anyOf"] = [{"enum": list(workloads)}, {"pattern": ":"}]
    job["allOf"] = [
        {
            "if": {"properties": {"workload": {"const": name}}, "required": ["workload"]},
            "then": {
                "properties": {
                    "params": refs[workload.Params, "validation"],
                    "accept": {"properties": {metric: {"$ref": "#/$defs/Rule"} for metric in workload.metrics}},
                }
            },
        }
        for name, workload in workloads.items()
    ]
    suite = SuiteFile.model_json_schema()
    suite["properties"]["jobs"]["items"] = refs[JobEntry, "validation"]
    # With `extends`, a file may leave out whatever the other suite gives.
    job["required"] = ["name"]
    suite["if"] = {"required": ["extends"]}
    suite["else"] = {"required": suite.pop("required"), "properties": {"jobs": {"items": {"required": ["workload"]}}}}
    return DIALECT | suite | _ANCHOR_KEYS | shared

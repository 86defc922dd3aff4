"""The generated pages of the reference are current, complete and explained."""

import re

import pytest

from docs import generate
from orchestrator import track, workloads
from orchestrator.cli.main import commands
from orchestrator.compute.architecture import MODELS
from orchestrator.config.load import load_plan
from orchestrator.config.suite import JobEntry
from orchestrator.hardware.health import SOURCES
from orchestrator.history.work import is_same_work, work_key
from orchestrator.model.cluster import Cluster
from orchestrator.model.scope import LAYOUTS
from orchestrator.workloads import Rank, registry

PAGES = generate.pages()
WORKLOADS = [registry.find(name) for name in registry.BUILT_IN]
# These names, with their defaults and choices, need no description.
PLAIN_KEYS = {
    *("name", "jobs", "parties", "buyer", "vendor", "contract", "repairs", "waivers", "node", "note", "reason"),
    *("tf32", "bf16", "fp16", "fp8", "memory_gb_per_sec", "pcie_generation"),
}
PLAIN_PARAMETERS = {
    *("op", "dtype", "strategy", "width", "heads", "vocab_size", "experts", "attention", "compile"),
    *("learning_rate", "fused_optimizer", "activation_checkpointing", "loader_workers"),
}


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (generate.FOLDER / name).read_text(encoding="utf-8") == PAGES[name], f"{name} is stale. Run `make docs`."


def undescribed(models):
    return {name for model in models for name, field in model.model_fields.items() if not field.description}


def test_every_key_and_parameter_is_described_unless_its_name_explains_it():
    assert undescribed(generate.FILES.values()) == PLAIN_KEYS
    assert undescribed(workload.Params for workload in WORKLOADS) == PLAIN_PARAMETERS


def test_every_option_metric_and_scope_is_described():
    options = [option for command in commands.commands.values() for option in generate.options_of(command)]
    assert [option.opts for option in options if not option.help] == []
    assert [name for one in WORKLOADS for name, metric in one.metrics.items() if not metric.description] == []
    assert [scope for scope, layout in LAYOUTS.items() if not layout.description] == []


def section(page, heading):
    return re.search(rf"^#+ `?{heading}[ `\n].*?(?=^#|\Z)", PAGES[page], re.M | re.S)[0]


def first_column(text):
    return re.findall(r"^\|`([\w-]+)", text, re.M)


@pytest.mark.parametrize("name", commands.commands)
def test_a_command_has_each_of_its_options_once_in_its_own_section_or_a_shared_one(name):
    shared = [part for part in PAGES["commands.md"].split("\n### ")[1:] if f"`{name}`" in part.splitlines()[0]]
    shown = first_column("\n".join([section("commands.md", name), *shared]))
    assert sorted(shown) == sorted(max(one.opts, key=len) for one in generate.options_of(commands.commands[name]))


@pytest.mark.parametrize("name", registry.BUILT_IN)
def test_a_workload_has_its_metrics_and_all_its_parameters_in_its_own_section_or_a_linked_one(name):
    own, workload = section("workloads.md", name), registry.find(name)
    linked = [section("workloads.md", group.capitalize()) for group in re.findall(r"\]\(#(\w+)\)", own)]
    assert set(first_column("\n".join([own, *linked]))) == {*workload.Params.model_fields, *workload.metrics}


def test_the_reference_names_every_key_scope_and_model():
    keys = (*Cluster.model_fields, *JobEntry.model_fields, *LAYOUTS, *SOURCES)
    assert [key for key in keys if f"`{key}`" not in PAGES["files.md"]] == []
    assert [name for name, size in MODELS.items() if f"|{size.parameters:,}|" not in PAGES["workloads.md"]] == []


@pytest.mark.parametrize(
    "row", ["|`size`|`256MiB`|", "|`size`|`1024`|", "|`sizes`|`[1KiB, 16MiB]`|", "|`duration`|`60s`|", "|`seed`|`0`|"]
)
def test_a_default_is_shown_as_a_suite_would_write_it(row):
    assert row in PAGES["workloads.md"]


def test_the_manual_names_the_public_interface_for_own_code():
    page = (generate.FOLDER.parent / "how-to" / "own-code.md").read_text(encoding="utf-8")
    members = [name for name in (*vars(Rank), *Rank.__annotations__) if not name.startswith("_")]
    names = (*workloads.__all__, *track.__all__, *members)
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


def test_a_reworded_description_does_not_make_a_job_other_work():
    plan = load_plan("smoke")
    job = plan.jobs[0]
    reworded = {name: metric.model_copy(update={"description": "Other words."}) for name, metric in job.metrics.items()}
    earlier = job.model_copy(update={"metrics": reworded})
    assert earlier != job
    assert work_key(earlier) == work_key(job)
    assert is_same_work(earlier, plan, job, plan)

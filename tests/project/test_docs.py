"""The manual is true of the product. The pages whose commands start Ray are tried in tests/integration."""

import re

import pytest

from orchestrator.compute.architecture import MODELS
from orchestrator.config.suite import JobEntry
from orchestrator.core.plan import Cluster
from tests.support.commands import ROOT, cli
from tests.support.manual import PAGES, blocks, starts_ray, try_out


@pytest.mark.parametrize("page", [page for page in PAGES if not starts_ray(page)], ids=lambda page: page.name)
def test_a_pages_files_and_commands_work(page, tmp_path):
    try_out(page, tmp_path)


def test_the_readme_shows_the_example_runs_real_output():
    printed = cli("report", "results/example").out
    assert printed == (ROOT / "results" / "example" / "report.txt").read_text()
    assert printed.startswith(blocks(PAGES[0], "text")[0])


def test_the_manual_names_every_key_model_and_kind_of_finding():
    suites, workloads, trouble = (
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("suites", "workloads", "troubleshooting")
    )
    assert [key for key in (*Cluster.model_fields, *JobEntry.model_fields) if f"`{key}`" not in suites] == []
    assert [name for name, size in MODELS.items() if f"{size.parameters:,}" not in workloads] == []
    source = "".join(path.read_text() for path in (ROOT / "orchestrator" / "policy").rglob("*.py"))
    kinds = {*re.findall(r'kind="(\w+)"', source), *re.findall(r'_finding\(\s*\S+,\s*"(\w+)"', source)}
    assert [kind for kind in kinds if f"`{kind}`" not in trouble] == []

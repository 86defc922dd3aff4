"""The manual is true of the product. The commands that start Ray are tried in tests/integration."""

import ast
import re
import subprocess
from typing import get_args

import pytest

from orchestrator.cli.main import commands
from orchestrator.verdict.causes import Kind
from tests.machines.table import MACHINES
from tests.support.commands import ROOT, cli
from tests.support.manual import (
    DOCS,
    NOT_RUN,
    PAGES,
    README,
    TYPED_PAGES,
    blocks,
    console_commands,
    prose,
    sh_lines,
    starts_ray,
    try_out,
    without_comment,
)


@pytest.mark.parametrize("page", [page for page in PAGES if not starts_ray(page)], ids=lambda page: page.name)
def test_a_pages_files_and_commands_work(page, tmp_path):
    try_out(page, tmp_path)


def test_every_command_is_run_by_a_test_or_is_listed_as_not_run():
    typed = {command for page in TYPED_PAGES for command in console_commands(page)}
    shown = {command for page in PAGES for command in console_commands(page)}
    assert shown - typed - set(NOT_RUN) == set()
    assert set(NOT_RUN) - shown - {without_comment(line) for page in PAGES for line in sh_lines(page)} == set()


@pytest.mark.parametrize("command", NOT_RUN)
def test_a_command_that_is_not_run_parses_and_names_what_is_there(command):
    subprocess.run(["bash", "-n", "-c", command], check=True)
    assert [path for path in re.findall(r"clusters/\S+", command) if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_and_make_targets_that_a_page_names_exist(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert set(re.findall(r"(?:`|^)make ([\w-]+)(?:`| +#| [A-Z]+=)", page.read_text(), re.M)) - set(targets) == set()
    for name, arguments in re.findall(r"`orchestrator ([a-z]+)([^`]*)`", prose(page)):
        options = {option for parameter in commands.commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", arguments)) - options - {"--help"} == set()


def test_no_command_hides_in_a_kind_of_block_that_is_not_tried():
    kinds = {kind for page in PAGES for kind in re.findall(r"^ *```(\w*)$", page.read_text(), re.M)[::2]}
    assert kinds <= {"sh", "console", "python", "yaml", "csv", "text"}


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_to_a_file_and_a_heading(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)) if not leads_somewhere(link)] == []


def test_the_pages_that_the_code_names_are_there():
    folders = (ROOT / name for name in ("orchestrator", "jobs", "clusters", "benchmarks"))
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".yaml", ".html")]
    ours = re.compile(r"(?<![\w/])docs/[\w/-]+\.md")
    named = {(path.name, page) for path in files for page in ours.findall(path.read_text())}
    torchtitans = "docs/performance.md"
    assert {(file, page) for file, page in named if page != torchtitans and not (ROOT / page).exists()} == set()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)})" not in README.read_text()] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 17_000


def test_the_readme_shows_the_example_runs_real_output():
    printed = cli("report", "results/example").out
    assert printed == (ROOT / "results" / "example" / "report.txt").read_text()
    assert printed.startswith(blocks(README, "text")[0])


def test_the_hardware_page_lists_each_machine_that_is_tested_and_no_other():
    page = (DOCS / "reference" / "hardware.md").read_text()
    section = page.partition("## Machines that are tested")[2].partition("\n## ")[0]
    assert {name for row in re.findall(r"^- [^:]+: (.*)\.$", section, re.M) for name in row.split(", ")} == set(
        MACHINES
    )


def test_the_findings_page_has_a_row_for_each_kind_of_finding():
    first_column = re.findall(r"^\| (`.*?) \|", (DOCS / "reference" / "findings.md").read_text(), re.M)
    assert set(get_args(Kind)) - set(re.findall(r"`(\w+)`", "".join(first_column))) == set()


def test_the_files_that_the_contributing_page_names_are_there():
    named = re.findall(r"`([\w/]+\.py)`", (DOCS / "contributing.md").read_text())
    assert [name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "orchestrator"))] == []


def test_every_class_has_a_docstring():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "orchestrator").rglob("*.py"))
    classes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [node.name for node in classes if not ast.get_docstring(node)] == []

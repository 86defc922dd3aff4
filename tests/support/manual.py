"""Tries a page of the manual: validates its files, runs its `sh` commands, and parses its `console` commands."""

import re
import shlex
import shutil

from orchestrator.cli.main import commands
from orchestrator.config.extension import find_suite
from tests.support.commands import COMMANDS_WITH_RAY, ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These show a failed node, and so exit 1.
FAILING = ("results/example", "measurements.csv", "# exits 1")


def blocks(page, *languages):
    return [
        body
        for language, body in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)
        if language in languages
    ]


def is_failing(line):
    return any(word in line for word in FAILING) and not re.search("--exit-zero|orchestrator status", line)


def starts_ray(page):
    return re.search(r"orchestrator( run |\.run\()", "".join(blocks(page, "sh", "python"))) is not None


def run_line(line, folder):
    """A plain command of ours that needs no Ray runs in this process. Any other line gets a shell, as typed."""
    plain = re.fullmatch(r"orchestrator (\w+)[\w ./,:=%-]*( #.*)?", line)
    if plain and plain[1] not in COMMANDS_WITH_RAY:
        return cli(*shlex.split(line, comments=True)[1:], cwd=folder)
    return cli("-c", line, program=["sh"], cwd=folder)


def try_out(page, tmp_path):
    shutil.copytree(ROOT / "clusters", tmp_path / "clusters")
    shutil.copytree(ROOT / "results" / "example", tmp_path / "results" / "example")
    for body in blocks(page, "python", "yaml"):
        (tmp_path / re.match(r"# (\S+)\n", body)[1]).write_text(body)
    for body in blocks(page, "csv"):
        (tmp_path / "measurements.csv").write_text(body)
    for path in (path for path in tmp_path.glob("*.yaml") if path.stem != "notes"):
        arguments = ("smoke", "--cluster", path) if path.stem.startswith("cluster") else (path,)
        cli("validate", *arguments, cwd=tmp_path).expect(0)
    for line in "".join(blocks(page, "sh")).splitlines():
        if not line.startswith("make "):
            run_line(line, tmp_path).expect(is_failing(line))
    for line in re.findall(r"(?<= )orchestrator ([^|#\n]*)", "".join(blocks(page, "console"))):
        name, *arguments = shlex.split(line)
        given = commands.commands[name].make_context(name, arguments).params
        assert "suite" not in given or find_suite(given["suite"]).exists()
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link

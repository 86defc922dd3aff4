"""Tries a page of the manual.

`try_out` validates a page's files, runs its `sh` commands and parses its `console` commands. Those need hosts, Slurm or
a Ray, so tests/integration/test_manual.py types them into a `Terminal`.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path

from orchestrator.cli.main import commands
from orchestrator.config.extension import find_suite
from tests.support.commands import COMMANDS_WITH_RAY, ROOT, cli

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
TUTORIAL = DOCS / "tutorial.md"
HOSTS, OWN_RAY, DAILY_CHECKS = (DOCS / "how-to" / f"{name}.md" for name in ("hosts", "own-ray", "daily-checks"))
# An integration test types every `console` command of these pages.
TYPED_PAGES = [README, TUTORIAL, HOSTS, OWN_RAY, DAILY_CHECKS]
# These show a failed node, and so exit 1.
FAILING = ("results/example", "measurements.csv", "# exits 1")

# The only commands of the manual that no test runs from its page.
NOT_RUN = [
    # They run these very tests.
    "make test",
    "make test-fast",
    # It needs a package index. The test hosts' Python is built from this line's list.
    "pip install 'ray[default]' 'pydantic>=2.9' torch numpy nvidia-ml-py",
    # They need Docker or Kubernetes.
    'docker build --file clusters/Dockerfile --tag "$IMAGE" . && docker push "$IMAGE"',
    "kubectl apply -f clusters/kuberay-rayjob.yaml",
    "kubectl wait --for=jsonpath='{.status.jobDeploymentStatus}'=Running rayjob/orchestrator --timeout=30m",
    "kubectl logs --follow job/orchestrator",
    "kubectl apply -f clusters/kuberay-results.yaml",
    "kubectl wait --for=condition=Ready pod/orchestrator-results --timeout=15m",
    "kubectl cp orchestrator-results:/runs/results results",
    "kubectl delete -f clusters/kuberay-results.yaml",
    'orchestrator report "nightly/$(date +%F)" --format failed-nodes --exit-zero | xargs -r kubectl cordon',
]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(page, *languages):
    return [body for language, body in _FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return _FENCE.sub("", page.read_text())


def without_comment(line):
    return re.sub(r" +# .*", "", line)


def console_commands(page):
    return [without_comment(line) for line in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.M)]


def sh_lines(page):
    return "".join(blocks(page, "sh")).splitlines()


def to_type(page):
    return [command for command in console_commands(page) if command not in NOT_RUN]


def is_failing(line):
    return any(word in line for word in FAILING) and not re.search("--exit-zero|orchestrator status", line)


def starts_ray(page):
    return re.search(r"orchestrator( run |\.run\()|make demo", "".join(blocks(page, "sh", "python"))) is not None


def run_line(line, folder):
    """A plain command of ours that needs no Ray runs in this process. Any other line gets a shell, as typed."""
    plain = re.fullmatch(r"orchestrator (\w+)[\w ./,:=%-]*( #.*)?", line)
    if plain and plain[1] not in COMMANDS_WITH_RAY:
        return cli(*shlex.split(line, comments=True)[1:], cwd=folder)
    return cli("-c", line, program=["sh"], cwd=folder)


def write_files(page, folder):
    for body in blocks(page, "python", "yaml"):
        (folder / re.match(r"# (\S+)\n", body)[1]).write_text(body)
    for body in blocks(page, "csv"):
        (folder / "measurements.csv").write_text(body)


def _copy_the_repository(folder):
    """As much as the pages use. Its .venv has the programs of the one that runs the tests, so make installs nothing."""
    for name in ("clusters", "results/example"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    (folder / ".venv").mkdir()
    (folder / ".venv" / "bin").symlink_to(Path(sys.executable).parent)
    (folder / ".venv" / "installed").touch()


def try_out(page, tmp_path):
    _copy_the_repository(tmp_path)
    write_files(page, tmp_path)
    for path in (path for path in tmp_path.glob("*.yaml") if path.stem != "notes"):
        arguments = ("smoke", "--cluster", path) if path.stem.startswith("cluster") else (path,)
        cli("validate", *arguments, cwd=tmp_path).expect(0)
    for line in sh_lines(page):
        if without_comment(line) not in NOT_RUN:
            run_line(line, tmp_path).expect(is_failing(line))
    for line in re.findall(r"(?<!\S)orchestrator ([^|>\n]*)", "\n".join(console_commands(page))):
        name, *arguments = shlex.split(line)
        given = commands.commands[name].make_context(name, arguments).params
        assert "suite" not in given or (tmp_path / given["suite"]).exists() or find_suite(given["suite"]).exists()


class Terminal:
    """A reader's shell, which keeps its folder and variables from one command to the next.

    `own_words` maps what a reader must replace, such as the page's host list, to what this reader types instead.
    """

    def __init__(self, state, own_words, **where):
        self._state, self._own_words, self._where = state, own_words, where
        state.write_text("")

    def type(self, command):
        for theirs, own in self._own_words.items():
            command = command.replace(theirs, own)
        remember = '{ export -p; printf "cd %q" "$PWD"; } > "$0"'
        script = f'set -o pipefail; . "$0"\n{command}\nstatus=$?; {remember}; exit $status'
        return cli("-c", script, self._state, program=["bash"], **self._where)

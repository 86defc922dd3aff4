"""Runs the product as a user would."""

import contextlib
import gc
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from orchestrator.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
FROZEN = ROOT / "tests" / "fixtures" / "frozen"
PROGRAM = [sys.executable, "-m", "orchestrator"]
# These use Ray and take over signals, so each call needs a process of its own.
COMMANDS_WITH_RAY = ("run", "resume", "retest", "submit", "fetch")


def shared_data(name):
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"real machines' output is not at ../shared/data/{name}")
    return folder


def isolated_env(home):
    """For a Ray that a test starts: a token of its own, and no reaching out."""
    home = Path(home)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (home / ".ray").mkdir(exist_ok=True)
    (home / ".ray" / "auth_token").write_text(secrets.token_hex(32))
    own = {"HOME": str(home), "RAY_TMPDIR": str(home), "RAY_AUTH_MODE": "token", "RAY_USAGE_STATS_ENABLED": "0"}
    own["RAY_worker_niceness"] = "0"  # Else the tests beside it would starve its ranks.
    return plain_env() | own | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_REPORT_URL": "nowhere:"}


def plain_env():
    """A newcomer's: no Ray setting at all, and no Ray of theirs to be found."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    path = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])

    return env | {"PATH": path, "RAY_TMPDIR": "/nonexistent"}


def wait_until(condition, seconds=300, must=True):
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert holds or not must, "gave up waiting"
    return holds


def write_yaml(path, **content):
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


def events(folder, kind=None):
    path = Path(folder, "events.jsonl")
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [event for line in lines if line.endswith("\n") and kind in (None, (event := json.loads(line))["event"])]


@dataclass
class Result:
    status: int
    out: str
    err: str
    folder: Path | None = None

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def in_full(self):
        """The run's report as --verbose prints it."""
        return cli("report", self.folder, "--verbose").out

    @property
    def verdicts(self):
        return {node["name"]: node["verdict"] for node in self.report["nodes"]}

    def node(self, name):
        return next(node for node in self.report["nodes"] if node["name"] == name)

    def measured(self, job):
        return [one for one in self.report["measurements"] if one["job"] == job]

    def expect(self, status):
        assert self.status == status, f"{self.out}\n{self.err}"
        assert "Traceback" not in self.err
        return self


def start(*arguments, host=None, env=None, cwd=ROOT, program=PROGRAM):
    argv = [*program, *map(str, arguments)]
    return subprocess.Popen(
        host.argv(*argv, cwd=cwd) if host else argv,
        env=(host.env if host else plain_env()) | (env or {}),
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process, folder=None):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    return Result(process.returncode, out, err, folder and Path(folder))


def cli(*arguments, **where):
    """Runs a command to its end: in this process, unless it uses Ray or `host` or `program` is given.

    A test of the process itself (its streams, signals or imports) passes `program=PROGRAM`.
    """
    folder = Path(arguments[arguments.index("--out") + 1]) if "--out" in arguments else None
    if where.keys() & {"host", "program"} or (arguments and arguments[0] in COMMANDS_WITH_RAY):
        return finish(start(*arguments, **where), folder)
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        with _as_a_new_process(arguments, **where), _redirected(1, out), _redirected(2, err):
            status = _exit_status_of_main()
        out.seek(0)
        err.seek(0)
        return Result(status, out.read(), err.read(), folder)


def _exit_status_of_main():
    with pytest.raises(SystemExit) as ending:
        main()
    sys.stdout.flush()
    sys.stderr.flush()
    return ending.value.code


@contextlib.contextmanager
def _redirected(descriptor, file):
    original = os.dup(descriptor)
    os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)


@contextlib.contextmanager
def _as_a_new_process(arguments, env=None, cwd=ROOT):
    """Sets what `start` would give a process, and afterwards undoes what a command changes in the interpreter."""
    environment = plain_env() | (env or {})
    modules, thresholds = set(sys.modules), gc.get_threshold()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cwd)
        for name in os.environ.keys() - environment.keys():
            patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setattr(gc, "freeze", lambda: None)  # What a command leaves behind must still be collected.
        patch.setattr(sys, "argv", ["orchestrator", *map(str, arguments)])
        for name in ("stdout", "stderr", "excepthook"):
            patch.setattr(sys, name, getattr(sys, f"__{name}__"))
        path = list(sys.path)
        patch.setattr(sys, "path", list(path))
        try:
            yield
        finally:
            _forget_modules(sys.modules.keys() - modules, {Path(entry) for entry in sys.path if entry not in path})
            gc.enable()
            gc.set_threshold(*thresholds)


def _forget_modules(names, folders):
    """Drops the user's own modules, since another test may write other ones with the same names."""
    for name in names:
        top = name.partition(".")[0]
        if any((folder / top).is_dir() or (folder / f"{top}.py").is_file() for folder in folders):
            del sys.modules[name]


def shell_job(name, script, **more):
    """A `command` job whose script prints speed=N."""
    params = {"argv": ["sh", "-c", script], "metrics": {"speed": {"pattern": "speed=([0-9.]+)", "better": "higher"}}}
    return {"name": name, "workload": "command", "scope": "node", "params": params} | more

"""The files of clusters/ that call `check`. The scripts run the real command, beside a stand-in for scontrol."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.commands import PROGRAM, ROOT

CLUSTERS = ROOT / "clusters"
ALERT_TESTS = Path(__file__).with_name("alerts.yaml")
OURS = "orchestrator: fail: host memory: 1 uncorrected error (EDAC); none is allowed"
DRAIN, RESUME = f"update NodeName=gpu001 State=DRAIN Reason={OURS}", "update NodeName=gpu001 State=RESUME"
SAID = {"pass": "echo pass", "fail": f"echo '{OURS.partition(' ')[2]}'; exit 1", "doubt": "echo inconclusive: unread"}


class Site:
    """A machine without GPUs, its settings, and a Slurm that notes each update."""

    def __init__(self, folder):
        self.folder = folder
        self.put("root/proc/meminfo", "MemTotal: 1024 kB")
        self.put("my cluster.yaml", "device: cpu")
        self.put("bin/orchestrator", f'#!/bin/sh\nPYTHONPATH={ROOT} exec {" ".join(PROGRAM)} "$@"')
        self.put("bin/logger", "#!/bin/sh")
        show, note = f"cat {folder}/shown", f'echo "$*" >> {folder}/updates'
        self.put("bin/scontrol", f'#!/bin/sh\nif [ "$*" = "show node gpu001" ]; then {show}; else {note}; fi')
        self.settings = (
            f'PATH={folder}/bin:$PATH\nCLUSTER="{folder}/my cluster.yaml"\n'
            f'CHECK_OPTIONS="--root {folder}/root --state {folder}/state"\n'
        )
        self.show("IDLE")

    def put(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        path.chmod(0o755)

    def memory_errors(self, count):
        self.put("root/sys/devices/system/edac/mc/mc0/ue_count", count)

    def show(self, state, reason=None):
        lines = ["NodeName=gpu001 Arch=x86_64", f"   State={state} ThreadsPerCore=1 TmpDisk=0"]
        self.put("shown", "\n".join(lines + [f"   Reason={reason} [root@2027-01-01T08:00:00]"] * bool(reason)))

    def run(self, script, *arguments):
        """As Slurm does, with neither PATH nor HOME. Returns the status and the updates, and keeps the output."""
        self.put("settings", self.settings)
        (updates := self.folder / "updates").write_text("")
        env = {"SLURMD_NODENAME": "gpu001", "ORCHESTRATOR_SETTINGS": str(self.folder / "settings")}
        self.ran = subprocess.run([CLUSTERS / script, *arguments], env=env, text=True, capture_output=True)
        return self.ran.returncode, updates.read_text().splitlines()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_health_check_resumes_what_the_prolog_drained(site):
    assert site.run("slurm-prolog.sh") == (0, [])
    site.memory_errors(1)
    assert site.run("slurm-prolog.sh") == (1, [DRAIN])
    site.show("IDLE+DRAIN", OURS)
    assert site.run("slurm-health-check.sh") == (0, [])
    site.memory_errors(0)
    assert site.run("slurm-health-check.sh") == (0, [RESUME])


@pytest.mark.parametrize(
    ("said", "state", "reason", "updates"),
    [
        ("fail", "MIXED", None, [DRAIN]),
        ("fail", "IDLE+DRAIN", "orchestrator: fail: GPU 3: Xid 79", [DRAIN]),
        ("fail", "IDLE+DRAIN", "new cables", []),
        ("fail", "DOWN", "Not responding", []),
        ("pass", "IDLE", None, []),
        ("pass", "ALLOCATED+DRAIN", "orchestrator: fail: DOWN: FAIL", [RESUME]),
        ("pass", "IDLE+DRAIN", "keep out; orchestrator: fail", []),
        ("pass", "IDLE+DRAIN", "orchestrator", []),
        ("pass", "DOWN+DRAIN", OURS, []),
        ("pass", "IDLE+DRAIN+REBOOT_REQUESTED", OURS, []),
        ("doubt", "IDLE+DRAIN", OURS, []),
        ("doubt", "IDLE", None, []),
    ],
)
def test_only_our_own_drain_is_touched_and_only_a_pass_resumes(site, said, state, reason, updates):
    site.put("bin/orchestrator", f"#!/bin/sh\n{SAID[said]}")
    site.show(state, reason)
    assert site.run("slurm-health-check.sh") == (0, updates)
    assert site.run("slurm-prolog.sh") == (said == "fail", [] if reason else updates)


@pytest.mark.parametrize("trouble", ["missing", "broken", "cluster file", "option"])
def test_a_check_that_cannot_run_changes_nothing(site, trouble):
    site.memory_errors(1)
    if trouble == "broken":
        site.put("bin/orchestrator", "#!/bin/sh\necho ModuleNotFoundError >&2; exit 1")
    more = {"missing": "ORCHESTRATOR=/nowhere", "cluster file": "CLUSTER=/nowhere", "option": "CHECK_OPTIONS=--what"}
    site.settings += more.get(trouble, "")
    for state, reason in (("IDLE", None), ("IDLE+DRAIN", OURS)):
        site.show(state, reason)
        for script in ("slurm-prolog.sh", "slurm-health-check.sh"):
            assert site.run(script) == (0, []) and "no verdict" in site.ran.stderr
    assert site.run("npd-plugin.sh") == (2, []) and site.ran.stdout.startswith("error: ")


def test_a_mistake_in_the_settings_does_not_drain_the_node(site):
    site.settings += 'PROLOG_OPTIONS="--active'
    assert site.run("slurm-prolog.sh") == (0, [])


def test_the_plugin_of_node_problem_detector(site):
    config = json.loads((CLUSTERS / "npd-plugin.json").read_text())
    (rule,) = config["rules"]
    # What its CustomPluginConfig.Validate asks for.
    assert config["plugin"] == "custom" and rule["condition"] in [one["type"] for one in config["conditions"]]
    assert int(rule["timeout"][:-1]) <= int(config["pluginConfig"]["timeout"][:-1])
    (site.folder / "root").rename(site.folder / "host")
    site.settings += "CHECK_OPTIONS="
    command = Path(rule["path"]).name, *(f"{site.folder}{word}" if word[0] == "/" else word for word in rule["args"])
    assert (site.run(*command)[0], site.ran.stdout) == (0, "pass\n")
    site.put("host/sys/devices/system/edac/mc/mc0/ue_count", 1)
    assert (site.run(*command)[0], f"orchestrator: {site.ran.stdout}") == (1, f"{OURS}\n")


def promtool(*arguments, text=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    ran = subprocess.run(["promtool", *arguments], input=text, text=True, capture_output=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_alerts_fire_on_series_that_the_command_prints(node):
    node.check()
    node.xid(79)
    node.parts.gpus[1]["GetPowerManagementLimit"] = 500_000
    metrics = node.run("--format", "prometheus").expect(1).out.replace(f'"{os.uname().nodename}"', '"gpu001"')
    printed = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if not line.startswith("#"))
    tests = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
    assert {one["series"] for test in tests for one in test["input_series"]} <= printed.keys()
    assert printed['orchestrator_check_verdict{node="gpu001",verdict="fail"}'] == "1"
    assert printed['orchestrator_check_verdict{node="gpu001",verdict="pass"}'] == "0"
    promtool("check", "metrics", text=metrics)
    promtool("test", "rules", ALERT_TESTS)

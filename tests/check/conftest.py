import json
import shutil

import pytest

from tests.machines.makes import build
from tests.machines.table import MACHINES
from tests.support import fake_nvml
from tests.support.commands import cli, write_yaml


class Node:
    """A stand-in machine. A test changes its `parts`, and each check reads them as they are then."""

    def __init__(self, make, folder, monkeypatch):
        self.parts, self.folder, self.root = build(MACHINES[make]), folder, folder / "root"
        self.env = {"XDG_STATE_HOME": str(folder / "state")}
        self.parts.install(monkeypatch)
        if self.parts.is_amd:
            fake_nvml.install(monkeypatch, [])
        self._boots = 0
        self.reboot(uptime=86400)

    def reboot(self, uptime=600):
        self._boots, self._records = self._boots + 1, 1
        self.parts.files |= {
            "proc/sys/kernel/random/boot_id": f"boot-{self._boots}",
            "proc/uptime": f"{uptime}.25 0.00",
            "dev/kmsg": "6,1,0,-;Linux version 6.8.0",
        }

    def log(self, line):
        self._records += 1
        self.parts.files["dev/kmsg"] += f"\n3,{self._records},{self._records},-;{line}"

    def xid(self, code, gpu=3):
        self.log(f"NVRM: Xid (PCI:{self.parts.gpus[gpu]['pci'][:-2]}): {code}, pid=7, name=python, an error")

    def wrap_log(self, lost=0):
        self._records += lost + 1
        self.parts.files["dev/kmsg"] = f"6,{self._records},0,-;eth0: renamed from veth1"

    def write(self):
        shutil.rmtree(self.root, ignore_errors=True)
        return self.parts.write(self.root)

    def run(self, *options, **cluster):
        stated = ("--cluster", write_yaml(self.folder / "cluster.yaml", **cluster)) if cluster else ()
        return cli("check", "--root", self.write(), *stated, *options, env=self.env)

    def check(self, *options, **cluster):
        ran = self.run("--format", "json", *options, **cluster)
        assert not ran.err
        result = json.loads(ran.out)
        assert ran.status == {"pass": 0, "fail": 1, "inconclusive": 3}[result["verdict"]]
        return result

    def verdict(self, *options, **cluster):
        """With the kinds of its findings, like `fail xid`."""
        return verdict_of(self.check(*options, **cluster))


def verdict_of(result):
    return " ".join([result["verdict"], *sorted({finding["kind"] for finding in result["findings"]})])


@pytest.fixture
def make_node(tmp_path, monkeypatch):
    return lambda make: Node(make, tmp_path, monkeypatch)


@pytest.fixture
def node(make_node):
    return make_node("DGX H100")

"""Several Ray hosts on this machine, each with its own network, host name and process tree. Needs root.

The bridge lives in a namespace too, and no host has a route out, so nothing can leave them.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil

from tests.support.commands import isolated_env, wait_until
from tests.support.heads import NO_IDLE_WORKERS, WITHOUT_LOG_MONITOR
from tests.support.installs import needs_of_a_node, python_with

# `ray start --address` refuses the setting that keeps Ray from asking the network for its own address,
# so the launcher answers that question itself and gives the setting to its children.
LAUNCHER = """
import os, sys
import ray._private.services as services, ray.scripts.scripts as scripts
address = sys.argv.pop(1)
services.node_ip_address_from_perspective = lambda *_, **__: address
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
scripts.main()
"""
AGENT_PORT = 20000


def why_not():
    if os.geteuid():
        return "network namespaces need root"
    if missing := [tool for tool in ("ip", "tc", "nft", "unshare", "nsenter") if not shutil.which(tool)]:
        return f"{', '.join(missing)} not installed (iproute2, nftables, util-linux)"
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "true"], capture_output=True).returncode:
        return "this container may not make namespaces"
    return None


def _limit(device, mbit):
    return f"tc qdisc add dev {device} root tbf rate {mbit}mbit burst 64kb latency 50ms"


class Host:
    def __init__(self, name, address, env):
        self.name, self.address, self.env = name, address, env
        unshare = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # The shell reaps orphans, and ends when its input does: so no host outlives the tests.
        self._holder = subprocess.Popen(
            [*unshare, "bash", "-c", "echo; read -r"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._holder.stdout.readline()
        self.init = psutil.Process(self._holder.pid).children()[0]
        self.shell(f"hostname {name} && ip link set lo up")

    def argv(self, *command, cwd=None):
        return [
            "nsenter",
            "-t",
            str(self.init.pid),
            "-n",
            "-u",
            "-m",
            "-p",
            f"--wd={cwd or os.getcwd()}",
            *map(str, command),
        ]

    def shell(self, script):
        subprocess.run(self.argv("sh", "-ec", script), check=True)

    def processes(self):
        namespace = os.readlink(f"/proc/{self.init.pid}/ns/pid")
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == namespace and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def named(self, *words):
        """Its processes whose command line holds any of the words."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if any(word in " ".join(process.cmdline()) for word in words):
                    found.append(process)
        return found

    def close(self):
        with contextlib.suppress(psutil.Error):
            self.init.kill()
        self._holder.communicate()


class Hosts:
    """n1 is the head. `laptop` runs no Ray, nor at first do the spares. Ray's Python has what the manual lists."""

    def __init__(self, count=4, cpus=1, spares=0):
        self.folder = Path(tempfile.mkdtemp(prefix="hosts-", dir="/tmp"))
        self.cpus = cpus
        self.python = python_with(needs_of_a_node(), self.folder / "python")
        self.env = isolated_env(self.folder)
        self.names = [f"n{number}" for number in range(1, count + 1)]
        self.spares = [f"n{number}" for number in range(count + 1, count + spares + 1)]
        everyone = [*self.names, "laptop", *self.spares]
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(everyone, 1)}
        self.switch = Host("switch", None, self.env)
        self.switch.shell("ip link add br0 type bridge && ip link set br0 up")
        self.hosts = {}
        for name in self.addresses:
            self._plug(name)
        self.head, self.laptop = self.hosts["n1"], self.hosts["laptop"]
        self.address, self.dashboard = f"{self.head.address}:6379", f"http://{self.head.address}:8265"

    def _plug(self, name):
        host = self.hosts[name] = Host(name, self.addresses[name], self.env)
        # As on many real nodes, a host's own name resolves to loopback.
        lines = [f"{'127.0.1.1' if other == name else address} {other}" for other, address in self.addresses.items()]
        (self.folder / f"hosts-{name}").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
        (self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        wire = ["ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", str(host.init.pid)]
        subprocess.run(["nsenter", "-t", str(self.switch.init.pid), "-n", *wire], check=True)
        self.switch.shell(f"ip link set {name} master br0 up")
        host.shell(
            f"ip addr add {host.address}/24 dev eth0; ip link set eth0 up; "
            f"mount --bind {self.folder}/hosts-{name} /etc/hosts;"
            # Every node uses the head's path for Ray's files, and Ray 2.49 keeps a node's address in them.
            f"mkdir -p {self.folder}/ray {self.folder}/{name}; mount --bind {self.folder}/{name} {self.folder}/ray;"
            f"[ ! -e /etc/resolv.conf ] || mount --bind {self.folder}/resolv.conf /etc/resolv.conf"
        )

    def _launch(self, name):
        host = self.hosts[name]
        role = ["--head", "--dashboard-host", host.address] if host is self.head else ["--address", self.address]
        options = ["--node-ip-address", host.address, "--num-cpus", self.cpus, "--object-store-memory", 100 * 2**20]
        # Ray's default is among the ports that the kernel hands out, and an agent that finds it taken runs no job.
        options += ["--dashboard-agent-listen-port", AGENT_PORT]
        options += ["--disable-usage-stats", *WITHOUT_LOG_MONITOR]
        argv = host.argv(self.python, "-c", LAUNCHER, host.address, "start", *role, *options, cwd=self.folder)
        own = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "PATH": f"{self.python.parent}:{os.environ['PATH']}"}
        with open(self.folder / f"{name}.log", "a") as log:
            return subprocess.Popen(argv, env=self.env | NO_IDLE_WORKERS | own, stdout=log, stderr=log)

    def start_ray(self, names=None):
        names = names or self.names
        for wave in ([name for name in names if name == "n1"], [name for name in names if name != "n1"]):
            for name, launcher in [(name, self._launch(name)) for name in wave]:
                assert launcher.wait(180) == 0, self._start_logs(name)

    def _start_logs(self, name):
        """`ray start` says only that it timed out. The reason is in the raylet's logs, which go with the hosts."""
        logs = [self.folder / f"{name}.log", *sorted((self.folder / name).rglob("logs/raylet.*"))]
        return "\n".join(f"{log}:\n{log.read_text()[-4000:]}" for log in logs)

    def stop_ray(self, names=None):
        for name in names or self.names:
            host = self.hosts[name]
            while running := [process for process in host.processes() if process != host.init]:
                for process in running:
                    with contextlib.suppress(psutil.Error):
                        process.kill()

    @contextlib.contextmanager
    def with_spares(self):
        """Afterwards Ray is stopped on every host, since it would go on listing the spares as dead nodes."""
        usual, self.names = self.names, [*self.names, *self.spares]
        try:
            self.start_ray(self.spares)
            yield
        finally:
            self.stop_ray()
            self.names = usual

    def shape(self, name, mbit):
        """Both directions of one host's link. None takes the limit off."""
        for place, device in ((self.hosts[name], "eth0"), (self.switch, name)):
            place.shell(f"tc qdisc del dev {device} root 2>/dev/null || true")
            if mbit:
                place.shell(_limit(device, mbit))

    def shape_pair(self, one, other, mbit, rest):
        for name, partner in ((one, other), (other, one)):
            self.hosts[name].shell(
                "tc qdisc del dev eth0 root 2>/dev/null || true; tc qdisc add dev eth0 root handle 1: htb default 1;"
                f"tc class add dev eth0 parent 1: classid 1:1 htb rate {rest}mbit burst 64kb cburst 64kb quantum 60000;"
                f"tc class add dev eth0 parent 1: classid 1:2 htb rate {mbit}mbit burst 64kb cburst 64kb quantum 60000;"
                f"tc filter add dev eth0 parent 1: protocol ip u32 match ip dst {self.addresses[partner]} flowid 1:2"
            )

    @contextlib.contextmanager
    def shaped(self, mbit):
        for name in self.names:
            self.shape(name, mbit)
        try:
            yield
        finally:
            for name in self.names:
                self.shape(name, None)

    @contextlib.contextmanager
    def behind_uplink(self, names, mbit):
        """Moves the hosts to a switch of their own. All their traffic with the others shares one link of this rate."""
        self.switch.shell("ip link add br1 up type bridge; ip link add up0 type veth peer name up1")
        try:
            for side in (0, 1):
                self.switch.shell(f"ip link set up{side} master br{side} up; {_limit(f'up{side}', mbit)}")
            for name in names:
                self.switch.shell(f"ip link set {name} master br1")
            yield
        finally:
            for name in names:
                self.switch.shell(f"ip link set {name} master br0")
            self.switch.shell("ip link del up0; ip link del br1")

    @contextlib.contextmanager
    def cut(self, name, others):
        addresses = ", ".join(self.addresses[other] for other in others)
        self.hosts[name].shell(
            "nft add table ip cut; nft 'add chain ip cut in { type filter hook input priority 0; }';"
            f"nft 'add rule ip cut in ip saddr {{ {addresses} }} drop'"
        )
        try:
            yield
        finally:
            self.hosts[name].shell("nft delete table ip cut")

    @contextlib.contextmanager
    def stopped_half_the_time(self, name):
        done = threading.Event()

        def cycle():
            while not done.is_set():
                ranks = self.hosts[name].named("ray::Worker")
                for number in (signal.SIGSTOP, signal.SIGCONT) * 5:
                    for process in ranks:
                        with contextlib.suppress(psutil.Error):
                            process.send_signal(number)
                    time.sleep(0.05)

        thread = threading.Thread(target=cycle)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def leftovers(self, *words):
        """What a run has left on any host, once that has had time to go."""

        def found():
            return [
                p
                for host in self.hosts.values()
                for p in host.named("ray::Worker", "ray::Agent", "supervisor.py", *words)
            ]

        wait_until(lambda: not found(), 60, must=False)
        return [process.cmdline() for process in found()]

    def close(self):
        for host in (*self.hosts.values(), self.switch):
            host.close()
        shutil.rmtree(self.folder, ignore_errors=True)

"""Namespace hosts that run a real sshd and nothing else, and a laptop with the keys to them."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import psutil

from tests.support import hosts
from tests.support.commands import cli, plain_env, start, wait_until

SSHD = "/usr/sbin/sshd"
DAEMONS = ("sshd", "slurmd", "slurmctld", "slurmscriptd", "munged")


def why_not():
    return hosts.why_not() or (None if Path(SSHD).exists() and shutil.which("ssh") else "OpenSSH is not installed")


class SshHosts(hosts.Hosts):
    """Each host has a home of its own, in which `python3` has what the manual lists. No Ray setting is made for it."""

    def __init__(self, count=4):
        super().__init__(count)
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        self.known_hosts = self.folder / "known_hosts"
        self.known_hosts.write_text(f"n?,10.77.0.* {(self.folder / 'host_key.pub').read_text()}")
        self.config = self.write_config("ssh_config")
        self.laptop.env = plain_env()
        for name in self.names:
            self.home(name).mkdir()
            self.hosts[name].shell("mount -t tmpfs -o mode=755 none /run; mkdir /run/sshd")
            self.boot(name)

    def write_config(self, name, first=""):
        path = self.folder / name
        rest = f"IdentityFile {self.folder}/user_key\nUserKnownHostsFile {self.known_hosts}\nIdentityAgent none\n"
        path.write_text(f"{first}\nHost *\n{rest}")
        return path

    def home(self, name):
        return self.folder / f"home-{name}"

    def boot(self, name, python=None, settings=(), env=None):
        """Ends all that runs on the host, and starts its sshd, whose logins get Linux's usual 1,024 open files."""
        self.stop_ray([name])
        path = f"{(python or self.python).parent}:/usr/bin:/bin"
        variables = {"HOME": self.home(name), "PATH": path, **(env or {})}
        options = [
            *settings,
            f"HostKey {self.folder}/host_key",
            f"AuthorizedKeysFile {self.folder}/user_key.pub",
            "SetEnv " + " ".join(f"{key}={value}" for key, value in variables.items()),
            *("StrictModes no", "UsePAM no", "UseDNS no", "PidFile none", "PasswordAuthentication no"),
        ]
        (self.folder / f"sshd-{name}").write_text("\n".join(options) + "\n")
        host = self.hosts[name]
        host.shell(f"ulimit -Sn 1024; {SSHD} -f {self.folder}/sshd-{name} -E {self.folder}/sshd-{name}.log")
        wait_until(lambda: subprocess.run(host.argv("ss", "-Hltn", "sport = 22"), capture_output=True).stdout)

    @contextlib.contextmanager
    def booted_with(self, name, **how):
        self.boot(name, **how)
        try:
            yield
        finally:
            self.boot(name)

    @contextlib.contextmanager
    def switched_off(self, name):
        self.switch.shell(f"ip link set {name} down")
        self.stop_ray([name])
        try:
            yield
        finally:
            self.switch.shell(f"ip link set {name} up")
            for host in self.hosts.values():
                host.shell("ip neigh flush all")
            self.boot(name)

    @contextlib.contextmanager
    def counting_strays(self):
        """Yields a function that gives what the hosts have tried to send to any address outside their own network."""
        rule = "ip daddr != { 10.77.0.0/24, 127.0.0.0/8 } add @strays { ip daddr } drop"
        for name in self.names:
            self.hosts[name].shell(
                "ip route add default dev eth0; nft add table ip out;"
                "nft 'add set ip out strays { type ipv4_addr; flags dynamic; }';"
                f"nft 'add chain ip out sent {{ type filter hook output priority 0; }}';"
                f"nft 'add rule ip out sent {rule}'"
            )

        def strays():
            listing = (self.hosts[name].argv("nft", "list", "set", "ip", "out", "strays") for name in self.names)
            return re.findall(r"\d+(?:\.\d+){3}", "".join(subprocess.check_output(argv, text=True) for argv in listing))

        try:
            yield strays
        finally:
            for name in self.names:
                self.hosts[name].shell("ip route flush exact 0/0; nft delete table ip out")

    def cli(self, *arguments, **where):
        return cli(*arguments, host=self.laptop, **where)

    def start(self, *arguments, **where):
        return start(*arguments, host=self.laptop, **where)

    def over_ssh(self, names):
        return "--hosts", names, "--ssh-config", self.config

    def running(self):
        """Every process on any host, the laptop too, except the hosts' own daemons."""
        found = []
        for host in self.hosts.values():
            for process in host.processes():
                with contextlib.suppress(psutil.Error):
                    if process != host.init and process.name() not in DAEMONS:
                        found.append((host.name, " ".join(process.cmdline())[:200]))
        return found

    def left_running(self):
        """What is still running once it has had time to go."""
        wait_until(lambda: not self.running(), 120, must=False)
        return self.running()

"""Getting Ray up on eight hosts over SSH, against starting it by hand in parallel. Needs root, for the namespaces.

The hosts share this machine's cores, so real ones may give another ratio.
"""

import argparse
import contextlib
import shlex
import subprocess
import sys
import time
from statistics import median

from benchmarks.rig import interleaved, shown
from tests.support.heads import NO_IDLE_WORKERS
from tests.support.hosts import LAUNCHER
from tests.support.ssh_hosts import SshHosts, why_not

TARGET = 1.3


def ours(hosts):
    """From typing the command until its driver, on the head, is about to connect."""
    began = time.perf_counter()
    command = hosts.start("discover", *hosts.over_ssh(",".join(hosts.names)))
    assert any(f"a Ray of its own on {len(hosts.names)} hosts" in line for line in command.stderr)
    seconds = time.perf_counter() - began
    command.communicate()
    assert command.returncode == 0 and not hosts.running()
    return seconds


def by_hand(hosts):
    """`ray start` on the head, and then on all others at once, without the dashboard and without idle workers."""
    settings = {name: value for name, value in hosts.env.items() if name.startswith("RAY_") or name == "HOME"}
    settings |= NO_IDLE_WORKERS | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}

    def ray_start(name, *role):
        address = hosts.addresses[name]
        start = ["env", *(f"{key}={value}" for key, value in settings.items()), "python3", "-c", LAUNCHER, address]
        start += ["start", *role, "--node-ip-address", address, "--object-store-memory", str(500 * 2**20)]
        ssh = hosts.laptop.argv("ssh", "-F", hosts.config, name, f"{shlex.join(start)} >/dev/null 2>&1")
        return subprocess.Popen(ssh, stdin=subprocess.DEVNULL)

    began = time.perf_counter()
    assert ray_start("n1", "--head", "--include-dashboard=false").wait() == 0
    others = [ray_start(name, "--address", hosts.address) for name in hosts.names[1:]]
    assert [start.wait() for start in others] == [0] * len(others)
    seconds = time.perf_counter() - began
    for name in hosts.names:
        hosts.boot(name)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    if reason := why_not():
        sys.exit(f"cannot run: {reason}")
    with contextlib.closing(SshHosts(8)) as hosts:
        times = interleaved(repeats, ours=lambda: ours(hosts), by_hand=lambda: by_hand(hosts))
    ratio = median(times["ours"]) / median(times["by_hand"])
    print(f"ours {shown(times['ours'], ' s')}; by hand {shown(times['by_hand'], ' s')}")
    print(f"{ratio:.2f} times; target {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}")
    sys.exit(ratio > TARGET)


if __name__ == "__main__":
    main()

"""The clusters that tests share. Each is started once in a run of the tests."""

import contextlib

import pytest

from tests.support import hosts
from tests.support.heads import running_head
from tests.support.slurm import Slurm
from tests.support.ssh_hosts import SshHosts, why_not


@pytest.fixture(scope="session")
def started_hosts():
    if reason := hosts.why_not():
        pytest.skip(reason)
    cluster = hosts.Hosts(spares=2)
    try:
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def four_hosts(started_hosts):
    """A running Ray of four hosts, with one rank each. It is started again only after a test has ended a node."""
    if not all(started_hosts.hosts[name].named("raylet") for name in started_hosts.names):
        started_hosts.stop_ray()
        started_hosts.start_ray()
    return started_hosts


@pytest.fixture(scope="session")
def head():
    """A head on loopback, with token authentication, and two GPUs that are not there."""
    with running_head("--num-gpus", 2, "--labels", "node-name=alpha") as env:
        yield env


@pytest.fixture(scope="session")
def ssh_hosts():
    """Four hosts that run only sshd. A test leaves them so."""
    if reason := why_not():
        pytest.skip(reason)
    with contextlib.closing(SshHosts()) as started:
        yield started


@pytest.fixture
def slurm(ssh_hosts):
    """A real Slurm on those hosts, with its controller on the laptop."""
    if reason := Slurm.why_not():
        pytest.skip(reason)
    with contextlib.closing(Slurm(ssh_hosts)) as started:
        yield started

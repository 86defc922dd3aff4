import pytest

from tests import hosts


@pytest.fixture(scope="module")
def four_hosts():
    """A running Ray of four hosts, with one rank each."""
    if reason := hosts.why_not():
        pytest.skip(reason)
    cluster = hosts.Hosts()
    try:
        cluster.start_ray()
        yield cluster
    finally:
        cluster.close()

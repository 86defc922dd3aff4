import gc

import pytest

pytest_plugins = ["pytester", "tests.skips"]

SHARED_CLUSTERS = ("started_hosts", "ssh_hosts", "head")


def pytest_configure():
    # As the command line does: simulated fleets are many objects that stay in use.
    gc.set_threshold(100_000, 20, 100)


def pytest_collection_finish():
    # Otherwise each full collection walks all of torch, and each collected test.
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Gives all the tests of one shared cluster, or else of one file, to the same pytest process."""

    def group(item):
        return next((name for name in SHARED_CLUSTERS if name in item.fixturenames), item.module.__name__)

    def order(item):
        """The longest groups go first, so that the short ones can fill the end. A test that ends nodes goes last."""
        is_slow = item.module.__name__.startswith("tests.integration")
        return (
            group(item) not in ("started_hosts", "ssh_hosts"),
            not is_slow,
            bool(item.get_closest_marker("ends_nodes")),
        )

    items.sort(key=order)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))

"""A pytest plugin: in CI, which sets the variable `CI`, a skip is a failure unless it is listed here."""

import os
from fnmatch import fnmatchcase

import pytest

# By a pattern of the test's id, a pattern of its skip's reason. CI has, or installs, what all the others need.
ALLOWED = {
    # It is the test of a machine without a GPU.
    "tests/project/test_gpu_check.py::test_gpu_check_without_a_gpu_*": "this machine has a GPU",
    # A run without a network cannot download the model.
    "tests/integration/test_train.py::*": "distilbert/distilgpt2 cannot be downloaded from here*",
}


def fail_if_unlisted(report):
    if not os.environ.get("CI") or not report.skipped:
        return report
    # pytest reports an expected failure as a skip, too.
    is_xfail = hasattr(report, "wasxfail")
    reason = report.wasxfail if is_xfail else report.longrepr[2].removeprefix("Skipped: ")
    if any(fnmatchcase(report.nodeid, pattern) and fnmatchcase(reason, listed) for pattern, listed in ALLOWED.items()):
        return report
    if is_xfail:
        del report.wasxfail
    report.outcome = "failed"
    report.longrepr = f"skipped in CI: {reason}. Give CI what the test needs, or list it in tests/skips.py."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_unlisted((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_unlisted((yield))

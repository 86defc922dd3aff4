"""In CI a skip is a failure, unless it is listed with its reason."""

import pytest

from tests import skips
from tests.support.commands import ROOT

WAYS_TO_SKIP = {
    "call": "def test_it(): pytest.skip('no tool')",
    "mark": "@pytest.mark.skipif(True, reason='no tool')\ndef test_it(): pass",
    "fixture": "@pytest.fixture\ndef tool(): pytest.skip('no tool')\ndef test_it(tool): pass",
    "expected failure": "@pytest.mark.xfail(reason='no tool')\ndef test_it(): assert False",
    "collection": "pytest.skip('no tool', allow_module_level=True)",
    "import": "pytest.importorskip('no_such_module', reason='no tool')",
}


@pytest.fixture(params=WAYS_TO_SKIP)
def run_a_skip(request, pytester, monkeypatch):
    """Runs pytest on a file with one skip, and returns whether that failed."""
    pytester.makepyfile(test_tool=f"import pytest\n{WAYS_TO_SKIP[request.param]}", test_other="def test_it(): pass")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def fails(allowed):
        monkeypatch.setattr(skips, "ALLOWED", allowed)
        result = pytester.runpytest_inprocess("--assert=plain", plugins=[skips])
        assert ("skipped in CI: no tool." in result.stdout.str()) == (result.ret != 0)
        return result.ret != 0

    return fails


def test_in_ci_a_skip_passes_only_if_that_test_is_listed_with_that_reason(run_a_skip, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert not run_a_skip({"test_tool.py*": "no tool"})
    assert run_a_skip({"test_tool.py*": "another reason", "test_other.py*": "no tool"})


def test_elsewhere_any_skip_passes(run_a_skip, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    assert not run_a_skip({})


def test_the_rule_is_on_in_these_tests_and_in_the_ci_script(pytestconfig):
    assert pytestconfig.pluginmanager.is_registered(skips)
    assert "\nexport CI=true\n" in (ROOT / ".ci" / "run").read_text()

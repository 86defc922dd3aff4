"""The versions of Ray and torch that we admit, and the private interfaces of theirs that we lean on."""

import ast
import pkgutil
import re
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.commands import ROOT

ARCHITECTURE = (ROOT / "docs" / "architecture.md").read_text()
# A row gives a name and, where older versions lack it, the first version that has it.
PRIVATE = re.findall(r"^\| `((?:ray|torch|pynvml)\.[\w.]+)`(?:, from ([\d.]+))? \|", ARCHITECTURE, re.M)


def admitted(package):
    needs = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    return next(need.specifier for need in map(Requirement, re.findall('"(.*?)"', needs)) if need.name == package)


@pytest.mark.parametrize("version", ["2.7.0a0+7c8ec84dab.nv25.3", "2.7.0+cu126", "2.10.0a0+b558c986e8.nv25.11"])
def test_pip_keeps_the_torch_that_a_cluster_has(version):
    assert admitted("torch").contains(version, prereleases=True)  # As pip asks of what is installed.


def test_pip_brings_no_click_that_breaks_an_old_rays_command():
    assert list(admitted("click").filter(["8.2.1", "8.3.3", "8.4.2", "8.5.0", "8.5.1"])) == ["8.2.1", "8.5.1"]


@pytest.mark.parametrize("package", ["ray", "torch"])
def test_make_compat_tests_the_oldest_that_is_admitted(package):
    oldest = re.search(rf"^{package}==(.*)", (ROOT / "constraints-oldest.txt").read_text(), re.M)[1]
    (floor,) = admitted(package)
    assert Version(Version(floor.version).base_version) == Version(oldest)


@pytest.mark.parametrize(("name", "since"), PRIVATE)
def test_each_private_interface_is_still_there(name, since):
    if since and Version(metadata.version(name.partition(".")[0])).release < Version(since).release:
        pytest.skip(f"it came with {since}")
    assert pkgutil.resolve_name(name) is not None


def private_names_in(source):
    """What is imported from Ray or torch by a private path, and private attributes of anything but our own objects."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("ray", "torch"):
            yield from (one.name for one in node.names if "._" in f"{node.module}.{one.name}")
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr) and ast.unparse(node.value) != "self":
            yield node.attr


def test_the_architecture_page_lists_every_private_interface_in_use():
    listed = set(re.findall(r"\w+", "".join(re.findall(r"^\| `(?:ray|torch|pynvml)\..*", ARCHITECTURE, re.M))))
    used = {name for path in (ROOT / "orchestrator").rglob("*.py") for name in private_names_in(path.read_text())}
    assert {"_scaled_mm", "GcsClient"} <= used
    of_the_standard_library = {"_asdict", "_fields", "_replace", "_exit", "_split", "_current_frames"}
    assert used - listed <= of_the_standard_library

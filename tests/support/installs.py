"""Python environments that hold some of the installed packages and no others."""

import re
import shlex
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.commands import ROOT


def needs_of_a_node():
    """As the manual's command for the nodes lists them."""
    command = re.search(
        r"^\$ pip install (.*?) +# on every node", (ROOT / "docs" / "how-to" / "hosts.md").read_text(), re.M
    )
    return shlex.split(command[1])


def needs_of_the_package():
    """As pyproject.toml lists them. Python 3.10 has no tomllib."""
    listed = re.search(r"^dependencies = \[$(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    return re.findall(r'^ +"(.*?)"', listed, re.M)


def _with_dependencies(requirements):
    waiting, seen = [Requirement(text) for text in requirements], set()
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        for extra in {"", *wanted.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                needs = map(Requirement, metadata.requires(name) or ())
                waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


def python_with(requirements, folder):
    """Links what pip would install for them into a new virtual environment. Returns its Python."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for package in map(metadata.distribution, _with_dependencies(requirements)):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():  # Several packages may share a folder, such as `google`.
                (site / top).symlink_to(package.locate_file(top))
    return Path(folder, "bin", "python")


def wheels_of(names, folder):
    """Packs installed packages into wheels again, for hosts that reach no index. Returns their folder."""
    folder.mkdir()
    for package in map(metadata.distribution, names):
        tag = re.search(r"^Tag: (\S+)", package.read_text("WHEEL"), re.M)[1]
        with zipfile.ZipFile(folder / f"{package.name.replace('-', '_')}-{package.version}-{tag}.whl", "w") as wheel:
            for file in package.files:
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    wheel.write(package.locate_file(file), str(file))
    return folder

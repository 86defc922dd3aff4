"""Loads the YAML tables that come with this package."""

from pathlib import Path
from typing import Any

import yaml

# libyaml is ten times as fast, and a few builds of PyYAML lack it.
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


def load_table(name: str) -> Any:
    return yaml.load(Path(__file__).with_name(name).read_bytes(), _LOADER)

"""`template`: the files of `clusters/`, which ship with the package."""

import re
from pathlib import Path

from orchestrator.report.tables import table
from orchestrator.util.errors import bad_input, suggest


def _files() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "clusters" if (package / "clusters").is_dir() else package.parent / "clusters"
    return {path.name: path for path in sorted(folder.iterdir(), key=lambda path: path.name.lower()) if path.is_file()}


def listing() -> str:
    rows = [[name, _purpose(path)] for name, path in _files().items()]
    return table(["template", "what it is"], rows) + "\n\nTo print one: orchestrator template NAME\n"


def _purpose(path: Path) -> str:
    """The first sentence of its first comment. JSON has no comments, and says it under the key `comment`."""
    found = re.search(r'^(?:# |\s*"comment": ")(.*?\.)(?:\s|"|$)', path.read_text(encoding="utf-8"), re.M)
    return found[1] if found else ""


def text_of(name: str) -> str:
    """A name may leave out its ending."""
    files = _files()
    matches = [path for path in files.values() if name.lower() in (path.name.lower(), path.stem.lower())]
    if len(matches) != 1:
        raise bad_input(f"there is no template '{name}'", suggest(name, files))
    return matches[0].read_text(encoding="utf-8")

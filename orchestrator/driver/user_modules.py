"""Makes the user's own workloads importable for a while, without changing the caller's imports for good."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from orchestrator.executor.ray_job import job_has_working_dir
from orchestrator.model.plan import Plan


def shipped_folder(working_dir: Path | str | None) -> Path | None:
    """The folder that the ranks get a copy of: --working-dir, or else that of the Ray job which we run in."""
    if working_dir:
        return Path(working_dir).resolve()
    return Path.cwd() if job_has_working_dir() else None


def folder_of(plan: Plan) -> Path | str | None:
    """Where a plan's own workloads are imported from."""
    return shipped_folder(plan.working_dir) or plan.provenance.started_in


@contextlib.contextmanager
def importable(folder: Path | str | None) -> Iterator[None]:
    """Puts a folder, by default the current one, at the end of the import path, unless the caller has it there.

    The modules that came from it are then forgotten, since the next run may have other files with the same names.
    """
    place = Path(folder or ".").resolve()
    # The ending tells our entries from the caller's, while several threads each keep one of their own.
    entry = f"{place}/."
    if any(other != entry and Path(other).resolve() == place for other in sys.path):
        yield
        return
    loaded_before = set(sys.modules)
    sys.path.append(entry)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(entry)
        _forget(set(sys.modules) - loaded_before, place)


def _forget(names: set[str], folder: Path) -> None:
    packages = {name for name in names if "." not in name and _lies_in(sys.modules.get(name), folder)}
    for name in names:
        if name.partition(".")[0] in packages:
            sys.modules.pop(name, None)


def _lies_in(module: ModuleType | None, folder: Path) -> bool:
    spec = getattr(module, "__spec__", None)
    if not spec:
        return False
    places = spec.submodule_search_locations or [spec.origin or ""]
    return any(Path(place).parent == folder for place in places)

"""Makes every Python process that a command starts believe that this machine has GPUs."""

import contextlib
import importlib.abc
import importlib.util
import os
import sys
import tempfile
import types
from pathlib import Path

import pynvml

from tests.support import fake_nvml

_FOLDER = "STAND_IN_GPUS"
_IN_DOMAIN = "STAND_IN_GPUS_IN_DOMAIN"


@contextlib.contextmanager
def with_gpus(count, in_domain=0):
    """Yields the environment variables for such a command. The first `in_domain` GPUs share an NVLink domain."""
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory(prefix="stand-in-") as folder:
        # A folder for each GPU, which holds a file for each process that has had a context on it.
        for index in range(count):
            Path(folder, f"GPU-{index}").mkdir()
        yield {
            _FOLDER: folder,
            _IN_DOMAIN: str(in_domain),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
            "PYTHONPATH": os.pathsep.join([str(here / "startup"), str(here.parents[1])]),
        }


def hold_context(uuid):
    Path(os.environ[_FOLDER], uuid, str(os.getpid())).touch()


class _Gpu(dict):
    """As NVML sees it. A context ends with its process, and a zombie's command line is empty."""

    def __init__(self, folder):
        super().__init__(fake_nvml.gpu())
        self._folder = folder

    def __getitem__(self, key):
        return sum(map(_is_running, os.listdir(self._folder))) if key == "processes" else super().__getitem__(key)


def _is_running(pid):
    try:
        return bool(Path("/proc", pid, "cmdline").read_bytes())
    except OSError:
        return False


def start():
    """Runs as Python starts. torch is left alone until the package loads it, as a rank must set its variables first."""
    folder = Path(os.environ[_FOLDER])
    gpus = [_Gpu(folder / f"GPU-{index}") for index in range(len(os.listdir(folder)))]
    for gpu in gpus[: int(os.environ[_IN_DOMAIN])]:
        gpu["GetGpuFabricInfoV"] = (1, 1, pynvml.NVML_GPU_FABRIC_STATE_COMPLETED)
    fake_nvml.install(types.SimpleNamespace(setattr=setattr), gpus)
    after_import("orchestrator.compute.device", lambda _: importlib.import_module("tests.rehearsal.cuda").install())


def after_import(name, change):
    """Calls `change(module)` once the module is loaded, without loading it."""
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, change))


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, name, change):
        self._name, self._change = name, change

    def find_spec(self, name, path, target=None):
        if name != self._name:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            self._change(module)

        spec.loader.exec_module = execute_and_change
        return spec

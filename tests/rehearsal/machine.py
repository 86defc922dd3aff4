"""Makes every Python process that a command starts believe that this machine has GPUs."""

import contextlib
import importlib.abc
import importlib.util
import operator
import os
import pickle
import sys
import tempfile
import types
from pathlib import Path

import pynvml

from tests.support import fake_amdsmi, fake_nvml

_FOLDER = "STAND_IN_GPUS"

gpus = [fake_nvml.gpu()]
"""The answers of this process's GPUs, as fake_nvml or fake_amdsmi takes them."""


@contextlib.contextmanager
def with_gpus(count, in_domain=0, parts=None):
    """Yields the environment variables for such a command. The first `in_domain` GPUs share an NVLink domain.

    With the `parts` of a whole machine, its sysfs stands in for this one's, and `count` of its GPUs are visible.
    """
    here = Path(__file__).resolve().parent
    answers = parts.gpus if parts else [fake_nvml.gpu() for _ in range(count)]
    for gpu in answers[:in_domain]:
        gpu["GetGpuFabricInfoV"] = (1, 1, pynvml.NVML_GPU_FABRIC_STATE_COMPLETED)
    with tempfile.TemporaryDirectory(prefix="stand-in-") as folder:
        Path(folder, "answers").write_bytes(pickle.dumps(answers))
        if parts:
            parts.write(Path(folder, "root"))
        # A folder for each GPU, which holds a file for each process that has had a context on it.
        for index in range(len(answers)):
            Path(folder, f"GPU-{index}").mkdir()
        yield {
            _FOLDER: folder,
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count))),
            "PYTHONPATH": os.pathsep.join([str(here / "startup"), str(here.parents[1])]),
        }


def is_amd():
    return "arch" in gpus[0]


def hold_context(uuid):
    Path(os.environ[_FOLDER], uuid, str(os.getpid())).touch()


class _Gpu(dict):
    """As NVML sees it. A context ends with its process, and a zombie's command line is empty."""

    def __init__(self, answers, folder):
        super().__init__(answers)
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
    answers = pickle.loads((folder / "answers").read_bytes())
    gpus[:] = (_Gpu(one, folder / f"GPU-{index}") for index, one in enumerate(answers))
    for_good = types.SimpleNamespace(setattr=setattr, setitem=operator.setitem)
    (fake_amdsmi if is_amd() else fake_nvml).install(for_good, gpus)
    if (root := folder / "root").exists():
        after_import("orchestrator.hardware.health", lambda m: setattr(m.read_health, "__defaults__", (root,)))
        after_import("orchestrator.hardware.amdgpu", lambda m: setattr(m.Amdgpu.__init__, "__defaults__", (root,)))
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

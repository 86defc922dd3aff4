"""All that differs between a CPU and a GPU. Nothing else uses `torch.cuda`."""

import contextlib
import ctypes
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity

from orchestrator.compute import rocm
from orchestrator.model import endings
from orchestrator.model.cluster import DeviceKind
from orchestrator.util.errors import NotApplicable, SetupError
from orchestrator.util.units import GIB

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fn,
    "fp64": torch.float64,
    "int8": torch.int8,
}
_LEAST_CAPABILITY = {"tf32": (8, 0), "bf16": (8, 0), "int8": (8, 0), "fp8": (8, 9)}


class Description(NamedTuple):
    """The software that drives a device and, for a GPU, its identity."""

    versions: dict[str, str]
    name: str | None = None
    uuid: str | None = None
    memory_gib: float | None = None
    pci: str | None = None


class Device:
    """A CPU. `Cuda` overrides what differs on a GPU."""

    backend = "gloo"
    is_gpu = False
    activities: tuple[ProfilerActivity, ...] = (ProfilerActivity.CPU,)

    def __init__(self) -> None:
        self.torch = torch.device("cpu")

    def describe(self) -> Description:
        """Describes the device without creating a CUDA context."""
        return Description({"torch": str(torch.__version__)})

    def activate(self) -> None:
        with contextlib.suppress(OSError):  # Without it the peak covers the process's life, which only overstates.
            Path("/proc/self/clear_refs").write_text("5")

    def release(self) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def mark(self) -> Any:
        """A point in the device's own time. Read it with `seconds`, after `synchronize`."""
        return time.perf_counter()

    def seconds(self, start: Any, end: Any) -> float:
        return float(end - start)

    def milestone(self) -> Callable[[], bool] | None:
        """Returns a function that tells any thread whether the work enqueued so far is done. None on a CPU."""
        return None

    def require(self, dtype: str) -> None:
        if dtype in ("tf32", "fp8"):
            raise NotApplicable(f"a CPU has no {dtype} units")

    def half_precision(self) -> str:
        """The 16-bit type that training would use on this device."""
        return "bf16"

    def dtype(self, name: str) -> torch.dtype:
        """torch's type for it on this device. Raises NotApplicable where the device has none."""
        self.require(name)
        return DTYPES[name]

    def free_memory(self) -> int:
        return _kib("/proc/meminfo", "MemAvailable") * 1024

    def peak_memory_gib(self) -> tuple[float, float | None]:
        """Returns the peak that was allocated, and the peak that the allocator reserved."""
        return _kib("/proc/self/status", "VmHWM") * 1024 / GIB, None

    @contextlib.contextmanager
    def tf32(self, allowed: bool) -> Iterator[None]:
        yield

    @contextlib.contextmanager
    def deterministic(self) -> Iterator[None]:
        """Within this, torch uses only kernels that repeat their results bit for bit."""
        torch.set_deterministic_debug_mode("error")  # `use_deterministic_algorithms` would load the compiler too.
        try:
            yield
        finally:
            torch.set_deterministic_debug_mode("default")


class Cuda(Device):
    """One GPU. Raises SetupError, with the likely cause, where CUDA does not start."""

    backend = "nccl"
    is_gpu = True
    activities = (ProfilerActivity.CPU, ProfilerActivity.CUDA)

    def __init__(self, index: int) -> None:
        try:
            torch.cuda.init()  # Unlike `is_available`, it says why not.
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            build = f"torch {torch.__version__}" + (f" for CUDA {torch.version.cuda}" if torch.version.cuda else "")
            tool = "amd-smi" if torch.version.hip else "nvidia-smi"
            ending = endings.classify(str(error))
            said = ending.explained if ending.cause else f'"{error}". Look at {tool} and the kernel log.'
            raise SetupError(f"{build} finds no GPU: {said}") from error
        self.torch = torch.device("cuda", index)

    def describe(self) -> Description:
        properties = torch.cuda.get_device_properties(self.torch)
        versions = {
            "torch": str(torch.__version__),
            "cuda": str(torch.version.cuda or f"ROCm {torch.version.hip}"),
            "nccl": loaded_nccl_version(),
        }
        found = Description(versions, properties.name, memory_gib=properties.total_memory / GIB)
        if torch.version.hip:  # Its UUID may differ from that in sysfs, and is the same for all GPUs that have none.
            return found._replace(pci=rocm.pci_address(properties, self.torch.index))
        return found._replace(uuid=f"GPU-{properties.uuid}")

    def activate(self) -> None:
        # Older torch reads this at its first product, and without it has no deterministic ones.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(self.torch)
        torch.cuda.reset_peak_memory_stats(self.torch)
        # Some containers turn it on, and fp32 would then be neither as exact nor as slow as its limits assume.
        torch.backends.cuda.matmul.allow_tf32 = False

    def release(self) -> None:
        torch.cuda.empty_cache()

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch)

    def mark(self) -> Any:
        # An event times each step on the GPU without making the host wait for it.
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def seconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) / 1000

    def milestone(self) -> Callable[[], bool] | None:
        event = torch.cuda.Event()
        event.record()
        return event.query

    def require(self, dtype: str) -> None:
        if torch.cuda.get_device_capability(self.torch) < _LEAST_CAPABILITY.get(dtype, (0, 0)):
            raise NotApplicable(f"{torch.cuda.get_device_name(self.torch)} has no {dtype} units")
        if dtype == "fp8":
            self._fp8_type()

    def half_precision(self) -> str:
        return "bf16" if torch.cuda.get_device_capability(self.torch) >= _LEAST_CAPABILITY["bf16"] else "fp16"

    def dtype(self, name: str) -> torch.dtype:
        usual = super().dtype(name)
        return self._fp8_type() if name == "fp8" else usual

    def _fp8_type(self) -> torch.dtype:
        return rocm.fp8_type(torch.cuda.get_device_properties(self.torch)) if torch.version.hip else DTYPES["fp8"]

    def free_memory(self) -> int:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.torch)[0]

    def peak_memory_gib(self) -> tuple[float, float | None]:
        return torch.cuda.max_memory_allocated(self.torch) / GIB, torch.cuda.max_memory_reserved(self.torch) / GIB

    @contextlib.contextmanager
    def tf32(self, allowed: bool) -> Iterator[None]:
        # The older switch: torch refuses a mix of the two, and its compiler still reads this one.
        torch.backends.cuda.matmul.allow_tf32 = allowed
        try:
            yield
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False


def open_device(kind: DeviceKind, index: int) -> Device:
    return Cuda(index) if kind == "cuda" else Device()


def loaded_nccl_version() -> str:
    """Returns the version of the NCCL that is loaded. With LD_PRELOAD or LD_LIBRARY_PATH it may not be torch's own."""
    # The loader's own order: what is preloaded or global, then what torch's libraries brought with them.
    for library in (ctypes.CDLL(None), ctypes.CDLL(torch._C.__file__)):
        if hasattr(library, "ncclGetVersion"):
            code = ctypes.c_int()
            library.ncclGetVersion(ctypes.byref(code))
            return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"
    return ".".join(map(str, torch.cuda.nccl.version()))  # It is linked into torch, so no other can be loaded.


def _kib(path: str, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(path).read_text())[0])

"""The GPUs that this process may use, by the ids that CUDA or ROCm takes."""

import os

from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.sampler import gpu_library


def visible_gpus() -> list[str]:
    library = gpu_library()
    count, variables = library.count if library else 0, ["CUDA_VISIBLE_DEVICES"]
    if isinstance(library, Amdgpu):
        # HIP's ids count within the GPUs that the layer below it shows.
        count = (
            len(_ids(os.environ["ROCR_VISIBLE_DEVICES"])) if "ROCR_VISIBLE_DEVICES" in os.environ else library.usable
        )
        variables.insert(0, "HIP_VISIBLE_DEVICES")
    chosen = next((os.environ[name] for name in variables if name in os.environ), None)
    return _ids(chosen) if count and chosen is not None else [str(index) for index in range(count)]


def _ids(listed: str) -> list[str]:
    return [gpu for gpu in listed.split(",") if gpu and not gpu.startswith("-")]

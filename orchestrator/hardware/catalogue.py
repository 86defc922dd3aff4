"""GPU models and their peaks."""

from functools import cache
from pathlib import Path

import yaml

from orchestrator.core.fleet import DeviceInfo
from orchestrator.core.plan import Cluster, GpuModel


@cache
def _bundled() -> dict[str, GpuModel]:
    data = yaml.safe_load(Path(__file__).with_name("gpus.yaml").read_text())
    return {key: GpuModel(source=data["source"], **model) for key, model in data["models"].items()}


def catalogue(cluster: Cluster | None = None) -> dict[str, GpuModel]:
    """The cluster file's models, then the bundled ones that it does not replace."""
    own = {key.lower(): model for key, model in cluster.gpu_catalogue.items()} if cluster else {}
    return own | {key: model for key, model in _bundled().items() if key not in own}


def identify(device: DeviceInfo, cluster: Cluster | None = None) -> DeviceInfo:
    """Adds the peaks of the model with exactly this name. A look-alike gets none."""
    for key, model in catalogue(cluster).items():
        if device.name in model.names:
            return device.model_copy(update={"model": key, "peaks": model.peaks, "peak_source": model.source})
    return device

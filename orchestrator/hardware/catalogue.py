"""GPU models, with their peaks and what healthy ones reach."""

from functools import cache

from orchestrator.hardware.pci import gb_per_sec
from orchestrator.hardware.tables import load_table
from orchestrator.model.cluster import Cluster, GpuModel
from orchestrator.model.fleet import DeviceInfo, GpuLinks

_PEAK_OF = {"device_to_host_gb_per_sec": "host_gb_per_sec"}
_KEPT = ("pci_ids", *GpuLinks.model_fields, "host_gb_per_sec", "nvlink_gb_per_sec", "reached")


@cache
def _bundled() -> dict[str, GpuModel]:
    data = load_table("gpus.yaml")
    return {key: GpuModel(**{"source": data["source"]} | model) for key, model in data["models"].items()}


def catalogue(cluster: Cluster | None = None) -> dict[str, GpuModel]:
    """The cluster file's models, then the bundled ones that it does not replace."""
    stated = {key.lower(): model for key, model in cluster.gpu_catalogue.items()} if cluster else {}
    models = {key: _with_links(model) if model.names else _amended(key, model) for key, model in stated.items()}
    return models | {key: model for key, model in _bundled().items() if key not in models}


def _with_links(stated: GpuModel) -> GpuModel:
    """Fills the missing links of a stated model from the bundled model that shares a name with it."""
    bundled = next((model for model in _bundled().values() if set(model.names) & set(stated.names)), stated)
    return stated.model_copy(update={key: getattr(stated, key) or getattr(bundled, key) for key in _KEPT})


def _amended(key: str, stated: GpuModel) -> GpuModel:
    """Returns the bundled model of this key, with the figures that the cluster file states for it."""
    if not (bundled := _bundled().get(key)):
        return stated
    changes = {name: value for name, value in stated if value} | {"source": f"{stated.source} and {bundled.source}"}
    if stated.reached and bundled.reached:
        source = f"{stated.reached.source} and {bundled.reached.source}"
        changes["reached"] = bundled.reached.model_copy(update=stated.reached.rates | {"source": source})
    return bundled.model_copy(update=changes)


def identify(device: DeviceInfo, cluster: Cluster | None = None) -> DeviceInfo:
    """Adds the figures of the model with exactly this name, or else with this PCI id. Similar names do not match."""
    models = catalogue(cluster)
    matches = [key for key, model in models.items() if device.name in model.names]
    matches += [key for key, model in models.items() if device.pci_id in model.pci_ids]
    if not matches:
        return device
    model = models[matches[0]]
    peaks = model.rates
    if model.pcie_generation and model.pcie_width:
        peaks.setdefault("host_gb_per_sec", gb_per_sec(model.pcie_generation, model.pcie_width))
    reached = model.reached.rates if model.reached else {}
    figures = {
        "model": matches[0],
        "peaks": peaks,
        "peak_source": model.source,
        # A figure above the peak was measured before the cluster file lowered that peak.
        "reached": {name: rate for name, rate in reached.items() if rate <= peaks.get(_PEAK_OF.get(name, name), rate)},
        "reached_source": model.reached and model.reached.source,
        "links": GpuLinks(**{name: getattr(model, name) for name in GpuLinks.model_fields}),
    }
    return device.model_copy(update=figures)

from orchestrator.util.errors import NotApplicable
from orchestrator.workloads.base import FullRank, Workload, higher, lower

_GPU_METRICS = {
    "temperature_c": lower("The GPU's, now."),
    "power_w": lower("The GPU's, now."),
    "ecc_corrected": lower("Since the driver was loaded."),
    "pcie_width": higher("Lanes in use."),
    "pcie_replays": lower("Since the driver was loaded."),
    "nvlinks_up": higher("Active NVLinks."),
}


class Health(Workload):
    """Reports health readings as metrics, so that a suite can put rules on them."""

    scopes = ("node",)
    imports = ()
    uses_device = False
    metrics = _GPU_METRICS | {
        "xid_errors": lower("Xid and SXid lines in the whole kernel log.", shared=True),
        "active_ports": higher("InfiniBand and RoCE ports.", shared=True),
    }

    def run(self, rank: FullRank) -> dict[str, float]:
        from orchestrator.hardware.health import SOURCES, read_health

        health = read_health()
        # A job with rules must report their metrics as unmeasured, and not count as inapplicable.
        # The host's audit can always be read, and gives no metric.
        if health.not_checked.keys() >= SOURCES.keys() - {"host"} and not rank.has_rules:
            raise NotApplicable("not checked: " + "; ".join(health.not_checked.values()))
        if rank.local_rank == 0:
            # The agent follows the log from the start of the run, so only its snapshots tell what was lost.
            rank.health = health.model_copy(update={"kernel_records": []})
        metrics: dict[str, float] = {}
        gpu = next((gpu for gpu in health.gpus if gpu.uuid and gpu.uuid == rank.info.uuid), None)
        for name in _GPU_METRICS:
            if rank.node_gpus is None:
                rank.not_applicable(name, "the run is on CPUs")
            elif (value := getattr(gpu, name, None)) is not None:
                metrics[name] = value
        if "kernel_log" not in health.not_checked:
            metrics["xid_errors"] = sum(error.count for error in health.kernel_errors if error.is_xid)
        if "infiniband" not in health.not_checked:
            metrics["active_ports"] = sum(port.active for port in health.ports)
        return metrics

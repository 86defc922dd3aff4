"""A workload that tells whether its job's `env` reached the rank, and uses the GPU under it."""

import os

from orchestrator.workloads import Metric, Workload


class SeenEnv(Workload):
    metrics = {"ranks_with_ring": Metric(better="higher")}

    def run(self, rank):
        import torch

        seen = torch.tensor(float(os.environ.get("NCCL_ALGO") == "Ring"), device=rank.device)
        return {"ranks_with_ring": sum(rank.gather(seen.item()))}

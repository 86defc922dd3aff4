"""The same work as the workloads, in plain torch loops. `python -m benchmarks.bare` is a job for torchrun."""

import gc
import time

import torch
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from orchestrator.compute import models
from orchestrator.compute.architecture import MODELS

TINY_JOB = {"model": "gpt-tiny", "batch_size": 1, "seq_len": 16, "warmup_steps": 1, "steps": 3}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def seconds_a_step(step, warmup_steps, steps, device):
    for _ in range(warmup_steps):
        step()
    if dist.is_initialized():
        dist.barrier()
    synchronize = torch.cuda.synchronize if str(device) != "cpu" else lambda: None
    synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    synchronize()
    return (time.perf_counter() - start) / steps


def matmul(size, warmup_steps, steps, dtype="fp32", device="cpu"):
    left, right, out = (torch.randn(size, size, device=device).to(DTYPES[dtype]) for _ in range(3))
    return 2 * size**3 / seconds_a_step(lambda: torch.mm(left, right, out=out), warmup_steps, steps, device) / 1e12


def copy(size, warmup_steps, steps, device="cpu"):
    source = torch.empty(size // 8, dtype=torch.int64, device=device).random_()
    target = torch.zeros_like(source)
    return 2 * size / seconds_a_step(lambda: target.copy_(source), warmup_steps, steps, device) / 1e9


def all_reduce(sizes, warmup_steps, steps):
    buffer, ranks = torch.rand(sizes[0] // 4), dist.get_world_size()
    seconds = seconds_a_step(lambda: dist.all_reduce(buffer), warmup_steps, steps, "cpu")
    return sizes[0] / seconds / 1e9 * 2 * (ranks - 1) / ranks


def train(model, batch_size, seq_len, warmup_steps, steps, dtype="fp32", device="cpu", fused=True):
    """Tokens a second on this rank; under DDP where there is a process group. `model` is a name or a size."""
    network = models.build(MODELS.get(model, model), seq_len, torch.device(device)).to(DTYPES[dtype])
    rows = torch.randint(network.vocab_size, (batch_size, seq_len + 1), device=device)
    if dist.is_initialized():
        network = DistributedDataParallel(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4, fused=fused or None)

    def step():
        optimizer.zero_grad()
        network(rows).backward()
        optimizer.step()

    return batch_size * seq_len / seconds_a_step(step, warmup_steps, steps, device)


class Actor:
    """A warm process that makes a new group for each job: the least that any launcher could cost."""

    def __init__(self):
        import torch._dynamo

        torch.set_num_threads(1)
        gc.freeze()

    def run(self, file, rank, name, params):
        dist.init_process_group("gloo", store=dist.FileStore(file, 2), rank=rank, world_size=2)
        value = globals()[name](**params)
        dist.barrier()
        dist.destroy_process_group()
        gc.collect()
        return value


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(**TINY_JOB)
    dist.destroy_process_group()

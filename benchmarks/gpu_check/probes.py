"""What needs CUDA outside a run. Each probe gets a process of its own, or its context would be a tenant on the GPU.

Usage: python -m benchmarks.gpu_check.probes NAME ARGUMENTS_AS_JSON. The last line of output is the answer, as JSON.
"""

import inspect
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from benchmarks.gpu_check.suites import OVER_THE_NETWORK, PACED, REPEATS
from orchestrator.config.load import load_plan
from orchestrator.executor.settings import default_settings
from orchestrator.model.fleet import DeviceInfo, NodeInfo
from orchestrator.model.job import Job
from orchestrator.rank.assignment import Assignment
from orchestrator.util.errors import SetupError
from orchestrator.workloads.collective import Collective
from orchestrator.workloads.train import Train

_FORK = multiprocessing.get_context("fork")
_ports = _FORK.SimpleQueue()


def first_gpu():
    from orchestrator.compute.device import open_device

    return open_device("cuda", 0).describe()._asdict()


def bare_rates(suite, rest):
    """For the paced jobs of a suite file, with those jobs' own parameters."""
    from benchmarks import bare
    from orchestrator.compute.device import open_device

    device, jobs = open_device("cuda", 0).torch, {job.name: job for job in load_plan(suite).jobs}
    rates = {}
    for name, (workload, _, loop_name, _) in PACED.items():
        loop, params = getattr(bare, loop_name), jobs[f"{name}-0"].params
        arguments = {key: params[key] for key in inspect.signature(loop).parameters if key in params}
        if workload == "train":
            arguments |= {"model": Train.Params.model_validate(params).architecture, "fused": False}
        for _ in range(1 if workload == "train" else REPEATS):
            time.sleep(rest)  # As a job's set-up does: a burst's rate depends on how long the GPU has rested.
            rates.setdefault(name, []).append(loop(**arguments, device=device))
    return rates


def cost_of_hashing(**sizes):
    from benchmarks.fingerprint import hashing_cost
    from orchestrator.compute.device import open_device

    device = open_device("cuda", 0)
    device.activate()
    return hashing_cost(device, **sizes, turns=3)


def across_tcp_store(gpus):
    """The results of two ranks that meet and all-reduce as those of two machines do, which no embedded run does."""
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(2, _FORK) as pool:
        return list(pool.map(_rank, range(2), [gpus] * 2, [scratch] * 2))


def _rank(rank, gpus, scratch):
    from orchestrator.executor.facts import Folders
    from orchestrator.executor.worker import Worker

    node, worker = NodeInfo(name=f"host{rank}", address="127.0.0.1", interface="lo"), Worker()
    # With host ids of their own NCCL takes the ranks for two machines', and so lets them share a lone GPU.
    # The store would ask the DNS for its callers' names, unless it is given no attempts.
    env = OVER_THE_NETWORK | {"NCCL_HOSTID": node.name, "RES_OPTIONS": "attempts:0"}
    worker.start(f"{scratch}/rank{rank}", env, default_settings(node, "cuda"), None, Folders())
    if rank == 0:
        _ports.put(port := worker.open_store(node.address))
    else:
        port = _ports.get()
    params = Collective.Params(sizes=["1KiB"], warmup_steps=1, steps=2).model_dump(mode="json")
    assignment = Assignment(
        trial=1,
        job=Job(name="store", workload="collective", scope="rail", params=params, metrics=Collective.metrics),
        node=node.name,
        nodes=(),
        device=DeviceInfo(index=0, name="GPU"),
        kind="cuda",
        visible_index=rank % gpus,
        node_gpus=1,
        node_ranks=1,
        rank=rank,
        world_size=2,
        local_rank=0,
        local_world_size=1,
        master_port=port,
    )
    return json.loads(worker.run(assignment.model_dump_json()).result)


if __name__ == "__main__":
    try:
        print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
    except SetupError as error:
        sys.exit(str(error))

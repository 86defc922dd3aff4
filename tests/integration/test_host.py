"""`host` through the real harness, with its faults planted, and NUMA nodes read from written trees."""

import hashlib
import itertools
import os
import statistics
import time
from functools import partial

import numpy
import pytest

from orchestrator.compute.cores import Chain, pinned
from orchestrator.hardware import numa
from tests.support.ranks import run

SMALL = {"size": 64, "warmup_steps": 0, "steps": 3}
CPUS = sorted(os.sched_getaffinity(0))
PER_NUMA_NODE = {"memory_gb_per_sec", "memory_latency_ns", "core_hash_gb_per_sec"}


def write_tree(root, cpus_by_node, files=()):
    nodes = {f"sys/devices/system/node/node{number}/cpulist": cpus for number, cpus in cpus_by_node.items()}
    for name, content in (nodes | dict(files)).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def on_tree(root, rank):
    numa.survey = partial(numa.survey, root=root)


def second_numa_node_is_slow(root, rank):
    on_tree(root, rank)
    numa.local_share = partial(numa.local_share, root=root)
    os.sched_setaffinity(0, CPUS[:1])  # So is a rank pinned to its GPU's CPUs.

    def slowed(work, seconds):
        def call(*args):
            time.sleep(seconds * (os.sched_getaffinity(0) == {CPUS[1]}))
            return work(*args)

        return call

    numpy.copyto = slowed(numpy.copyto, 0.003)
    hashlib.blake2b = slowed(hashlib.blake2b, 0.1)
    Chain.walk = slowed(Chain.walk, 0.1)


def one_early_copy_flips_a_bit(rank):
    copy, calls = numpy.copyto, itertools.count()

    def flipping(target, source):
        copy(target, source)
        target[7] ^= numpy.uint64(next(calls) == 5)

    numpy.copyto = flipping


def one_hash_is_wrong(rank):
    blake2b, calls = hashlib.blake2b, itertools.count()
    hashlib.blake2b = lambda data: blake2b(b"" if next(calls) == 1 else data)


def second_gpu_launches_slowly(rank):
    import torch

    add = torch.Tensor.add_
    if rank == 1:
        torch.Tensor.add_ = lambda *args: (time.sleep(0.001), add(*args))[1]


def test_one_rank_measures_the_host_and_says_what_ran():
    outcome = run("host", 2, size=64, duration=0.15)
    first, second = outcome.ranks
    assert outcome.metrics.keys() == {*PER_NUMA_NODE, "cores"}
    assert (second.metrics, second.parts) == ({}, ())
    assert "launch_latency_us" in first.not_applicable
    latencies = {part.number: part.value for part in first.parts if part.metric == "memory_latency_ns"}
    assert outcome.metrics["memory_latency_ns"] == max(latencies.values())
    for number, ran in first.details["numa_nodes"].items():
        assert ran["size"] == ran["threads"] * os.sysconf("SC_PAGESIZE")
        walk = statistics.median(first.samples[f"loads on NUMA node {number}"])
        assert latencies[int(number)] == pytest.approx(1e9 * walk / 100_000, rel=1e-3)


@pytest.mark.skipif(len(CPUS) < 2, reason="two NUMA nodes need two CPUs")
def test_a_slow_numa_node_sets_the_metrics_though_the_rank_is_pinned_to_another(tmp_path):
    tree = write_tree(tmp_path, {0: CPUS[0], 1: CPUS[1], 2: ""})
    outcome = run("host", plant=partial(second_numa_node_is_slow, tree), **SMALL)
    parts = outcome.ranks[0].parts
    assert {(part.metric, part.kind, part.number) for part in parts} == set(
        itertools.product(PER_NUMA_NODE, ["numa_node"], [0, 1])
    )
    assert outcome.metrics == {"cores": 2} | {part.metric: part.value for part in parts if part.number == 1}
    assert outcome.metrics["memory_latency_ns"] > 1000
    assert outcome.ranks[0].details["numa_nodes_left_out"] == {"2": "it has no CPUs"}


def test_a_bit_that_one_copy_flips_is_a_wrong_result():
    run("host", plant=one_early_copy_flips_a_bit, **SMALL).fails("wrong", "1 word of host memory changed")


def test_a_core_that_miscomputes_once_is_a_wrong_result():
    run("host", plant=one_hash_is_wrong, **SMALL).fails("wrong", "2 different hashes")


def test_each_gpu_has_its_own_launch_latency():
    outcome = run("host", 2, second_gpu_launches_slowly, device="cuda", **SMALL | {"steps": 1})
    first, second = (rank.metrics["launch_latency_us"] for rank in outcome.ranks)
    assert outcome.metrics["launch_latency_us"] == second > max(first, 1000)


@pytest.mark.skipif(not os.path.exists("/proc/self/numa_maps"), reason="the kernel does not say where pages lie")
def test_memory_that_lands_on_another_numa_node_is_no_fault(tmp_path):
    tree = write_tree(tmp_path, {999: CPUS[0]})
    run("host", plant=partial(on_tree, tree), **SMALL).fails("setup", "only 0% of the buffers for NUMA node 999")


def test_a_host_that_cannot_be_measured_is_a_set_up_error(tmp_path):
    run("host", plant=partial(on_tree, write_tree(tmp_path, {0: ""}))).fails("setup", "0: it has no CPUs")
    run("host", size="1000TiB").fails("setup", "Lower `size`")


def test_only_numa_nodes_with_cpus_and_memory_for_us_are_measured(tmp_path):
    files = {
        "sys/devices/system/node/node2/meminfo": "Node 2 MemTotal:       0 kB",
        "proc/self/status": "Mems_allowed_list:\t0-2,10",
    }
    for cpu in (0, 1, 2, 8, 9):
        folder = f"sys/devices/system/cpu/cpu{cpu}"
        files |= {
            f"{folder}/topology/thread_siblings_list": f"{cpu % 8},{cpu % 8 + 8}",
            f"{folder}/cache/index2/size": "1024K",
            f"{folder}/cache/index3/size": "32768K",
            f"{folder}/cache/index3/shared_cpu_list": "2-3" if cpu == 2 else "0-1,8-9",
        }
    tree = write_tree(tmp_path, {0: "0-3,8-11", 1: "4", 2: "5", 3: "6", 10: ""}, files)
    assert numa.survey({0, 1, 2, 5, 6, 8, 9}, tree) == (
        [numa.NumaNode(0, [{0, 8}, {1, 9}, {2}], 2**26)],
        {
            1: "Ray may use none of its CPUs",
            2: "it has no memory",
            3: "Ray may not use its memory",
            10: "it has no CPUs",
        },
    )


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 3),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 3),
        ({"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
    ],
)
def test_a_kernel_without_numa_is_one_node_with_the_cores_of_the_quota(tmp_path, files, cores):
    tree = write_tree(tmp_path, {}, {f"sys/fs/cgroup/{name}": content for name, content in files.items()})
    assert numa.survey({0, 1, 2}, tree) == ([numa.NumaNode(0, [{0}, {1}, {2}][:cores], 0)], {})


def test_pinning_leaves_the_callers_cpus_alone():
    with pinned([{cpu} for cpu in CPUS[:2]]) as cores:
        assert cores.on_each(lambda _: os.sched_getaffinity(0)) == [{cpu} for cpu in CPUS[:2]]
    assert sorted(os.sched_getaffinity(0)) == CPUS


def test_a_chain_visits_every_line_before_it_repeats():
    words = numpy.zeros(8 * 1500, numpy.uint64)
    Chain(words)
    visited = itertools.accumulate(range(1023), lambda place, _: int(words[place]), initial=0)
    assert sorted(visited) == list(range(0, 8 * 1024, 8))

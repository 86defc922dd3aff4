"""`gpu_pairs` through the real harness."""

import itertools
import time

import pytest
from torch import distributed as dist

from orchestrator.workloads.gpu_pairs import _partners
from tests.support.plants import after, flip
from tests.support.ranks import run

SMALL = {"size": 1024, "warmup_steps": 0, "steps": 2}


@pytest.mark.parametrize("devices", range(2, 10))
def test_every_two_devices_meet_once_and_disjoint_pairs_at_once(devices):
    rounds = list(zip(*(_partners(own, devices) for own in range(devices)), strict=True))
    assert len(rounds) == devices - 1 + devices % 2
    assert all(other is None or partners[other] == own for partners in rounds for own, other in enumerate(partners))
    met = [(own, other) for partners in rounds for own, other in enumerate(partners) if other is not None]
    assert sorted(met) == list(itertools.permutations(range(devices), 2))


def slow_from_0_to_2(rank):
    transfer = dist.batch_isend_irecv

    def late(operations):
        time.sleep(0.5 * any(rank == 0 and one.op is dist.isend and one.peer == 2 for one in operations))
        return transfer(operations)

    dist.batch_isend_irecv = late


def test_a_slow_direction_shows_in_its_own_cell_of_the_matrix():
    outcome = run("gpu_pairs", 3, slow_from_0_to_2, **SMALL | {"steps": 1})
    one_way = {
        (p.number, r.device): p.value for r in outcome.ranks for p in r.parts if p.metric == "one_way_gb_per_sec"
    }
    assert sorted(one_way) == list(itertools.permutations(range(3), 2))
    assert min(one_way, key=one_way.get) == (0, 2)
    assert outcome.metrics["one_way_gb_per_sec"] == one_way[0, 2] < 1024 / 0.25 / 1e9


def bit_in_one_transfer(rank):
    def corrupt(requests, operations):
        for request in requests:
            request.wait()
        flip(operations[-1].tensor)
        return []

    if rank == 1:
        after(dist, "batch_isend_irecv", corrupt, [0])


def test_one_wrong_bit_in_the_first_of_two_transfers_names_the_pair():
    run("gpu_pairs", 2, bit_in_one_transfer, **SMALL).fails("wrong", "from device 0 to device 1")


def has_more_gpus(_):
    from orchestrator.rank.context import Context

    Context.node_gpus = property(lambda self: 8, lambda self, _: None)


@pytest.mark.parametrize("workload", ["gpu_pairs", "collective"])
def test_gpus_that_were_given_no_rank_leave_the_job_open(workload):
    run(workload, plant=has_more_gpus).fails("setup", "Raise ranks_per_node")


def test_one_device_has_no_pair():
    run("gpu_pairs").fails("not_applicable", "two devices")

"""`fingerprint` through the real harness, and its results as they are really judged."""

import itertools
import json
import re
import shlex
from functools import partial

import pytest
import torch

from benchmarks.simulator import job
from orchestrator.compute.hashed_training import HashedTraining
from orchestrator.compute.hashing import Hashes, random_bits
from orchestrator.report import node_page
from orchestrator.workloads.fingerprint import _Passes
from tests.support.commands import cli
from tests.support.fleets import N2, fleet, judged, not_passed
from tests.support.plants import after
from tests.support.ranks import run

SMALL = {"width": 64, "batch_size": 1, "seq_len": 32}


def flip_in(tensor):
    """The lowest bit of its first number."""
    tensor.data.as_strided((1,), (1,)).view(torch.uint8)[0] ^= 1


def fault(rank, *, on, step, operator, passes, gradient=False):
    """One bit is flipped in what an operator computes, in these passes over the steps."""
    if rank != on:
        return
    take_step, apply, now, count = HashedTraining.step, HashedTraining._apply, {}, itertools.count()

    def stepping(training, index):
        now["is_due"] = index + 1 == step and next(count) in passes
        return take_step(training, index)

    def applying(training, name, function, **inputs):
        def faulty(*tensors):
            output = function(*tensors)
            if gradient:
                output.grad_fn.register_hook(lambda gradients, _: flip_in(gradients[0]))
            else:
                flip_in(output)
            return output

        return apply(training, name, faulty if now["is_due"] and name == operator else function, **inputs)

    HashedTraining.step, HashedTraining._apply = stepping, applying


def under_policy(ranks, **params):
    """The results are those of nodes of two devices each."""
    machines = fleet(len(ranks) // 2)
    results = dict(zip(itertools.product(machines.names, range(2)), ranks, strict=True))
    machines.override = lambda _, slot: {
        key: getattr(results[slot], key) for key in ("status", "message", "fingerprint")
    }
    return judged(machines, job(accept={"min": 1}, workload="fingerprint", params=params), device="cpu")


def test_one_bit_flipped_once_on_one_of_six_ranks_fails_that_device_alone_and_names_the_operator():
    healthy = run("fingerprint", 5, **SMALL).ranks
    plant = partial(fault, on=0, step=7, operator="mlp_up", passes=[0])
    view = under_policy([*healthy[:3], run("fingerprint", plant=plant, **SMALL).failure, *healthy[3:]])
    assert not_passed(view) == {N2: "fail"}
    (finding,) = view.nodes[N2].findings
    assert (finding.kind, finding.device) == ("wrong", 1)
    assert "step 7, operator mlp_up, type bf16" in finding.message


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"step": 3, "operator": "gelu", "gradient": True}, "step 3, operator gelu (gradient of its input), type fp16"),
        ({"step": 5, "operator": "product with qkv"}, "step 5, operator product with qkv, type int8"),
        ({"step": 8, "operator": "update of head"}, "step 8, operator update of head, type fp16"),
    ],
)
def test_a_lone_device_repeats_itself(where, words):
    run("fingerprint", plant=partial(fault, on=0, passes=[1], **where), **SMALL).fails("wrong", words)


def test_a_fault_that_repeats_is_outvoted_and_its_command_compares_that_step():
    plant = partial(fault, on=2, step=6, operator="attention", passes=range(2))
    view = under_policy(run("fingerprint", 6, plant, **SMALL).ranks, **SMALL, duration=60)
    assert not_passed(view) == {N2: "fail"}
    (finding,) = view.nodes[N2].findings
    assert (finding.kind, finding.device) == ("checksum", 0)
    assert (
        "5 devices of the same model from the same input, first at step 6, operator attention, type fp32"
        in finding.message
    )
    given = json.loads(shlex.split(re.search(r"torchrun .*?```", node_page.render(view, N2), re.S)[0])[-2])
    given["threads"] = 1
    place = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1", "MASTER_PORT": "0"}
    env = place | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    printed = cli("-m", "orchestrator.reproduce", json.dumps(given), program=["python"], env=env).expect(0).out
    assert "step 6 is as on like devices: ok" in printed


def test_a_gpu_runs_all_seven_types_with_fresh_data_and_a_duration_repeats_the_same_steps():
    short, long = (
        run("fingerprint", device="cuda", **SMALL, **length) for length in ({"steps": 1}, {"duration": 0.01})
    )
    marks = long.ranks[0].fingerprint
    assert [dtype for dtype, _ in marks.rotation] == ["fp32", "tf32", "bf16", "fp16", "fp64", "int8", "fp8"]
    assert marks.steps[:7] == short.ranks[0].fingerprint.steps
    assert len(set(marks.steps)) == long.metrics["steps"] == 14


def hash_of(tensor):
    hashes = Hashes()
    hashes.add("one", tensor)
    return int(hashes.running())


@pytest.mark.parametrize("words", [1, 6, 64])
def test_a_hash_changes_with_any_bit_and_with_any_two_numbers_changing_places(words):
    numbers = random_bits(words, 0, torch.device("cpu")).view(torch.int32)
    changed = []
    for place, bit in itertools.product(range(0, len(numbers), 5), range(32)):
        changed.append(numbers.clone())
        changed[-1].view(torch.uint8)[4 * place + bit // 8] ^= 1 << bit % 8
    for one, other in itertools.combinations(range(0, len(numbers), 1 + words // 32), 2):
        changed.append(numbers.clone())
        changed[-1][[one, other]] = numbers[[other, one]]
    assert len(set(map(hash_of, [numbers, *changed]))) == 1 + len(changed)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_hash_changes_with_the_sign_of_a_whole_tensor(dtype):
    numbers = torch.rand(32, 64).to(dtype)
    assert hash_of(numbers) != hash_of(-numbers)


def marks_are_kept(folder, rank):
    def keep(marks, _):
        with (folder / str(rank)).open("a") as file:
            print(*marks.steps, file=file)

    after(_Passes, "marks", keep)


def test_two_hundred_healthy_fingerprints_are_all_alike(tmp_path):
    assert not run("fingerprint", 2, partial(marks_are_kept, tmp_path), times=100, steps=1, **SMALL).failure
    taken = [line for rank in "01" for line in (tmp_path / rank).read_text().splitlines()]
    assert (len(taken), len(set(taken))) == (200, 1)

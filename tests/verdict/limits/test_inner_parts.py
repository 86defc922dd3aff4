"""Findings name the GPU, the pair of GPUs or the NUMA node behind a node's slow reading."""

import pytest

from benchmarks.simulator import job
from orchestrator.model.job import Metric
from orchestrator.report import node_page, page
from tests.support.fleets import FLOOR, N2, fleet, judged, not_passed

SHARED = {"speed": Metric(better="higher", shared=True)}


def with_slow_pairs(*trials):
    """Node 2's pairs of GPUs that are slow in each of its trials. The last entry holds for all later ones."""
    machines, turns = fleet(3, gpus=8), {}

    def override(trial, slot):
        turn = turns.setdefault(trial.id, len(turns)) if slot.node == N2 else None
        slow = () if turn is None else trials[min(turn, len(trials) - 1)]
        others = (other for other in range(8) if other != slot.device)
        parts = [("speed", "partner", n, 100 if {n, slot.device} in map(set, slow) else 350) for n in others]
        return {"parts": parts, "metrics": {"speed": min(value for *_, value in parts)}}

    machines.override = override
    return judged(machines, job(scope="node", accept=FLOOR, metrics=SHARED))


def all_of(*devices):
    return [(device, other) for device in devices for other in range(8) if other != device]


@pytest.mark.parametrize(
    ("slow", "device", "part", "words"),
    [
        (all_of(3), 3, "GPU 3", "between device 3 and the others, confirmed"),
        ([(2, 5)], None, "link of GPUs 2 and 5", "between devices 2 and 5, confirmed"),
        ([*all_of(3), (0, 1)], 3, "GPU 3", "between device 3 and the others, between devices 0 and 1, confirmed"),
        (all_of(3, 4), None, "node", "between device 3 and the others, between device 4 and the others, confirmed"),
        (all_of(*range(8)), None, "node", "between all its devices, confirmed"),
    ],
)
def test_a_slow_gpu_or_pair_is_named(slow, device, part, words):
    view = with_slow_pairs(slow)
    assert not_passed(view) == {N2: "fail"}
    (finding,) = view.nodes[N2].findings
    assert (finding.device, finding.gist.part, finding.value) == (device, part, 100)
    assert words in finding.message


def test_hiccups_of_different_pairs_do_not_confirm_each_other_and_do_not_hide_the_slow_one():
    assert not_passed(with_slow_pairs([(0, 1)], [(0, 2)], [(0, 3)], [])).get(N2) != "fail"
    (finding,) = with_slow_pairs([(2, 5)], [(2, 5)], [(2, 5), (0, 1)]).nodes[N2].findings
    assert finding.gist.part == "link of GPUs 2 and 5"


def test_the_matrix_is_drawn_and_is_on_the_nodes_page():
    view = with_slow_pairs([(2, 5)])
    assert f"speed inside {N2}" in page.render(view)
    rows = [line.replace(" ", "") for line in node_page.render(view, N2).splitlines()]
    assert "|2|350|350|-|350|350|100|350|350|" in rows


def test_a_slow_numa_node_is_named_and_no_gpu():
    def override(_, slot):
        slow = 100 if slot.node == N2 else 350
        own = {"parts": [("speed", "numa_node", 0, 350), ("speed", "numa_node", 1, slow)], "metrics": {"speed": slow}}
        return {"metrics": {}} if slot.device else own

    machines = fleet(3)
    machines.override = override
    view = judged(machines, job(scope="node", accept=FLOOR, metrics=SHARED, subject="host"))
    (finding,) = view.nodes[N2].findings
    assert (finding.device, finding.gist.part) == (None, "NUMA node 1")
    assert "Each NUMA node" in node_page.render(view, N2)


@pytest.mark.parametrize(("subject", "device"), [("own_device", 0), ("any_device", None), ("host", None)])
def test_a_wrong_result_names_a_gpu_only_if_it_was_that_gpus_own(subject, device):
    machines = fleet(3)
    machines.override = lambda _, slot: {"status": "wrong"} if slot == (N2, 0) else None
    (finding,) = judged(machines, job(scope="node", accept=FLOOR, subject=subject)).nodes[N2].findings
    assert (finding.severity, finding.device) == ("fail", device)


def test_hosts_are_compared_only_with_those_of_the_same_cpu():
    machines = fleet(8)
    older = machines.names[:3]
    machines.override = lambda _, slot: {"metrics": {"speed": 100 if slot.node in (*older, "gpu0008") else 350}}
    nodes = [node.model_copy(update={"cpu": "old" if node.name in older else "new"}) for node in machines.nodes()]
    view = judged(machines, job(scope="node", metrics=SHARED, subject="host"), nodes=nodes)
    assert not_passed(view) == {"gpu0008": "fail"}


def test_a_slow_shared_file_system_fails_no_node():
    machines = fleet(6)
    machines.override = lambda *_: {"metrics": {"speed": 100}}
    total = {"speed": Metric(better="higher", shared=True, total=True)}
    view = judged(machines, job(scope="cluster", accept=FLOOR, metrics=total, subject="host"))
    assert not_passed(view) == dict.fromkeys(machines.names, "inconclusive")

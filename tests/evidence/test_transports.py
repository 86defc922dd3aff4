"""Ranks whose NCCL falls back to another transport in the middle of a run."""

from collections import Counter

import pytest

from benchmarks.simulator import job
from orchestrator.verdict.judge import judge
from tests.support.fleets import FLOOR, N2, fleet
from tests.support.scenarios import SLOW, blamed, each, findings_of, resumed, trials_of

PLUGIN = {"network": "FasTrak (eth1, eth2)"}
SOCKETS = {"network": "Socket (eth0)", "metrics": {"speed": SLOW}}
ACROSS = ("rail", "pair", "group", "cluster")


def networked(size, result):
    """A fleet whose ranks report `result(trial, slot, turn)`, where `turn` counts the node's trials from 0."""
    machines, turns = fleet(size), Counter()

    def override(trial, slot):
        turns[slot] += 1
        return result(trial, slot, turns[slot] - 1)

    machines.override = override
    return machines


def twice(scope, **more):
    return [job("first", scope, FLOOR, **more), job("second", scope, FLOOR, **more)]


@pytest.mark.parametrize("scope", ACROSS)
@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("fallback", [SOCKETS, SOCKETS | {"network": "IB (mlx5_0)"}, SOCKETS | {"status": "error"}])
def test_a_plugin_that_only_new_processes_load_costs_each_node_one_trial_and_no_verdict(scope, size, fallback):
    machines = networked(size, lambda trial, slot, turn: PLUGIN if trial.fresh or not turn else fallback)
    nodes = [node.model_copy(update={"rdma_ports": ["mlx5_0/1"]}) for node in machines.nodes()]
    evidence = machines.run(twice(scope, rounds=5), nodes=nodes if size == 2 else None)
    assert (blamed(evidence), judge(evidence).verdict) == ({}, "pass")
    voids = {one.trial.id: one.nodes for own in evidence.observations.values() for one in own if one.status == "void"}
    assert sorted(node for nodes in voids.values() for node in nodes) == machines.names


@pytest.mark.parametrize("scope", ACROSS)
@pytest.mark.parametrize("device", [None, 1])
def test_a_change_that_persists_is_a_set_up_error_of_that_node_alone(scope, device):
    def result(trial, slot, turn):
        return SOCKETS if slot.node == N2 and device in (None, slot.device) and trial.job == "second" else PLUGIN

    evidence = networked(9, result).run(twice(scope))
    assert blamed(evidence) == {2: "inconclusive setup"}
    assert "NCCL used Socket, where the node had used FasTrak" in findings_of(evidence, 2)[0].message
    assert [t.fresh for t in trials_of(evidence) if t.job == "second" and N2 in t.nodes][:2] == [False, True]


@pytest.mark.parametrize("scope", ACROSS)
def test_a_change_that_persists_everywhere_fails_nobody(scope):
    evidence = networked(6, lambda trial, slot, turn: SOCKETS if trial.job == "second" else PLUGIN).run(twice(scope))
    assert blamed(evidence) == each(6, "inconclusive setup")


@pytest.mark.parametrize("scope", ACROSS)
@pytest.mark.parametrize("fallen_back", [[N2], fleet(9).names], ids=["one", "all"])
def test_a_node_that_had_fallen_back_before_its_first_trial_does_not_fail(scope, fallen_back):
    renewed = set()

    def result(trial, slot, turn):
        renewed.update(trial.nodes if trial.fresh else ())
        return SOCKETS if slot.node in fallen_back and slot.node not in renewed else PLUGIN

    nodes = judge(networked(9, result).run(twice(scope))).nodes
    assert {name: node.verdict for name, node in nodes.items() if node.verdict != "pass"} == dict.fromkeys(
        fallen_back, "inconclusive"
    )


def test_a_loopbacks_good_first_trial_does_not_hide_a_change_that_persists():
    machines = networked(
        3, lambda trial, slot, turn: {"network": "IB (mlx5_0)"} if turn and slot.node == N2 else PLUGIN
    )
    loopback = job("loopback", "node", FLOOR, is_loopback=True, repeats=4)
    assert blamed(machines.run([loopback])) == {2: "inconclusive setup"}


@pytest.mark.parametrize("scope", ACROSS)
def test_a_slow_nic_is_still_found_among_ranks_that_lose_their_plugin(scope):
    machines = networked(9, lambda trial, slot, turn: PLUGIN if trial.fresh or not turn else SOCKETS)
    machines.slow_nics[N2] = 0.5
    assert blamed(machines.run(twice(scope))) == {2: "fail limit"}


def test_a_wrong_result_stands_on_any_transport():
    machines = networked(2, lambda trial, slot, turn: SOCKETS | {"status": "wrong"} if turn == 1 else PLUGIN)
    assert blamed(machines.run(twice("pair"))) == each(2, "inconclusive wrong")


def test_other_nics_a_quiet_rank_and_a_job_with_its_own_env_are_no_change():
    networks = {"first": "IB (mlx5_0)", "nics": "IB (mlx5_1, mlx5_2)", "quiet": None, "sockets": "Socket (eth0)"}
    machines = networked(4, lambda trial, slot, turn: {"network": networks[trial.job]})
    jobs = [job(name, "pair", FLOOR, env={"NCCL_NET": "Socket"} if name == "sockets" else {}) for name in networks]
    evidence = machines.run(jobs)
    assert (judge(evidence).verdict, any(trial.fresh for trial in trials_of(evidence))) == ("pass", False)


@pytest.mark.parametrize("scope", ACROSS)
@pytest.mark.parametrize("mended", [PLUGIN, {"network": "Libfabric (rdmap0)"}])
def test_a_resume_after_the_set_up_was_mended_passes_on_whichever_transport(scope, mended):
    evidence = networked(6, lambda trial, slot, turn: SOCKETS if trial.job == "second" else PLUGIN).run(twice(scope))
    assert judge(evidence).left_waiting == set(evidence.nodes)
    assert judge(resumed(evidence, networked(6, lambda *_: mended))).verdict == "pass"

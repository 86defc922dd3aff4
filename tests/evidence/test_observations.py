import pytest

from benchmarks.simulator import job
from orchestrator.model.job import Metric
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, fleet, judged
from tests.support.scenarios import each, run, sick, verdicts


def test_sockets_in_spite_of_rdma_ports_is_a_set_up_error():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"network": "Socket (eth0)"}
    nodes = [node.model_copy(update={"rdma_ports": ["mlx5_0/1"]}) for node in machines.nodes()]
    view = judged(machines, job(scope="pair"), nodes=nodes)
    assert {(node.verdict, node.findings[0].kind) for node in view.nodes.values()} == {("inconclusive", "setup")}
    assert judged(machines, job(scope="pair", env={"NCCL_NET": "Socket"}), nodes=nodes).report.verdict == "pass"


def test_sockets_are_fine_on_one_node_or_where_the_job_asks_for_them_and_so_is_rdma():
    def verdict(network, **options):
        machines = sick(3, each(3, {"network": network}))
        nodes = [node.model_copy(update={"rdma_ports": ["mlx5_0/1"]}) for node in machines.nodes()]
        return judged(machines, job(**options), nodes=nodes).report.verdict

    assert verdict("Socket (eth0)", scope="node") == "pass"
    assert verdict("Socket (eth0)", scope="pair", env={"NCCL_IB_DISABLE": "1"}) == "pass"
    assert verdict("IB (mlx5_0)", scope="pair") == "pass"
    assert verdicts(3, each(3, {"network": "Socket (eth0)"}), "pair") == {}


def test_a_command_that_never_prints_its_metric_has_crashed():
    required = {"speed": Metric(better="higher", required=True), "optional": Metric(better="higher")}
    assert verdicts(4, {2: {"metrics": {}}, "3:1": {"metrics": {}}}, "node", metrics=required) == {2: "fail crash"}


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        (Metric(better="higher"), 400),
        (Metric(better="lower"), 700),
        (Metric(better="higher", combine="sum"), 1100),
        (Metric(better="higher", combine="mean"), 550),
    ],
)
def test_a_groups_value_is_the_worst_the_sum_or_the_mean_of_its_ranks(metric, value):
    (measurement,) = View(run(1, {"1:0": 400}, "node", FLOOR, metrics={"speed": metric})).report.measurements
    assert measurement.metrics == {"speed": value}


def rank(status, **facts):
    return {"status": status, "message": "Connect timeout [gpu0001]"} | facts


@pytest.mark.parametrize(
    ("first", "second", "in_doubt"),
    [
        pytest.param(rank("died", ended_after=2), rank("died", ended_after=1), [2], id="the first to die"),
        pytest.param(rank("died", ended_after=1.01), rank("died", ended_after=1), [1, 2], id="both at one moment"),
        pytest.param(rank("error", ended_after=1), rank("died", ended_after=2), [2], id="death before an error"),
        pytest.param(rank("link_error"), rank("error"), [2], id="its own error before a broken link"),
        pytest.param(rank("link_error"), rank("stopped", frozen=True), [2], id="frozen while the link broke"),
        pytest.param(rank("link_error"), rank("link_error"), [1, 2], id="never the one that an error names"),
        pytest.param(rank("hung", progress=(1, 0)), rank("hung", progress=(5, 0), frozen=True), [2], id="frozen"),
        pytest.param(rank("hung", progress=(5, 9)), rank("hung", progress=(5, 8)), [2], id="a collective behind"),
        pytest.param(rank("hung", progress=(5, 9)), rank("hung", progress=(5, 9)), [1, 2], id="level in a hang"),
    ],
)
def test_who_is_in_doubt_after_a_failure_that_does_not_come_again(first, second, in_doubt):
    found = verdicts(4, {(1, 2): [first], (2, 1): [second]}, "pair", FLOOR, rounds="all")
    assert sorted(found) == in_doubt
    assert all(what.startswith("inconclusive") for what in found.values())


def test_a_lost_partner_makes_a_trial_no_evidence_and_a_wrong_value_outranks_the_crash_that_follows():
    assert verdicts(4, {(1, 2): ["died"], (2, 1): ["void"]}, "pair", FLOOR, rounds="all") == {}
    assert verdicts(4, {"2:0": ["wrong"], "2:1": ["died"]}, "node") == {2: "fail wrong"}

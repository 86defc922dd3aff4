from functools import partial

import pytest

from benchmarks.simulator import job
from orchestrator.history.belonging import ClusterSignature, strangers
from orchestrator.history.judged import JudgedRun
from orchestrator.model.cluster import Cluster
from orchestrator.model.health import GpuHealth, Health, KernelError
from orchestrator.model.machine import Port
from tests.support.fleets import FLOOR, N1, N2, N3, fleet
from tests.support.runs import ran, retested, signed, standing, with_gpu
from tests.support.scenarios import each, imported, resumed, sick

GEMM, FABRIC, OTHER = job(), job("fabric", "pair"), job("other", "node", FLOOR)
FAILS, OPEN, DOUBTED = "fail limit", "inconclusive not_run", "inconclusive limit"


def test_two_suites_with_two_faults_and_one_repair():
    compute = ran(sick(4, {"2:1": "slow"}), [GEMM, OTHER], suite="compute")
    network = ran(sick(4, {3: "slow"}), [FABRIC, job("one", "node", {"min": 1}, params={"size": 1})], suite="network")
    assert standing(compute, network) == {2: FAILS, 3: FAILS}
    repair = retested(fleet(4), compute)
    partial = ran(fleet(4), network.evidence.plan, only=["one"])
    assert standing(partial, repair, network, compute) == {3: FAILS}
    assert "cleared by" in signed(compute, network, repair).report.nodes[1].repairs[0]
    assert standing(compute, network, repair, partial, retested(sick(4, {3: "slow"}), network)) == {3: FAILS}
    assert standing(compute, network, repair, retested(fleet(4), network)) == {}


def test_the_latest_evidence_counts_and_a_gap_is_none():
    good, bad = ran(fleet(4), [GEMM]), ran(sick(4, {2: "slow"}), [GEMM])
    assert standing(bad, good) == {2: FAILS}
    assert standing(good, ran(sick(4, {2: ["error"]}), [GEMM])) == {2: "inconclusive crash"}
    assert standing(good, ran(sick(4, {2: "setup"}), [GEMM])) == {}
    assert standing(bad, ran(sick(4, {2: "setup"}), [GEMM])) == {2: FAILS}
    assert standing(bad, ran(sick(4, {2: ["error"]}), [GEMM]))[2].startswith(FAILS)


def test_the_checks_are_those_of_all_runs_with_the_jobs_that_they_skipped():
    first = ran(fleet(3), [GEMM, OTHER], only=["gemm"])
    assert standing(first) == each(3, OPEN)
    assert standing(first, ran(fleet(3), [GEMM, OTHER], [1, 2], only=["other"])) == {3: OPEN}
    assert standing(ran(fleet(3), [GEMM]), ran(fleet(3), [GEMM, OTHER], [1])) == each((2, 3), OPEN)


def test_the_same_work_counts_in_another_suite_if_it_meets_that_suites_rules():
    lax = job("named-otherwise", "node", {"min": 1})
    assert standing(ran(fleet(3), [lax], suite="a"), ran(fleet(3), [OTHER], [1, 2], suite="b")) == {}
    runs = ran(sick(3, {3: "slow"}), [lax], suite="a"), ran(fleet(3), [OTHER], [1, 2], suite="b")
    assert standing(*runs) == {3: DOUBTED}
    assert standing(*runs, retested(fleet(3), list(runs))) == {}
    assert standing(ran(sick(3, {3: "slow"}), [OTHER], suite="b"), ran(fleet(3), [lax], suite="a")) == {}
    longer = job("other", "node", FLOOR, params={"duration": 60})
    assert standing(ran(fleet(3), [lax], suite="a"), ran(fleet(3), [longer], [1, 2], suite="b")) == {3: OPEN}


def test_work_that_a_suite_does_twice_must_be_done_twice():
    twice = [job("burn-1", accept=FLOOR), job("burn-2", accept=FLOOR)]
    first = ran(fleet(3), twice, only=["burn-1"])
    assert standing(first, ran(fleet(3), twice, only=["burn-1"])) == each(3, OPEN)
    assert standing(first, retested(fleet(3), first, only=["burn-2"])) == {}


@pytest.mark.parametrize("change", [{"params": {"size": 1}}, {"env": {"A": "1"}}, {"repeats": 1}])
def test_other_work_clears_nothing(change):
    terms = {"accept": FLOOR, "params": {"size": 2}, "repeats": 2}
    runs = ran(sick(3, {2: "slow"}), [job(**terms)]), ran(fleet(3), [job(**terms | change)])
    assert standing(*runs) == {2: FAILS}
    assert "other work" in signed(*runs).nodes[N2].findings[0].message
    assert list(signed(*runs).nodes[N2].jobs.items()) == [("simulated/gemm", "fail"), ("simulated/gemm #2", "pass")]


def test_a_failure_stands_until_a_reading_meets_the_strictest_rules():
    strict, lax = [job(accept={"min": 600})], [job(accept=FLOOR)]
    runs = ran(fleet(3), lax), ran(sick(3, {2: 500}), strict), ran(sick(3, {2: 500}), lax)
    assert standing(*runs) == {2: FAILS}
    assert "laxer terms" in signed(*runs).nodes[N2].findings[0].message
    assert standing(*runs, ran(fleet(3), lax)) == {}
    assert retested(sick(3, {2: 500}), [runs[0], runs[1]]).judgement.verdict == "fail"


def test_slow_nodes_that_pass_as_each_others_peers_are_not_cleared():
    machines = sick(12, each(3, "slow"))
    runs = ran(machines, [GEMM]), ran(machines, [GEMM], [1, 2, 3])
    assert runs[1].judgement.verdict == "pass"
    assert standing(*runs) == each(3, FAILS)
    assert standing(*runs, ran(fleet(12), [GEMM], [1, 2, 3])) == {}


def test_a_longer_timeout_does_not_clear_a_hang():
    hung = ran(sick(3, {2: "hung"}), [job(timeout=60)])
    assert standing(hung, ran(fleet(3), [job(timeout=600)])) == {2: "fail hang"}
    assert standing(hung, ran(fleet(3), [job(timeout=60)])) == {}


def test_a_run_without_the_failed_gpu_does_not_clear_it():
    first = ran(sick(3, {"2:1": "slow"}), [job(accept=FLOOR)])
    fewer = [n.model_copy(update={"devices": n.devices[:1], "gpus": 1}) for n in fleet(3).nodes()[1:2]]
    later = ran(fleet(3), [job(accept=FLOOR)], found=fewer)
    assert standing(first, later) == {2: f"{FAILS}, inconclusive gpu_count"}


@pytest.mark.parametrize("scope", ["pair", "rail", "group", "cluster"])
def test_a_node_that_ran_alone_has_not_passed_across_nodes(scope):
    jobs = [job("net", scope, FLOOR, group=6 if scope == "group" else None)]
    first, alone = ran(sick(6, {2: "slow"}), jobs), ran(fleet(6), jobs, found=fleet(6).nodes()[1:2])
    assert standing(first, alone) == {2: FAILS}
    assert standing(ran(fleet(6), jobs, [1, 3]), alone) == {2: OPEN}
    assert standing(ran(fleet(1), [OTHER, *jobs])) == {}


def test_nodes_that_compute_different_bits_are_not_cleared_one_at_a_time():
    disagreeing = partial(sick, 2, {1: {"checksum": "a"}, 2: {"checksum": "b"}})
    first = ran(disagreeing(), [job(accept=FLOOR)])
    alone = [ran(disagreeing(), [job(accept=FLOOR)], [node]) for node in (1, 2)]
    assert standing(first, *alone) == each(2, "inconclusive checksum")
    assert standing(first, ran(sick(2, {1: {"checksum": "a"}, 2: {"checksum": "a"}}), [job(accept=FLOOR)])) == {}


def test_a_wrong_result_of_a_whole_node_waits_for_a_new_gpu():
    first = ran(sick(3, {"2:0": "wrong"}), [job(scope="node", accept=FLOOR, subject="any_device")])
    assert standing(first, retested(fleet(3), first)) == {2: "fail wrong"}
    repaired = ran(fleet(3), first.evidence.plan, found=with_gpu(fleet(3), 2, 1, "GPU-new"))
    assert standing(first, repaired) == {}


def test_a_wrong_result_stays_with_its_gpu_and_a_new_gpu_needs_every_suite():
    first, other = ran(sick(4, {"2:1": "wrong"}), [GEMM]), ran(fleet(4), [OTHER], suite="other")
    assert standing(first, other, retested(fleet(4), first)) == {2: "fail wrong"}
    new = with_gpu(fleet(4), 2, 1, "GPU-new")
    again = retested(fleet(4), first, found=new)
    assert standing(first, other, again) == {2: OPEN}
    assert "since a GPU was replaced" in signed(first, other, again).nodes[N2].findings[0].message
    assert standing(first, other, again, retested(fleet(4), other, [2], found=new)) == {}
    moved = [*new[:2], *with_gpu(fleet(4), 3, 0, f"GPU-{N2}-1")[2:]]
    later = signed(first, ran(fleet(4), [GEMM], found=moved))
    assert [(n.name, f.kind, f.device, f.uuid) for n in later.report.nodes for f in n.findings] == [
        (N3, "wrong", 0, f"GPU-{N2}-1")
    ]


def test_a_gpu_that_was_only_taken_out_is_not_replaced():
    first = ran(sick(3, {"2:1": "wrong"}), [job(accept=FLOOR)])
    fewer = [n.model_copy(update={"devices": n.devices[:1]}) for n in fleet(3).nodes()[1:2]]
    assert standing(first, ran(fleet(3), [job(accept=FLOOR)], found=fewer)) == {2: "fail wrong"}


def with_ports(size, lacking=(), unread=()):
    """A port that has gone, unlike one that is down, shows only beside other nodes or a cluster file."""

    def health(node):
        numbers = [0] if node in lacking else [0, 1]
        ports = [Port(name=f"mlx5_{n}/1", active=True, state="ACTIVE", rate_gbps=400) for n in numbers]
        return Health(not_checked={"infiniband": "no access"}) if node in unread else Health(ports=ports)

    machines = fleet(size)
    machines.health = health
    return machines


def test_a_hardware_finding_clears_only_when_its_source_is_clean_under_the_same_expectations():
    first = ran(with_ports(4, [N2]), [OTHER], infiniband={"active_ports": 2})
    down = {2: "fail infiniband"}
    assert standing(first, ran(with_ports(4, [N2]), [OTHER], [2])) == down
    assert standing(first, ran(with_ports(4), [OTHER], [2])) == {}
    assert standing(first, ran(with_ports(4, [N2]), [OTHER], [2], infiniband={"active_ports": 1})) == down
    assert standing(first, retested(with_ports(4, [N2]), first)) == down
    assert standing(first, retested(with_ports(4, unread=[N2]), first))[2].startswith(down[2])
    assert standing(first, retested(with_ports(4), first)) == {}
    assert standing(first, ran(with_ports(4), [OTHER], suite="b", infiniband={"active_ports": 2})) == {}


def test_a_node_alone_is_still_held_to_what_its_fleet_had():
    first = ran(with_ports(4, [N2]), [OTHER])
    alone = ran(with_ports(4, [N2]), [OTHER], [2])
    assert (alone.judgement.verdict, standing(first, alone)) == ("pass", {2: "inconclusive infiniband"})
    assert retested(with_ports(4, [N2]), first).judgement.verdict == "inconclusive"
    assert standing(first, ran(with_ports(4, [N2]), [OTHER], [2], infiniband={"ports": ["mlx5_0"]})) == {}


def test_an_xid_stands_while_the_log_holds_it():
    error = KernelError(kind="Xid", code=79, pci="0000:10:00.0", last_line="Xid 79")

    def logging(*counts):
        machines, left = fleet(1), list(counts)
        gpus = [GpuHealth(index=n, uuid=f"GPU-{N1}-{n}") for n in (0, 1)]
        machines.health = lambda node: Health(gpus=gpus, kernel_errors=[error] * left.pop(0))
        return machines

    first = ran(logging(0, 1), [OTHER])
    assert standing(first, retested(logging(1, 1), first)) == {1: "fail xid"}
    assert standing(first, retested(logging(0, 0), first)) == {}


def test_a_stated_version_must_be_met_and_a_lost_node_must_come_back():
    first = ran(fleet(1), [OTHER], versions={"driver": "1"})
    assert standing(first, ran(fleet(1), [OTHER])) == {1: "fail version"}
    lost = fleet(4)
    lost.broken[N2] = "lost"
    first = ran(lost, [GEMM, OTHER])
    assert standing(first) == {2: "fail lost"}
    assert standing(first, retested(fleet(4), first)) == {}


def test_a_link_clears_only_when_its_pair_passes():
    jobs = [job("net", "pair", FLOOR, rounds="all")]
    first = ran(sick(6, {(2, 5): "slow"}), jobs)
    assert standing(first, ran(fleet(6), jobs, [1, 2, 3])) == {(2, 5): FAILS}
    assert standing(first, retested(sick(6, {(2, 5): "slow"}), first))[2, 5] == FAILS
    assert standing(first, retested(fleet(6), first)) == {}


def test_a_rack_clears_only_when_pairs_leave_it():
    first = ran(sick(12, {"r1": "slow"}, rack_size=4), [FABRIC])
    sound = fleet(12, rack_size=4)
    assert standing(first, ran(sound, [FABRIC], [5, 6, 7, 8])) == {"r1": FAILS}
    assert standing(first, retested(sick(12, {"r1": "slow"}, rack_size=4), first))["r1"] == FAILS
    assert standing(first, retested(sound, first)) == {}


def test_a_finding_of_the_run_clears_only_in_a_run_as_wide():
    jobs = [job("all", "cluster", FLOOR)]
    first = ran(sick(8, {"group": "slow"}), jobs)
    assert standing(first, ran(fleet(8), jobs, [1, 2, 3])) == {"run": "inconclusive limit"}
    assert standing(first, retested(fleet(8), first)) == {}


def test_a_slow_spine_stands_until_it_is_mended():
    slow = sick(12, dict.fromkeys(("r0", "r1", "r2"), "slow"), rack_size=4)
    first = ran(slow, [FABRIC])
    assert standing(first) == {"run": "inconclusive slow_level"}
    assert standing(first, retested(slow, first)).keys() == {"run"}
    assert standing(first, retested(fleet(12, rack_size=4), first)) == {}


def test_a_partner_gains_nothing_from_a_retest_and_is_in_doubt_if_it_fails_there():
    first = ran(sick(6, {2: "slow"}), [FABRIC])
    later = ran(sick(6, {1: "slow"}), [FABRIC])
    assert standing(first, later, retested(fleet(6), first, partners=[1, 3])) == {1: FAILS}
    assert standing(first, retested(sick(6, {1: "slow"}), first, partners=[1, 3, 4])) == {1: "inconclusive limit"}


def test_the_cluster_file_says_who_is_signed_for_and_what_they_must_have():
    run = ran(sick(3, {3: "slow"}), [job(accept=FLOOR)])
    assert standing(run, cluster=Cluster(nodes="gpu[0001-0004]")) == {3: FAILS, 4: OPEN}
    assert standing(run, cluster=Cluster(nodes=[N1, N2])) == {}
    assert f"{N3} did not pass, and is left out" in signed(run, cluster=Cluster(nodes=[N1, N2])).report.notes[0]
    assert standing(run, cluster=Cluster(nodes=[N1], gpus_per_node=8)) == {1: "fail gpu_count"}
    own = fleet(3).plan([OTHER], nodes=fleet(3).names)
    assert standing(ran(fleet(3), own, [1])) == each((2, 3), OPEN)


def test_imported_runs_are_one_suite():
    first, second = (imported([((1,), 700), ((2,), speed), ((3,), 700)]) for speed in (100, 700))
    assert standing(JudgedRun("a", first)) == {2: FAILS}
    assert standing(JudgedRun("b", second), JudgedRun("a", first)) == {}


def test_runs_of_another_cluster_are_told():
    def told(*runs, cluster=None):
        return [
            problem.message
            for problem in strangers([ClusterSignature.of(r.name, r.evidence) for r in runs], cluster, "c")
        ]

    nodes = fleet(6).nodes()
    ours, theirs = ran(fleet(6), [OTHER], found=nodes[:3]), ran(fleet(6), [OTHER], found=nodes[3:])
    assert "has none of gpu[0004-0006]" in told(ours, theirs)[0]
    assert told(ours, theirs, cluster=Cluster(nodes=fleet(6).names)) == []
    assert told(ran(fleet(6), [OTHER], [1]), ran(fleet(6), [OTHER], [2])) == []
    assert "of cluster 'b'" in told(ran(fleet(3), [OTHER], name="a"), ran(fleet(3), [OTHER], name="b"))[0]
    twins = [n.model_copy(update={"devices": o.devices}) for n, o in zip(nodes[:3], nodes[3:], strict=True)]
    assert "other GPUs" in told(ours, ran(fleet(3), [OTHER], found=twins))[0]


def test_a_bad_link_of_a_failed_node_does_not_vanish_with_its_repair():
    jobs = [job("net", "pair", FLOOR, rounds="all"), GEMM]
    machines, link = fleet(8), fleet(8)
    machines.slow_gpus[N2, 1] = 0.5
    machines.slow_links = link.slow_links = {(N2, "gpu0007"): 0.5}
    first = ran(machines, jobs)
    assert standing(first, retested(link, first))[2, 7] == FAILS
    assert standing(first, retested(link, first, partners=[1, 3])) == {2: "inconclusive limit"}
    assert standing(first, retested(fleet(8), first)) == {}


def test_late_nodes_are_held_to_the_fleet_and_not_to_each_other():
    slow = sick(12, each(3, 590))
    first = ran(slow, slow.plan([GEMM], nodes=slow.names), found=slow.nodes()[3:])
    assert standing(first, ran(slow, [GEMM], [1, 2, 3])) == each(3, DOUBTED)
    assert standing(first, ran(fleet(12), [GEMM], [1, 2, 3])) == {}
    assert standing(ran(fleet(4), [job(scope="node")]), ran(sick(4, {2: "slow"}), [job(scope="node")], [2])).keys() == {
        2
    }


def test_an_interrupted_run_is_not_completed_by_a_partial_one():
    cut = ran(fleet(4), [GEMM, OTHER])
    cut.evidence.complete = False
    assert signed(cut, ran(fleet(4), [GEMM, OTHER], [1], only=["other"])).report.verdict == "inconclusive"
    assert standing(cut, ran(fleet(4), [GEMM, OTHER])) == {}


def test_a_gpu_that_came_before_a_resume_is_untested():
    evidence = resumed(fleet(4).run([GEMM]), fleet(4), with_gpu(fleet(4), 2, 0, "GPU-new"))
    assert standing(JudgedRun("run", evidence)).keys() == {2}


def test_a_fault_that_came_under_load_is_not_cleared_at_rest():
    def counting(*counts):
        machines, left = fleet(1), list(counts)
        port = {"name": "mlx5_0/1", "active": True, "state": "ACTIVE", "rate_gbps": 400}
        machines.health = lambda node: Health(ports=[Port(**port, counters={"link_downed": left.pop(0)})])
        return machines

    jobs = [job("health", "node", FLOOR, workload="health"), OTHER]
    first = ran(counting(0, 5), jobs)
    assert standing(first, ran(counting(5, 5), jobs, only=["health"])) == {1: "fail infiniband"}
    assert standing(first, retested(counting(5, 5), first)) == {}
    down = ran(with_ports(1, [N1]), jobs, infiniband={"active_ports": 2})
    assert standing(down, ran(with_ports(1), down.evidence.plan, only=["health"])) == {}


def test_runs_of_a_few_nodes_each_do_not_make_one_of_the_cluster():
    jobs = [job("all", "cluster", FLOOR)]
    parts = [ran(fleet(6), jobs, nodes) for nodes in ([1, 2], [3, 4], [5, 6])]
    assert standing(*parts) == {"run": OPEN}
    assert standing(*parts, retested(fleet(6), parts[0], range(1, 7))) == {}


def test_a_finding_of_one_group_is_not_cleared_by_another():
    def slow_together(trial, slot):
        return {"metrics": {"speed": 200}} if len(trial.nodes) > 2 and trial.nodes[-1] <= "gpu0004" else None

    machines, jobs = fleet(8), [job("groups", "group", FLOOR, group=4)]
    machines.override = slow_together
    first = ran(machines, jobs)
    assert standing(first, ran(machines, jobs, [5, 6, 7, 8])) == standing(first) == {"run": "inconclusive limit"}
    assert standing(first, retested(fleet(8), first)) == {}


def test_one_of_several_suspect_gpus_takes_a_doubt_to_its_next_node_and_no_blame_stays_behind():
    jobs = [job("node", "node", FLOOR)]
    first = ran(sick(4, {2: "wrong"}), jobs)
    moved = [*with_gpu(fleet(4), 2, 0, "GPU-new")[:2], *with_gpu(fleet(4), 3, 0, f"GPU-{N2}-0")[2:]]
    assert standing(first, ran(fleet(4), jobs, found=moved)) == {3: "inconclusive wrong"}
    first = ran(sick(4, {"2:0": "wrong"}), [job(accept=FLOOR)])
    assert standing(first, ran(fleet(4), [job(accept=FLOOR)], [3], found=moved)) == {2: OPEN, 3: "fail wrong"}


def test_a_node_whose_new_gpus_come_up_one_by_one_passes_in_the_end():
    first, (node,) = ran(fleet(1), [OTHER]), fleet(1).nodes()
    new = [device.model_copy(update={"uuid": f"GPU-new-{device.index}"}) for device in node.devices]
    later = [ran(fleet(1), [OTHER], found=[node.model_copy(update={"devices": new[:n], "gpus": n})]) for n in (1, 2)]
    assert (standing(first, later[0]), standing(first, *later)) == ({1: "inconclusive gpu_count"}, {})


def test_passes_on_cpus_do_not_sign_for_gpus():
    (node,) = fleet(1).nodes()
    ranks = [device.model_copy(update={"uuid": None}) for device in node.devices]
    on_cpu = fleet(1).run([OTHER], nodes=[node.model_copy(update={"devices": ranks, "gpus": None})], device="cpu")
    assert standing(JudgedRun("cpu", on_cpu)) == {}
    assert standing(JudgedRun("cpu", on_cpu), ran(sick(1, {1: "setup"}), [OTHER])) == {1: "inconclusive setup"}
    assert standing(JudgedRun("cpu", on_cpu), cluster=Cluster(gpus_per_node=2)) == {1: OPEN}

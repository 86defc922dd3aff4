"""The pages that a vendor is sent: identity, one limit with its evidence, and a standard tool's command."""

import re
import shlex
import shutil
import subprocess

import pytest

from benchmarks.dozen_faults import SickFleet
from benchmarks.simulator import job
from orchestrator.model.events import PartValue
from orchestrator.model.job import Metric, Rule
from orchestrator.report import fabric_page, node_page
from orchestrator.report.equivalents import equivalent
from orchestrator.report.proof import MEETS, proof_of
from orchestrator.report.shortfalls import MISSES
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, N2, N3, fleet, judged
from tests.support.scenarios import imported, run, sick

HOSTILE = "a b'; touch planted; $(touch planted) `touch planted`"


@pytest.fixture(scope="module")
def dozen():
    machines = SickFleet(40, rack_size=8)
    plan = machines.planned("acceptance")
    jobs = [one.model_copy(update={"repeats": 1, "rounds": min(one.rounds, 4)}) for one in plan.jobs]
    return machines.faults, View(machines.run(plan.model_copy(update={"jobs": jobs})))


def first_proof(view, name):
    return proof_of(view, name, view.nodes[name].findings[0])


def column(proof, header):
    return [row[proof.headers.index(header)] for row in proof.rows]


def number_in(words):
    return float(re.search(r"\d[\d,.]*", words)[0].replace(",", ""))


def limits_on(page):
    """Every number that the page gives as a limit, apart from those in commands."""
    prose = re.sub("```.*?```", "", page, flags=re.S)
    return set(re.findall(r"(?:limit of|limit is|at least|at most|\bmin|\bmax) (\d+(?:[,.]\d+)*)", prose))


def in_turns():
    """Nodes that share CPUs: all read 100 together, and twice that alone, but for the second."""
    machines = fleet(4, gpus=1)

    def override(trial, slot):
        return {"metrics": {"speed": (55 if slot.node == N2 else 100) * (2 if trial.series else 1)}}

    machines.override = override
    nodes = [node.model_copy(update={"boot_id": "one", "gpus": None}) for node in machines.nodes()]
    return View(machines.run([job()], nodes=nodes, device="cpu"))


def test_a_cpu_retest_has_only_its_references_limit_with_that_nodes_readings_beside():
    view = in_turns()
    assert [limit.bound for limit in view.limits["gemm"]] == [90]
    proof = first_proof(view, N2)
    assert "at least 180 " in proof.limit and proof.headers[3].startswith("healthy gpu")
    assert {row[2:] for row in proof.rows} == {("110", "200", MISSES)}
    for verbose in (False, True):
        assert limits_on(node_page.render(view, N2, verbose)) == {"180"}


@pytest.mark.parametrize(
    ("accept", "limit", "reference", "beside"),
    [
        ({"peers": "10%", "min": 100}, 630, "peers' median", 700),
        ({"min": 650}, 650, "other nodes' median", 700),
        ({"of_peak": "60%"}, 593, "peak", 989),
    ],
)
def test_the_reference_is_what_the_limit_comes_from(accept, limit, reference, beside):
    view = View(run(6, {"2:1": "slow"}, "device", accept))
    proof = first_proof(view, N2)
    assert {row[2:] for row in proof.rows} == {("200", str(beside), MISSES)} and proof.headers[3] == reference
    assert limits_on(node_page.render(view, N2)) == {str(limit)}


def test_a_slow_nodes_pairs_stand_beside_its_partners_other_pairs():
    proof = first_proof(View(run(6, {2: "slow"}, "pair", FLOOR, rounds="all")), N2)
    assert set(column(proof, "measured")) == {"200"} and set(column(proof, "the partner with other nodes")) == {"350"}


@pytest.mark.parametrize(("place", "options"), [((2, 3), {}), ("r0", {"rack_size": 4})])
def test_a_slow_path_stands_beside_the_same_nodes_over_other_paths(place, options):
    view = View(run(12, {place: "slow"}, "pair", FLOOR, rounds="all", **options))
    ((path, (fault,)),) = fabric_page.pages(view).items()
    proof = proof_of(view, N2, fault)
    assert set(column(proof, "measured")) == {"200"}
    assert set(column(proof, "the same nodes over other paths")) == {"350"}
    assert limits_on(fabric_page.render([(fault, view)])) == {"300"}
    assert f"`{path}`" in node_page.render(view, N2)


def test_a_value_that_would_round_to_the_limit_gets_more_digits():
    proof = first_proof(View(run(3, {"2:1": 649.96}, "device", {"min": 650})), N2)
    assert set(column(proof, "measured")) == {"649.96"}


def test_the_rows_are_of_the_slow_numa_node_and_not_of_a_hiccup_on_another():
    machines = fleet(3)

    def override(trial, slot):
        values = [50 if trial.purpose == "first" else 700, 200] if slot.node == N2 else [700, 700]
        parts = tuple(PartValue("speed", "numa_node", number, value) for number, value in enumerate(values))
        return {"metrics": {"speed": min(values)}, "parts": parts}

    machines.override = override
    shared = {"speed": Metric(better="higher", shared=True)}
    proof = first_proof(judged(machines, job(scope="node", accept=FLOOR, metrics=shared, subject="host")), N2)
    assert column(proof, "measured")[0] == "200"


def test_two_slow_gpus_share_one_limit_and_both_are_identified():
    page = node_page.render(View(run(6, {"2:0": 250, "2:1": 200}, "device", gpus=4)), N2)
    assert page.count("The limit:") == 1 and "The same fault: GPU 1 (200)" in page
    assert re.findall(r"- GPU (\d): serial (\w+)", page) == [("0", f"S{N2}0"), ("1", f"S{N2}1")]


def test_every_row_of_every_proof_is_on_the_side_of_the_limit_that_it_says(dozen):
    _, view = dozen
    found = [(node.name, finding) for node in view.report.nodes for finding in node.findings]
    found += [(fault.nodes[0], fault) for fault in (*view.report.links, *view.report.racks)]
    results = set()
    for name, finding in found:
        proof = proof_of(view, name, finding)
        assert (proof is not None) == (finding.kind == "limit")
        for row in proof.rows if proof else ():
            side, limit = re.search(r"at (least|most) (\S+)", proof.limit).groups()
            excess = number_in(row[proof.headers.index("measured")]) - number_in(limit)
            assert row[-1] == (MISSES if (excess < 0 if side == "least" else excess > 0) else MEETS)
            results.add(row[-1])
    assert results == {MISSES, MEETS}


def test_a_link_that_is_slow_on_every_rail_has_one_limit_for_that_job(dozen):
    _, view = dozen
    page = fabric_page.render([(fault, view) for fault in view.report.links if fault.job == "rails"])
    assert len(limits_on(page)) == 1 and re.search(r"The same fault: rail 1 \(.*rail 7 \(", page)
    assert view.nodes[N2].inventory.chassis_serial in page


def test_identity_comes_before_the_faults(dozen):
    faults, view = dozen
    name = faults["slower"]
    top = node_page.render(view, name).partition("\n## ")[0]
    node, ports = view.nodes[name].inventory, view.evidence.health[name][0].ports
    gpu = node.devices[6]
    assert f"Chassis serial: {node.chassis_serial}" in top
    assert f"GPU 6: serial {gpu.serial}, UUID {gpu.uuid}, PCI {gpu.pci}" in top
    assert len(ports) == 8 and all(f"{port.name} {port.guid}" in top for port in ports)


def test_what_could_not_be_read_is_said_so():
    machines = sick(3, {"2:1": "slow"})
    nodes = [
        node.model_copy(
            update={
                "chassis_serial": None,
                "rdma_ports": ["mlx5_0/1"],
                "devices": [gpu.model_copy(update={"serial": None}) for gpu in node.devices],
            }
        )
        for node in machines.nodes()
    ]
    page = node_page.render(View(machines.run([job()], nodes=nodes)), N2)
    assert all(f"{what} could not be read" in page for what in ("Chassis serial:", "GPU 1: serial", "NIC GUIDs:"))


def test_a_passing_nodes_page_is_one_screen_and_verbose_has_every_job(dozen):
    _, view = dozen
    passed = view.named("pass")
    assert len(passed) > 20 and max(len(node_page.render(view, name).splitlines()) for name in passed) <= 33
    name = passed[-1]
    assert "not checked: host.pcie" in node_page.render(view, name)
    jobs = re.findall(r"^## Job (\S+):", node_page.render(view, name, verbose=True), re.M)
    assert len(jobs) >= 26 and set(jobs) == {measurement.job for measurement, _ in view.attempts[name]}


def words_of(found):
    return shlex.split(found.command.replace("\\\n", ""))


def command_of(view, name, job_name=None):
    return " ".join(words_of(equivalent(view, name, next(f for f in view.nodes[name].findings if f.job == job_name))))


def test_the_standard_commands_have_the_jobs_own_sizes_gpus_and_hosts(dozen):
    faults, view = dozen
    assert command_of(view, faults["slower"], "gemm-bf16") == (
        "dcgmi diag -r diagnostic -i 6 -v -p diagnostic.is_allowed=true;diagnostic.test_duration=10;"
        "diagnostic.matrix_dim=8192;diagnostic.precision=half"
    )
    rails = command_of(view, faults["nic"], "rails")
    assert re.match(r"mpirun -np 2 -H gpu\d+:1,gpu\d+:1 ", rails) and f"{faults['nic']}:1" in rails
    assert "-x NCCL_ALGO=Ring" in rails
    assert rails.endswith("-x CUDA_VISIBLE_DEVICES=2 all_reduce_perf -b 1073741824 -e 1073741824 -g 1")
    assert re.fullmatch(r"env .*NCCL_P2P_DISABLE=1.* -g 8", command_of(view, faults["nic"], "nic-loopback"))
    assert command_of(view, faults["crash"], "memory").startswith("dcgmi diag -r memtest -i 2 ")
    assert command_of(view, faults["ecc"]) == "nvidia-smi -q -d ECC -i 7"
    page = node_page.render(view, faults["slower"])
    assert page.index("dcgmi") < page.index("not the same test") < page.index("torchrun")


def slow_in(workload, scope, metric, params, env=None, each_node=lambda node: node, result=None):
    """What `equivalent` gives where the second of three nodes is slow in such a job, on its GPU 1 if on one."""
    machines = fleet(3)

    def override(trial, slot):
        is_slow = slot.node == N2 and (slot.device == 1 or scope != "device")
        return {"metrics": {metric: 100 if is_slow else 400}} | (result or {})

    machines.override = override
    metrics = {metric: Metric(better="higher", shared=scope != "device")}
    work = job(scope=scope, params=params, env=env or {}, metrics=metrics)
    work = work.model_copy(update={"workload": workload, "accept": {metric: Rule(min=300)}})
    view = View(machines.run([work], nodes=list(map(each_node, machines.nodes()))))
    return equivalent(view, N2, view.nodes[N2].findings[0])


def as_amd(node):
    return node.model_copy(update={"versions": {"cuda": "ROCm 6.4"}})


@pytest.mark.parametrize(
    ("arguments", "ending", "reading"),
    [
        (("collective", "node", "algbw_gb_per_sec", {"op": "all_to_all", "sizes": [64, 8]}),
         "alltoall_perf -b 64 -e 64 -g 2", "'algbw'"),
        (("collective", "node", "latency_us", {"op": "send_recv", "sizes": [64, 8]}),
         "sendrecv_perf -b 8 -e 8 -g 2", "'time'"),
        (("memory", "device", "host_to_device_gb_per_sec", {"size": 2**31}),
         "CUDA_VISIBLE_DEVICES=1 nvbandwidth -t host_to_device_memcpy_ce -b 2048", "GB/s"),
        (("memory", "device", "copy_gb_per_sec", {"size": 2**28}), "-t device_local_copy -b 256", "Double"),
        (("gpu_pairs", "node", "one_way_gb_per_sec", {"size": 2**30}),
         "nvbandwidth -t device_to_device_memcpy_write_ce -b 1024", "not the same test"),
    ],
)  # fmt: skip
def test_each_metric_has_its_own_command_and_figure(arguments, ending, reading):
    found = slow_in(*arguments)
    assert " ".join(words_of(found)).endswith(ending) and reading in found.reading


def test_amds_gpus_get_amds_tools():
    rails = slow_in("collective", "rail", "busbw_gb_per_sec", {"op": "all_reduce", "sizes": [8]}, each_node=as_amd)
    assert rails.tool.startswith("rccl-tests") and "HIP_VISIBLE_DEVICES=" in rails.command
    products = slow_in("matmul", "device", "tflops", {"size": 4096, "dtype": "bf16"}, each_node=as_amd)
    assert re.match("rocblas-bench .*--device 1 .*-m 4096 .*--a_type bf16_r", " ".join(words_of(products)))


def test_there_is_no_command_where_no_tool_does_the_same_work():
    assert slow_in("train", "node", "mfu_pct", {}) is None
    assert slow_in("collective", "node", "busbw_gb_per_sec", {"op": "dispatch", "sizes": [8]}) is None
    assert slow_in("matmul", "device", "tflops", {"size": 64, "dtype": "fp8"}, each_node=as_amd) is None
    assert "no standard tool" in node_page.render(in_turns(), N2)
    page = node_page.render(View(imported([((number,), 200 if number == 2 else 700) for number in range(1, 6)])), N2)
    assert MISSES in page and "```" not in page


def test_users_text_reaches_mpirun_as_text_and_a_secret_does_not(tmp_path):
    def renamed(node):
        return node.model_copy(update={"host": node.name + HOSTILE})

    env = {"NCCL_IB_HCA": HOSTILE, "LICENCE": "<secret:LICENCE>"}
    found = slow_in("collective", "pair", "busbw_gb_per_sec", {"op": "all_reduce", "sizes": [8]}, env, renamed)
    script = f'mpirun() {{ printf "%s\\n" "$@"; }}\n{found.command}'
    words = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True).splitlines()
    assert {f"NCCL_IB_HCA={HOSTILE}", "LICENCE"} <= set(words) and "export LICENCE" in found.reading
    assert words[3] in {f"{N1}{HOSTILE}:2,{N2}{HOSTILE}:2", f"{N2}{HOSTILE}:2,{N3}{HOSTILE}:2"}
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("fio"), reason="needs fio")
@pytest.mark.parametrize(("metric", "figure"), [("write_gb_per_sec", "WRITE: bw="), ("random_read_iops", "IOPS=")])
def test_fio_runs_its_command_in_the_jobs_folder_and_leaves_nothing(tmp_path, metric, figure):
    (folder := tmp_path / f"x:{HOSTILE}").mkdir()
    params = {"size": 2**20, "block_size": 2**16, "queue_depth": 4, "direct": False, "folder": str(folder)}
    found = slow_in("storage", "node", metric, params)
    printed = subprocess.check_output(["sh", "-c", found.command], cwd=tmp_path, text=True)
    assert figure in printed and "jobs=2" in printed
    assert list(tmp_path.rglob("*")) == [folder]

"""What goes wrong on a first run with real CUDA and NCCL. Log lines and errors are in those libraries' formats."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.simulator import job
from orchestrator.core.errors import SetupError
from orchestrator.core.fleet import NodeInfo
from orchestrator.executor import settings
from orchestrator.rank.harness import _classify
from orchestrator.rank.nccl_log import NcclLog
from orchestrator.report import node_page, terminal
from tests.support import ROOT, shared_data
from tests.test_policy import N2, fleet, judged

LEAD = "n1:7:7 [3] NCCL INFO"
VERBS = f"{LEAD} NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [2]mlx5_4:1/RoCE [RO]; OOB eth0:10.0.0.1<0>\n"
SOCKETS = f"{LEAD} NET/IB : No device found.\n{LEAD} NET/Socket : Using [0]eth0:10.0.0.1<0>\n"
MERGED = f"{LEAD} NET/IB : Made virtual device [3] name=mlx5_0+mlx5_1 speed=400000 ndevs=2\n"


def via(*paths):
    return "".join(f"{LEAD} Channel 00/0 : 3[3] -> 11[3] [send] via {path}\n" for path in paths)


def route_in(log):
    reader = NcclLog()
    reader.read(log)
    return reader.route


@pytest.mark.parametrize(
    ("log", "route"),
    [
        (VERBS + via("NET/IB/2/GDRDMA", "NET/IB/2/GDRDMA/Shared"), ("IB (mlx5_4)", True)),
        (VERBS + via("NET/IB/1"), ("IB (mlx5_1)", False)),
        (VERBS + via("NET/IB/1/GDRDMA", "NET/IB/0/Shared"), ("IB (mlx5_0, mlx5_1)", False)),
        (VERBS + via("NET/IB/1(2)/GDRDMA(PCI)"), ("IB (mlx5_1)", True)),
        (VERBS + via("NET/IBext_v8/0/GDRDMA").replace("send", "receive"), ("IBext_v8 (mlx5_0)", True)),
        (VERBS + MERGED + via("NET/IB/3/GDRDMA/flush=Always"), ("IB (mlx5_0+mlx5_1)", True)),
        (VERBS + SOCKETS + via("NET/Socket/0"), ("Socket (eth0)", False)),
        (via("NET/AWS Libfabric/1/GDRDMA"), ("AWS Libfabric (NIC 1)", True)),
        (VERBS + f"{LEAD} Using network IB\n" + via("P2P/CUMEM", "P2P/MNNVL"), None),
        (VERBS + via("NET/IB/1/GDRDMA") + via("NET/IB/1/GDRDMA")[:-4], ("IB (mlx5_1)", True)),
        ("", None),
    ],
)
def test_the_nics_that_were_used_and_not_those_on_offer(log, route):
    assert route_in(log) == route


@pytest.mark.parametrize(("name", "direct"), [("a100-2node-old-mpirun-info", True), ("t4-2node-mpirun-info", False)])
def test_gpu_direct_in_real_logs(name, direct):
    route = route_in((shared_data("nccl-tests") / f"all_reduce-{name}.log").read_text())
    assert (route.network.startswith("AWS Libfabric (NIC 0"), route.gpu_direct) == (True, direct)


TALKATIVE_RANK = """
import pathlib, sys
from orchestrator.rank.progress import ProgressFiles
progress, routes = ProgressFiles(pathlib.Path(sys.argv[1], "rank0")), []
for trial, log in enumerate(sys.argv[2:]):
    progress.begin(trial)
    progress.write(log.encode())
    progress.write(b"chatter\\n" * 500_000)
    routes.append(progress.nccl_route() and progress.nccl_route().network)
pathlib.Path(sys.argv[1], "routes").write_text(repr(routes))
"""


def test_each_trial_has_its_own_nics_however_long_its_log(tmp_path):
    logs = VERBS + via("NET/IB/0"), via("NET/IB/2"), ""
    subprocess.run([sys.executable, "-c", TALKATIVE_RANK, tmp_path, *logs], check=True)
    assert (tmp_path / "routes").read_text() == repr(["IB (mlx5_0)", "IB (mlx5_4)", None])


def test_gpu_direct_off_is_one_warning_for_its_node_with_the_remedy():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"network": f"IB (mlx5_{slot.device})", "gpu_direct": slot != (N2, 1)}
    view = judged(machines, job("rails", "rail"), job("fabric", "pair"))
    assert view.report.verdict == "pass"
    assert [(node.name, found.kind) for node in view.report.nodes for found in node.warnings] == [(N2, "gpu_direct")]
    assert view.nodes[N2].warnings[0].message.endswith("device 1, over IB (mlx5_1)")
    assert "nvidia-peermem" in terminal.render(view)
    assert "device 1: NCCL used IB (mlx5_1), without GPUDirect" in node_page.render(view, N2)


def test_a_cluster_without_rdma_is_not_told_to_mend_gpu_direct():
    machines = fleet(3)
    machines.override = lambda trial, slot: {"network": "Socket (eth0)", "gpu_direct": False}
    assert [node.warnings for node in judged(machines, job(scope="pair")).report.nodes] == [[]] * 3


@pytest.mark.parametrize(
    ("address", "interface", "kind", "given"),
    [
        ("10.0.0.7", "eth1", "cuda", "=eth1"),
        ("127.0.1.1", None, "cuda", "=lo"),
        ("10.0.0.7", None, "cuda", None),
        ("10.0.0.7", "eth1", "cpu", None),
    ],
)
def test_nccl_gets_exactly_the_interface_that_preflight_proved(address, interface, kind, given):
    node = NodeInfo(name="n1", address=address, interface=interface)
    assert settings.default_settings(node, kind).get("NCCL_SOCKET_IFNAME") == given


def test_nccls_files_are_read_as_nccl_reads_them(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("#NCCL_ALGO=Tree\n\nNCCL_SOCKET_IFNAME==ib0\nNCCL_DEBUG=WARN\n")
    (tmp_path / "system").write_text("NCCL_SOCKET_IFNAME=^docker0\nNCCL_IB_HCA=mlx5")
    monkeypatch.setattr(settings, "NCCL_SYSTEM_FILE", tmp_path / "system")
    for own, interface in (("own", "=ib0"), ("missing", "^docker0")):
        found = settings.nccl_file_settings({"NCCL_CONF_FILE": str(tmp_path / own)})
        assert found == {"NCCL_SOCKET_IFNAME": interface, "NCCL_IB_HCA": "mlx5"}


NOT_READY = "Error 802: system not yet initialized"
TOO_OLD = "The NVIDIA driver on your system is too old (found version 12020)"


@pytest.mark.parametrize(
    ("error", "quoted", "cause"),
    [
        (
            f"Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions? {NOT_READY}",
            NOT_READY,
            "Fabric Manager",
        ),
        (f"{TOO_OLD}. Please update your GPU driver", TOO_OLD, "driver is too old for this torch build"),
        ("CUDA unknown error", "CUDA unknown error", "kernel log"),
    ],
)
def test_cuda_that_does_not_start_is_quoted_with_its_likely_cause(monkeypatch, error, quoted, cause):
    from orchestrator.compute.device import open_device

    def fail():
        raise RuntimeError(error)

    monkeypatch.setattr("torch.cuda.init", fail)
    with pytest.raises(SetupError) as caught:
        open_device("cuda", 0)
    assert f'"{quoted}"' in str(caught.value)
    assert cause in str(caught.value)


NCCL_FAILED = (
    "NCCL error in: NCCLUtils.cpp:93, unhandled cuda error\nncclUnhandledCudaError: Call to CUDA function failed.\n"
)
NO_BIND = "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 2 'out of memory'"
BAD_ECC = "Cuda failure 214 'uncorrectable ECC error encountered'"
NO_MEMORY = "Cuda failure 2 'out of memory'"


@pytest.mark.parametrize(
    ("error", "log", "status", "words"),
    [
        (
            f"{NCCL_FAILED}{NO_BIND}.\nThis is usually caused by",
            "",
            "setup",
            f'"{NO_BIND}". Likely cause: NVLink SHARP',
        ),
        (
            NCCL_FAILED + NO_MEMORY,
            f"n1:7:9 [3] transport/nvls.cc:254 NCCL WARN {NO_MEMORY}\n",
            "setup",
            "NCCL_NVLS_ENABLE=0",
        ),
        (NCCL_FAILED + NO_MEMORY, f"n1:7:9 [3] include/alloc.h:228 NCCL WARN {NO_MEMORY}\n", "oom", NO_MEMORY),
        (f"{NCCL_FAILED}Cuda failure 802 'system not yet initialized'", "", "setup", "Fabric Manager is down"),
        ("CUDA error: no kernel image is available for execution on the device", "", "setup", "GPU model"),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", "", "oom", "2.00 GiB"),
        ("CUDA error: uncorrectable ECC error encountered", "", "error", "ECC"),
        ("CUDA error: uncorrectable ECC error", f"transport/nvls.cc:254 NCCL WARN {NO_MEMORY}\n", "error", "ECC"),
        (NCCL_FAILED + BAD_ECC, f"transport/nvls.cc:254 NCCL WARN {BAD_ECC}\n", "link_error", "ECC"),
    ],
)
def test_errors_of_the_set_up_are_told_from_those_of_the_job_and_the_hardware(error, log, status, words):
    found, message = _classify(RuntimeError(error), log)
    assert (found, words in message) == (status, True), message


def test_the_nccl_that_is_loaded_is_recorded_and_not_torchs_own(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("a library that stands in for NCCL needs a C compiler")
    source = "int ncclGetVersion(int *code) { *code = 23107; return 0; }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "nccl.so"], input=source, text=True, check=True
    )
    ask = "from orchestrator.compute.device import loaded_nccl_version; print(loaded_nccl_version())"
    env = os.environ | {"LD_PRELOAD": str(tmp_path / "nccl.so")}
    assert subprocess.check_output([sys.executable, "-c", ask], env=env, cwd=ROOT, text=True) == "2.31.7\n"

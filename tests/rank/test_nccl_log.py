"""Which NICs a rank used. The log lines are in NCCL's own formats."""

import subprocess
import sys

import pytest

from orchestrator.rank.nccl_log import NcclLog
from tests.support.commands import shared_data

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


@pytest.mark.parametrize(
    ("version", "maps", "is_spent"),
    [
        ("1.18.0", b"", True),
        ("git-6e504db", b"", True),
        ("1.19.0", b"libnccl-net.so libfabric.so.1", False),
        (None, b"libnccl-net.so libfabric.so.1", True),
        (None, b"libnccl-net.so libsharp.so", False),
    ],
)
def test_only_an_aws_plugin_that_is_known_to_be_new_is_started_twice(version, maps, is_spent):
    log = NcclLog()
    log.read(f"n1:7:7 [0] NCCL INFO NET/OFI Initializing aws-ofi-nccl {version}\n" if version else "")
    assert log.has_spent_its_plugin(maps) == is_spent

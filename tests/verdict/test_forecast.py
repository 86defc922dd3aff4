"""What a run says, before its first job, of the jobs that can give no verdict."""

from dataclasses import replace

import pytest

from orchestrator.report.wording.peaks import without_a_verdict
from orchestrator.verdict.forecast import unjudgeable
from tests.machines.fleet import MachineFleet
from tests.machines.table import MACHINES

WITHOUT_RDMA = replace(MACHINES["GCP A3 Mega"], states={})
UNKNOWN_GPU = replace(MACHINES["L4"], gpu="NVIDIA Z1", pci_id="10de:ffff")


def test_it_names_the_jobs_the_nodes_and_what_to_state():
    (line,) = without_a_verdict(unjudgeable(MachineFleet(WITHOUT_RDMA).judged().evidence))
    assert line.startswith("rails, fabric can give no verdict on gpu[0001-0003]: the network's rate is unknown")
    assert "network_gbps" in line


@pytest.mark.parametrize("suite", ["quick", "acceptance"])
@pytest.mark.parametrize(
    ("make", "size"), [(WITHOUT_RDMA, 3), (WITHOUT_RDMA, 1), (UNKNOWN_GPU, 3), (UNKNOWN_GPU, 1), (MACHINES["L4"], 2)]
)
def test_it_foresees_just_the_jobs_that_then_lack_a_peak(suite, make, size):
    view = MachineFleet(make, size).judged(suite)
    lacking = {one.job for node in view.report.nodes for one in node.findings if one.kind == "unknown_peak"}
    assert {job for one in unjudgeable(view.evidence) for job in one.jobs} == lacking

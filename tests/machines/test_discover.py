"""The cluster file that `discover` prints for stand-in machines."""

import pytest
import yaml

from orchestrator.config.load import load_cluster
from orchestrator.report import cluster_file
from tests.machines.fleet import MachineFleet, gpus, verdicts
from tests.machines.table import MACHINES


def discovered(fleet, tmp_path):
    """The text, and the keys that it states as a run reads them."""
    text = cluster_file.render(fleet.judged(only=["health"]).evidence)
    (tmp_path / "found.yaml").write_text(text)
    return text, load_cluster(tmp_path / "found.yaml").model_dump(exclude_defaults=True, exclude={"nodes", "device"})


@pytest.mark.parametrize("name", MACHINES)
def test_healthy_machines_pass_under_the_file_that_was_found_on_them(name, tmp_path):
    text, stated = discovered(MachineFleet(MACHINES[name]), tmp_path)
    assert "No node differs" in text
    assert stated["gpus_per_node"] == MACHINES[name].gpus
    assert verdicts(MachineFleet(MACHINES[name]).judged(only=["health", "rails"], **stated)) == {}


def test_the_file_states_what_most_have_and_marks_the_odd_nodes_which_then_fail(tmp_path):
    def fleet():
        machines = MachineFleet(MACHINES["DGX H100"], size=5)
        machines.change(lambda parts: parts.take_down("mlx5_0"), nodes=[2])
        return machines.change(gpus([3], GetNvLinkState=[0] + [1] * 17), nodes=[4])

    text, stated = discovered(fleet(), tmp_path)
    assert yaml.safe_load(text)["gpu"] == "h100-sxm"
    assert (stated["nvlinks_per_gpu"], stated["infiniband"]) == (18, {"active_ports": 8, "rate_gbps": 400})
    names = fleet().names
    assert [line for line in text.splitlines() if " differs " in line] == [
        f"# {names[1]} differs in active compute ports: 7, where most have 8",
        f"# {names[3]} differs in NVLinks of a GPU: 17, where most have 18",
    ]
    assert "against your contract" in " ".join(text.replace("#", "").split())
    assert verdicts(fleet().judged(only=["health"], **stated)) == {2: "fail infiniband", 4: "fail nvlink"}

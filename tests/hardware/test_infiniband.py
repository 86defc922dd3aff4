import json

import pytest

from orchestrator.core.health import Health, Port
from orchestrator.hardware.health import infiniband
from tests.support.commands import shared_data
from tests.support.fleets import node_after


def test_real_infiniband_trees():
    folder = shared_data("infiniband")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        assert {port.name: (port.active, port.rate_gbps, port.counters) for port in infiniband.read(folder / name)} == {
            port: (
                facts["state"].endswith("ACTIVE"),
                facts["rate_gbps"],
                {k: v for k, v in facts["error_counters"].items() if v is not None},
            )
            for port, facts in expected.items()
        }


def ports(rate=400, active=True, **counters):
    idle = Port(name="mlx5_9/1", active=False, state="DOWN", link_layer="Ethernet")
    return Health(
        ports=[
            Port(name="mlx5_0/1", active=active, state="?", rate_gbps=rate, counters={"symbol_error": 99} | counters),
            idle,
        ]
    )


@pytest.mark.parametrize("expected", [{"ports": ["mlx5_0"], "rate_gbps": 400}, {"active_ports": 1, "rate_gbps": 400}])
@pytest.mark.parametrize(
    ("after", "verdict"),
    [(ports(), "pass"), (ports(rate=200), "fail"), (ports(active=False), "fail"), (ports(symbol_error=100), "fail")],
)
def test_verdicts_on_ports(expected, after, verdict):
    assert node_after(ports(), after, infiniband=expected).verdict == verdict

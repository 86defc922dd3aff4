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


def port(name, rate=400, active=True, **counters):
    return Port(name=name, active=active, state="ACTIVE" if active else "DOWN", rate_gbps=rate, counters=counters)


def said(before, after, **expected):
    node = node_after(Health(ports=before), Health(ports=after), infiniband=expected or None)
    return [f"{finding.severity}: {finding.message}" for finding in (*node.findings, *node.warnings)]


def test_each_named_port_must_be_there_and_active():
    found = [port("mlx5_0/1"), port("mlx5_1/1", active=False)]
    assert said(found, found, ports=["mlx5_0/1", "mlx5_1", "mlx5_2"]) == [
        "fail: mlx5_1 is DOWN",
        "fail: mlx5_2 is missing",
    ]


def test_a_slow_port_fails_unless_the_file_means_other_ports():
    found = [port("mlx5_0/1"), port("mlx5_1/1", rate=100)]
    assert (
        said(found, found, rate_gbps=400, ports=["mlx5_0"]) == said(found, found, rate_gbps=400, active_ports=1) == []
    )
    for expected in ({}, {"ports": ["mlx5_0", "mlx5_1"], "active_ports": 1}):
        (finding,) = said(found, found, rate_gbps=400, **expected)
        assert finding.startswith("fail: mlx5_1/1")


@pytest.mark.parametrize(
    ("counter", "active", "expected", "severity"),
    [
        ("link_downed", True, {}, "fail"),
        ("symbol_error", True, {}, "fail"),
        ("port_rcv_errors", True, {}, "warning"),
        ("link_downed", False, {}, "warning"),
        ("link_downed", True, {"ports": ["mlx5_1"]}, "warning"),
    ],
)
def test_a_rising_counter_fails_only_if_it_is_fatal_and_its_port_in_use(counter, active, expected, severity):
    before, after = ([port("mlx5_0/1", active=active, **{counter: n}), port("mlx5_1/1")] for n in (4, 7))
    (finding,) = said(before, after, **expected)
    assert (finding.partition(":")[0], "by 3 during the run" in finding) == (severity, True)

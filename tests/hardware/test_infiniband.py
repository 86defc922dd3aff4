import json

import pytest

from orchestrator.hardware import rdma
from orchestrator.model.health import Health
from orchestrator.model.machine import Port
from orchestrator.report.view import View
from tests.support.commands import shared_data
from tests.support.fleets import N2, node_after, with_health


def test_real_infiniband_trees():
    folder = shared_data("infiniband")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        ports = rdma.read_ports(folder / name)
        standard = {port.name: {k: v for k, v in port.counters.items() if k in rdma.TOP_OF} for port in ports}
        assert {port.name: (port.active, port.rate_gbps, standard[port.name]) for port in ports} == {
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
    [
        (ports(), "pass"),
        (ports(rate=200), "fail"),
        (ports(active=False), "fail"),
        (ports(symbol_error=100), "pass"),
        (ports(symbol_error=300), "fail"),
    ],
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
        ("excessive_buffer_overrun_errors", True, {}, "fail"),
        ("local_link_integrity_errors", True, {}, "fail"),
        ("symbol_error", True, {}, "warning"),
        ("port_rcv_errors", True, {}, "warning"),
        ("link_downed", False, {}, "warning"),
        ("link_downed", True, {"ports": ["mlx5_1"]}, "warning"),
    ],
)
def test_a_rising_counter_fails_only_if_it_is_fatal_and_its_port_in_use(counter, active, expected, severity):
    before, after = ([port("mlx5_0/1", active=active, **{counter: n}), port("mlx5_1/1")] for n in (4, 7))
    finding = said(before, after, **expected)[-1]
    assert (finding.partition(":")[0], "by 3 during the run" in finding) == (severity, True)


def ethernet(name, rate=100, active=True, **counters):
    return port(name, rate, active, **counters).model_copy(update={"link_layer": "Ethernet"})


COMPUTE = [port(f"mlx5_{n}/1") for n in range(4)]
ONE_DOWN = [*COMPUTE[:3], port("mlx5_3/1", 10, active=False)]


@pytest.mark.parametrize("other", [ethernet("mlx5_8/1", 400), port("mlx5_8/1", 200)], ids=["ethernet", "storage"])
def test_other_ports_do_not_make_up_for_a_compute_port_that_is_down(other):
    assert said([*COMPUTE, other], [*COMPUTE, other], active_ports=4) == []
    found = [*ONE_DOWN, other]
    assert said(found, found, active_ports=4) == ["fail: active compute ports: 3 of 4; mlx5_3/1 is DOWN"]


def test_a_count_that_includes_slower_ports_still_holds():
    found = [*COMPUTE, port("mlx5_8/1", 200)]
    assert said(found, found, active_ports=5) == []


def test_ethernet_counts_only_on_a_roce_fabric_or_where_it_is_named():
    found = [*COMPUTE, ethernet("mlx5_8/1")]
    assert said(found, found, rate_gbps=400) == []
    assert said(found, found, rate_gbps=400, ports=["mlx5_8"])[0].startswith("fail: mlx5_8/1 runs at 100")
    roce = [*(ethernet(f"mlx5_{n}/1", 400) for n in range(4)), port("mlx5_8/1", 100)]
    assert said(roce, roce, active_ports=4, rate_gbps=400) == []
    dead = [port("mlx5_0/1", 10, active=False), ethernet("mlx5_8/1", 25), ethernet("mlx5_9/1", 25)]
    assert said(dead, dead, active_ports=1) == ["fail: active compute ports: 0 of 1; mlx5_0/1 is DOWN"]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (ONE_DOWN, "mlx5_3/1 is DOWN"),
        (COMPUTE[:3], "mlx5_3/1 is missing"),
        ([*COMPUTE[:3], port("mlx5_3/1", 200)], "mlx5_3/1 runs at 200 Gb/s"),
    ],
)
@pytest.mark.parametrize("cluster", [{}, {"infiniband": {"active_ports": 3}}])
def test_a_port_that_like_nodes_have_is_missed(own, words, cluster):
    def snapshot(node, _):
        return Health(ports=[*(own if node.name == N2 else COMPUTE), ethernet("mlx5_8/1", 400)])

    view = View(with_health(3, snapshot, **cluster))
    assert view.named("inconclusive") == [N2]
    assert [f.message for f in view.nodes[N2].findings] == [
        f"{words}, where most like nodes have 4 active compute ports"
    ]


def test_like_nodes_may_name_their_ports_differently():
    def snapshot(node, _):
        return Health(ports=[port(f"ibp{n}/1") for n in range(4)] if node.name == N2 else COMPUTE)

    assert View(with_health(3, snapshot)).report.verdict == "pass"


def test_a_compute_port_that_vanishes_goes_down_or_slows_in_the_run_fails():
    assert said(COMPUTE, COMPUTE[:3]) == ["fail: mlx5_3/1 is missing"]
    assert said(COMPUTE, ONE_DOWN) == ["fail: mlx5_3/1 is DOWN"]
    assert said(COMPUTE, [*COMPUTE[:3], port("mlx5_3/1", 100)])[0].startswith("fail: mlx5_3/1 runs at 100 Gb/s")
    none_left = Health(not_checked={"infiniband": "no ports"})
    assert [f.message for f in node_after(Health(ports=COMPUTE[:1]), none_left).findings] == ["mlx5_0/1 is missing"]


def test_unused_ports_are_only_a_warning_until_the_file_names_the_others():
    before, after = ([*COMPUTE, ethernet("mlx5_8/1", link_downed=n), ethernet("mlx5_9/1", 40, False)] for n in (0, 1))
    assert said(before, before) == ["warning: ports that are down, and taken to be unused: mlx5_9/1"]
    assert said(before, before, ports=["mlx5_0"]) == []
    assert node_after(Health(ports=before), Health(ports=after)).verdict == "pass"


@pytest.mark.parametrize(
    ("errors", "hours", "verdict"),
    [(1, 0.001, "pass"), (120, 1, "pass"), (121, 1, "fail"), (500, 8, "pass"), (999, 8, "fail")],
)
def test_symbol_errors_fail_from_120_an_hour(errors, hours, verdict):
    before = Health(uptime=50, ports=[port("mlx5_0/1", symbol_error=7)])
    after = Health(uptime=50 + 3600 * hours, ports=[port("mlx5_0/1", symbol_error=7 + errors)])
    assert node_after(before, after).verdict == verdict


def test_a_counter_at_its_top_is_a_warning():
    found = [port("mlx5_0/1", link_downed=255, symbol_error=255)]
    (finding,) = said(found, found)
    assert finding.startswith("warning: mlx5_0/1: its link_downed counter is stuck at its top")


def test_the_virtual_functions_of_an_adapter_count_as_its_one_cable(tmp_path):
    for name, physical in (("a_vf", "z_pf"), ("b_vf", "z_pf"), ("z_pf", None), ("c_vf", "hidden")):
        (tmp_path / "pci" / name).mkdir(parents=True)
        (tmp_path / "ib" / name / "ports" / "1").mkdir(parents=True)
        (tmp_path / "ib" / name / "ports" / "1" / "state").write_text("4: ACTIVE\n")
        (tmp_path / "ib" / name / "device").symlink_to(tmp_path / "pci" / name)
        if physical:
            (tmp_path / "pci" / name / "physfn").symlink_to(f"../{physical}")
    (tmp_path / "pci" / "hidden").mkdir()
    assert [one.name for one in rdma.read_ports(tmp_path / "ib")] == ["c_vf/1", "z_pf/1"]


def test_where_all_infiniband_ports_are_down_the_file_tells_whether_they_are_the_fabric():
    found = [port("mlx5_0/1", 10, active=False), ethernet("mlx5_8/1", 200), ethernet("mlx5_9/1", 200)]
    for expected, verdict in (
        ({"active_ports": 1}, "fail"),
        ({"active_ports": 2}, "pass"),
        ({"active_ports": 1, "rate_gbps": 200}, "fail"),
        ({"ports": ["mlx5_8"]}, "pass"),
    ):
        assert node_after(Health(ports=found), Health(ports=found), infiniband=expected).verdict == verdict


def test_storage_ports_do_not_make_up_for_an_adapter_that_is_absent():
    found = [*COMPUTE[:3], port("mlx5_8/1", 200), port("mlx5_9/1", 200)]
    assert said(found, found, active_ports=4) == ["fail: active compute ports: 3 of 4"]


def test_a_named_port_is_still_held_to_its_rate_at_the_start_and_on_like_nodes():
    slow, named = [port("mlx5_0/1", 100)], {"ports": ["mlx5_0"]}
    assert said(COMPUTE[:1], slow, **named) == ["fail: mlx5_0/1 runs at 100 Gb/s, under the expected 400 Gb/s"]
    assert said(COMPUTE, COMPUTE[1:], **named) == ["fail: mlx5_0 is missing"]
    evidence = with_health(3, lambda node, _: Health(ports=slow if node.name == N2 else COMPUTE), infiniband=named)
    assert View(evidence).named("inconclusive") == [N2]


def test_a_port_that_is_down_after_a_reboot_is_missed():
    def snapshot(node, is_closing):
        return Health(boot_id="new", ports=ONE_DOWN) if is_closing and node.name == N2 else Health(ports=COMPUTE)

    assert View(with_health(3, snapshot)).named("inconclusive") == [N2]


def test_ports_that_cannot_be_read_have_not_vanished():
    node = node_after(Health(ports=COMPUTE), Health(not_checked={"infiniband": "cannot read a file"}))
    assert (node.verdict, "infiniband" in node.not_checked) == ("pass", True)

"""The chassis serial and the ports' GUIDs, from sysfs to the record."""

import json
import re

import pytest

from orchestrator.hardware.identity import chassis_serial, machine_ids
from orchestrator.hardware.rdma import read_ports
from orchestrator.report import cluster_file
from tests.machines.captures import text_of
from tests.machines.fleet import MachineFleet, verdicts
from tests.machines.makes import build
from tests.machines.table import MACHINES
from tests.support import sysfs
from tests.support.commands import cli

DMI = "sys/class/dmi/id"
DGX = MACHINES["DGX H100"]


def gid(guid):
    return "fe80:0000:0000:0000:" + ":".join(re.findall("....", guid.removeprefix("0x")))


@pytest.mark.parametrize(
    ("product", "chassis", "found"),
    [
        ("4B5TN23", "CH77", "4B5TN23"),
        ("To be filled by O.E.M.", " CH77  ", "CH77"),
        ("Default string", "Chassis Serial Number", None),
        ("0123456789", "", None),
        (None, None, None),
    ],
)
def test_the_serial_is_the_products_or_the_chassiss_and_never_a_placeholder(tmp_path, product, chassis, found):
    root = sysfs.write(tmp_path, {f"{DMI}/product_serial": product, f"{DMI}/chassis_serial": chassis})
    assert chassis_serial(root) == found
    assert not any("ch77" in mark for mark in machine_ids(root))


def guids(parts, root):
    return [port.guid for port in read_ports(parts.write(root) / "sys/class/infiniband")]


def test_an_infiniband_ports_guid_is_in_its_first_gid_and_an_unset_one_is_none(tmp_path):
    parts = build(DGX)
    for number, said in enumerate([gid("0x00155dfffd3411eb"), gid("0x" + "0" * 16), "garbled"]):
        parts.set_adapter(f"mlx5_{number}", {"ports/1/gids/0": said, "node_guid": "0015:5dff:fe34:11eb"})
    assert guids(parts, tmp_path)[:4] == ["0x00155dfffd3411eb", None, None, None]


def test_a_roce_port_has_its_adapters_guid_also_where_it_has_no_gid(tmp_path):
    text, parts = text_of("dell-h100-roce/ibstat-healthy.txt"), build(MACHINES["H100s with RoCE"])
    of_nodes, of_ports = (re.findall(rf"{kind} GUID: (\w+)", text)[:2] for kind in ("Node", "Port"))
    assert of_ports[1] == "0x0000000000000000"
    for number, (node, port) in enumerate(zip(of_nodes, of_ports, strict=True)):
        parts.set_adapter(f"mlx5_{number}", {"ports/1/gids/0": gid(port), "node_guid": gid(node)[20:]})
    assert guids(parts, tmp_path)[:2] == of_nodes


def test_serials_and_guids_reach_the_record_and_change_no_verdict_and_no_cluster_file():
    def mark(number):
        def change(parts):
            parts.files[f"{DMI}/product_serial"] = f"SN{number}"
            parts.set_adapter("mlx5_0", {"ports/1/gids/0": gid(f"0xa088c2030000000{number}")})

        return change

    fleet = MachineFleet(DGX)
    for number in (1, 2, 3):
        fleet.change(mark(number), nodes=[number])
    view = fleet.change(mark(4), nodes=[3], when="last").judged(only=["health"])
    evidence = view.evidence
    assert [node.chassis_serial for node in evidence.nodes.values()] == ["SN1", "SN2", "SN3"]
    assert evidence.health[fleet.names[1]][0].ports[0].guid == "0xa088c20300000002"
    plain = MachineFleet(DGX).judged(only=["health"])
    assert verdicts(view) == verdicts(plain) == {}
    assert cluster_file.render(evidence) == cluster_file.render(plain.evidence)


def test_check_gives_the_serial(tmp_path, monkeypatch):
    parts = build(DGX)
    parts.files[f"{DMI}/product_serial"] = "4B5TN23"
    parts.install(monkeypatch)
    root = parts.write(tmp_path / "root")
    ran = cli("check", "--root", root, "--format", "json", env={"XDG_STATE_HOME": str(tmp_path / "state")})
    assert json.loads(ran.out)["inventory"]["chassis_serial"] == "4B5TN23"

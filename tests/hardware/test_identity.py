import os

import pytest

from orchestrator.hardware.identity import disk_of, machine_ids

UUID = "4C4C4544-0042-3510-8054-B4C04F4E3233"


def write(root, files, links=None):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{content}\n")
    for path, target in (links or {}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).symlink_to(root / target)
    return root


def nic(name, address, assigned=0, **more):
    files = {"address": address, "addr_assign_type": assigned} | more
    return {f"sys/class/net/{name}/{path}": content for path, content in files.items()}


def test_a_machines_marks_are_those_of_its_board_and_its_physical_nics(tmp_path):
    real = {"device/vendor": "0x15b3"}
    files = {"sys/class/dmi/id/product_uuid": UUID, "sys/class/dmi/id/board_serial": ".4B5TN23.CNFCP0."}
    files |= {"sys/class/dmi/id/chassis_serial": "CH77", "sys/devices/usb1/1-1/vendor": "bmc"}
    files |= nic("eth0", "b8:3f:d2:00:00:01", **real)
    files |= nic("bonded", "b8:3f:d2:00:00:01", 3, **real, **{"bonding_slave/perm_hwaddr": "b8:3f:d2:00:00:02"})
    files |= nic("veth", "b8:3f:d2:00:00:03") | nic("set", "b8:3f:d2:00:00:04", 3, **real)
    files |= nic("vf", "b8:3f:d2:00:00:05", **{"device/physfn": ""}) | nic("bmc", "b0:3a:f2:b6:05:9f")
    files |= nic("hypervisors", "42:01:0a:80:00:02", **real)
    for adapter, more in (("mlx5_0", "vendor"), ("mlx5_9", "physfn")):
        files[f"sys/class/infiniband/{adapter}/node_guid"] = f"b83f:d203:0000:000{adapter[-1]}"
        files[f"sys/class/infiniband/{adapter}/device/{more}"] = ""
    assert machine_ids(write(tmp_path, files, {"sys/class/net/bmc/device": "sys/devices/usb1/1-1"})) == [
        "board_serial:.4b5tn23.cnfcp0.",
        "guid:b83f:d203:0000:0000",
        "mac:b8:3f:d2:00:00:01",
        "mac:b8:3f:d2:00:00:02",
        f"product_uuid:{UUID.lower()}",
    ]


@pytest.mark.parametrize(
    "placeholder",
    [
        *("", "To Be Filled By O.E.M.", "Default string", "System Serial Number", "Not Specified", "N/A", "None"),
        *("0123456789", "00000000-0000-0000-0000-000000000000", "03000200-0400-0500-0006-000700080009", "......"),
    ],
)
def test_a_vendors_placeholder_is_no_mark(tmp_path, placeholder):
    assert machine_ids(write(tmp_path, {"sys/class/dmi/id/product_serial": placeholder})) == []


def test_a_folders_disks_are_found_through_lvm_raid_and_partitions_or_not_at_all(tmp_path):
    number = tmp_path.stat().st_dev
    files = {"nvme0n1/wwid": "eui.0025", "nvme0n1/p1/partition": 1, "sda/device/serial": " S4EV  77 ", "md0/size": 1}
    links = {"dm-0/slaves/md0": "md0", "md0/slaves/p1": "nvme0n1/p1", "md0/slaves/sda": "sda"}
    assert disk_of(tmp_path, tmp_path) is None
    write(tmp_path, files, links | {f"sys/dev/block/{os.major(number)}:{os.minor(number)}": "dm-0"})
    assert disk_of(tmp_path, tmp_path) == "S4EV 77 + eui.0025"
    (tmp_path / "sda/device/serial").unlink()
    assert disk_of(tmp_path, tmp_path) is None


def test_btrfs_leads_to_all_its_disks(tmp_path):
    files = {"proc/self/mounts": "/dev/sda / btrfs rw 0 0", "sda/serial": "A1", "sdb/serial": "B2"}
    write(tmp_path, files, {f"sys/fs/btrfs/uuid/devices/{disk}": disk for disk in ("sda", "sdb")})
    assert disk_of(tmp_path, tmp_path) == "A1 + B2"

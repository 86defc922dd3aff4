import csv

from orchestrator.core.fleet import DeviceInfo
from orchestrator.core.plan import Cluster
from orchestrator.hardware.catalogue import identify
from tests.support.commands import shared_data


def test_the_catalogue_matches_names_exactly_and_can_be_extended():
    for name in ("NVIDIA A10", "NVIDIA GH200 480GB", "NVIDIA L4", "NVIDIA H100 NVL", "NVIDIA H100"):
        assert identify(DeviceInfo(index=0, name=name)).peaks == {}
    cluster = Cluster(gpu_catalogue={"l4": {"names": ["NVIDIA L4"], "bf16": 121}})
    assert identify(DeviceInfo(index=0, name="NVIDIA L4"), cluster).peaks == {"bf16": 121}


def test_real_device_names():
    with (shared_data("nvidia-smi") / "device-names.tsv").open() as file:
        found = {
            (row["family"], identify(DeviceInfo(index=0, name=row["name"])).model)
            for row in csv.DictReader(file, delimiter="\t")
        }
    assert len({model for _, model in found} - {None}) == 9
    assert all(model.startswith(family.split()[0].lower()) for family, model in found if model)

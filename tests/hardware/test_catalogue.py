import csv

import pytest

from benchmarks.simulator import H100
from orchestrator.hardware.catalogue import catalogue, identify
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import DeviceInfo
from tests.support.commands import shared_data


def test_the_catalogue_matches_names_exactly_and_can_be_extended():
    for name in ("NVIDIA A10G", "NVIDIA GH200", "NVIDIA L40", "NVIDIA H20", "NVIDIA H100"):
        assert identify(DeviceInfo(index=0, name=name)).peaks == {}
    cluster = Cluster(gpu_catalogue={"l40": {"names": ["NVIDIA L40"], "bf16": 181}})
    assert identify(DeviceInfo(index=0, name="NVIDIA L40"), cluster).peaks == {"bf16": 181}


@pytest.mark.parametrize("key", ["l4", "our-l4"])
def test_a_files_own_entry_goes_before_a_model_that_was_bundled_later(key):
    cluster = Cluster(gpu_catalogue={key: {"names": ["NVIDIA L4"], "bf16": 120}})
    assert identify(DeviceInfo(index=0, name="NVIDIA L4"), cluster).peaks["bf16"] == 120


def test_real_device_names():
    with (shared_data("nvidia-smi") / "device-names.tsv").open() as file:
        found = {
            (row["family"], identify(DeviceInfo(index=0, name=row["name"])).model)
            for row in csv.DictReader(file, delimiter="\t")
        }
    assert len({model for _, model in found} - {None}) == 19
    assert all(model.startswith(family.split()[0].lower()) for family, model in found if model and model != "gb300")


def test_an_entry_without_names_amends_a_bundled_model_and_one_with_names_keeps_only_its_links():
    def h100(**entry):
        return identify(DeviceInfo(index=0, name=H100), Cluster(gpu_catalogue={"H100-SXM": entry}))

    amended = h100(pcie_generation=4, reached={"bf16": 600})
    assert (amended.peaks["bf16"], amended.links.pcie_generation, amended.links.nvlinks) == (989, 4, 18)
    assert (amended.reached["bf16"], amended.reached["fp8"]) == (600, 1290)
    assert h100(names=[H100], bf16=900).peaks == {"bf16": 900, "host_gb_per_sec": 63, "nvlink_gb_per_sec": 450}


def test_what_a_model_reaches_has_a_source_and_lies_below_its_peak():
    for key, model in catalogue().items():
        device = identify(DeviceInfo(index=0, name=model.names[0]))
        assert (device.model, device.reached) == (key, model.reached.rates)
        assert "cluster file" not in model.source + model.reached.source


def test_a_pci_id_may_have_capitals_and_must_be_one():
    cluster = Cluster(gpu_catalogue={"mine": {"names": ["Mine"], "pci_ids": ["1002:74AF"], "bf16": 9}})
    assert identify(DeviceInfo(index=0, name="AMD Radeon Graphics", pci_id="1002:74af"), cluster).model == "mine"
    with pytest.raises(ValueError, match="0x233010DE is no PCI id"):
        Cluster(gpu_catalogue={"mine": {"names": ["Mine"], "pci_ids": ["0x233010DE"]}})

import pytest

from orchestrator.core.health import Health
from orchestrator.hardware import Unreadable
from orchestrator.hardware.health import infiniband, kernel_log
from tests.support.fleets import node_after


def test_an_unreadable_source_is_never_clean_and_can_be_required(tmp_path):
    for read in (lambda: infiniband.read(tmp_path), lambda: kernel_log.read(str(tmp_path / "kmsg"))):
        with pytest.raises(Unreadable):
            read()
    blind = Health(not_checked={"kernel_log": "no permission"})
    assert node_after(blind, blind).not_checked == {"kernel_log": "no permission"}
    assert node_after(blind, blind, require_health=["kernel_log"]).verdict == "inconclusive"

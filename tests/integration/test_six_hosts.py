"""A fault of the network that needs more than four hosts to be told from its rivals."""

import pytest

from tests.integration.shipped import transfer
from tests.integration.test_four_hosts import run
from tests.support.commands import shell_job

# These rates are so low that the links stay the bottleneck on a busy machine, and the limit lies far from both.
LINK_MBIT, UPLINK_MBIT, TOLERANCE = 24, 4, "60%"


@pytest.mark.ends_nodes
def test_hosts_behind_a_slow_uplink_that_no_file_declares_are_named_and_do_not_fail(four_hosts, tmp_path):
    job = shell_job("fabric", f"python -I {transfer.__file__}", scope="pair", accept={"speed": {"peers": TOLERANCE}})
    with four_hosts.with_spares(), four_hosts.shaped(LINK_MBIT), four_hosts.behind_uplink(["n5", "n6"], UPLINK_MBIT):
        result = run(four_hosts, tmp_path, job).expect(1)
    assert result.verdicts == {f"n{number}": "pass" for number in range(1, 7)}
    assert [rack["nodes"] for rack in result.report["racks"]] == [["n5", "n6"]]
    assert result.report["links"] == []

from benchmarks.simulator import job
from tests.support.fleets import FLOOR, N1, N2, fleet, judged, not_passed


def test_the_odd_checksum_fails_and_a_tie_convicts_nobody():
    def sums(machines):
        machines.override = lambda trial, slot: {"checksum": "odd" if slot == (N2, 0) else "usual"}
        return not_passed(judged(machines, job(accept=FLOOR)))

    assert sums(fleet(3)) == {N2: "fail"}
    assert sums(fleet(2, gpus=1)) == {N1: "inconclusive", N2: "inconclusive"}


def test_a_checksum_on_a_node_of_mixed_gpus_is_held_against_like_devices_elsewhere():
    machines = fleet(3)
    first, *others = machines.nodes()
    devices = [first.devices[0], first.devices[1].model_copy(update={"name": "another model"})]
    machines.override = lambda trial, slot: {"checksum": "odd" if slot == (N1, 0) else "usual"}
    nodes = [first.model_copy(update={"devices": devices}), *others]
    assert not_passed(judged(machines, job(accept=FLOOR), nodes=nodes)) == {N1: "fail"}

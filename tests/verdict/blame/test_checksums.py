from benchmarks.simulator import job
from orchestrator.model.fingerprint import Marks, marks_of
from tests.support.fleets import FLOOR, N1, N2, fleet, judged, not_passed


def test_the_odd_checksum_fails_and_a_tie_convicts_nobody():
    def sums(machines):
        machines.override = lambda trial, slot: {"checksum": "odd" if slot == (N2, 0) else "usual"}
        return not_passed(judged(machines, job(accept=FLOOR)))

    assert sums(fleet(3)) == {N2: "fail"}
    assert sums(fleet(2, gpus=1)) == {N1: "inconclusive", N2: "inconclusive"}


def with_fingerprints(*runs):
    """Each is one device's steps. A step is a hash for each of two operators."""
    machines = fleet(len(runs), gpus=1)
    marks = [Marks(rotation=[("fp32", "a,b"), ("fp8", "c,d")], steps=list(map(marks_of, run))) for run in runs]
    machines.override = lambda _, slot: {"fingerprint": marks[machines.names.index(slot.node)]}
    return judged(machines, job(accept=FLOOR))


USUAL = [(1, 2), (3, 4), (5, 6), (7, 8)]


def test_fingerprints_of_different_lengths_are_compared_on_the_steps_that_they_share():
    assert not_passed(with_fingerprints(USUAL[:1], USUAL[:3], USUAL)) == {}
    view = with_fingerprints(USUAL[:1], [(1, 2), (3, 0), (0, 0)], USUAL[:1], USUAL[:2], USUAL)
    assert not_passed(view) == {N2: "fail"}
    assert (
        "2 devices of the same model from the same input, first at step 2, operator d, type fp8"
        in view.nodes[N2].findings[0].message
    )


def test_devices_that_stopped_earlier_do_not_vote_on_a_later_step_and_are_not_in_doubt_for_it():
    view = with_fingerprints(USUAL, [*USUAL[:2], (0, 0)], USUAL[:2], USUAL[:2], USUAL[:2])
    assert not_passed(view) == {N1: "inconclusive", N2: "inconclusive"}
    assert "step 3, operator a, type fp32" in view.nodes[N1].findings[0].message


def test_a_checksum_on_a_node_of_mixed_gpus_is_held_against_like_devices_elsewhere():
    machines = fleet(3)
    first, *others = machines.nodes()
    devices = [first.devices[0], first.devices[1].model_copy(update={"name": "another model"})]
    machines.override = lambda trial, slot: {"checksum": "odd" if slot == (N1, 0) else "usual"}
    nodes = [first.model_copy(update={"devices": devices}), *others]
    assert not_passed(judged(machines, job(accept=FLOOR), nodes=nodes)) == {N1: "fail"}

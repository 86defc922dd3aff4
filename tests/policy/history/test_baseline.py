import pytest

from benchmarks.simulator import job
from orchestrator.core.errors import InputError
from orchestrator.policy.history.baseline import with_baseline
from orchestrator.report.view import View
from tests.support.fleets import N1, fleet


def test_one_node_is_judged_against_a_baseline():
    earlier = fleet().run([job(scope="node")])
    for factor, verdict in ((1, "pass"), (0.8, "fail")):
        repaired = fleet(1)
        repaired.slow_gpus[N1, 0] = factor
        assert (
            View(repaired.run(with_baseline(repaired.plan([job(scope="node")]), earlier, "old"))).report.verdict
            == verdict
        )
    with pytest.raises(InputError, match="differs from the baseline's in scope"):
        with_baseline(fleet(1).plan([job()]), earlier, "old")
    with pytest.raises(InputError, match="differs from the baseline's in env"):
        with_baseline(fleet(1).plan([job(scope="node", env={"NCCL_ALGO": "Tree"})]), earlier, "old")


def test_a_baseline_without_like_readings_is_told_and_no_node_is_its_own_peer():
    plan = with_baseline(fleet().plan([job()]), fleet(older=6).run([job()]), "old")
    assert [f.kind for f in View(fleet(1, gpus=8).run(plan)).nodes[N1].findings] == ["few_peers"]
    view = View(fleet(3).run(plan))
    assert view.report.verdict == "pass"
    assert "the baseline lacks speed" in view.report.notes[0]


def test_a_suspect_median_does_not_become_the_baseline():
    def machines():
        sick = fleet(10)
        sick.slow_gpus = {(name, index): 0.6 for name in sick.names[:6] for index in range(2)}
        return sick

    plan = with_baseline(machines().plan([job()]), machines().run([job()]), "old")
    assert View(machines().run(plan)).named("fail") == machines().names[:6]

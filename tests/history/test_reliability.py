import itertools

import pytest

from benchmarks.simulator import job
from orchestrator.history.judged import JudgedRun
from orchestrator.model.cluster import Cluster
from orchestrator.model.health import GpuHealth, Health
from orchestrator.report import formats
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet
from tests.support.runs import ran, retested, signed
from tests.support.scenarios import each, imported, number, sick

HOUR = 3600
FAULTY = {"status": "error", "message": "planted", "blames_hardware": True}


def burn(hours=1, scope="device", name="burn", **more):
    return job(name, scope, FLOOR, params={"duration": hours * HOUR}, timeout=2 * hours * HOUR, **more)


def bound_of(*runs, **options):
    return signed(*runs, **options).report.failure_bound


def counted(*runs):
    return [(failure.kind, *map(number, failure.nodes)) for failure in bound_of(*runs).failures]


def pages(view):
    for form in ("table", "markdown", "html"):
        options = {"verbose": True} if form == "table" else {}
        yield " ".join(formats.renderer(form, of_signoff=True)(view, **options).replace("\\", "").split())


def with_ecc_errors(machines, node, before, after):
    """Gives the node these counts of uncorrected errors in its first snapshot, and in later ones."""
    counts = itertools.chain([before], itertools.repeat(after))
    machines.health = lambda name: Health(
        gpus=[GpuHealth(index=0, uuid=f"GPU-{name}-0", ecc_uncorrected=next(counts) if name == node else 0)]
    )
    return machines


def test_a_night_on_128_nodes_proves_little():
    # 1,088 node-hours are 45.33 node-days, and 2.996 / 45.33 is 0.0661. A bound of 0.0065 takes 11,061 node-hours.
    view = signed(ran(fleet(128, gpus=1), [burn(8.5)]))
    for page in pages(view):
        assert "With no failure in 1,088 node-hours, the rate is under 66.1 failures in 1,000 node-days, at 95%" in page
        assert "needs 9,973 more node-hours without a failure: 3.25 days on 128 nodes." in page
        assert "The wanted bound is 6.5 (Meta" in page and "Assumes a constant rate" in page
    assert view.report.verdict == "pass"


def test_the_hours_that_it_asks_for_are_enough():
    first = ran(fleet(4), [burn()], failures_per_1000_node_days=500)
    hours = bound_of(first).more_hours
    short, enough = (bound_of(first, ran(fleet(4), [burn(hours * share)])) for share in (0.99, 1))
    assert short.more_node_hours > 0 and short.under_per_1000_node_days > 500
    assert enough.more_node_hours == 0 and enough.under_per_1000_node_days == pytest.approx(500, rel=0.001)
    view = signed(first, ran(fleet(4), [burn(hours)]))
    assert "The wanted bound is 500 (stated in the cluster file). It is met." in next(pages(view))


def test_failures_raise_the_bound_and_are_listed():
    view = signed(ran(sick(8, {2: "error", "5:1": "wrong"}), [burn()]))
    bound = view.report.failure_bound
    assert bound.under_per_1000_node_days == pytest.approx(6.296 * 24_000 / bound.node_hours, rel=0.001)
    table, markdown, _ = pages(view)
    assert "With 2 failures (crash: 1, wrong result: 1) in" in table
    assert "| wrong result | gpu0005 | burn |" in markdown


@pytest.mark.parametrize("scope", ["device", "node", "rail", "pair", "group", "cluster"])
@pytest.mark.parametrize(("status", "kind"), [("error", "crash"), ("hung", "hang"), ("wrong", "wrong")])
def test_a_broken_node_counts_once_however_often_it_is_tried(scope, status, kind):
    jobs = [burn(scope=scope), burn(2, scope, "longer")]
    first = ran(sick(12, {2: status}, rack_size=4), jobs)
    assert counted(first) == [(kind, 2)]
    assert counted(first, retested(sick(12, {2: status}, rack_size=4), first)) == [(kind, 2)]


@pytest.mark.parametrize("scope", ["device", "pair", "cluster"])
def test_two_broken_nodes_count_twice(scope):
    assert sorted(counted(ran(sick(12, {2: "error", 9: "error"}), [burn(scope=scope)]))) == [("crash", 2), ("crash", 9)]


def test_a_broken_link_or_rack_counts_once():
    assert counted(ran(sick(6, {(2, 3): "hung"}), [burn(scope="pair", rounds="all")])) == [("hang", 2, 3)]
    machines = fleet(16, rack_size=4)
    machines.override = lambda trial, slot: (
        {"status": "hung"} if sum(machines.rack[node] == "r1" for node in trial.nodes) == 1 else None
    )
    assert counted(ran(machines, [burn(scope="pair", rounds=4)])) == [("hang", 5, 6, 7, 8)]


def test_a_crash_that_no_retest_repeats_still_counts():
    assert counted(ran(sick(4, {"group": ["error"]}), [burn(scope="cluster")])) == [("crash", 1, 2, 3, 4)]


def test_a_crash_of_the_whole_cluster_does_not_hide_a_later_one_of_a_node():
    machines = fleet(4)
    machines.override = lambda trial, slot: (
        {"status": "error"} if len(trial.nodes) == 4 or (trial.job, slot.node) == ("later", N3) else None
    )
    run = ran(machines, [burn(scope="cluster"), burn(name="later")])
    assert counted(run) == [("crash", 1, 2, 3, 4), ("crash", 3)]


def test_a_node_that_breaks_again_after_it_has_completed_the_job_counts_again():
    def night(fault):
        return ran(sick(4, {2: fault}), [burn()])

    assert counted(night("error"), night("error")) == [("crash", 2)]
    assert counted(night("error"), night(None), night("error")) == [("crash", 2)] * 2


def test_other_bits_than_the_majoritys_are_a_wrong_result():
    machines = fleet(4)
    machines.override = lambda trial, slot: {"checksum": "odd" if slot == (N2, 1) else "usual"}
    assert counted(ran(machines, [burn()]), ran(machines, [burn()])) == [("wrong", 2)]


@pytest.mark.parametrize("fault", ["slow", "setup", "busy", "oom"])
def test_slowness_and_the_set_up_are_no_failures(fault):
    assert counted(ran(sick(4, {2: fault}), [burn()])) == []


def test_hours_in_which_nothing_ran_do_not_count():
    machines = sick(4, {2: "setup"})
    machines.costs.crash = HOUR
    view = signed(ran(machines, [burn(), burn(name="health", workload="health")]))
    assert view.report.node_hours > 3.9
    assert view.report.failure_bound.node_hours == pytest.approx(3, abs=0.01)


def test_a_job_that_breaks_everywhere_is_left_out_and_named():
    machines = fleet(4)
    machines.override = lambda trial, slot: {"status": "hung"} if trial.job == "typo" else None
    view = signed(ran(machines, [burn(), burn(2, name="typo")]))
    assert view.report.failure_bound.failures == []
    assert view.report.failure_bound.node_hours == pytest.approx(4, abs=0.01)
    assert "Nor do the crashes and hangs of simulated/typo" in next(pages(view))


def test_an_error_of_the_hardware_counts_even_where_no_node_completed_the_job():
    assert counted(ran(sick(3, each(3, FAULTY)), [burn()])) == [("crash", 1), ("crash", 2), ("crash", 3)]


@pytest.mark.parametrize(("between_losses", "failures"), [(600, 3), (0, 0)], ids=["one by one", "an outage"])
def test_nodes_that_are_lost_count_unless_they_are_lost_together(between_losses, failures):
    machines = fleet(8)
    machines.broken, machines.between_losses = dict.fromkeys((N2, N3, N4), "lost"), between_losses
    assert [kind for kind, _ in counted(ran(machines, [burn()]))] == ["lost"] * failures


def test_a_fatal_hardware_error_counts_if_it_came_during_the_run():
    assert counted(ran(with_ecc_errors(fleet(4), N2, 0, 1), [burn()])) == [("hardware", 2)]
    assert counted(ran(with_ecc_errors(fleet(4), N2, 1, 1), [burn()])) == []
    assert counted(ran(with_ecc_errors(sick(4, {2: ["error"]}), N2, 0, 1), [burn()])) == [("crash", 2)]


def test_removing_a_rejected_node_does_not_flatter_the_bound():
    run = ran(sick(4, {"2:1": "wrong"}), [burn()])
    whole, without = bound_of(run), bound_of(run, cluster=Cluster(nodes=[N1, N3, N4]))
    assert len(without.failures) == 1
    assert without.under_per_1000_node_days == whole.under_per_1000_node_days
    assert without.more_hours == pytest.approx(whole.more_hours * 4 / 3)


def test_imports_prove_nothing():
    files = JudgedRun("files", imported([((1,), 100), ((2,), 100), ((3,), 100), ((4,), None)]))
    assert bound_of(files) is None
    assert "under load prove" not in next(pages(signed(files)))
    run = ran(fleet(4), [burn()])
    assert bound_of(files, run) == bound_of(run)


def test_hours_on_cpus_count_only_where_no_run_was_on_gpus():
    on_cpus, on_gpus = JudgedRun("cpus", fleet(4).run([burn(5)], device="cpu")), ran(fleet(4), [burn()])
    assert bound_of(on_cpus).node_hours == pytest.approx(20, abs=0.01)
    assert bound_of(on_cpus, on_gpus).node_hours == pytest.approx(4, abs=0.01)

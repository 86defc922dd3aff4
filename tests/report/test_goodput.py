import json
import math

import pytest

from benchmarks.simulator import job
from orchestrator.driver.engine import Engine
from orchestrator.model.cluster import Cluster
from orchestrator.model.job import Metric
from orchestrator.report import formats
from orchestrator.report.view import View
from tests.support.commands import cli, write_yaml
from tests.support.fleets import N2, fleet
from tests.support.runs import ran, retest_plan, signed
from tests.support.scenarios import sick
from tests.support.weeks import Operator

TIMES = {
    "checkpoint_gb": 105,
    "save_sec": 40,
    "stall_sec": 2,
    "background_save_sec": 55,
    "load_sec": 30,
    "start_up_sec": 60,
}
PAGES = ("table", "markdown", "html")


@pytest.fixture(autouse=True)
def pieces_keep_their_params(monkeypatch):
    """The engine asks a workload for the parameters of a smaller group, which a simulated job does not have."""
    monkeypatch.setattr(Engine, "_params_for_part", lambda *arguments: {})


def checkpoint(scope="cluster", model="llama-8b", **more):
    metrics = {name: Metric(better="lower", shared=True) for name in TIMES}
    work = job("save", scope, workload="checkpoint", subject="host", params={"model": model}, **more)
    return work.model_copy(update={"metrics": metrics, "accept": {}})


def saving(size, changes=lambda trial, slot: {}, **options):
    """A fleet whose ranks report `TIMES`, with these changes to them. None drops a metric."""
    machines = fleet(size, **options)

    def result(trial, slot):
        facts = TIMES | changes(trial, slot)
        if status := facts.get("status"):
            return {"status": status, "message": "planted"}
        return {"metrics": {name: value for name, value in facts.items() if value is not None}}

    machines.override = result
    return machines


def viewed(machines, work=None, **cluster):
    return View(machines.run(machines.plan([work or checkpoint()], **cluster)))


def words(view, form="table", **options):
    in_full = {"verbose": True} if form == "table" else {}
    return " ".join(formats.renderer(form, **options)(view, **in_full).split())


def test_every_page_gives_the_forecast_with_its_assumptions():
    # 128 nodes fail every 103,846 s. By hand, the intervals are near sqrt(2 * stall * 103,846): 2,882 s and 645 s.
    view = viewed(saving(128))
    for form in PAGES:
        page = words(view, form).replace("\\", "")
        assert "Goodput forecast for a job on 128 nodes, from save" in page
        assert "With blocking saves of 40 s: the job trains 97.1% of the time, saving every 48.3 min." in page
        assert "55 s that stop training for 2 s: the job trains 99.2% of the time, saving every 10.8 min." in page
        assert "Assumes a checkpoint of 105 GB (llama-8b); 6.5 failures in 1,000 node-days (Meta" in page
        assert "so one every 28.8 h; and 90 s to start up and load, with no time to notice a failure" in page
        assert "A job on all" not in page
    (forecast,) = json.loads(formats.renderer("json")(view))["goodput"]
    assert forecast["failure_rate"] == {"per_1000_node_days": 6.5, "source": "published"}
    assert forecast["blocking"]["interval_sec"] == pytest.approx(2882, rel=0.01)
    assert forecast["background"]["training_pct"] == pytest.approx(100 * (1 - (645 + 90 + 53) / 103_846), abs=0.01)


def test_a_stated_rate_takes_the_place_of_the_published_one():
    page = words(viewed(saving(10), failures_per_1000_node_days=100))
    assert "100 failures in 1,000 node-days (stated in the cluster file), so one every 24 h" in page
    assert "Meta" not in page


@pytest.mark.parametrize("value", [0, -1, 1e9, "often", "5%", math.nan, True])
def test_a_bad_rate_is_refused(tmp_path, value):
    cluster = write_yaml(tmp_path / "cluster.yaml", failures_per_1000_node_days=value)
    assert "failures_per_1000_node_days" in cli("validate", "smoke", "--cluster", cluster).expect(2).err


def test_smaller_groups_give_their_median_and_do_not_speak_for_the_cluster():
    seconds = {"gpu0001": 10, "gpu0005": 20, "gpu0009": 90, "gpu0013": 1}
    machines = saving(14, lambda trial, slot: {"save_sec": seconds[trial.nodes[0]]}, rack_size=4)
    view = viewed(machines, checkpoint("group"))
    (forecast,) = view.report.goodput
    assert (forecast.nodes, forecast.groups, forecast.blocking.stall_sec) == (4, 3, 20)
    assert "A job on all 14 nodes would fail more often, and its saves were not measured." in words(view)


def test_a_share_is_never_rounded_up_to_all_of_the_time():
    view = viewed(saving(3), checkpoint("node"), failures_per_1000_node_days=0.001)
    assert words(view).count("the job trains 99.9% of the time") == 2


@pytest.mark.parametrize("scope", ["node", "cluster"])
def test_a_node_that_damages_its_checkpoints_is_left_out(scope):
    machines = saving(6, lambda trial, slot: {"status": "wrong"} if slot.node == N2 else {})
    view = viewed(machines, checkpoint(scope))
    assert view.named("fail") == [N2]
    assert [(one.nodes, one.groups) for one in view.report.goodput] == [(1, 5) if scope == "node" else (5, 1)]


@pytest.mark.parametrize(
    "changes",
    [
        lambda trial, slot: {"status": "wrong"},
        lambda trial, slot: {"status": "wrong"} if trial.id == 1 else {},
        lambda trial, slot: {"status": "error"} if len(trial.nodes) > 2 else {},
        lambda trial, slot: {"status": "setup"},
        lambda trial, slot: {"load_sec": None},
        lambda trial, slot: {"save_sec": 0},
        lambda trial, slot: {"start_up_sec": math.inf},
    ],
    ids=["wrong", "wrong once", "only pieces complete", "set-up", "missing", "zero", "infinite"],
)
def test_a_wrong_or_missing_reading_gives_no_forecast(changes):
    view = viewed(saving(6, changes))
    assert view.report.goodput == []
    assert "Goodput" not in words(view)


def test_another_workload_with_such_metrics_gives_no_forecast():
    assert viewed(saving(2), checkpoint().model_copy(update={"workload": "command"})).report.goodput == []


@pytest.mark.parametrize("change", [{"stall_sec": None}, {"stall_sec": -1}, {"background_save_sec": 1}])
def test_without_a_good_background_save_only_blocking_ones_are_forecast(change):
    page = words(viewed(saving(2, lambda trial, slot: change)))
    assert "With blocking saves of 40 s: the job trains" in page
    assert "With background saves: no forecast" in page


def test_slow_background_saves_follow_each_other():
    view = viewed(saving(128, lambda trial, slot: {"background_save_sec": 1200}))
    assert "saving every 20 min, back to back." in words(view)


def test_the_users_text_stays_text():
    run = ran(saving(2), [checkpoint(model="hf:<script>[x](y)\x1b[31m").model_copy(update={"name": "<script>[x](y)"})])
    for view, of_signoff in ((View(run.evidence), False), (signed(run), True)):
        table, markdown, html = (words(view, form, of_signoff=of_signoff) for form in PAGES)
        assert "hf:<script>" in table and "\x1b" not in table
        assert "[x](y)" not in markdown[markdown.index("Goodput") :]
        assert "hf:&lt;script&gt;" in html and "<script>[x]" not in html


def test_a_signoff_has_the_latest_forecast_of_about_the_whole_cluster():
    def run(seconds, nodes=None):
        return ran(saving(8, lambda trial, slot: {"save_sec": seconds}), [checkpoint()], nodes)

    runs = run(10), run(20, range(1, 8)), run(30, [1, 2, 3])
    (forecast,) = signed(*runs).report.goodput
    assert (forecast.job, forecast.run, forecast.blocking.stall_sec) == ("simulated/save", runs[1].name, 20)
    for form in PAGES:
        assert "With blocking saves of 20 s" in words(signed(*runs), form, of_signoff=True)
    damaged = ran(saving(8, lambda trial, slot: {"status": "wrong"}), [checkpoint()])
    assert signed(*runs, damaged).report.goodput == []


def test_a_signoff_takes_the_last_rate_that_was_stated(tmp_path):
    user = Operator(saving(4), tmp_path)
    for stated in (3, 2, None):
        user.run(user.machines.plan([checkpoint()], failures_per_1000_node_days=stated))
    for cluster, rate in ((None, 2), (user.file("cluster.yaml", failures_per_1000_node_days=9), 9)):
        report = user.signoff(cluster=cluster).report
        assert (report.verdict, len(report.jobs)) == ("pass", 1)
        assert report.goodput[0].failure_rate.per_1000_node_days == rate
        assert report.failure_bound.wanted.per_1000_node_days == rate


def test_a_retest_keeps_the_signoffs_rate():
    plan = retest_plan(ran(sick(4, {2: "slow"}), [job()]), cluster=Cluster(failures_per_1000_node_days=9))
    assert plan.cluster.failures_per_1000_node_days == 9


def test_a_damaged_checkpoint_points_at_the_disk():
    machines = saving(4, lambda trial, slot: {"status": "wrong"} if slot.node == N2 else {})
    view = signed(ran(machines, [checkpoint("node")]), ran(saving(4), [checkpoint("node")]))
    assert "it used the same disk" in view.nodes[N2].findings[0].message
    assert "have the disk of gpu0002 replaced" in view.next_steps[0][0]

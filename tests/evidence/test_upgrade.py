"""Records with the fields taken out that earlier releases did not write."""

import contextlib
import json
import shutil

import pytest

from benchmarks.simulator import job
from orchestrator.driver.engine import Engine
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.history.baseline import with_baseline
from orchestrator.history.judged import JudgedRun
from orchestrator.history.order import Order
from orchestrator.model import events
from orchestrator.util.errors import InputError
from tests.support.commands import FORMAT_1
from tests.support.fleets import FLOOR, N1, N2, N3, N4, fleet
from tests.support.runs import ran, retest_plan
from tests.support.scenarios import blamed, sick

JOBS = [job(accept=FLOOR), job("net", "pair", FLOOR)]
ADDED_SINCE_THE_FIRST_RELEASE = (
    *("run_started.sorts_endings", "run_started.plan.secrets", "run_started.plan.follows"),
    *("run_started.plan.requires_own_health", "fleet_found.time", "fleet_found.bystanders", "trial_started.time"),
)


def lines_of(machines, plan, **options):
    lines = []
    machines.run(plan, lambda event: lines.append(json.loads(event.model_dump_json())), **{"time": 1000} | options)
    return lines


def without(lines, *paths, as_null=False):
    """Each path starts with the kind of line. Some releases left a field out, and others wrote null."""
    lines = json.loads(json.dumps(lines))
    for kind, *parents, field in (path.split(".") for path in paths):
        for holder in (line for line in lines if line["event"] == kind):
            for parent in parents:
                holder = holder[parent]
            del holder[field]
            holder |= {field: None} if as_null else {}
    return lines


@pytest.fixture
def opened(tmp_path):
    def open_lines(lines):
        (tmp_path / record.NAME).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return Evidence.replay(record.replay(tmp_path))

    return open_lines


left_out_or_null = pytest.mark.parametrize("as_null", [False, True])


def test_todays_lines_are_read_as_they_were_written(opened, tmp_path):
    lines = lines_of(sick(4, {2: "slow"}), JOBS)
    opened(lines)
    assert [json.loads(event.model_dump_json()) for event in record.replay(tmp_path)] == lines


def test_a_crash_of_unknown_cause_still_fails_where_endings_were_not_sorted(opened):
    lines = lines_of(sick(1, {1: "error"}), JOBS[:1])
    assert blamed(opened(lines)) == {1: "inconclusive crash"}
    old = opened(without(lines, "run_started.sorts_endings"))
    assert blamed(old) == {1: "fail crash"}
    assert retest_plan(JudgedRun("old", old)).earlier_fleet.completed == []


@left_out_or_null
def test_every_placeholder_is_a_secret_where_none_are_listed(opened, as_null):
    plan = fleet(1).plan([job(params={"argv": ["<secret:A:json>"]}, env={"X": "<secret:B>"})], env={"Y": "<secret:C>"})
    lines = lines_of(fleet(1), plan.model_copy(update={"skipped": [job("other", env={"Z": "<secret:D>"})]}))
    assert opened(lines).plan.secrets == []
    assert opened(without(lines, "run_started.plan.secrets", as_null=as_null)).plan.secrets == ["A", "B", "C", "D"]


def test_a_run_follows_its_baseline_by_name_whatever_the_clocks_say(opened):
    first = JudgedRun("runs/first", fleet(3).run([job()], time=5000))
    lines = lines_of(fleet(3), with_baseline(fleet(3).plan([job()]), first.evidence, "elsewhere/first"))
    second = JudgedRun("second", opened(without(lines, "run_started.plan.follows")))
    order = Order([second, first])
    assert order.is_after(order.start_of(second), order.end_of(first))


@left_out_or_null
def test_a_retest_without_a_list_of_due_nodes_runs_every_job_on_each(opened, as_null):
    machines = sick(6, {2: "slow", 3: "slow"})
    lines = lines_of(fleet(6), retest_plan(ran(machines, JOBS)))
    old = opened(without(lines, "run_started.plan.retest.due", as_null=as_null))
    assert old.plan.retest.due == {"gemm": [N2, N3], "net": [N2, N3]}
    assert old.idle_in(old.job("gemm")) == old.partners and blamed(old) == {}


@left_out_or_null
@pytest.mark.parametrize(("selected", "size"), [([N1, N2, N3], 4), (None, 3)])
def test_nodes_that_were_left_out_belong_to_the_fleet_only_under_a_selection(opened, selected, size, as_null):
    plan = fleet(3).plan(JOBS).model_copy(update={"selected": selected})
    lines = lines_of(fleet(3), plan)
    lines[1]["left_out"] = {N4: "a reason"}
    assert opened(without(lines, "fleet_found.bystanders", as_null=as_null)).fleet_size == size


@left_out_or_null
def test_a_trial_without_a_time_began_when_its_nodes_became_free(opened, as_null):
    old = opened(without(lines_of(fleet(2), JOBS), "fleet_found.time", "trial_started.time", as_null=as_null))
    assert {observation.began for observation in old.observations["gemm"]} == {1000}
    first_pair = old.observations["net"][0]
    assert first_pair.ended > first_pair.began == max(observation.ended for observation in old.observations["gemm"])


def test_health_lines_may_be_missing_only_where_the_fleet_has_no_time(opened):
    lines = [line for line in lines_of(fleet(2), JOBS) if line["event"] != "health_read"]
    assert opened(without(lines, "fleet_found.time")).complete
    with pytest.raises(InputError, match="the opening health_read line"):
        opened(lines)


def test_a_resume_without_a_time_adds_no_pause(opened):
    lines = without(lines_of(fleet(2), JOBS), *ADDED_SINCE_THE_FIRST_RELEASE)
    timeline = opened([*lines, lines[1], lines[-1]]).timeline
    assert (timeline.resumes, timeline.paused, timeline.met) == (1, 0, lines[-1]["time"])


def test_an_old_record_is_resumed_with_new_lines(opened, tmp_path):
    lines = without(lines_of(sick(4, {2: "slow"}), JOBS), *ADDED_SINCE_THE_FIRST_RELEASE)
    cut = next(n for n, line in enumerate(lines) if line["event"] == "trial_started" and line["trial"]["job"] == "net")
    evidence, machines = opened(lines[: cut + 1]), sick(4, {2: "slow"})
    before = (tmp_path / record.NAME).read_bytes()
    with contextlib.closing(record.Writer(tmp_path, resume=True)) as writer:
        engine = Engine(evidence, writer.append)
        engine.emit(events.FleetFound(time=evidence.last_time + 600, device="cuda", nodes=machines.nodes()))
        machines.finish(engine)
    again = Evidence.replay(record.replay(tmp_path))
    assert (tmp_path / record.NAME).read_bytes().startswith(before)
    assert (again.complete, again.timeline.paused, blamed(again)) == (True, 600, {2: "fail limit"})
    assert again.timeline.busy == evidence.timeline.busy


@pytest.mark.parametrize(
    ("sound", "damaged", "words"),
    [
        ('"plan":', '"plan":7,"x":', ":1: .*plan cannot be read"),
        ('"jobs":', '"jobz":', ":1: .*plan.jobs cannot be read"),
        ('"left_out":{', '"left_out":7,"x":{', ":2: .*left_out cannot be read"),
        ('"fleet_found",', '"fleet_found","tyme":1,', ":2: .*'tyme' is unknown, and 'time' is missing"),
    ],
)
def test_damage_in_an_old_line_is_told(tmp_path, sound, damaged, words):
    path = shutil.copy(FORMAT_1 / record.NAME, tmp_path / record.NAME)
    path.write_text(path.read_text().replace(sound, damaged, 1))
    with pytest.raises(InputError, match=words):
        list(record.replay(tmp_path))

import csv
import io

import pandas

from orchestrator.driver.results import Run
from orchestrator.report import formats
from tests.support.runs import ran, signed
from tests.support.studies import TOTAL, plan_of, planted, studied, study


def as_csv(view, **options):
    return formats.renderer("measurements", **options)(view)


def test_a_groups_total_has_one_row_so_that_sums_are_right():
    entry = study({"params.strategy": ["ddp", "fsdp"], "group": [1, 2, 4]}, workload="train", params={})
    view = studied(4, [entry], lambda *_: 50)
    for frame in (pandas.DataFrame(Run(view).measurements()), pandas.read_csv(io.StringIO(as_csv(view)))):
        # Four nodes of two ranks, however they are grouped.
        assert frame.groupby(["strategy", "group"])["value"].sum().tolist() == [400] * 6
        assert frame.groupby("node_count").size().to_dict() == {1: 8, 2: 4, 4: 2}
        assert set(frame["study"]) == {"study"}
    assert list(Run(view).measurements()[0]) == as_csv(view).partition("\n")[0].split(",")


def test_a_collective_has_rows_for_each_size_and_none_twice():
    sweep = [{"bytes": n, "time_us": n, "algbw_gb_per_sec": 2 * n, "busbw_gb_per_sec": 3 * n} for n in (8, 64, 512)]
    metrics = {"busbw_gb_per_sec": 1536, "algbw_gb_per_sec": 1024, "latency_us": 8}
    job = {"name": "all-reduce", "workload": "collective", "scope": "cluster"}
    rows = Run(studied(2, [job], lambda *_: {"metrics": metrics, "details": {"sweep": sweep}})).measurements()
    frame = pandas.DataFrame(rows).pivot(index="bytes", columns="metric", values="value")
    assert frame["busbw_gb_per_sec"].to_dict() == {8: 24, 64: 192, 512: 1536}
    assert frame["latency_us"].to_dict() == {8: 8, 64: 64, 512: 512}


def test_rows_say_which_groups_had_a_failed_node_and_text_is_no_formula():
    entry = study({"env.A": ["=1+1"]}, name="@x", accept={"speed": {"min": 50}})
    view = studied(4, [entry], lambda job, nodes, trial: 1 if nodes == [2] else 100)
    rows = list(csv.DictReader(io.StringIO(as_csv(view))))
    assert {row["nodes"] for row in rows if row["has_failed_node"] == "True"} == {"gpu0002"}
    assert {(row["study"], row["env.A"]) for row in rows} == {("'@x", "'=1+1")}
    assert {row["nodes"] for row in csv.DictReader(io.StringIO(as_csv(view.only("gpu0003"))))} == {"gpu0003"}


def test_a_sign_off_has_the_rows_of_all_its_runs():
    plan = plan_of({"name": "mine", "workload": "command", "params": {"metrics": TOTAL}})
    runs = [ran(planted(2, plan, lambda *_: 5), plan) for _ in range(2)]
    rows = csv.DictReader(io.StringIO(as_csv(signed(*runs), of_signoff=True)))
    assert [row["run"] for row in rows] == [run.name for run in runs for _ in range(2)]

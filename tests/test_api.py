"""The public functions, as far as they need no Ray. tests/integration/test_library.py has the rest."""

import json
import subprocess
import sys
from collections import Counter

import pytest

import orchestrator
from benchmarks.dozen_faults import write_run
from benchmarks.simulator import job
from orchestrator.driver.planning import make_plan
from tests.support.commands import FORMAT_1, ROOT, write_yaml
from tests.support.fleets import N2, fleet
from tests.support.scenarios import sick

WORKLOAD = """
from orchestrator.workloads import Metric, Params, Workload

class Mine(Workload):
    class Params(Params):
        size: int = {size}
    metrics = {{"speed": Metric(better="higher", description="How fast.")}}
    def run(self, rank):
        return {{"speed": 1.0}}
"""


def test_the_package_loads_the_driver_only_when_it_is_used_and_never_ray_or_torch():
    program = """
import sys, orchestrator
assert not [name for name in sys.modules if name.startswith(("orchestrator.", "pydantic"))]
assert set(orchestrator.__all__) <= set(dir(orchestrator)) and not hasattr(orchestrator, "nothing")
from orchestrator import *
assert callable(run) and issubclass(InputError, Exception) and not {"ray", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_run_is_opened_with_a_row_for_each_trial_group_and_metric(capfd):
    run = orchestrator.open_run(str(FORMAT_1))
    assert (run.verdict, run.nodes["n3"].verdict, run.nodes["n1"].verdict) == ("fail", "fail", "pass")
    rows = run.measurements()
    sizes = sorted({row["bytes"] for row in rows if row["bytes"]})
    assert sizes == [2**16, 2**19, 2**22]
    # A collective's own metrics are its largest size's bandwidths, and its smallest size's time.
    own = [row for row in rows if row["bytes"] in (None, sizes[0] if row["metric"] == "latency_us" else sizes[-1])]
    assert Counter((row["trial"], row["nodes"], row["device"], row["metric"], row["value"]) for row in own) == Counter(
        (group.trial, ",".join(group.nodes), group.device, *reading)
        for group in run.report.measurements
        for reading in group.metrics.items()
    )
    plan = json.loads((FORMAT_1 / "events.jsonl").read_text().splitlines()[0])["plan"]
    gemm = next(entry for entry in plan["jobs"] if entry["name"] == "gemm")
    assert {row["size"] for row in rows if row["job"] == "gemm"} == {gemm["params"]["size"]}
    assert {type(value) for row in rows for value in row.values()} <= {str, int, float, bool, type(None)}
    assert capfd.readouterr() == ("", "")


def test_a_parameter_never_takes_a_fixed_columns_place(tmp_path):
    machines = fleet(3)
    write_run(machines, machines.plan([job(params={"value": "mine", "sizes": [1, 2]})]), tmp_path / "run", 0)
    row = orchestrator.open_run(tmp_path / "run").measurements()[0]
    assert (type(row["value"]), row["params.value"], row["sizes"]) == (float, "mine", "[1, 2]")


def test_finished_runs_are_signed_off_and_neither_resumed_nor_retested(tmp_path, capfd):
    plan = fleet(4).plan([job()])
    write_run(fleet(4), plan, tmp_path / "good", 0)
    write_run(sick(4, {"2:1": "slow"}), plan, tmp_path / "bad", 1000)
    good = orchestrator.resume(tmp_path / "good")
    assert (good.verdict, good.folder) == ("pass", tmp_path / "good")
    nothing = orchestrator.retest(good)
    assert (type(nothing), nothing.verdict) == (orchestrator.NothingToRetest, "pass")
    signed = orchestrator.signoff([good, tmp_path / "bad"], out=tmp_path / "signed")
    assert (signed.verdict, signed.nodes[N2].verdict) == ("fail", "fail")
    assert json.loads((tmp_path / "signed" / "signoff.json").read_text())["verdict"] == "fail"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"suite": "smok"}, "Did you mean 'smoke'?"),
        ({"suite": None}, "suite: cannot use a value of type NoneType. Give a path."),
        ({"only": "gemm"}, "--only: no job 'gemm'"),
        ({"only": [1]}, "only: cannot use a value of type list"),
        ({"set": {"ddp.retests": 1}}, "set: cannot use a value of type dict"),
        ({"nodes": ["n[2-"]}, "--nodes"),
        ({"local_nodes": 0}, "--local-nodes: cannot start 0 nodes. Give 1 to 64."),
        ({"local_nodes": "2"}, "--local-nodes: cannot start '2' nodes"),
        ({"local_nodes": 1, "address": "127.0.0.1:1"}, "Give one of them"),
        ({"working_dir": "no-such"}, "no-such: working_dir: this is not a folder"),
    ],
)
def test_bad_input_to_run_is_raised_with_its_remedy_and_leaves_no_folder(tmp_path, options, words):
    with pytest.raises(orchestrator.InputError) as raised:
        orchestrator.run(**{"suite": "smoke", "local_nodes": 1, "out": tmp_path / "run"} | options)
    assert words in str(raised.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["open_run", "resume", "retest", "signoff"])
def test_a_folder_without_a_run_is_bad_input(tmp_path, name):
    with pytest.raises(orchestrator.InputError, match="Name a run folder"):
        getattr(orchestrator, name)(tmp_path)


def test_no_runs_are_bad_input():
    with pytest.raises(orchestrator.InputError, match="the list is empty"):
        orchestrator.signoff([])


def test_two_working_folders_may_have_modules_of_the_same_name(tmp_path):
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[{"name": "mine", "workload": "same_name.inner:Mine"}])
    path = list(sys.path)
    for size in (1, 2):
        (package := tmp_path / str(size) / "same_name").mkdir(parents=True)
        (package / "inner.py").write_text(WORKLOAD.format(size=size))
        assert make_plan(str(suite), working_dir=package.parent).jobs[0].params["size"] == size
    assert sys.path == path and "same_name" not in sys.modules

"""Studies, and a command's files, on real Ray nodes."""

import csv
import io
import re

import pytest

from tests.support.commands import cli, events, shell_job, write_yaml
from tests.support.manual import DOCS, blocks


def on_hosts(hosts, folder, suite, *options):
    return cli("run", suite, "--address", hosts.address, "--out", folder / "run", *options, host=hosts.head)


def points_of(result, study=0):
    return result.report["studies"][study]["points"]


def test_the_manuals_dozen_lines_give_the_table_and_the_plot(four_hosts, tmp_path):
    (suite,) = (block for block in blocks(DOCS / "how-to" / "suites.md", "yaml") if block.startswith("# study.yaml"))
    assert len(suite.splitlines()) <= 12
    (tmp_path / "study.yaml").write_text(suite)
    result = on_hosts(four_hosts, tmp_path, tmp_path / "study.yaml").expect(0)
    points = points_of(result)
    assert [(point["nodes"], point["groups"]) for point in points] == [(1, 4), (2, 2), (4, 1)] * 4
    for base, *larger in zip(*[iter(points)] * 3, strict=True):
        for point in larger:
            assert point["efficiency_pct"] == pytest.approx(100 * point["value"] / base["value"] / point["nodes"])
    assert len(re.findall(r"^(ddp|fsdp) +\d+ +[124] .*%", result.in_full, re.M)) == 12
    assert result.in_full.count("BEST") == 1
    page = (tmp_path / "run" / "report.html").read_text()
    assert page.count('{"name":"ideal",') == 2
    assert [job["params"]["strategy"] for job in result.report["jobs"]] == ["ddp"] * 6 + ["fsdp"] * 6


def test_planted_speeds_give_exact_efficiencies_and_points_that_cannot_run_fail_nobody(four_hosts, tmp_path):
    script = """[ $BATCH = big ] && { echo "CUDA out of memory"; exit 1; }
        case $WORLD_SIZE in 1) echo speed=100;; 2) echo speed=180;; 4) echo speed=300;; esac
        parent() { cut -d' ' -f4 /proc/$1/stat; }; echo rank_pid=$(parent $(parent $PPID))"""
    planted = shell_job("planted", script, scope="group", matrix={"env.BATCH": ["big", "small"], "group": [1, 2, 4, 8]})
    planted["params"]["metrics"]["speed"]["total"] = True
    planted["params"]["metrics"]["rank_pid"] = {"pattern": r"rank_pid=(\d+)"}
    tiny = {"seq_len": 16, "warmup_steps": 1, "steps": 2, "global_batch_size": 6, "strategy": "hsdp", "shard_size": 2}
    strong = {"name": "strong", "workload": "train", "scope": "group", "params": tiny, "matrix": {"group": [1, 4, 2]}}
    suite = write_yaml(tmp_path / "suite.yaml", jobs=[planted | {"accept": {"efficiency_pct": {"min": 75}}}, strong])
    result = on_hosts(four_hosts, tmp_path, suite).expect(0)
    assert [point["state"] for point in points_of(result)[:4]] == ["out_of_memory"] * 3 + ["impossible"]
    assert [point["efficiency_pct"] for point in points_of(result)[4:]] == [100, 90, 75, None]
    assert [point["reason"] for point in points_of(result, 1)] == [
        "a group of 1 rank does not divide into shards of 2",
        "a global batch of 6 does not divide among 4 ranks",
        None,
    ]
    results = [event["result"] for event in events(result.folder, "rank_finished")]
    pids = [own["metrics"]["rank_pid"] for own in results if "rank_pid" in own.get("metrics", ())]
    assert (len(pids), len(set(pids))) == (12, 4), "each node's rank stays warm over the three sizes"
    rows = csv.DictReader(io.StringIO(cli("report", result.folder, "--format", "measurements").out))
    assert sum(float(row["value"]) for row in rows if row["metric"] == "speed") == 4 * 100 + 2 * 180 + 300
    assert "nothing is run" in cli("resume", result.folder, host=four_hosts.head).expect(0).err


@pytest.mark.parametrize(("suite", "ending"), [("scaling-cpu", "Best: strategy="), ("nccl-tuning-cpu", "export NCCL_")])
def test_the_bundled_studies_run_on_cpus(four_hosts, tmp_path, suite, ending):
    result = on_hosts(four_hosts, tmp_path, suite, "--exclude", "n4").expect(0)
    assert result.out.splitlines()[-1].startswith(ending)
    sizes = {point["nodes"] for point in points_of(result) if point["value"]}
    assert sizes == ({1, 2, 3} if suite == "scaling-cpu" else {3})


SCRIPT = """
import os, sys, time
for step in range(20000):
    print("step", step, os.environ["MY_TOKEN"])
open(f"metrics{os.environ['RANK']}.json", "w").write(sys.argv[1])
if sys.argv[1] == "crashes":
    import no_such_module
time.sleep(1000 if sys.argv[1] == "hangs" else 0)
"""


def test_a_scripts_files_and_whole_output_come_back_however_it_ends(head, tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "train.py").write_text(SCRIPT)
    (work / "metrics-shipped.json").write_text("old")
    jobs = [
        {
            "name": ending,
            "workload": "command",
            "env": {"MY_TOKEN": "swordfish"},
            "params": {"argv": ["python", "train.py", ending], "artifacts": ["metrics*.json", "none.txt"]},
        }
        for ending in ("ends", "crashes", "hangs")
    ]
    jobs[2] |= {"timeout": "10s", "retests": 0}
    suite = write_yaml(tmp_path / "suite.yaml", device="cpu", jobs=jobs)
    cluster = write_yaml(tmp_path / "cluster.yaml", ranks_per_node=1)
    options = "--cluster", cluster, "--working-dir", work, "--out", tmp_path / "run"
    result = cli("run", suite, *options, env=head).expect(3)
    for ending in ("ends", "crashes", "hangs"):
        files = list((result.folder / "artifacts" / ending / "alpha").glob("trial-*/*"))
        assert [(file.name, file.read_text()) for file in files] == [("metrics0.json", ending)]
        (output,) = (result.folder / "logs" / "output" / ending / "alpha").iterdir()
        assert output.read_text().splitlines()[:20000] == [f"step {n} <secret:MY_TOKEN>" for n in range(20000)]
    said = " ".join(result.in_full.split())
    assert "ModuleNotFoundError: No module named 'no_such_module'" in said
    assert "ends, on alpha: the command wrote no file that matches none.txt" in said
    assert not re.search("repair|vendor|drain", said)

import subprocess
import sys

import pytest

from benchmarks.simulator import QUIET, Fleet
from orchestrator.driver import planning, replanning, working_files
from orchestrator.driver.listener import LOGGING
from orchestrator.model.user_code import changed_files, check_same_work
from orchestrator.util.errors import InputError
from tests.hardware.test_identity import write
from tests.support.commands import shell_job, write_yaml

RAYS_OWN = """
import pathlib, sys
from ray._private.runtime_env.packaging import _dir_travel
top = pathlib.Path(sys.argv[1])
_dir_travel(top, [], lambda path: path.is_file() and print(path.relative_to(top)), include_gitignore=True)
"""


def test_the_files_are_those_that_ray_ships_without_outputs(tmp_path):
    files = dict.fromkeys(["a.sh", "a.out", "b.bin", "keep.bin", "data/x", "lib/results/y", "lib/z", "z", "top"], "")
    files |= {".gitignore": "*.bin\n!keep.bin\ndata/\n/top", "lib/.rayignore": "z", "lib/top": ""}
    write(tmp_path, files, {"linked": "lib"})
    found = set(working_files.digests(tmp_path))
    assert {"a.sh", "a.out", "keep.bin", "lib/results/y", "linked/top"} < found
    outputs = ["results/x", "day/events.jsonl", "day/a", "signed/signoff.json", ".git/HEAD", "lib/__pycache__/a"]
    rays = subprocess.run([sys.executable, "-c", RAYS_OWN, tmp_path], capture_output=True, text=True)
    write(tmp_path, dict.fromkeys([*outputs, "train.log", "slurm-1.out"], ""))
    assert set(working_files.digests(tmp_path)) == found
    if "include_gitignore" not in rays.stderr:  # An older Ray has no .rayignore.
        assert set(rays.stdout.split()) == found


def test_a_changed_script_is_other_work_and_a_changed_suite_or_a_new_file_is_not(tmp_path, caplog, monkeypatch):
    jobs = [shell_job("mine", "sh speed.sh", accept={"speed": {"peers": "10%"}})]
    for name in ("suite", "other"):
        write_yaml(tmp_path / f"{name}.yaml", jobs=jobs)
    write(tmp_path, {"speed.sh": "echo speed=1"})
    first = planning.make_plan(str(tmp_path / "suite.yaml"), working_dir=tmp_path)
    assert first.working_files.keys() == {"other.yaml", "speed.sh"}
    assert changed_files(first, planning.make_plan(str(tmp_path / "other.yaml"), working_dir=tmp_path)) == []
    earlier = Fleet(3, gpus=1, noise=QUIET).run(first.jobs)
    earlier.plan = first
    monkeypatch.setattr(planning, "read_evidence", lambda _: earlier)

    def later():
        based = planning.make_plan(str(tmp_path / "suite.yaml"), working_dir=tmp_path, baseline="earlier")
        return based, replanning.for_retest(
            first.model_copy(update={"baseline": readings}), [earlier], tmp_path, LOGGING
        )

    readings = {"mine": {"any": {"speed": [1.0]}}}
    write_yaml(tmp_path / "suite.yaml", name="renamed", jobs=jobs)
    write(tmp_path, {"new.txt": ""})
    assert all(plan.baseline["mine"] for plan in later()) and not caplog.text
    check_same_work(first, replanning.continued(first, [earlier], tmp_path, LOGGING))

    write(tmp_path, {"speed.sh": "echo speed=2"})
    for plan in later():
        assert (plan.baseline, changed_files(first, plan)) == ({"mine": {}}, ["speed.sh"])
    assert "speed.sh has changed or gone since the earlier run. For mine, this retest" in caplog.text
    with pytest.raises(InputError, match=r"speed\.sh has changed .*--working-dir"):
        check_same_work(first, replanning.continued(first, [earlier], tmp_path, LOGGING))

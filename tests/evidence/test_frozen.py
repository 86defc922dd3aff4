"""Records that an earlier commit wrote must still give the reports that it gave."""

import json
import lzma
import shutil

import pytest

from tests.evidence.test_record import contains, without_messages
from tests.support.commands import FROZEN, cli


def stored(path):
    return without_messages(json.loads(lzma.decompress(path.read_bytes())))


def thawed(run, into):
    (into / run.name).mkdir()
    with lzma.open(run / "events.jsonl.xz") as packed, (into / run.name / "events.jsonl").open("wb") as record:
        shutil.copyfileobj(packed, record)
    return run.name


@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in FROZEN.glob("*/*/events.jsonl.xz")),
    ids=lambda run: f"{run.parent.name}/{run.name}",
)
def test_a_frozen_run_gives_its_report(run, tmp_path):
    now = cli("report", thawed(run, tmp_path), "--format", "json", "--exit-zero", cwd=tmp_path).expect(0)
    assert contains(json.loads(now.out), stored(run / "report.json.xz"))


@pytest.mark.parametrize("week", ["week", "week-on-ray"])
def test_a_frozen_week_gives_its_signoff(week, tmp_path):
    runs = [thawed(run, tmp_path) for run in sorted((FROZEN / week).iterdir()) if run.is_dir()]
    now = json.loads(cli("signoff", *runs, "--format", "json", "--exit-zero", cwd=tmp_path).expect(0).out)
    then = stored(FROZEN / week / "signoff.json.xz")
    del then["version"]  # That of the release which judges.
    assert contains(now, then)

"""Records that an earlier commit wrote must still give the reports that it gave."""

import json
import lzma
import shutil

import pytest

from tests.evidence.test_record import contains, without_messages
from tests.support.commands import FROZEN, cli


def stored(path):
    return without_messages(json.loads(lzma.decompress(path.read_bytes())))


def in_one_order(report):
    """The order of one node's findings in one job means nothing."""
    for node in report["nodes"]:
        for kind in ("findings", "warnings"):
            node[kind].sort(key=lambda finding: [str(finding[key]) for key in ("job", "device", "metric", "trial")])
    return report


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
    assert contains(in_one_order(json.loads(now.out)), in_one_order(stored(run / "report.json.xz")))


@pytest.mark.parametrize("week", ["week", "week-on-ray"])
def test_a_frozen_week_gives_its_signoff(week, tmp_path):
    runs = [thawed(run, tmp_path) for run in sorted((FROZEN / week).iterdir()) if run.is_dir()]
    now = json.loads(cli("signoff", *runs, "--format", "json", "--exit-zero", cwd=tmp_path).expect(0).out)
    then = stored(FROZEN / week / "signoff.json.xz")
    del then["version"]  # That of the release which judges.
    assert contains(now, then)

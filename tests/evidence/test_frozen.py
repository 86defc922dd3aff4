"""Records that an earlier commit wrote must still give the reports that it gave."""

import json
import lzma
import re
import shutil

import pytest

from tests.evidence.test_record import contains, without_messages
from tests.support.commands import FROZEN, cli


def stored(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def without_needless_warnings(report):
    """The stored reports warn of slow readings that were cleared, and of a failed node's lack of peers."""

    def is_needless(warning, node):
        if warning["kind"] == "limit":
            return re.search("; (the retest|other trials) passed", warning["message"])
        return warning["kind"] == "few_peers" and node["verdict"] == "fail"

    for node in report["nodes"]:
        warned = {warning["job"] for warning in node["warnings"]}
        node["warnings"] = [warning for warning in node["warnings"] if not is_needless(warning, node)]
        for job in warned - {warning["job"] for warning in node["warnings"]}:
            node["jobs"][job] = node["jobs"][job].replace("warning", "pass")
    return report


def without_the_faults_words(signoff):
    """A repair keeps its GPU, the run that found the fault, and what cleared it. The fault's wording may improve."""
    for node in signoff["nodes"]:
        node["repairs"] = [re.fullmatch(r"(GPU \d+: )?.* in (\S+; .*)", line).groups() for line in node["repairs"]]
    return signoff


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
    then = without_messages(without_needless_warnings(stored(run / "report.json.xz")))
    assert contains(in_one_order(json.loads(now.out)), in_one_order(then))


@pytest.mark.parametrize("week", ["week", "week-on-ray"])
def test_a_frozen_week_gives_its_signoff(week, tmp_path):
    runs = [thawed(run, tmp_path) for run in sorted((FROZEN / week).iterdir()) if run.is_dir()]
    now = json.loads(cli("signoff", *runs, "--format", "json", "--exit-zero", cwd=tmp_path).expect(0).out)
    then = without_messages(stored(FROZEN / week / "signoff.json.xz"))
    del then["version"]  # That of the release which judges.
    assert contains(without_the_faults_words(now), without_the_faults_words(then))

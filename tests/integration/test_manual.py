import json

import pytest

from tests.support.commands import cli
from tests.support.manual import PAGES, blocks, starts_ray, try_out


@pytest.mark.parametrize("page", list(filter(starts_ray, PAGES)), ids=lambda page: page.name)
def test_a_pages_files_and_commands_work(page, tmp_path):
    try_out(page, tmp_path)
    if page.name == "python.md":
        assert (tmp_path / "printed.txt").read_text() == blocks(page, "text")[0]
    if page.name == "studies.md":
        rows = (tmp_path / "printed.txt").read_text().splitlines()[2:]
        printed = [float(value) for row in rows for value in row.split()[-2:]]
        (study,) = json.loads((tmp_path / "results" / "study" / "report.json").read_text())["studies"]
        # pandas takes the median of all readings, which need not be that of the groups' medians.
        measured = [point for point in study["points"] if point["value"]]
        assert len(printed) == len(measured) == 8
        for value, point in zip(printed, measured, strict=True):
            assert point["lowest"] <= value <= point["highest"]
    if page.name == "accepting-a-cluster.md":
        runs = [tmp_path / "trial" / run for run in ("compute", "network")]
        before = cli("signoff", *runs, "--format", "failed-nodes").out.split()
        after = json.loads((tmp_path / "signed" / "signoff.json").read_text())["nodes"]
        assert [name[-1] for name in before] == ["2", "3"]
        assert [node["verdict"] for node in after] == ["pass", "fail", "pass", "pass"]

import json

import pytest

from orchestrator.report import formats
from tests.support.commands import FORMAT_1, cli


def without_messages(data):
    """Wording may improve, and fields may be added; everything else that a release wrote must stay."""
    if isinstance(data, dict):
        return {
            key: without_messages(value)
            for key, value in data.items()
            if key not in ("message", "remedy", "limit_source", "source")
        }
    return [without_messages(item) for item in data] if isinstance(data, list) else data


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(contains, new, old)) if isinstance(old, list) else new == old


def test_a_format_1_run_opens_whole():
    now = json.loads(cli("report", FORMAT_1, "--format", "json").expect(1).out)
    assert contains(now, without_messages(json.loads((FORMAT_1 / "report.json").read_text())))
    for form in formats.FORMATS:
        assert ("n4" if form == "passed-nodes" else "n3") in cli("report", FORMAT_1, "--format", form).expect(1).out
    assert "ddp" in cli("report", FORMAT_1, "--node", "n1").expect(0).out
    assert "Did you mean" in cli("report", FORMAT_1, "--node", "n11").expect(2).err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda lines: [], "not the start of a record"),
        (lambda lines: [lines[0].replace('"format":1', '"format":2'), *lines[1:]], "Upgrade orchestrator"),
        (lambda lines: [*lines[:5], "{\n", *lines[5:]], "events.jsonl:6: the record is damaged"),
        (lambda lines: [line for line in lines if "trial_started" not in line], "the record is damaged"),
    ],
)
def test_a_record_that_cannot_be_read_is_told(tmp_path, change, words):
    (tmp_path / "events.jsonl").write_text("".join(change((FORMAT_1 / "events.jsonl").read_text().splitlines(True))))
    assert words in cli("report", tmp_path).expect(2).err

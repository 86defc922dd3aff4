import contextlib
import json

import pytest

from benchmarks.simulator import QUIET, Fleet, job
from orchestrator.driver.folders import read_evidence
from orchestrator.evidence import record
from orchestrator.importers import readers
from orchestrator.importers import run as importer
from orchestrator.model import events
from orchestrator.model.cluster import Cluster
from orchestrator.model.health import GpuLoad
from orchestrator.report import formats
from orchestrator.util.errors import InputError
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


def lines_of(folder, written):
    with contextlib.closing(record.Writer(folder)) as writer:
        for event in written:
            writer.append(event)
    return (folder / record.NAME).read_text().splitlines(True)


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """As a real driver writes them, of a fleet that loses a node."""
    fleet, written = Fleet(3, gpus=2, noise=QUIET), []
    fleet.broken = {"gpu0003": "lost"}
    fleet.run([job(), job("rails", "rail"), job("all", "cluster")], written.append)
    first = next(n for n, event in enumerate(written) if isinstance(event, events.TrialFinished))
    written[first] = written[first].model_copy(update={"load": {"gpu0001": {"GPU-gpu0001-0": GpuLoad(samples=9)}}})
    return lines_of(tmp_path_factory.mktemp("run"), written)


def opened(folder, lines):
    (folder / record.NAME).write_text("".join(lines))
    return read_evidence(folder)


def test_each_missing_line_is_told(tmp_path, lines):
    assert not opened(tmp_path, lines[:-1]).complete
    for number in range(1, len(lines) - 1):
        with pytest.raises(InputError, match=rf"events.jsonl:\d+: .*{json.loads(lines[number])['event']} line"):
            opened(tmp_path, lines[:number] + lines[number + 1 :])


def test_a_line_of_a_trial_counts_once(tmp_path, lines):
    for number in (n for n, line in enumerate(lines, 1) if '"trial":' in line):
        with pytest.raises(InputError, match=f"events.jsonl:{number + 1}: the record is damaged here: trial"):
            opened(tmp_path, lines[:number] + lines[number - 1 :])


def test_a_run_can_stop_at_any_line_and_be_resumed(tmp_path, lines):
    survey, closing = lines[1:5], lines[-3:]
    lost = [line for line in lines if "node_lost" in line]
    for number in range(1, len(lines) + 1):
        assert opened(tmp_path, lines[:number] + survey + lost + closing).complete


@pytest.mark.parametrize(
    ("name", "damaged", "words"),
    [
        ('"accept":{"speed"', '"accept":{"sped"', ":1: .*'sped' is no known metric of job 'gemm'"),
        ('"accept":', '"acept":', ":1: .*the field 'acept' is unknown, and 'accept' is missing"),
        ('"name":"rails"', '"name":"gemm"', ":1: .*the job 'gemm' is named twice"),
        ('"unusable":{}', '"unusable":{"gpu":"x"}', ":2: .*'gpu' is no known node"),
        ('"kernel_errors"', '"kernel_errorz"', ":3: .*'kernel_errors' is missing"),
        ('"health":{"boot_id":null', '"health":{"boot_id":"x"', ":3: .*'x' is no known boot_id of gpu0001"),
        ('"job":"gemm"', '"job":"gem"', ":6: .*'gem' is no known job"),
        ('"gpu0001","device":0', '"gpu0002","device":0', ":9: .*no rank on gpu0002 device 0"),
        ('"gpu0001","device":0', '"gpu0001","device":2', ":9: .*no rank on gpu0001 device 2"),
        ('"speed":700', '"spee":700', ":9: .*'spee' is no known metric"),
        ('"ok","metrics"', '"ok","metrix"', ":9: .*'metrics' is missing"),
        ('"status":"ok"', '"status":"ko"', ":9: .*result.status cannot be read"),
        ('"load":{"gpu0001"', '"load":{"gpu0002"', ":11: .*'gpu0002' is no known node of trial 1"),
        ('{"GPU-gpu0001-0"', '{"GPU-x"', ":11: .*'GPU-x' is no known GPU of gpu0001"),
    ],
)
def test_a_damaged_name_is_told_with_its_line(tmp_path, lines, name, damaged, words):
    with pytest.raises(InputError, match=f"{words}.*Restore the file"):
        opened(tmp_path, ["".join(lines).replace(name, damaged, 1)])


def test_the_fields_of_other_releases_are_no_damage(tmp_path, lines):
    text = "".join(lines).replace('"max_pcie_generation":null', '"max_processes":1')
    assert opened(tmp_path, [text.replace('"status":"ok"', '"status":"ok","energy":1')]).complete


def test_an_imported_pair_needs_both_its_nodes(tmp_path):
    (tmp_path / "a.csv").write_text("nodes,device,job,metric,value,better\na b,,net,speed,1,higher\n")
    written = importer.as_events(readers.read([tmp_path / "a.csv"], None, ()), 10, Cluster())
    lines = lines_of(tmp_path / "run", written)
    assert opened(tmp_path, lines).complete
    with pytest.raises(InputError, match="the rank_finished line of b in trial 1 is missing"):
        opened(tmp_path, [line for line in lines if '"node":"b"' not in line])

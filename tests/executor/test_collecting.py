import os
import zlib

import pytest

from orchestrator.executor import collecting
from orchestrator.rank.progress import MAX_OUTPUT_BYTES
from orchestrator.util.secrets import Secrets


@pytest.fixture
def work(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "private.json").write_text("private")
    (tmp_path / "work" / "out" / "deep").mkdir(parents=True)
    return tmp_path / "work"


def collect(folder, *patterns, before=None):
    collector = collecting.Collector(Secrets({"MY_TOKEN": "swordfish"}))
    found = collector.artifacts(folder, patterns, before or {})
    return {name: zlib.decompress(content) for name, content in found.items()}, collector.remarks


def test_files_and_folders_come_back_with_their_paths_and_text_without_its_secrets(work):
    (work / "a.json").write_bytes(b"token swordfish\r\n")
    (work / "out" / "deep" / "b.bin").write_bytes(b"\xff\x00://a:b@c")
    (work / "latest.json").symlink_to("a.json")
    hidden = b"token <secret:MY_TOKEN>\r\n"
    found = {"a.json": hidden, "latest.json": hidden, "out/deep/b.bin": b"\xff\x00://a:b@c"}
    assert collect(work, "*.json", "out", "**/*.bin") == (found, [])


@pytest.mark.parametrize("pattern", ["*", "**/*", "link*", "link/*.json", "out", "out/*"])
def test_nothing_comes_from_outside_the_working_folder(work, pattern):
    (work / "link").symlink_to("../outside")
    (work / "link.json").symlink_to(work.parent / "outside" / "private.json")
    (work / "out" / "link.json").symlink_to("../../outside/private.json")
    found, remarks = collect(work, pattern)
    assert found == {}
    assert all("leads out of the working folder" in remark for remark in remarks)
    assert remarks


def test_what_is_no_file_is_left_without_waiting_for_it(work):
    os.mkfifo(work / "pipe.json")
    (work / "loop.json").symlink_to("loop.json")
    found, remarks = collect(work, "*.json")
    assert (found, [remark.endswith("it is not a plain file") for remark in remarks]) == ({}, [True, True])


def test_a_hidden_file_comes_back_only_by_name_and_an_odd_name_stops_nothing(work):
    for name in (".env", "out/.netrc", "\x1b" * 70, "a\nb"):
        (work / name).touch()
    found, remarks = collect(work, "**", "*")
    assert (list(found), ["name is too long" in remark for remark in remarks]) == (["a\\nb"], [True])
    assert list(collect(work, ".e*")[0]) == [".env"]


def test_a_file_of_an_earlier_trial_is_not_filed_as_this_ones(work):
    for name in ("old.json", "new.json"):
        (work / name).write_text("1")
    before = collecting.stamps_of(work, ["*.json"])
    (work / "new.json").write_text("22")
    assert collect(work, "*.json", before=before) == ({"new.json": b"22"}, [])
    assert collect(work, "old.json", before=before) == ({}, ["the command wrote no file that matches old.json"])


def test_the_limits_leave_the_largest_files_behind_and_say_so(work):
    for name, size in (("a", 20 * 2**20), ("b", 13 * 2**20), ("c", 1), ("d", 2**40)):
        with (work / f"{name}.pt").open("wb") as file:
            file.truncate(size)
    found, remarks = collect(work, "*.pt")
    assert sorted(found) == ["b.pt", "c.pt"]
    assert remarks == [f"{name}.pt was not brought back: the limit is 32 MiB for each node and trial" for name in "ad"]
    for number in range(1020):
        (work / "out" / str(number)).touch()
    found, remarks = collect(work, "out")
    assert (len(found), len(remarks), remarks[-1]) == (1000, 11, "10 more files stayed on the node")


def test_the_limit_on_output_holds_with_its_control_characters_spelled_out(tmp_path):
    (tmp_path / "out").write_bytes((b"\x1b" + b"x" * 14 + b"\n") * (MAX_OUTPUT_BYTES // 17))
    output = zlib.decompress(collecting.Collector(Secrets({})).output(tmp_path / "out"))
    assert output.startswith(b"\\x1bxx")
    assert MAX_OUTPUT_BYTES - 100 < len(output) < MAX_OUTPUT_BYTES + 100


def test_output_over_the_limit_is_cut_between_words_and_says_so(tmp_path):
    (tmp_path / "out").write_bytes(b"x" * (MAX_OUTPUT_BYTES - 6) + b" swordf")
    collector = collecting.Collector(Secrets({"MY_TOKEN": "swordfish"}))
    assert zlib.decompress(collector.output(tmp_path / "out")).endswith(b"xx\n[cut at the limit of 32 MiB]\n")
    assert "cut at the limit of 32 MiB" in collector.remarks[0]

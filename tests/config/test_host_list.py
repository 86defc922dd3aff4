import pytest

from orchestrator.config import host_list
from orchestrator.util.errors import InputError


def test_a_host_may_have_a_user_or_be_an_address():
    assert host_list.from_option("ubuntu@gpu[01-02],10.0.0.[9-10], me@corp@fd00::1 gpu01x") == {
        "gpu01": "ubuntu@gpu01",
        "gpu02": "ubuntu@gpu02",
        "10.0.0.9": "10.0.0.9",
        "10.0.0.10": "10.0.0.10",
        "fd00::1": "me@corp@fd00::1",
        "gpu01x": "gpu01x",
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no host is named"),
        ("gpu[1-", "unmatched bracket"),
        ("gpu1:2222", "has a port. Give the host a Port in ssh's configuration."),
        ("-oProxyCommand=id", "is no host"),
        ("-l@gpu1", "is no host"),
        ("gpu1;id", "is no host"),
        ("a@gpu1,b@gpu1", "gpu1 is named as both a@gpu1 and b@gpu1. Keep one."),
    ],
)
def test_a_bad_list_is_refused(text, words):
    with pytest.raises(InputError, match=r"^--hosts: ") as raised:
        host_list.from_option(text)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        b"gpu1\ngpu2\n",
        b"# Open MPI's\ngpu1 slots=8 max-slots = 8\n\n  gpu2\tslots=8  # the last",
        b"gpu1:8\ngpu2:8 ifhn=gpu2-ib\n",
        b"gpu1\ngpu1\ngpu2\ngpu2\n",
        b"gpu[1-2] slots=8\n",
        b"gpu1, gpu2\n",
        "gpu1\r\ngpu2\r\n".encode("utf-8-sig"),
        "gpu1\r\ngpu2\r\n".encode("utf-16"),
    ],
)
def test_a_hostfile_may_be_mpis(tmp_path, content):
    (tmp_path / "hosts").write_bytes(content)
    assert host_list.from_file(tmp_path / "hosts") == {"gpu1": "gpu1", "gpu2": "gpu2"}


def test_each_bad_line_of_a_hostfile_is_named(tmp_path):
    (tmp_path / "hosts").write_text("gpu1\n10.0.0.2 gpu2\ngpu/3\n")
    with pytest.raises(InputError) as raised:
        host_list.from_file(tmp_path / "hosts")
    assert [(problem.line, problem.message) for problem in raised.value.problems] == [
        (2, "'10.0.0.2 gpu2' has several columns"),
        (3, "'gpu/3' is no host"),
    ]

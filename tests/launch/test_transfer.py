import base64
import io
import zipfile

import pytest

from orchestrator.launch.transfer import ARCHIVE_PREFIX, unpack
from orchestrator.util.errors import CannotRun


def archive_log(files, damage=lambda packed: packed):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"other output\n{ARCHIVE_PREFIX}{base64.b64encode(damage(packed.getvalue())).decode()}\n"


def test_a_run_folder_is_unpacked_without_tars_filters_and_stays_in_its_place(tmp_path, monkeypatch):
    monkeypatch.delattr("tarfile.TarFile.extractall")  # Before Python 3.11.4 it takes no `filter`.
    unpack(archive_log({"logs/a.log": "kept", "../outside": "kept"}), tmp_path / "run")
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()} == {
        "run/logs/a.log",
        "run/outside",
    }


@pytest.mark.parametrize("damage", [lambda packed: packed[:-30], lambda packed: packed.replace(b"second", b"sec0nd")])
def test_a_damaged_run_folder_is_not_half_unpacked(tmp_path, damage):
    with pytest.raises(CannotRun, match="still on the head"):
        unpack(archive_log({"a": "first", "b": "second"}, damage), tmp_path)
    assert list(tmp_path.iterdir()) == []

"""`storage` through the real harness, on a real disk, with its faults planted."""

import errno
import fcntl
import itertools
import os
import shutil
import signal
import statistics
import tempfile
import time
import zlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.compute import blocks
from orchestrator.hardware import identity, mounts
from tests.support.ranks import run

BLOCK = 8192
SMALL = {"size": 4 * BLOCK, "block_size": BLOCK, "steps": 2}


@pytest.fixture
def folder():
    """On a disk, which /tmp often is not. Whatever a test does, a bystander must be all that is left there."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        bystander = Path(name, "bystander")
        bystander.write_text("not ours")
        yield name
        assert (os.listdir(name), bystander.read_text()) == (["bystander"], "not ours")


def one_write(fault, rank):
    """Changes the write of block 2 in the second pass, in a file of two batches."""
    blocks._BUFFER_BYTES = 2 * BLOCK
    write, passes = os.pwrite, itertools.count()

    def faulty(file, data, offset):
        if offset == 2 * BLOCK and next(passes) == 1:
            fault(write, file, data, offset)
            return len(data)
        return write(file, data, offset)

    os.pwrite = faulty


def flipped(write, file, data, offset):
    data[100] ^= 1
    write(file, data, offset)


def lost(*_):
    pass


def also_misplaced(write, file, data, offset):
    write(file, data, offset)
    write(file, data, 0)


def failing(code, *_):
    raise OSError(code, os.strerror(code))


def reads_give_nothing(rank):
    os.preadv = lambda *_: 0


def rank_1_flushes_slowly(rank):
    fsync = os.fsync
    os.fsync = lambda file: (time.sleep(0.1 * rank), fsync(file))


def must_be_direct(rank):
    write = os.pwrite

    def checked(file, data, offset):
        assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_DIRECT
        return write(file, data, offset)

    os.pwrite = checked


def room_for_one_file(rank):
    shutil.disk_usage = lambda _: SimpleNamespace(free=6 * BLOCK)


def no_direct_io(folder, rank):
    tempfile.tempdir = folder
    fcntl.fcntl = partial(failing, errno.EINVAL)


def rank_1_is_in_memory(folder, rank):
    tempfile.tempdir = folder
    mounts.file_system = lambda _: "tmpfs" if rank else "ext4"


def a_twin_is_killed_first(note, rank):
    """A killed rank gives no answer, so a fork of it is killed in mid-write, and the rank itself then answers."""

    def die(write, file, data, offset):
        note.write_text(os.readlink(f"/proc/self/fd/{file}"))
        os.kill(os.getpid(), signal.SIGKILL)

    if twin := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(twin, 0)[1])
        with note.open("a") as lines:
            lines.write(f"\n{status}")
    else:
        one_write(die, rank)


def test_the_rate_is_all_bytes_over_the_slowest_ranks_time_with_its_flush(folder):
    outcome = run("storage", 2, rank_1_flushes_slowly, folder=folder, **SMALL)
    first, second = outcome.ranks
    assert first.metrics == second.metrics
    assert len(first.samples["write"]) == 2
    assert min(first.samples["write"]) >= 0.1
    for name in ("write", "read"):
        rate = 2 * 4 * BLOCK / statistics.fmean(first.samples[name]) / 1e9
        assert outcome.metrics[f"{name}_gb_per_sec"] == pytest.approx(rate, rel=1e-4)


def test_any_size_is_rounded_and_written_directly_for_a_duration_beside_gpus(folder):
    outcome = run("storage", 2, must_be_direct, device="cuda", folder=folder, size=64, duration=0.2)
    assert outcome.metrics.keys() == {"write_gb_per_sec", "read_gb_per_sec"}
    assert outcome.ranks[0].details.items() >= {"size": 4096, "block_size": 4096, "folder": folder}.items()


@pytest.mark.parametrize("fault", [flipped, lost, also_misplaced])
def test_one_bad_write_is_a_wrong_result(folder, fault):
    run("storage", plant=partial(one_write, fault), folder=folder, **SMALL).fails("wrong", f"1 block in {folder}")


def a_known_disk_flips_a_bit(rank):
    identity.disk_of = lambda _: "eui.0025"
    one_write(flipped, rank)


def test_a_wrong_result_names_its_disk(folder):
    wrong = run("storage", plant=a_known_disk_flips_a_bit, folder=folder, **SMALL).fails("wrong", "1 block")
    assert wrong.details["disk"] == "eui.0025"


def test_what_was_written_does_not_pass_for_what_was_read(folder):
    run("storage", plant=reads_give_nothing, folder=folder, **SMALL).fails("wrong", "4 blocks")


@pytest.mark.parametrize(("code", "status"), [(errno.EIO, "error"), (errno.ENOSPC, "setup")])
def test_a_failing_disk_counts_against_the_node_and_a_full_one_does_not(folder, code, status):
    plant = partial(one_write, partial(failing, code))
    assert folder in run("storage", plant=plant, folder=folder, **SMALL).fails(status, os.strerror(code)).message


def test_there_must_be_room_for_every_rank(folder):
    run("storage", 2, room_for_one_file, folder=folder, **SMALL).fails("setup", f"no room in {folder} for 2 files")


def test_a_missing_folder_is_not_made(folder):
    run("storage", folder=f"{folder}/absent").fails("setup", f"cannot use {folder}/absent: No such file")


def test_a_folder_without_direct_io_is_used_only_when_the_job_says_so(folder):
    plant = partial(no_direct_io, folder)
    run("storage", plant=plant, folder=folder, **SMALL).fails("setup", "has no direct I/O. Choose another")
    run("storage", plant=plant, **SMALL).fails("setup", "has no direct I/O. Give the job a `folder`")
    assert run("storage", plant=plant, direct=False, **SMALL).metrics["read_gb_per_sec"] > 0


def test_one_ranks_default_folder_in_memory_is_a_set_up_error(folder):
    outcome = run("storage", 2, partial(rank_1_is_in_memory, folder), **SMALL)
    assert "under `waive:`" in outcome.fails("setup", "is in memory").message
    outcome.fails("setup", "needs a new run")


def test_a_killed_rank_leaves_nothing(folder, tmp_path):
    run("storage", plant=partial(a_twin_is_killed_first, tmp_path / "note"), folder=folder, **SMALL)
    open_file, status = (tmp_path / "note").read_text().splitlines()
    assert open_file.startswith(folder)
    assert int(status) == -signal.SIGKILL
    assert os.listdir(folder) == ["bystander"]


def test_no_two_blocks_are_alike_and_none_compresses():
    written = b""
    for _ in range(2):
        with tempfile.TemporaryFile() as file:
            own = blocks.Blocks(file.fileno(), 4, BLOCK)
            for _ in range(2):
                own.renew()
                own.prepare_write(range(4))
                own.write(range(4))
                written += os.pread(file.fileno(), 4 * BLOCK, 0)
    assert len({written[start : start + 512] for start in range(0, len(written), 512)}) == 16 * BLOCK // 512
    assert len(zlib.compress(written)) >= len(written)


def test_a_folders_file_system_is_that_of_the_nearest_and_latest_mount(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    lines = [r"a /no\040such xfs rw 0 0", r"b /no\040such nfs4 rw 0 0", "c / ext4 rw 0 0"]
    (tmp_path / "proc/self/mounts").write_text("\n".join(lines))
    assert mounts.file_system(Path("/no such/folder"), tmp_path) == "nfs4"
    assert mounts.file_system(Path("/no such folder"), tmp_path) == "ext4"

"""The sidecar, with an object that needs no Ray."""

import contextlib
import os
import signal
import threading
import time

import psutil
import pytest

from orchestrator.launch.sidecar import NoReply, Sidecar
from orchestrator.util.errors import CannotRun, InputError, bad_input


class Served:
    def __init__(self, farewell):
        self._farewell = farewell

    def count(self, limit, callback):
        print("chatter", flush=True)
        for number in range(limit):
            callback(number)
        return "done"

    def fail(self, error):
        raise error

    def close(self):
        self._farewell.touch()


@pytest.fixture
def sidecar(tmp_path):
    with contextlib.closing(Sidecar(tmp_path / "log", os.environ)) as started:
        started.create(Served, tmp_path / "closed")
        yield started


def test_results_callbacks_and_errors_come_back_and_output_does_not(sidecar, tmp_path, capfd):
    numbers = []
    assert (sidecar.call("count", 3, callback=numbers.append), numbers) == ("done", [0, 1, 2])
    assert (capfd.readouterr(), (tmp_path / "log").read_text()) == (("", ""), "chatter\n")
    with pytest.raises(InputError, match=r"place: wrong\. Mend it\."):
        sidecar.call("fail", bad_input("wrong", "Mend it.", "place"))
    sidecar.send("fail", KeyError("a bug"))
    with pytest.raises(RuntimeError, match=r"(?s)in fail.*KeyError: 'a bug'"):
        sidecar.call(os.getpid)


def test_the_answer_to_an_interrupted_call_is_not_taken_for_the_next_ones(sidecar):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sidecar.call("count", 3, callback=interrupt)
    assert sidecar.call(os.getppid) == os.getpid()


def test_it_outlives_signals_and_closes_its_object_in_the_middle_of_a_call(sidecar, tmp_path):
    child = psutil.Process(sidecar.call(os.getpid))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        child.send_signal(number)
    with pytest.raises(NoReply):
        sidecar.call(time.sleep, 600, timeout=0.2)
    sidecar.close()
    assert (tmp_path / "closed").exists() and not child.is_running()


def test_its_death_is_an_error_that_names_its_log(sidecar, tmp_path):
    threading.Timer(0.1, os.kill, [sidecar.call(os.getpid), signal.SIGKILL]).start()
    with pytest.raises(CannotRun, match=f"ended with status -9. Its output is in {tmp_path}/log"):
        sidecar.call(time.sleep, 600)

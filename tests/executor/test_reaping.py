import os
import subprocess
import time

import psutil

from orchestrator.executor.reaping import find, identify
from orchestrator.util import clock


def test_setting_the_clock_loses_no_process_and_changes_no_length(monkeypatch):
    own, before = identify(os.getpid()), clock.now()
    # When the clock is set, the kernel moves the time at which it says that it booted.
    booted, now = psutil.boot_time(), time.time()
    monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: booted - 3600)
    monkeypatch.setattr(time, "time", lambda: now - 3600)
    assert find(own).pid == os.getpid()
    assert clock.now() >= before


def test_a_process_that_has_ended_or_whose_id_is_reused_is_not_found():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        identity = identify(process.pid)
        assert find(identity)
        assert find(identity._replace(started=identity.started - 1)) is None
    assert find(identity) is None

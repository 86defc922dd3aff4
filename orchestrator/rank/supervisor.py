"""Runs a command, and ends all that it started when it exits or when our standard input closes.

A script that imports only the standard library, so that it starts in milliseconds. Its arguments are
a descriptor for the outcome, then the command.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(pid))
    return found


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_descendants() -> None:
    # Each death hands us that process's children, daemons among them.
    while children := _children():
        for pid in children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for pid in children:
            with contextlib.suppress(ChildProcessError):  # Another thread has waited for it.
                os.waitpid(pid, 0)


def _supervise(argv: list[str]) -> str:
    adopt_orphans()
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # Timed here: on a busy node our own start and clean-up can outlast a short command, and hide a slow one.
    started = time.perf_counter()
    try:
        command = os.posix_spawnp(
            argv[0],
            argv,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGINT, signal.SIGTERM, signal.SIGXFSZ),
        )
    except OSError as error:
        return f"unstarted {error.strerror}"
    try:
        while 0 not in select.select([0, woken], [], [])[0]:
            os.read(woken, 4096)
            while pid_and_status := _reap():
                if pid_and_status[0] == command:
                    return f"exited {os.waitstatus_to_exitcode(pid_and_status[1])} {time.perf_counter() - started}"
        return "abandoned"
    finally:
        end_descendants()


def _reap() -> tuple[int, int] | None:
    pid, status = os.waitpid(-1, os.WNOHANG)
    return (pid, status) if pid else None


def main() -> None:
    # Ray kills a dying worker's children outright, so the work is left to a grandchild in its own session.
    if os.fork():
        os.wait()
        return
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    outcome = int(sys.argv[1])
    os.set_inheritable(outcome, False)
    with contextlib.suppress(BrokenPipeError):
        os.write(outcome, _supervise(sys.argv[2:]).encode())


if __name__ == "__main__":
    main()

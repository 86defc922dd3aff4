import os
import time

from orchestrator.rank import process
from tests.support.ranks import run


def command(script, world=1, **metrics):
    patterns = {name: {"pattern": pattern} for name, pattern in metrics.items()}
    return run("command", world, argv=["sh", "-c", script], metrics=patterns)


def test_a_command_gives_its_last_match_and_its_worst_rank():
    script = r'printf "speed=1\rspeed=$((RANK + WORLD_SIZE))"; echo " $ORCHESTRATOR_NODES" >&2'
    outcome = command(script, 2, speed=r"speed=(\d+)")
    assert [rank.metrics["speed"] for rank in outcome.ranks] == [2, 3]
    assert outcome.metrics["speed"] == 2


def test_a_commands_run_time_leaves_out_our_own_work():
    reads = []

    def read_slowly(_):
        reads.append(time.perf_counter())
        time.sleep(0.5)

    started = time.perf_counter()
    seconds = process.run(["sleep", "0.1"], dict(os.environ), read_slowly, print)
    # The last read comes after the exit, however busy the machine is.
    assert 0.1 <= seconds < reads[-1] - started


def test_how_a_command_can_go_wrong():
    command("exit 7").fails("error", "status 7")
    command("kill -9 $$").fails("died", "signal 9")
    command("echo Address already in use; exit 1").fails("void", "status 1")
    command("echo loss=nan", loss=r"loss=(\S+)").fails("wrong", "loss is nan")
    command("echo loss=high", loss=r"loss=(\S+)").fails("setup", "no number")
    run("command", argv=["no-such-program"]).fails("setup", "cannot start")

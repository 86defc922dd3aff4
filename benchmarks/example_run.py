"""Makes results/example again: a real run on four hosts, one of them slowed. It needs root and an idle machine."""

import shutil
import tempfile
from pathlib import Path

from tests.support import hosts
from tests.support.commands import ROOT, cli

EXAMPLE = Path("results", "example")


def main():
    cluster = hosts.Hosts()
    try:
        cluster.start_ray()
        with tempfile.TemporaryDirectory() as scratch, cluster.shaped(100), cluster.stopped_half_the_time("n3"):
            shutil.copy(ROOT / EXAMPLE / "suite.yaml", scratch)
            options = "--address", cluster.address, "--out", EXAMPLE
            print(cli("run", "suite.yaml", *options, host=cluster.head, cwd=scratch).expect(1).out)
            shutil.copytree(
                Path(scratch, EXAMPLE),
                ROOT / EXAMPLE,
                ignore=shutil.ignore_patterns("logs", "report.html", ".*"),
                dirs_exist_ok=True,
            )
    finally:
        cluster.close()


if __name__ == "__main__":
    main()

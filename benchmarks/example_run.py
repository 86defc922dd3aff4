"""Makes results/example again: a real run on four hosts, one with a slow link. It needs root and an idle machine."""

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
        with tempfile.TemporaryDirectory() as scratch, cluster.shaped(100):
            cluster.shape("n3", 50)
            shutil.copy(ROOT / EXAMPLE / "suite.yaml", scratch)
            options = "--address", cluster.address, "--out", EXAMPLE
            print(cli("run", "suite.yaml", *options, host=cluster.head, cwd=scratch).expect(1).out)
            made = Path(scratch, EXAMPLE)
            for path in (made / "events.jsonl", made / "report.json", made / "report.txt", *made.glob("nodes/*")):
                kept = path.read_text().replace(scratch, "/scratch").replace(str(cluster.folder), "/scratch")
                (ROOT / EXAMPLE / path.relative_to(made)).write_text(kept)
    finally:
        cluster.close()


if __name__ == "__main__":
    main()

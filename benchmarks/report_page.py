"""Times how long Chromium takes to open report.html of `dozen_faults`, with 128 and with 1,024 simulated nodes.

The time runs from the request until every chart that is shown has been drawn, in a new tab. It is the median of five.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.dozen_faults import SickFleet
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.report import page
from orchestrator.report.view import View
from tests.support.browser import chromium, opened

TARGET_SECONDS = {128: 2, 1024: 5}


def write_page(nodes, path):
    fleet = SickFleet(nodes, rack_size=16)
    path.write_text(page.render(View(fleet.run(fleet.planned("acceptance")), "results/day-1")))


def seconds_to_open(browser, path):
    start = time.perf_counter()
    with opened(browser, path):
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshot", type=Path, help="Only save a picture of the smaller page, as for the README.")
    screenshot = parser.parse_args().screenshot
    collect_garbage_rarely()
    with tempfile.TemporaryDirectory() as scratch, chromium(Path(scratch)) as browser:
        path = Path(scratch, "report.html")
        for nodes, target in TARGET_SECONDS.items():
            write_page(nodes, path)
            if screenshot:
                with opened(browser, path, {"width": 1280, "height": 1170}) as tab:
                    tab.screenshot(path=screenshot)
                return
            seconds = statistics.median(seconds_to_open(browser, path) for _ in range(5))
            print(f"{nodes:,} nodes: {path.stat().st_size / 1e6:.1f} MB, opens in {seconds:.1f} s (target {target} s)")


if __name__ == "__main__":
    main()

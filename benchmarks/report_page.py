"""Times how long Chromium takes to open report.html of `dozen_faults`, with 128 and with 1,024 simulated nodes.

The page's own clock gives the time until the first screen is painted, and until every chart that is shown has been.
Each is the median of five new browsers. No debugger is attached, since that nearly doubles the time.
Simulating the larger fleet takes a quarter of an hour.
"""

import argparse
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.dozen_faults import SickFleet
from orchestrator.cli.process import collect_garbage_rarely
from orchestrator.report import page
from orchestrator.report.view import View
from tests.support import browser

TARGET_SECONDS = {128: 2, 1024: 5}
PROBE = f"""<script>({browser.CHARTS_DRAWN})().then(() => requestAnimationFrame(() => setTimeout(() => console.log(
    `painted ${{performance.getEntriesByName("first-contentful-paint")[0].startTime}} drawn ${{performance.now()}}`
))))</script>"""


def page_of(nodes):
    fleet = SickFleet(nodes, rack_size=16)
    return page.render(View(fleet.run(fleet.planned("acceptance"), time=time.time()), "results/day-1"))


def seconds_to_open(html):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        (folder / "report.html").write_text(html + PROBE)
        # The pause keeps the browser's own start out of the time.
        (folder / "start.html").write_text('<meta http-equiv="refresh" content="4; url=report.html">')
        options = ["--headless", "--no-sandbox", "--enable-logging=stderr", "--window-size=1366,768"]
        argv = [browser.program(folder), *options, browser.NO_NAMES, f"--user-data-dir={folder}", folder / "start.html"]
        with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            try:
                times = next(filter(None, (re.search(r"painted ([\d.]+) drawn ([\d.]+)", x) for x in process.stderr)))
            finally:
                os.killpg(process.pid, signal.SIGKILL)
    return float(times[1]) / 1000, float(times[2]) / 1000


def save_screenshot(html, path):
    with tempfile.TemporaryDirectory() as scratch, browser.chromium(Path(scratch)) as chromium:
        Path(scratch, "report.html").write_text(html)
        with browser.opened(chromium, Path(scratch, "report.html"), {"width": 1280, "height": 1160}) as tab:
            tab.screenshot(path=path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshot", type=Path, help="Only save a picture of the smaller page, as for the README.")
    screenshot = parser.parse_args().screenshot
    collect_garbage_rarely()
    if screenshot:
        save_screenshot(page_of(128), screenshot)
        return
    for nodes, target in TARGET_SECONDS.items():
        html = page_of(nodes)
        painted, drawn = map(statistics.median, zip(*(seconds_to_open(html) for _ in range(5)), strict=True))
        size = len(html.encode()) / 1e6
        print(f"{nodes:,} nodes, {size:.1f} MB: first screen {painted:.1f} s, charts {drawn:.1f} s (target {target} s)")


if __name__ == "__main__":
    main()

"""Debian's Chromium, driven by Playwright, with no way onto the network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from tests.support import hosts

LAPTOP = {"width": 1366, "height": 768}
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND"
CHARTS_DRAWN = """() => new Promise(function look(resolve) {
    const shown = [...document.querySelectorAll(".chart")].filter(chart => !chart.closest("details:not([open])"));
    shown.every(chart => chart.querySelector(".main-svg")) ? resolve() : setTimeout(look, 10, resolve);
})"""


def program(folder):
    """Chromium probes the network whatever its flags say, so it gets a namespace without one where that is allowed."""
    if hosts.why_not():
        return shutil.which("chromium")
    (wrapper := folder / "chromium.sh").write_text('#!/bin/sh\nexec unshare --net chromium "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


@contextlib.contextmanager
def chromium(folder):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program(folder), args=[NO_NAMES])


@contextlib.contextmanager
def opened(browser, path, viewport=LAPTOP):
    """The page, once its visible charts are drawn. It must raise no error, and ask for no other file."""
    page, troubles = browser.new_page(viewport=viewport), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: troubles.append(str(error)))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
    page.goto(path.as_uri())
    wait_for_charts(page)
    yield page
    page.close()
    assert troubles == []


def wait_for_charts(page):
    page.evaluate(CHARTS_DRAWN)

"""Debian's Chromium, driven by Playwright, with no way onto the network."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from tests.support import hosts

LAPTOP = {"width": 1366, "height": 768}


@contextlib.contextmanager
def chromium(folder):
    program = shutil.which("chromium")
    if not hosts.why_not():  # Chromium probes the network, whatever its flags say.
        (wrapper := folder / "chromium").write_text(f'#!/bin/sh\nexec unshare --net {program} "$@"\n')
        wrapper.chmod(0o755)
        program = wrapper
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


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
    page.locator("body").evaluate("""() => new Promise(function look(resolve) {
        const shown = [...document.querySelectorAll(".chart")].filter(plot => !plot.closest("details:not([open])"));
        shown.every(plot => plot.querySelector(".main-svg")) ? resolve() : setTimeout(look, 10, resolve);
    })""")

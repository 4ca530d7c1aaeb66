"""A page in real Chromium, for the tests of several folders."""

import shutil
from contextlib import contextmanager

import pytest

FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def opened(path, width=1440):
    """Fails at the end if the page logged an error, opened a dialog or asked for any other file."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page, faults = browser.new_page(viewport={"width": width, "height": 900}, offline=True), []
        page.set_default_timeout(300_000)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on(
            "request", lambda sent: sent.url.startswith(("data:", path.as_uri())) or faults.append(sent.url)
        )
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert not faults

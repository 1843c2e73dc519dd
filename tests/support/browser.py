"""Headless Chromium, for the tests that drive our pages."""

import contextlib
import os
import shutil

import pytest

HOSTILE = "</script><script>alert(1)</script><!-- \"'><img src=x>"

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def open_page(path, **options):
    """Fails on any console error, dialog or request for anything but the page itself."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not os.environ.get("HICONCEPT_REQUIRE_BROWSER"):
        pytest.importorskip("playwright")
        if not chromium:
            pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    url, problems = path.as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_QUIET)
        page = browser.new_page(offline=True, **options)
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith((url, "data:")) or problems.append(r))
        page.goto(url)
        yield page
        browser.close()
    assert not problems

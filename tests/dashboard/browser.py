"""The system's Chromium, driven by Playwright."""

import contextlib
import shutil

# Without these, Chromium calls home while it runs.
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


def find_chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def new_context(browser, **options):
    """Nothing is cached or stored in it. The locale is named, as Chromium makes an invalid one out of LANG=C."""
    return browser.new_context(**{"locale": "en-US", "viewport": {"width": 1280, "height": 800}} | options)

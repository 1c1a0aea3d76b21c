"""How long the dashboard takes to open a view in Chromium. benchmarks/service.py runs this."""

import sys

from tests.dashboard.browser import chromium, find_chromium, new_context

# The page's own clock, from the start of the navigation to the frame after the one that first shows a chart.
_WATCH = """
window.opened = new Promise((resolve) => {
  const look = () =>
    requestAnimationFrame(document.querySelector("data-plot canvas") ? () => resolve(performance.now()) : look);
  look();
});
"""


def slowest_openings(url, views, runs=5):
    """For each view, the most milliseconds that a new visitor waited. `views` maps each to a text it must show."""
    if not find_chromium():
        sys.exit("Chromium is not on PATH.")
    with chromium() as browser:
        return [max(_open(browser, f"{url}/#{view}", text) for _ in range(runs)) for view, text in views.items()]


def _open(browser, address, text):
    with new_context(browser) as context:
        context.add_init_script(_WATCH)
        page = context.new_page()
        page.goto(address, wait_until="commit")
        limit = "new Promise((_, reject) => setTimeout(reject, 30000, 'No chart was drawn.'))"
        milliseconds = page.evaluate(f"Promise.race([window.opened, {limit}])")
        if text not in page.locator("main").inner_text():
            raise RuntimeError(f"{address} does not show {text!r}.")
        return milliseconds

"""The system's Chromium, driven by Playwright. Tests that use it are marked `live`."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

DESKTOP = {"viewport": {"width": 1200, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 720}, "is_mobile": True, "has_touch": True}
_NAMES = ("chromium", "chromium-browser", "google-chrome")
_TIMEOUT_MS = 30_000


@asynccontextmanager
async def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "Chromium is not on PATH: run scripts/fetch-servers"
    expect.set_options(timeout=_TIMEOUT_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic", "--disable-lcd-text"]
        )
        try:
            yield browser
        finally:
            await browser.close()


@asynccontextmanager
async def tab_at(browser, url, **options):
    """Yields a tab with a profile of its own. The options are those of Playwright's `new_context`.

    On leaving, fails if a script threw, the content security policy was broken, or the page asked
    another host for anything.
    """
    origin, faults = "/".join(url.split("/")[:3]) + "/", []

    def logged(line):
        if "Content Security Policy" in line.text:
            faults.append(line.text)

    def requested(request):
        if not request.url.startswith(origin):
            faults.append(f"asked for {request.url}")

    async with await browser.new_context(**DESKTOP | {"locale": "en-GB"} | options) as profile:
        tab = await profile.new_page()
        tab.set_default_timeout(_TIMEOUT_MS)
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", logged)
        tab.on("request", requested)
        await tab.goto(url)
        yield tab
    assert not faults, faults


@asynccontextmanager
async def browsing(url, **options):
    """Yields a tab in a browser of its own."""
    async with chromium() as browser, tab_at(browser, url, **options) as tab:
        yield tab

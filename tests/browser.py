"""The system's Chromium, driven by Playwright. Tests that use it are marked `live`."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
_NAMES = ("chromium", "chromium-browser", "google-chrome")
_PATIENCE_MS = 30_000


@asynccontextmanager
async def browsing(url, **options):
    """Yields a tab at `url`. The options are those of Playwright's `new_context`.

    On leaving, fails if a script threw, the content security policy was broken, or the page asked
    another host for anything.
    """
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "Chromium is not on PATH: run scripts/fetch-servers"
    origin, faults = "/".join(url.split("/")[:3]) + "/", []

    def logged(line):
        if "Content Security Policy" in line.text:
            faults.append(line.text)

    def requested(request):
        if not request.url.startswith(origin):
            faults.append(f"asked for {request.url}")

    expect.set_options(timeout=_PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic", "--disable-lcd-text"]
        )
        try:
            usual = {"viewport": {"width": 1200, "height": 900}, "locale": "en-GB"}
            tab = await (await browser.new_context(**usual | options)).new_page()
            tab.set_default_timeout(_PATIENCE_MS)
            tab.on("pageerror", lambda error: faults.append(str(error)))
            tab.on("console", logged)
            tab.on("request", requested)
            await tab.goto(url)
            yield tab
        finally:
            await browser.close()
    assert not faults, faults

"""Headless Chromium, pointed at a node's page."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from natsbus.web import access
from tests.rig import PATIENCE

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser")
"""The first draws pages as the others do, and has no windows or profiles to set up."""
CHROMIUM = next(filter(None, map(shutil.which, _PROGRAMS)), None)

SCREENS = {
    "desktop": {"viewport": {"width": 1400, "height": 900}},
    "phone": {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True},
}

expect.set_options(timeout=PATIENCE * 1000)


@asynccontextmanager
async def browser():
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        try:
            yield launched
        finally:
            await launched.close()


@asynccontextmanager
async def watched_page(chromium, screen, **options):
    """Any script error, refusal by the page's own policy, or request to another origin fails the test."""
    faults = []
    page = await chromium.new_page(**SCREENS[screen], **options)
    page.set_default_timeout(PATIENCE * 1000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    yield page
    await page.close()
    assert faults == []


async def enter(page, rig):
    await page.goto(access.link(rig.home))
    await expect(page.locator("#app")).to_be_visible()


async def visit(page, **place):
    """Go to another place, as a link on the page would."""
    await page.evaluate("place => { location.hash = new URLSearchParams(place); }", place)


def message(page, text, within="#content"):
    return page.locator(f"{within} article", has_text=text)


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def press_by_key(within, name):
    """A button that has just appeared may ignore clicks for a second. It takes a key at once."""
    await within.get_by_role("button", name=name, exact=True).press("Enter")

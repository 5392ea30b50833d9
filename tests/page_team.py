"""The sessions that the browser tests steer, and the forms that they fill."""

from typing import NamedTuple

from playwright.async_api import expect

from natsbus import Bus
from tests.browser import press, press_by_key
from tests.tasks import rows


class Team(NamedTuple):
    alita: Bus
    kai: Bus
    vera: Bus

    @classmethod
    async def on(cls, rig, slug):
        return cls(*[await rig.bus(f"{agent}/{slug}") for agent in cls._fields])

    async def woken(self):
        """The texts that would wake each session now, for those that any would."""
        found = {bus.session.me.agent: [row.summary for row in await bus.watch(0)] for bus in self}
        return {agent: summaries for agent, summaries in found.items() if summaries}

    async def tidy(self):
        for bus in self:
            for row in await rows(bus):
                await bus.close(row.id, outcome="read")


async def send(form, text=None):
    """Send a form's text, and give the node's receipt as the page shows it."""
    if text:
        await form.locator("textarea").fill(text)
    await press(form, "Send")
    await expect(form.locator(".receipt")).to_contain_text("Sent to")
    return await form.locator(".receipt").inner_text()


def need(page, text):
    return page.locator(".need", has_text=text)


async def confirm(page, verb, outcome, **fields):
    dialog = page.locator("#confirm")
    for name, value in fields.items():
        await dialog.locator(f"[name={name}]").fill(value)
    await press_by_key(dialog, verb)
    await expect(dialog).to_be_hidden()
    await expect(page.locator("#toast")).to_contain_text(outcome)
    await page.evaluate("toast.querySelector('button')?.click()")  # It may have faded by now.

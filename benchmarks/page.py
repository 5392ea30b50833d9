"""The page's first load and a search, at 100,000 messages of closed history against 10,000."""

import time
from contextlib import AsyncExitStack
from functools import partial

import httpx2

from benchmarks.harness import TEXT, medians, running_rig, timed
from natsbus.bus.concurrency import each
from natsbus.core import ids, times
from natsbus.core.address import Address
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.search import Index
from natsbus.web import access
from natsbus.web.queries import ROWS
from tests.browser import CHROMIUM, browser

SIZES = (10_000, 100_000)
RARE = "pangolin"
OPEN = 20


async def team(rig, size):
    """The history, with the rare word in five of its messages, and some delegations that are still open."""
    alita, kai = await rig.bus("alita/work-hub"), await rig.bus("kai/noi-calendar")
    host, now = alita.session.host, time.time()

    async def closed_notice(n):
        message_id, to = ids.message_id(str(n), None), Address("kai", f"s{n % 10}")
        text = f"{TEXT} Case {n}. {'' if n % (size // 5) else RARE}"
        message = Envelope(message_id, alita.session.me, to, text, times.stamp(now), message_id)
        seq = await host.mail.append(message, message.encode())
        await host.store.marks.put(host.store.shared_key(to, message_id), Mark(seq).with_close("done", now))

    await each(closed_notice, range(size))
    for _ in range(OPEN):
        await alita.send(kai.address, TEXT, type="request")
    return host


async def first_calls(api):
    """What a page asks for before it can draw."""
    (await api.get("changes")).raise_for_status()
    assert (await api.get("overview")).json()["waits"]["count"] == OPEN
    assert len((await api.get("messages")).json()["messages"]) == ROWS


async def first_load(chromium, home):
    page = await chromium.new_page()
    await page.goto(f"{access.link(home)}&view=traffic")
    await page.locator("#content article").nth(ROWS - 1).wait_for()
    await page.close()


async def search(index):
    assert (await index.search(RARE)).total == 5


async def measure(report):
    async with AsyncExitStack() as stack:
        rigs = [await stack.enter_async_context(running_rig()) for _ in SIZES]
        indexes = [Index(await team(rig, size)) for rig, size in zip(rigs, SIZES, strict=True)]
        clients = [
            await stack.enter_async_context(
                httpx2.AsyncClient(
                    base_url=f"http://127.0.0.1:{rig.home.settings.http_port}/api/",
                    headers={"Authorization": f"Bearer {rig.files.http_token()}"},
                    timeout=120,
                    trust_env=False,
                )
            )
            for rig in rigs
        ]
        for index in indexes:
            await index.catch_up()

        async def compare(what, rounds, call, subjects):
            small, large = await medians(rounds, *(partial(call, subject) for subject in subjects))
            report.ratio(f"{what}, at 100,000 messages", large, "at 10,000", small, 2)

        await compare("A search for a rare word", 200, search, indexes)
        await compare("The node's work for the page's first load", 50, first_calls, clients)
        if CHROMIUM:
            chromium = await stack.enter_async_context(browser())
            await compare("The page's first load", 10, partial(first_load, chromium), [rig.home for rig in rigs])
        indexes[1].path.unlink()
        report.figure("Rebuilding the index of 100,000 messages", await timed(indexes[1].catch_up), "s", digits=1)

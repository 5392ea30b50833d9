"""A task costs its send and its reply in each client, and a client that dies loses no mail."""

import re

import pytest

from real_clients.bus import SHOP, shows
from real_clients.dialects import NO_LOG_IN, Refusal
from real_clients.makes import MAKES
from real_clients.terminal import id_in
from tests.rig import session_of, texts, until

pytestmark = pytest.mark.parametrize("name", MAKES)


def longest(word):
    """The longest text that is given whole."""
    return f"{word} ".ljust(3996, ".") + " end"


async def test_the_reply_is_the_first_call_and_the_result_needs_none(desk, alita, name):
    await desk.natsbus("setup", name, "--global")
    client = await desk.start(name)
    await shows(alita, SHOP, woken_by=client.make.route, activity="idle")
    shop = await desk.rig.bus(SHOP)

    task = await alita.send(SHOP, longest("Port"), type="request", priority="high")
    heard = await client.hears()
    assert heard.count(longest("Port")) == 1 and "delegation from alita/work-hub (high priority)" in heard
    assert "No mail is open" in await client.calls("bus_reply", message_id=id_in(heard, "Port"), summary="Ported")
    assert (await alita.wait([task.task_id])).outcome == "done"

    # Two of the longest results come together, which nearly fills a hook's output.
    vera = await desk.rig.bus("vera/qa")
    executors = [alita, vera]
    await client.calls("bus_send", to=[one.address for one in executors], gather=True, summary="Review it")
    client.ends_turn()
    await shows(alita, SHOP, woken_by=client.make.route, activity="idle")
    for executor, word in zip(executors, ("First", "Second"), strict=True):
        (review,) = [row for row in (await executor.inbox()).messages if row.kind == "delegation"]
        await executor.reply(review.id, longest(word))
    heard = await client.hears()
    assert (heard.count(longest("First")), heard.count(longest("Second"))) == (1, 1), re.sub(r"\.{9,}", "…", heard)
    assert (await shop.inbox()).count == 2
    client.ends_turn()
    await shows(alita, SHOP, activity="idle", pending=0)
    assert (await shop.waits()).count == 0
    await client.stays_idle(2)


async def test_a_client_that_dies_with_its_mail_leaves_it_to_the_next(desk, alita, name):
    await desk.natsbus("setup", name, "--global")
    client = await desk.start(name)
    await shows(alita, SHOP, woken_by=client.make.route, activity="idle")
    shop = await desk.rig.bus(SHOP)
    task = await shop.send(alita.address, "Review it", type="request")
    await alita.reply(task.id, "It looks right")
    assert "| It looks right" in await client.hears()
    await client.kill()
    client.has_quit = True
    await shows(alita, SHOP, client=None, woken_by=None)
    assert await texts(shop) == ["It looks right"]

    client = await desk.start(name)
    assert "| It looks right" in await client.hears()
    client.ends_turn()

    async def is_empty():
        return not await texts(shop)

    await until(is_empty)


async def refuse_turn(client, observer):
    """Refuse each of the client's tries, until it gives the turn up."""

    async def has_given_up():
        if not client.requests.empty():
            await client.hears()
        if not client.request.step.done():
            client.answers(Refusal(NO_LOG_IN))
        return (await session_of(observer, SHOP)).activity == "idle"

    await until(has_given_up)


async def test_a_model_that_never_answered_its_wake_has_that_mail_in_its_next_turn(desk, alita, name):
    await desk.natsbus("setup", name, "--global")
    client = await desk.start(name)
    shop = await desk.rig.bus(SHOP)
    for text in ("Before an interruption", "Before a refusal"):
        await shows(alita, SHOP, woken_by=client.make.route, activity="idle")
        await alita.send(SHOP, text, priority="urgent")
        await client.hears()
        if text == "Before a refusal":
            await refuse_turn(client, alita)
        else:
            await client.press(*["Escape"] * (2 if name == "opencode" else 1))
        await client.stays_idle()
        assert await texts(shop) == [text]
        await client.prompt("Go on")
        assert text in client.request.text
        client.ends_turn()
        await shows(alita, SHOP, activity="idle", pending=0)

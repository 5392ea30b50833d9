"""Clients of different makes in one folder."""

import pytest

from real_clients.bus import SHOP, shows
from real_clients.terminal import id_in


async def test_claude_delegates_to_codex_which_asks_is_answered_and_reports(desk, alita):
    await desk.natsbus("setup", "claude", "--global")
    await desk.natsbus("setup", "codex", "--global")
    claude = await desk.start("claude")
    await shows(alita, SHOP, client="claude", woken_by="hook")
    codex = await desk.start("codex")
    await shows(alita, f"{SHOP}-b", client="codex", woken_by="queue")

    await claude.prompt("Have the export ported")
    await claude.calls("bus_send", to=f"{SHOP}-b", kind="delegation", summary="Port the export")
    claude.ends_turn()
    task = id_in(await codex.hears(), "Port the export")
    await codex.calls("bus_reply", message_id=task, message_type="question", summary="Which format?")
    codex.ends_turn()

    question = id_in(await claude.hears(), "Which format?")
    await claude.calls("bus_reply", message_id=question, summary="Use CSV")
    claude.ends_turn()
    assert "| Use CSV" in await codex.hears()
    assert "No mail is open" in await codex.calls("bus_reply", message_id=task, summary="Ported to CSV")
    codex.ends_turn()

    assert "| Ported to CSV" in await claude.hears()
    claude.ends_turn()
    await claude.stays_idle()
    await codex.stays_idle(0)


@pytest.mark.long
@pytest.mark.parametrize(("one", "other"), [("claude", "gemini"), ("codex", "opencode")])
async def test_two_makes_are_two_sessions_through_a_clear_and_a_resume(desk, alita, one, other):
    for name in (one, other):
        await desk.natsbus("setup", name, "--global")
    first = await desk.start(one)
    await shows(alita, SHOP, client=one, woken_by=first.make.route)
    second = await desk.start(other)
    await shows(alita, f"{SHOP}-b", client=other, woken_by=second.make.route)
    await first.delegates(second, f"{SHOP}-b", sender=SHOP)

    for client in (first, second):
        await client.type(client.make.clear)
    await second.stays_idle()
    await second.delegates(first, SHOP, sender=f"{SHOP}-b")

    for client, address in ((first, SHOP), (second, f"{SHOP}-b")):
        await client.quit()
        await shows(alita, address, state="gone")
    second = await desk.start(other, *second.make.resume)
    await shows(alita, f"{SHOP}-b", client=other, woken_by=second.make.route)
    first = await desk.start(one, *first.make.resume)
    await shows(alita, SHOP, client=one, woken_by=first.make.route)
    await first.delegates(second, f"{SHOP}-b", sender=SHOP)

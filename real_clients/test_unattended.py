"""What `natsbus setup` promises in each client, with no key pressed after the first-run dialogs."""

import pytest

from natsbus.core.turn import MAX_HOLDS
from real_clients.bus import SHOP, shows, task_is
from real_clients.makes import MAKES

pytestmark = pytest.mark.parametrize("name", MAKES)


async def test_an_idle_client_is_woken_hears_a_correction_and_answers(desk, alita, name):
    await desk.natsbus("setup", name, "--global")
    client = await desk.start(name)
    await shows(alita, SHOP, woken_by=client.make.route, client=name, activity="idle")

    task = await alita.send(SHOP, "Rename the export", type="request")
    assert task.warnings == []
    assert (await client.hears()).count("Rename the export") == 1
    await shows(alita, SHOP, activity="working", task=task.task_id)
    await alita.reply(task.id, "Keep the old name too")
    assert (await client.runs("echo renamed")).count("Keep the old name too") == 1
    settled = await client.calls("bus_reply", message_id=task.id, summary="Renamed")
    assert "No mail is open" in settled and "Keep the old name too" not in settled and "crossed" not in settled
    client.ends_turn()
    await task_is(alita, task, "done")
    await client.stays_idle()

    ignored = await alita.send(SHOP, "Now the tests", type="request")
    assert "Now the tests" in await client.hears()
    for _ in range(MAX_HOLDS):
        client.ends_turn()
        assert ignored.id in await client.hears()
    client.ends_turn()
    await task_is(alita, ignored, "stalled", reason="idle")
    await client.stays_idle()


async def test_a_client_at_a_prompt_is_blocked_and_one_that_is_killed_stalls_its_task(desk, alita, name):
    await desk.natsbus("setup", name)
    client = await desk.start(name)
    await shows(alita, SHOP, woken_by=client.make.route)
    await client.stays_idle()  # Claude Code starts a project's server only once that is approved.
    task = await alita.send(SHOP, "Make the file", type="request")
    assert "| Make the file" in await client.hears()
    client.answers(client.make.shell("touch made", asks=True))
    await client.shows(client.make.asking)
    await shows(alita, SHOP, activity="blocked")

    await client.kill()
    await task_is(alita, task, "stalled", reason="gone")
    await shows(alita, SHOP, state="gone")


@pytest.mark.long
async def test_two_clients_in_a_folder_are_two_sessions_through_a_clear_and_a_resume(desk, alita, name):
    await desk.natsbus("setup", name, "--global")
    first = await desk.start(name)
    await shows(alita, SHOP, woken_by=first.make.route)
    second = await desk.start(name)
    await shows(alita, f"{SHOP}-b", woken_by=first.make.route)
    await first.delegates(second, f"{SHOP}-b")
    await second.delegates(first, SHOP)

    await first.stays_idle(12)  # Codex's terminals are told apart by which was typed into lately.
    await first.type(first.make.clear)
    await first.stays_idle()
    await first.delegates(second, f"{SHOP}-b", sender=SHOP)
    await second.delegates(first, SHOP, sender=f"{SHOP}-b")

    # The first name is free too, so the second client gets its own only if it is recognised.
    await first.quit()
    await second.prompt("Be the latest conversation")
    second.ends_turn()
    await second.stays_idle(3)
    await second.quit()
    await shows(alita, SHOP, state="gone")
    await shows(alita, f"{SHOP}-b", state="gone")
    resumed = await desk.start(name, *second.make.resume)
    await shows(alita, f"{SHOP}-b", woken_by=first.make.route)
    task = await alita.send(f"{SHOP}-b", "After the resume", type="request")
    await resumed.hears()
    assert "Be the latest conversation" in resumed.request.text
    await resumed.calls("bus_reply", message_id=task.id, summary="Back")
    assert [row.reply_to for row in (await alita.inbox()).messages] == [f"{SHOP}-b"]

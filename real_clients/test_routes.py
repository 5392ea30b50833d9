"""The traps of each client's way of being woken."""

import json

import pytest

from natsbus.clients.waking.route import LINE
from real_clients.bus import SHOP, shows
from real_clients.desk import SCRIPT
from real_clients.dialects import Step
from tests.rig import kill_unnoticed


async def test_codex_runs_no_turn_in_a_thread_that_its_terminal_has_left(desk, alita):
    await desk.natsbus("setup", "codex", "--global")
    codex = await desk.start("codex")
    await shows(alita, SHOP, woken_by="queue")
    await codex.prompt("The first conversation")
    advice = await codex.runs(f"{SCRIPT} inbox")
    assert "sandbox" in advice and "MCP tools" in advice and "natsbus up" not in advice
    codex.ends_turn()
    await codex.stays_idle(2)

    await codex.type("/clear")
    await codex.stays_idle(1)
    task = await alita.send(SHOP, "After the clear", type="request")
    assert "After the clear" in await codex.hears()
    assert "The first conversation" not in codex.request.text
    await codex.calls("bus_reply", message_id=task.id, summary="Done")
    codex.ends_turn()
    await codex.stays_idle(2)

    await codex.quit()
    await alita.send(SHOP, "After the quit", type="request")
    await codex.stays_idle(10)
    await shows(alita, SHOP, state="gone", woken_by=None)


async def test_codex_with_a_fixed_address_is_woken_before_its_first_prompt_by_a_node_that_was_killed(desk, alita):
    await desk.natsbus("setup", "codex", "--global", "--as", "kai/fixed")
    codex = await desk.start("codex")
    await shows(alita, "kai/fixed", woken_by="queue")
    await kill_unnoticed(desk.rig.files.node)
    await shows(alita, "kai/fixed", woken_by=None)
    await alita.send("kai/fixed", "While the node is down", type="request")
    await desk.rig.up()
    assert "While the node is down" in await codex.hears()


async def test_codex_without_its_daemon_is_woken_after_its_first_turn(desk, alita):
    await desk.natsbus("setup", "codex", "--global")
    codex = await desk.start("codex", "--no-daemon")
    await codex.prompt("Hello")
    codex.ends_turn()
    await shows(alita, SHOP, woken_by="queue")
    await alita.send(SHOP, "Without a daemon", type="request")
    assert "Without a daemon" in await codex.hears()


async def test_gemini_is_not_typed_into_over_a_draft_and_a_watch_there_takes_no_wake(desk, alita):
    await desk.natsbus("setup", "gemini", "--global")
    gemini = await desk.start("gemini")
    await gemini.prompt("Watch for mail")
    await gemini.takes(_background_watch())
    gemini.ends_turn()
    await shows(alita, SHOP, activity="idle", woken_by="tmux")

    await gemini.press("x", "y")
    await alita.send(SHOP, "While the user types", type="request")
    await gemini.stays_idle()
    await gemini.press("BSpace", "BSpace")
    assert "While the user types" in await gemini.hears()


async def test_gemini_with_its_experimental_settings_is_woken_by_a_watch_with_a_fixed_line(desk, alita):
    file = desk.home / ".gemini/settings.json"
    settings = {"tools": {"shell": {"backgroundCompletionBehavior": "inject"}}, "experimental": {"modelSteering": True}}
    file.write_text("// Mine.\n" + json.dumps(json.loads(file.read_text()) | settings, indent=2))
    await desk.natsbus("setup", "gemini", "--global", "--no-tmux")
    gemini = await desk.start("gemini")
    await gemini.prompt("Watch for mail")
    await gemini.takes(_background_watch())
    gemini.ends_turn()
    await shows(alita, SHOP, activity="idle", woken_by="inject")

    await alita.send(SHOP, "Without tmux", type="request")
    as_the_user, _, from_the_hook = (await gemini.hears()).partition("</user_input>")
    assert LINE in as_the_user and "Without tmux" not in as_the_user and "Without tmux" in from_the_hook


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
async def test_a_turn_that_the_user_cuts_short_at_a_prompt_leaves_the_client_wakeable(desk, alita, name):
    await desk.natsbus("setup", name, "--global")
    client = await desk.start(name)
    await client.prompt("Make the file")
    client.answers(client.make.shell("touch made", asks=True))
    await client.shows(client.make.asking)
    await shows(alita, SHOP, activity="blocked")
    await client.stays_idle(1)
    await client.press("Escape")
    await shows(alita, SHOP, activity="idle", woken_by=client.make.route)
    await alita.send(SHOP, "After the refusal", type="request")
    assert "After the refusal" in await client.hears()


def _background_watch():
    return Step(tool="run_shell_command", arguments={"command": f"{SCRIPT} watch", "is_background": True})

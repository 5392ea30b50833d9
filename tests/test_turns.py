"""What a model is told in the course of a turn, and that it is told once."""

import json
import os
from contextlib import suppress
from contextvars import ContextVar
from types import SimpleNamespace

from natsbus.api import Bus
from natsbus.bus import reservations
from natsbus.bus.session import Session
from natsbus.bus.waking.listener import Listener
from natsbus.clients.hooks.answers import Answer
from natsbus.clients.hooks.call import Call
from natsbus.clients.makes import CLIENTS
from natsbus.clients.setup.skill import MARK, skill
from natsbus.core.records import compact_json
from natsbus.core.wake import WAKING
from natsbus.home.folder import Home
from natsbus.home.identity import Identity
from natsbus.home.repository import Repository
from natsbus.mcp import bus_tools, channel_tools, chat_tools, legacy_tools
from tests.rig import SAMPLES, session_of, woken

KAI = "kai/noi-calendar"


class Hooks:
    """A client's hooks, run in this process on a connection of the session's own."""

    def __init__(self, bus, app, folder):
        self.host = bus.session.host
        self._client = CLIENTS[app]
        self._identity = Identity(bus.session.me, "", folder)

    async def fire(self, event, show=None, **payload):
        printed = []

        async def keep(output):
            printed.append(output.get("reason") or output["hookSpecificOutput"]["additionalContext"])

        call = Call(event, self._client, {}, self.host.home, self._identity, payload, None)
        await Answer(call, Session(self.host, call.address), show or keep).give()
        assert len(printed) <= 1
        return "".join(printed)


async def listened(bus, kind="hook"):
    """The ids that a client's listener would hand over now."""
    found = []

    async def hand_over(rows):
        found.extend(row["id"] for row in rows)

    await Listener(bus.session, hand_over, kind=kind, standby=True).run(0)
    return found


def named_in(text, *messages):
    return [message.id in text for message in messages]


async def test_in_mid_turn_only_what_changes_the_work_is_told_and_only_once(rig, alita, kai, kai2, monkeypatch):
    hooks = Hooks(kai, "claude", rig.cwd)
    for member in (alita, kai):
        await member.join(["#auth"])
    begun = await alita.send(KAI, "begun", type="request")
    await kai.read(begun.id)
    question = await kai.send(alita.address, "which?", type="question")
    await hooks.fire("prompt")
    monkeypatch.setattr("natsbus.bus.waking.midturn._SILENT_TURN_SEC", 3600)

    later = await alita.send(KAI, "next", type="request")
    assert (later.warnings, later.note) == ([], f"{KAI} is working, and sees this when its turn ends.")
    await alita.send(kai2.address, "for another", priority="urgent")
    await alita.send("#auth", "talk", type="chat")
    requests = []
    in_hook = ContextVar("in_hook", default=False)
    connection = hooks.host.store.connection
    request = connection.request

    def counted(subject, *arguments, **options):
        if in_hook.get():  # Heartbeats use the same connection.
            requests.append(subject)
        return request(subject, *arguments, **options)

    with monkeypatch.context() as patch:
        in_hook.set(True)
        patch.setattr(connection, "request", counted)
        assert await hooks.fire("tool", tool_name="Bash") == ""
    assert len(requests) == 2 and all(".DIRECT.GET." in subject for subject in requests)  # One is for the channel.

    high = await alita.send(KAI, "mind this", priority="high")
    assert "wakes nobody" in high.warnings[0] and "after its next tool call" in high.note
    urgent = await alita.send("#auth", "stop", type="chat", priority="urgent")
    answer = await alita.reply(question.id, "that one")
    owner = Bus(Session(alita.session.host, alita.session.me._replace(slug="page"), person=True))
    words = await owner.send(KAI, "from the owner")
    await alita.cancel(begun.task_id)
    assert await listened(kai) == []
    assert await hooks.fire("tool", agent_id="a1") == ""
    told = await hooks.fire("tool")
    assert named_in(told, high, urgent, answer, words, later) == [True, True, True, True, False]
    assert f"Stop work on {begun.id}" in told
    assert await hooks.fire("tool") == ""

    listed = await alita.send(KAI, "seen in a listing", priority="urgent")
    listing = [{"text": compact_json((await kai.inbox(unread_only=True, limit=9)).compact())}]
    assert await hooks.fire("tool", tool_name="mcp__natsbus__bus_inbox", tool_response=listing) == ""
    later = await alita.send(KAI, "after the listing", type="request")
    assert named_in(await hooks.fire("prompt"), later, high, urgent, listed) == [True, False, False, False]

    # Another call of the session sees new mail while a hook is printing.
    async def meanwhile(_):
        crossing.append(await alita.send(KAI, "crossing", priority="high"))
        await kai.session.everything()

    crossing = []
    for event in ("tool", "session_start"):
        await alita.send(KAI, "being printed", priority="high")
        await hooks.fire(event, show=meanwhile, source="compact")
        assert crossing[-1].id in await hooks.fire("tool")

    # An interrupted turn fires no stop hook. The listener takes over after a silence.
    unheard = await alita.send(KAI, "anybody?", type="question", priority="urgent")
    os.utime(rig.home.node_dir / "bookmarks/kai.noi-calendar", (1, 1))
    assert await listened(kai) == [unheard.id]
    assert await hooks.fire("tool") == await hooks.fire("prompt") == ""


async def test_a_wake_is_told_once_and_recorded_only_when_it_has_been_printed(rig, alita, kai):
    hooks = Hooks(kai, "gemini", rig.cwd)
    await kai.join(["#auth"])
    await kai.join(["#noise"], mentions_only=True)
    await kai.join(["#noise"])
    await alita.join(["#auth", "#noise"])

    async def post(channel, text, **options):
        return await alita.send(channel, text, type="chat", **options)

    low = await post("#auth", "@kai whenever", priority="low")
    noise = await post("#noise", "talk")
    shown = [await post("#auth", "talk"), await post("#noise", "@kai"), await alita.send(KAI, "hi", type="chat")]
    assert await listened(kai) == [one.id for one in shown]
    typed = await alita.send(KAI, "hello", type="chat")
    assert await listened(kai, "tmux") == [typed.id]
    assert await woken(kai) == [low.id]
    assert named_in(await hooks.fire("prompt"), low, noise, typed, *shown) == [True, True, True, False, False, False]

    async def broken_pipe(_):
        raise BrokenPipeError

    lost = await alita.send(KAI, "first try", type="chat")
    with suppress(BrokenPipeError):
        await hooks.fire("prompt", show=broken_pipe)
    assert await woken(kai) == [lost.id]
    assert lost.id in await hooks.fire("prompt")

    # Gemini drops the greeting after a clear.
    waiting = await alita.send(KAI, "before the clear", type="chat")
    await hooks.fire("session_start", source="clear")
    greeting = await hooks.fire("prompt")
    assert KAI in greeting and waiting.id in greeting
    assert (await hooks.fire("prompt"), await woken(kai)) == ("", [])


async def test_geminis_stop_is_held_three_times_although_each_hold_fires_its_prompt_hook(rig, alita, kai):
    hooks = Hooks(kai, "gemini", rig.cwd)
    await hooks.fire("prompt")
    await alita.send(KAI, "work", type="request")
    for _ in ("this turn", "the user's next"):
        holds = 0
        while holds < 5 and await hooks.fire("stop"):
            holds += 1
            assert await hooks.fire("prompt") == ""
        assert (holds, (await session_of(alita, KAI)).activity) == (3, "idle")
        await hooks.fire("prompt")


async def test_each_clients_real_edit_of_a_reserved_file_is_pointed_out(rig, alita, kai):
    project = rig.cwd / "shop"
    (project / ".git").mkdir(parents=True)
    home = Home(rig.home.caller._replace(folder=project), rig.home.path)
    await reservations.reserve(alita.session, Repository.here(home, shell=True), ["*.txt"])
    for app in ("claude", "codex", "gemini", "opencode"):
        recording = (SAMPLES / f"clients/{app}.json").read_text().replace('"/project', f'"{project}')
        payloads = [hook["input"] for hook in json.loads(recording)["hooks"] if hook["hook"] == "tool"]
        said = [await Hooks(kai, app, project).fire("tool", **payload) for payload in payloads]
        (warning,) = filter(None, said)
        assert "notes.txt was just edited, but alita/work-hub has reserved '*.txt'" in warning
        assert not any([await Hooks(alita, app, project).fire("tool", **payload) for payload in payloads])

    hooks = Hooks(kai, "claude", project)
    for path in ("/elsewhere/notes.txt", "a\0.txt", "", "x" * 5000, 7):
        assert await hooks.fire("tool", cwd=str(project), tool_name="Edit", tool_input={"file_path": path}) == ""
    assert await hooks.fire("tool", tool_calls=[None, {"tool_name": 1, "tool_input": []}]) == ""


def test_every_tool_says_what_it_does_to_the_bus():
    modules = (bus_tools, channel_tools, chat_tools, legacy_tools)
    hints = {tool.name: tool.annotations for module in modules for tool in module.tools(SimpleNamespace(attempt=None))}
    read_only = {name for name, hint in hints.items() if hint.read_only_hint}
    destructive = {name for name, hint in hints.items() if hint.destructive_hint}
    assert read_only == {"bus_inbox", "bus_status", "bus_waits", "bus_thread"}
    assert destructive == {"bus_close", "bus_leave", "leave", "bus_gestisci", "bus_archive"}
    assert {hint.open_world_hint for hint in hints.values()} == {False}


def test_the_skill_says_what_the_tools_say_of_waking_and_keeps_codex_from_the_shell():
    options = SimpleNamespace(tools="bus,chat", address=None, program=["natsbus"], tmux=False)
    for name, client in CLIENTS.items():
        text = skill(client, options)
        assert WAKING in text and WAKING in bus_tools.INSTRUCTIONS
        assert ("`natsbus " in text.replace(MARK, "")) == (name != "codex")

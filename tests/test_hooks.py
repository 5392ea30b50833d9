"""Hooks and the `asyncRewake` listener, through real processes."""

import json
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.bus.waking.turns import Turns
from natsbus.core.turn import MAX_HOLDS, Turn
from natsbus.home import client_registry
from tests.clients import StandIn, context, woken_by
from tests.rig import DIRECT, finished, frozen, line, session_of, until, woken

KAI = "kai/noi-calendar"


@pytest.fixture
async def claude(rig):
    project = rig.cwd / "it's $HOME" / "noi-calendar"
    project.mkdir(parents=True)
    rig.roster({"agents": {"alita": {}}, "rules": [{"pattern": str(project), "agent": "kai"}]})
    await rig.cli("setup", "claude", cwd=project)
    return await StandIn.start(rig, project)


async def hook(rig, *args, payload=None, **options):
    done = await rig.cli("hook", *args, "--as", KAI, stdin=json.dumps(payload or {}).encode(), **options)
    return json.loads(done.stdout or "{}")


async def holding(bus):
    """The ids that would hold the first stop of a model that has been given nothing. This reads none of them."""
    found = []

    async def unheard(digest):
        found.extend(entry.id for entry in digest.entries)
        raise BrokenPipeError

    for record in ("turn", "given"):
        await bus.session.host.store.state.purge(f"{record}.{bus.session.me.key}")
    with suppress(BrokenPipeError):
        await Turns(bus.session).stop(unheard)
    return found


async def test_an_idle_client_is_woken_held_until_it_replies_and_woken_again(claude, alita):
    async with claude.mcp() as tools:
        assert KAI in context(await claude.fire("SessionStart", source="startup"))
        assert await claude.fire("UserPromptSubmit", prompt="hello") == {}
        assert await claude.fire("Stop", stop_hook_active=False) == {}
        await until(lambda: claude.listeners() == 1)

        for text in ("fix the time zone", "now the tests"):
            await until(lambda: woken_by(alita, KAI))
            assert await woken_by(alita, KAI) == "hook"
            task = await alita.send(KAI, text, type="request")
            assert task.warnings == []
            assert f"{task.id} delegation from alita/work-hub (normal priority):\n| {text}\n" in await claude.woken()
            held = await claude.fire("Stop", stop_hook_active=False)
            assert held["decision"] == "block" and task.id in held["reason"]
            result = await tools.bus_reply(message_id=task.id, summary="done")
            assert await woken(alita) == [result["id"]]
            assert await claude.fire("Stop", stop_hook_active=True) == {}

        await until(lambda: claude.listeners() == 1)
        await claude.fire("SessionEnd", reason="prompt_input_exit")
        await until(lambda: claude.listeners() == 0)
    assert claude.wakes.empty()
    assert (await session_of(alita, KAI)).state == "gone"


async def test_the_listener_outwaits_a_bus_that_is_down_yields_to_watch_and_ends_with_its_client(rig, claude):
    await rig.down()
    assert await hook(rig, "listen") == {}  # with no client to stay for, it leaves
    listener = await rig.spawn("hook", "listen", "--as", KAI, env={"CLAUDE_PID": str(claude.process.pid)})
    listener.stdin.close()
    await until(lambda: any(record.listener for record in client_registry.read(rig.home).records))
    await rig.up()
    alita, kai = await rig.bus("alita/work-hub"), await rig.bus(KAI)
    await until(lambda: woken_by(alita, KAI))

    watch = await rig.watch(kai)
    first = await alita.send(KAI, "for watch", type="question")
    assert (await line(watch)).startswith(first.id)

    async def resumed():
        return await woken_by(alita, KAI) == "hook"

    await until(resumed)
    await finished(claude.process)
    second = await alita.send(KAI, "for the next client", type="question")
    await listener.wait()
    assert (listener.returncode, await woken(kai)) == (0, [second.id])


async def test_session_start_lists_mail_and_waits_and_a_prompt_tells_only_the_new_once(rig, alita, kai):
    old = await alita.send(KAI, "waiting since yesterday", type="request")
    mine = await kai.send(alita.address, "review this", type="request")
    greeting = context(await hook(rig, "session-start"))
    assert all(part in greeting for part in (KAI, old.id, f"{mine.task_id} from alita/work-hub", "review this"))
    assert await woken(kai) == [old.id]

    read, new = await alita.send(KAI, "seen"), await alita.send(KAI, "two\nlines \x1b[2J", type="question")
    await kai.read(read.id)
    assert await hook(rig, "prompt", payload={"agent_id": "a1"}) == {}
    assert await hook(rig, "prompt", env={"NATSBUS_JOB": "j1"}) == {}
    told = await hook(rig, "prompt", "--client", "gemini")
    assert told["hookSpecificOutput"]["hookEventName"] == "BeforeAgent"
    assert context(told).splitlines()[1:-1] == [
        f"- {new.id} question from alita/work-hub (normal priority):",
        "| two",
        "| lines \\x1b[2J",
    ]
    assert await woken(kai) == []
    assert await hook(rig, "prompt") == {}
    assert (await hook(rig, "stop", "--client=gemini"))["decision"] == "deny"


async def test_a_flood_fits_a_hooks_output_and_a_delegation_stays_in_it(rig, alita, kai):
    task = await alita.send(KAI, "work", type="request")
    for _ in range(40):
        await alita.send(KAI, "x" * 5000)
    text = context(await hook(rig, "prompt"))
    assert len(text) < 10_000
    assert all(part in text for part in (f"{task.id} delegation", "| work\n", "more, which bus_inbox"))


async def test_only_the_rows_of_the_wake_table_hold_a_stop(alita, kai, kai2):
    for quiet in ("info", "event", "brief"):
        await alita.send(KAI, "fyi", type=quiet, priority="high")
    assert await holding(kai) == []

    chat, urgent = await alita.send(KAI, "hi", type="chat"), await alita.send(KAI, "!", priority="urgent")
    assert await holding(kai) == [chat.id, urgent.id]
    await kai.read(chat.id)
    await kai.read(urgent.id)
    assert await holding(kai) == [urgent.id]
    await kai.close(urgent.id)

    task = await alita.send("kai", "work", type="request")
    assert await holding(kai) == await holding(kai2) == [task.id]
    await kai.read(task.id)
    assert (await holding(kai), await holding(kai2)) == ([task.id], [])
    question = await kai.reply(task.id, "which?", type="question")
    assert (await holding(kai), await holding(alita)) == ([], [question.id])
    answer = await alita.reply(question.id, "that")
    assert await holding(kai) == [answer.id]
    await kai.close(answer.id)
    assert await holding(kai) == [task.id]
    result = await kai.reply(task.id, "done")
    assert (await holding(kai), await holding(alita)) == ([], [result.id])

    shared = await alita.send("kai", "done", type="response", task_id=(await kai.expect("x")).task_id)
    assert (await holding(kai), await holding(kai2)) == ([shared.id], [])


async def test_in_a_channel_all_talk_is_told_and_only_a_mention_or_a_reply_holds_until_read(alita, kai):
    for member in (alita, kai):
        await member.join(["#auth"])
    own = await kai.send("#auth", "which cookie?", type="chat")
    talk = await alita.send("#auth", "thinking aloud", type="chat")
    mention = await alita.send("#auth", "@kai look", type="chat")
    reply = await alita.send("#auth", "that one", type="chat", in_reply_to=own.id)
    assert [row["id"] for row in (await Turns(kai.session).prompt()).rows] == [talk.id, mention.id, reply.id]
    assert (await woken(kai), await holding(kai)) == ([], [mention.id, reply.id])
    await kai.read(mention.id)
    assert await holding(kai) == [reply.id]


async def test_a_stop_is_held_three_times_and_then_only_for_newer_mail_or_after_a_prompt(alita, kai):
    async def stops(count):
        return [bool((await Turns(kai.session).stop()).rows) for _ in range(count)]

    await alita.send(KAI, "work", type="request")
    assert await stops(6) == [True, True, True, False, False, False]
    await alita.send(KAI, "more", type="request")
    assert await stops(5) == [True, True, True, False, False]
    await Turns(kai.session).prompt()
    assert await stops(1) == [True]


@given(st.lists(st.lists(st.integers(1, 50), max_size=3), max_size=30))
def test_no_stream_of_mail_holds_more_than_three_stops_running(stops):
    turn, running = Turn(), 0
    for mail in stops:
        turn = turn.stopped(mail)
        running = running + 1 if turn.held else 0
        assert running <= MAX_HOLDS and (mail or not turn.held)


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["stop"], b"{}", "natsbus up"),
        (["prompt"], b"\xff[", "JSON object"),
        (["prompt"], b"[" * 100_000, "JSON object"),
        (["stop", "--frobnicate"], b"{}", "--frobnicate"),
        (["listen", "--client", "vim"], b"{}", "claude, codex, gemini"),
        ([], b"", "session_start"),
    ],
    ids=["bus down", "not text", "too deep", "bad flag", "bad client", "no event"],
)
async def test_a_hook_that_fails_exits_0_and_tells_the_model_nothing(cold, arguments, stdin, cause):
    done = await cold.cli("hook", *arguments, stdin=stdin)
    assert done.stdout == "" and cause in done.stderr


async def test_a_frozen_server_an_open_pipe_and_a_headless_run_hold_nothing_up(rig):
    headless = await rig.cli("hook", "listen", env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"})
    assert headless.stdout == headless.stderr == ""
    with frozen(rig.files.server.pid()):
        process = await rig.spawn("hook", "stop")
        assert b"does not answer" in await process.stderr.read()
        assert await process.wait() == 0


async def test_a_hook_with_nothing_to_say_imports_no_heavy_library(rig):
    done = await rig.cli("hook", "stop", program=[sys.executable, "-X", "importtime", "-m", "natsbus"], env=DIRECT)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "natsbus.bus.waking.turns" in imported and not imported & {"typer", "pydantic", "rich", "fastmcp", "tomlkit"}

"""The ways of waking a client, and what must not count as one. `real_clients/` runs them in the clients themselves."""

import json
import shlex
import sys

import pytest

from natsbus.clients.waking.codex.pairing import Pairing
from natsbus.clients.waking.codex.terminals import Terminal
from natsbus.clients.waking.route import LINE
from tests.clients import recording, woken_by
from tests.parents import Parent
from tests.rig import NATSBUS, finished, session_of, until, woken

KAI = "kai/noi-calendar"
ACTIVITY = {"session-start": "idle", "prompt": "working", "tool": "working", "permission": "blocked", "stop": "idle"}


async def test_what_each_real_client_sent_is_one_session_that_shows_what_it_did(rig, alita):
    for app in ("claude", "codex", "gemini", "opencode"):
        (folder := rig.cwd / app).mkdir()
        address = f"{app}/{app}"
        client = await Parent.start(rig, app, folder)
        for call in recording(app)["hooks"]:
            sent = json.loads(json.dumps(call["input"]).replace("/project", str(folder)))
            await client.hook(call["hook"], **sent)
            if call["hook"] in ACTIVITY:
                session = await session_of(alita, address)
                assert (session.client, session.activity) == (app, ACTIVITY[call["hook"]]), call
        assert await session_of(alita, f"{address}-b") is None


async def test_a_watch_that_wakes_nobody_prints_and_leaves_the_wake(rig, alita, kai, scratch_home):
    log = rig.cwd / "log"
    to_file = f"exec {shlex.join(NATSBUS)} watch --follow --as {KAI} > log"
    await rig.spawn(program=["sh", "-c", to_file])
    under_gemini = await rig.spawn("watch", "--as", KAI, env={"GEMINI_CLI": "1"})
    first = await alita.send(KAI, "first", type="question")
    assert (await finished(under_gemini)).stdout.startswith(first.id)
    await until(lambda: log.exists() and first.id in log.read_text())
    second = await alita.send(KAI, "second", type="question")
    await until(lambda: second.id in log.read_text())
    assert len(log.read_text().splitlines()) == 2
    assert await woken_by(alita, KAI) is None
    assert await woken(kai) == [first.id, second.id]

    settings = {"tools": {"shell": {"backgroundCompletionBehavior": "inject"}}, "experimental": {"modelSteering": True}}
    (scratch_home / ".gemini").mkdir()
    (scratch_home / ".gemini/settings.json").write_text(json.dumps(settings))
    injecting = await rig.watch(kai, env={"GEMINI_CLI": "1"})
    assert await woken_by(alita, KAI) == "inject"
    await alita.send(KAI, "third", type="question")
    assert (await finished(injecting)).stdout == f"{LINE}\n"


async def test_the_listener_leaves_at_once_under_any_program_but_claude_code(rig, alita):
    await alita.send(KAI, "this would end a listener with code 2", type="question")
    other = await Parent.start(rig, "claude", rig.cwd)
    above_it = str(rig.home.caller.pid)
    assert await other.shell("hook", "listen", "--as", KAI, stdin="{}") == {}
    assert await other.shell("hook", "listen", "--as", KAI, stdin="{}", CLAUDE_PID=above_it) == {}
    with pytest.raises(AssertionError, match="this would end a listener"):
        await other.shell("hook", "listen", "--as", KAI, stdin="{}", CLAUDE_PID=str(other.process.pid))


async def test_in_a_sandbox_the_error_names_it_and_points_to_the_tools(rig):
    sandboxed = (
        "import runpy, socket, sys\n"
        "def forbid(event, _):\n"
        "    if event == 'socket.connect': raise PermissionError(1, 'Operation not permitted')\n"
        "sys.addaudithook(forbid)\n"
        "socket.socket.send = lambda *_: forbid('socket.connect', ())\n"  # So no thread can wake the event loop.
        "runpy.run_module('natsbus', run_name='__main__')"
    )
    checked = await rig.cli("doctor", program=[sys.executable, "-c", sandboxed], code=3)
    assert "sandbox" in checked.stdout
    refused = await rig.cli("inbox", program=[sys.executable, "-c", sandboxed], code=3)
    assert "sandbox" in refused.stderr and "MCP tools" in refused.stderr and "natsbus up" not in refused.stderr


def test_a_codex_thread_counts_as_shown_only_where_that_is_certain():
    pairing = Pairing()
    one, two = Terminal(1, "/"), Terminal(2, "/")

    def shown(threads, *terminals, now=0):
        pairing.update(list(threads), terminals, now)
        return "".join(sorted(pairing.shown))

    assert shown("z") == ""  # An editor's thread has no terminal, and has not been left either.
    assert not pairing.left
    assert shown("a", one) == "a"
    assert shown("ab", one, two) == "ab"

    assert shown("abc", one._replace(just_typed=True), two) == "bc"  # A clear.
    assert (pairing.follows, set(pairing.left)) == ({"c": "a"}, {"a"})
    assert shown("bcd", one._replace(just_typed=True), two._replace(just_typed=True)) == ""  # But whose?
    assert shown("bcd", one._replace(just_typed=True), two) == ""
    assert shown("cd", one, two) == "cd"  # The daemon has unloaded the one that was left.

    assert shown("cd", one) == "c"  # A quit.
    assert shown("cd", one, Terminal(3, "/")) == "c"  # A new terminal may be at a dialog, with no thread yet.
    assert shown("cd", one, Terminal(4, "/", resumes=True)) == "cd"
    assert shown("cd") == ""
    assert set(pairing.left) == {"c", "d"}
    assert shown("d", Terminal(5, "/"), now=100) == "d"  # It would have been unloaded by now.

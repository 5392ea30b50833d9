"""The node runs hooks, commands and listeners for thin clients, and nothing depends on it."""

import asyncio
import fcntl
import json
import os
import pty
import re
import shutil
import signal
import stat
import struct
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

import natsbus
from natsbus.clients.setup.entries import HOOK_PROGRAM
from natsbus.ipc import protocol
from natsbus.ipc.connection import request
from natsbus.ipc.remote_call import read_frame
from tests.rig import DIRECT, NATSBUS, PATIENCE, Rig, finished, freeze, frozen, line, texts, until, woken
from tests.sockets import connected, losing_the_answer, socket_of
from tests.warm import without_warm_starts

TRACING = [sys.executable, "-X", "importtime", *HOOK_PROGRAM[-2:]]
ATTEMPTS = 10


async def imports_of(rig, *arguments, **options):
    """What a call imports when the node runs it. On a starved machine the node can seem frozen, so it tries again."""
    for _ in range(ATTEMPTS):
        done = await finished(await rig.spawn(*arguments, program=TRACING, **options))
        assert done.returncode == 0, done
        imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
        if "asyncio" not in imported:
            break
    return imported


async def test_a_call_that_the_node_runs_imports_next_to_nothing(rig):
    for arguments in (["hook", "stop"], ["send", "--to", "kai", "x"], ["inbox"], ["watch", "--wait", "0"]):
        assert not await imports_of(rig, *arguments) & {"asyncio", "typing", "re", "json", "socket", "enum"}


async def test_a_long_home_and_a_server_that_is_named_by_its_url_are_served(tmp_path, rig, monkeypatch):
    (deep := tmp_path / ("d" * 200)).mkdir()
    monkeypatch.setenv("NATSBUS_URL", rig.home.url())
    other = Rig(deep)
    rig.stack.push_async_callback(other.close)
    await other.cli("send", "--to", "kai/x", "with no node")
    await other.up()
    assert "asyncio" not in await imports_of(other, "send", "--to", "kai/x", "through the node")
    assert set(await texts(await rig.bus("kai/x"))) == {"with no node", "through the node"}

    # A caller that names another server must not reach this one through the node.
    refused = await other.cli("send", "--to", "kai/x", "astray", env={"NATSBUS_URL": "nats://127.0.0.1:1"}, code=3)
    assert "safe to repeat" in refused.stderr


def at_terminal(rig, columns, *arguments, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    environment = {name: value for name, value in rig.env(TERM="xterm", **variables).items() if name != "COLUMNS"}
    subprocess.run([*NATSBUS, *arguments], stdout=theirs, env=environment, cwd=rig.cwd, check=True)
    screen = os.read(ours, 100_000).decode()
    for end in (ours, theirs):
        os.close(end)
    return re.sub(r"\b\d+[sm] +", "AGE ", screen)


async def test_both_paths_print_and_exit_alike(rig, alita, kai):
    task = await alita.send(kai.address, "naïve ✓ " * 12, kind="delegation", priority="urgent")
    await kai.read(task.id)
    (rig.cwd / "note.txt").write_text("attached")
    as_kai = ("--as", kai.address)
    for arguments, options in [
        (("inbox", *as_kai), {"env": {"PYTHONIOENCODING": "ascii"}}),
        (("read", task.id, "--json", *as_kai), {}),
        (("read", "nonesuch"), {}),
        (("wait", task.task_id, "--timeout", "0", "--as", alita.address), {}),
        (("send", "--to", "kia", "-"), {"stdin": b"\xef\xbb\xbfpiped\r\n"}),
        (("send", "--to", "kai", "--key", "k", "--dry-run", "--context-file", "note.txt", "- a list"), {}),
        (("send", "--prioty", "high", "x"), {}),
        (("reply", "x", "y", "--question", "--result"), {}),
        (("close", "--help"), {}),
        (("hook", "stop"), {"stdin": b"[]"}),
        (("mcp", "--tools", "nonesuch"), {}),
    ]:
        variables = options.pop("env", {})
        served = await rig.cli(*arguments, code=None, env=variables, **options)
        direct = await rig.cli(*arguments, code=None, env=variables | DIRECT, **options)
        assert vars(served) == vars(direct)
        assert served.stdout or served.stderr

    narrow = at_terminal(rig, 110, "inbox", *as_kai)
    assert "\x1b[" in narrow and narrow == at_terminal(rig, 110, "inbox", *as_kai, **DIRECT)
    assert narrow != at_terminal(rig, 250, "inbox", *as_kai)


@pytest.mark.parametrize("variables", [{}, DIRECT], ids=["node", "direct"])
async def test_a_signal_ends_a_call_and_its_work(rig, alita, kai, variables):
    async def listening():
        return (await kai.session.host.presences.get(kai.session.me)).listener

    for number in (signal.SIGINT, signal.SIGTERM):
        watch = await rig.watch(kai, env=variables)
        watch.send_signal(number)
        assert vars(await finished(watch)) == vars(subprocess.CompletedProcess("natsbus", 128 + number, "", ""))
        await until(lambda: _is_false(listening))

    blocked = await rig.spawn("inbox", "--wait", "10m", "--as", kai.address, env=variables)
    await until(lambda: _has_client(kai, "read"))
    blocked.send_signal(signal.SIGINT)
    assert vars(await finished(blocked)) == vars(subprocess.CompletedProcess("natsbus", 130, "", ""))


async def _is_false(look):
    return not await look()


async def _has_client(bus, kind):
    presence = await bus.session.host.presences.get(bus.session.me)
    return any(client.kind == kind for client in presence.clients)


async def test_callers_at_once_never_see_each_others_identity_folder_or_settings(rig, alita):
    rig.roster({"agents": {"alita": {}}, "rules": [{"pattern": str(rig.cwd), "agent": "kai"}]})
    callers = {}
    for number in range(6):
        (folder := rig.cwd / f"f{number}").mkdir()
        callers[f"kai/f{number}"] = {"cwd": folder}
        callers[f"vera/v{number}"] = {"cwd": folder, "env": {"AB_AGENT": "vera", "AB_SESSION_SLUG": f"v{number}"}}
    # Each call is under way, and waits for its input, before any of them ends.
    sends = {me: await rig.spawn("send", "--to", alita.address, "-", **options) for me, options in callers.items()}
    broken = await rig.cli("inbox", env={"AB_SESSION_TTL_MIN": "soon"}, code=1)
    assert "AB_SESSION_TTL_MIN" in broken.stderr
    results = await asyncio.gather(*(finished(process, me.encode()) for me, process in sends.items()))
    assert {done.returncode for done in results} == {0}
    rows = (await alita.inbox()).messages
    assert sorted((row.reply_to, row.summary) for row in rows) == sorted((me, me) for me in callers)


def is_exit(kind, _):
    return kind == protocol.EXIT


async def test_a_call_whose_answer_is_lost_is_carried_out_once(rig, alita, kai):
    async def without_answer(*arguments, **options):
        async with losing_the_answer(rig, is_exit):
            return json.loads((await finished(await rig.spawn(*arguments, "--json"), **options)).stdout)

    send = ("send", "--as", alita.address, "--to", kai.address, "--kind", "delegation", "-")
    sent = await without_answer(*send, stdin=b"work")
    assert not sent.get("duplicate")
    assert [(row.id, row.summary) for row in (await kai.inbox()).messages] == [(sent["id"], "work")]

    # The first attempt takes the message out of the inbox, where the start of an id is looked up.
    result = await without_answer("reply", sent["id"][:6], "done", "--result", "--as", kai.address)
    second = await alita.send(kai.address, "more work", kind="delegation")
    closed = await without_answer("close", second.id[:6], "--note", "done too", "--as", kai.address)
    assert "not sent" not in closed.get("note", "")
    assert [row.id for row in (await alita.inbox()).messages] == [result["id"], closed["result_id"]]
    assert [wait.status for wait in (await alita.waits()).waits] == ["done", "done"]

    large = await alita.send(kai.address, "x" * 2 * protocol.MAX_TEXT_BYTES, type="chat")
    assert len((await rig.json("read", large.id[:6], "--as", kai.address))["summary"]) == 2 * protocol.MAX_TEXT_BYTES


async def test_a_send_that_may_have_been_stored_never_claims_otherwise(rig, kai):
    def stop_the_server(kind, _):
        if kind == protocol.EXIT:
            freeze(rig.files.server.pid())
        return kind == protocol.EXIT

    try:
        async with losing_the_answer(rig, stop_the_server) as lost:
            first = await finished(await rig.spawn("send", "--to", kai.address, "x"))
    finally:
        rig.files.server.signal(signal.SIGCONT)
    if lost:  # Otherwise the machine was so busy that the caller gave the node up earlier.
        assert first.returncode == 3
        key = re.search(r"may have been stored.* key (\w+)", first.stderr)[1]
        await rig.cli("send", "--to", kai.address, "x", "--key", key)
    assert await texts(kai) == ["x"]


async def test_a_frozen_node_holds_nothing_up_and_repeats_nothing_when_it_thaws(rig, alita, kai):
    client = await rig.spawn(program=["cat"])
    variables = {"CLAUDECODE": "1", "CLAUDE_PID": str(client.pid)}
    listener = await rig.spawn("hook", "listen", "--as", kai.address, env=variables)
    listener.stdin.close()
    await until(lambda: _has_client(kai, "hook"))
    with frozen(rig.files.node.pid()):
        await finished(await rig.spawn("send", "--to", kai.address, "--type", "question", "awake?"))
        woke = await finished(listener)
    assert woke.returncode == 2 and woke.stderr.count("awake?") == 1
    await rig.cli("inbox")
    assert await texts(kai) == ["awake?"]
    assert await woken(kai) == []


async def test_listeners_and_waits_outlive_the_node(rig, alita, kai):
    task = await alita.send("vera/x", "work", kind="delegation")
    watch = await rig.watch(kai, "--follow")
    waiting = await rig.spawn("wait", task.task_id, "--as", alita.address)
    await until(lambda: psutil.Process(waiting.pid).net_connections("unix"))
    await rig.down()
    await rig.up()
    await alita.send(kai.address, "after a restart", type="question")
    assert "after a restart" in await line(watch)
    await (await rig.bus("vera/x")).reply(task.id, "the result", status="done")
    waited = await finished(waiting)
    assert waited.returncode == 0 and waited.stdout.count("the result") == 1


async def test_a_hook_waits_for_input_that_comes_late_and_in_pieces(rig, alita, kai):
    await alita.send(kai.address, "for the session, and not for its subagent", type="question")
    hook = await rig.spawn("hook", "prompt", "--as", kai.address)
    for piece in (b'{"input": {}', b', "agent_id": "a1"}'):
        await asyncio.sleep(0.6)  # The delay is what is tested.
        hook.stdin.write(piece)
    assert await asyncio.wait_for(hook.stdout.read(), PATIENCE) == b""


async def test_the_socket_is_private_and_refuses_what_is_no_call(rig, alita, kai):
    assert stat.S_IMODE(socket_of(rig).stat().st_mode) == 0o600
    good = protocol.frame(protocol.REQUEST, request(["watch", "--as", "vera/x"], "key"))
    for data in (
        b"GET / HTTP/1.1\r\n\r\n",
        protocol.REQUEST + (2**31).to_bytes(4),
        protocol.frame(protocol.REQUEST, b"\xff\0\0"),
        good + protocol.frame(b"z"),
        good + protocol.LINE + (2**31).to_bytes(4),
    ):
        async with connected(rig) as (reader, writer):
            writer.write(data)
            answer = await asyncio.wait_for(reader.read(), PATIENCE)
            assert answer in (b"", protocol.frame(protocol.DECLINED))
    async with connected(rig) as (reader, writer):
        writer.write(protocol.frame(protocol.REQUEST, request(["down"], "key")))
        assert await read_frame(reader, 100) == (protocol.DECLINED, b"")
    assert "Traceback" not in rig.files.node_log.read_text()


async def test_a_caller_that_stops_reading_holds_up_nobody_and_loses_no_wake(rig, alita, kai):
    stuck = await rig.watch(kai)
    freeze(stuck.pid)
    sent = await alita.send(kai.address, "x", type="question")
    assert "asyncio" not in await imports_of(rig, "inbox", "--as", kai.address)
    stuck.kill()
    assert await woken(kai) == [sent.id]


async def test_an_upgraded_node_renews_itself_and_one_of_another_installation_says_how(cold, tmp_path):
    package = shutil.copytree(Path(natsbus.__file__).parent, tmp_path / "other" / "natsbus")
    elsewhere = without_warm_starts(cold.env()) | {"PYTHONPATH": str(package.parent)}
    await cold.up()
    await cold.down()  # The home now has its name and its ports.
    await cold.cli("up", env=elsewhere)
    pids = cold.files.pids()
    record = cold.home.node_dir / "installation"
    before = record.read_text()

    vera = await cold.bus("vera/x")
    watch = await cold.watch(vera, env=elsewhere)

    # The new release needs a name that the sleeping listener's own modules do not have.
    for module, addition in (("ipc/input.py", "NEW = 1"), ("ipc/local_call.py", "from natsbus.ipc.input import NEW")):
        (package / module).write_text(f"{(package / module).read_text()}\n{addition}\n")
    (package / "__init__.py").touch()
    await until(lambda: record.read_text() != before or not cold.files.node.held(), PATIENCE * 2)
    assert cold.files.pids() == pids
    await cold.up()
    await (await cold.bus("alita/x")).send(vera.address, "after the upgrade", type="question")
    assert "after the upgrade" in await line(watch)

    sent = await cold.cli("send", "--to", "kai/x", "x", program=TRACING)
    assert "natsbus.bus.mail.sending" in sent.stderr
    assert "natsbus up --renew" in (await cold.cli("status")).stderr
    assert "--renew" not in (await cold.cli("up", "--renew")).stderr
    assert cold.files.server.pid() == pids["server_pid"]
    assert "asyncio" not in await imports_of(cold, "inbox")
    assert await texts(await cold.bus("kai/x")) == ["x"]


async def test_callers_that_wait_for_a_lock_hold_up_nobody_else(rig, kai):
    clients = [await rig.spawn(program=["cat"]) for _ in range(8)]  # On two cores, asyncio has six threads.
    lock = str(rig.home.node_dir / "clients.lock")
    node = psutil.Process(rig.files.node.pid())
    hooks = []
    with rig.home.locked("clients"):
        for client in clients:
            hook = await rig.spawn("hook", "session-start", env={"CLAUDECODE": "1", "CLAUDE_PID": str(client.pid)})
            hook.stdin.close()
            hooks.append(hook)
        await until(lambda: [file.path for file in node.open_files()].count(lock) == len(hooks))
        assert "asyncio" not in await imports_of(rig, "send", "--to", kai.address, "meanwhile")
        assert all(hook.returncode is None for hook in hooks)
    greetings = [await finished(hook) for hook in hooks]
    assert len({done.stdout for done in greetings}) == len(hooks) and not any(done.stderr for done in greetings)

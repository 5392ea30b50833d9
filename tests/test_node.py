"""The node and its server."""

import asyncio
import hashlib
import os
import signal
import socket
import stat
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nats
import pytest

from natsbus import Refused, Unreachable
from natsbus.home.surroundings import this_process
from natsbus.node import control
from natsbus.node.files import NodeFiles
from natsbus.server import binary
from natsbus.server.process import port_is_free
from tests.rig import finished, free_port, freeze, kill_unnoticed, line, texts, until


def ports():
    return "--port", free_port(), "--http-port", free_port()


def stand_in(path, version):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\necho 'nats-server: v{version}'\n")
    path.chmod(0o755)
    return path


async def test_ten_ups_at_once_give_one_node(cold):
    chosen = ports()
    reports = await asyncio.gather(*(cold.json("up", "--host", "Studio", *chosen) for _ in range(10)))
    assert sum(report["started"] for report in reports) == 1
    assert {report["node"]["pid"] for report in reports} == {(await cold.json("status"))["node"]["pid"]}
    await cold.cli("down")
    assert cold.files.pids() == {"pid": None, "server_pid": None}
    await cold.cli("down")
    again = await cold.json("up")
    assert (again["host"], again["url"]) == ("studio", f"nats://127.0.0.1:{chosen[1]}")


async def test_the_token_is_needed_and_kept_private(rig):
    url = (await rig.cli("url")).stdout.strip()
    token, address = url.removeprefix("nats://").split("@")
    with pytest.raises(nats.errors.Error, match="Authorization"):
        await nats.connect(address, allow_reconnect=False, error_cb=partial(asyncio.sleep, 0))
    holders = [path for path in rig.home.path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert {path.name for path in holders} == {"token", "url", "server.conf"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    assert "sync_interval: always" in rig.files.server_config.read_text()


async def test_mail_flows_while_the_node_is_dead_and_the_next_node_adopts_the_server(rig):
    before = rig.files.pids()
    os.kill(before["pid"], signal.SIGKILL)
    await until(lambda: not rig.files.node.held())
    assert "stale pid file" in (await rig.cli("up")).stderr
    await kill_unnoticed(rig.files.node)
    alita, kai = await rig.bus("alita/work-hub"), await rig.bus("kai/one")
    await alita.send(kai.address, "no node needed")
    assert not rig.files.node.held()
    await rig.up()
    assert rig.files.server.pid() == before["server_pid"]
    await rig.kill_server()
    assert await texts(kai) == ["no node needed"]


async def test_up_starts_a_node_when_the_one_that_it_waited_for_was_dying(cold, monkeypatch):
    cold.configure(port=free_port(), http_port=free_port())
    cold.home.host_file.write_text(cold.host)
    dying = cold.files.node.acquire()  # A killed process holds its lock until its memory is freed.
    is_ready = NodeFiles.is_ready

    def dies_at_the_first_look(files):
        dying.close()
        return is_ready(files)

    monkeypatch.setattr(NodeFiles, "is_ready", dies_at_the_first_look)
    await cold.up()
    assert cold.files.is_ready()


async def test_up_waits_for_the_port_of_a_server_that_is_dying(cold, monkeypatch):
    port = free_port()
    cold.configure(port=port, http_port=free_port())
    dying = socket.create_server(("127.0.0.1", port))

    def dies_after_the_first_look(port):
        with dying:
            return port_is_free(port)

    monkeypatch.setattr(control, "port_is_free", dies_after_the_first_look)
    await cold.up()
    assert cold.files.is_ready()


async def test_a_stale_pid_file_never_gets_another_process_killed(cold):
    bystander = await cold.spawn(program=["cat"])
    for pid_file in (cold.files.node, cold.files.server):
        pid_file.write(bystander.pid)
    assert "not running" in (await cold.cli("down")).stdout
    assert (await finished(bystander, b"alive")).stdout == "alive"


async def test_settings_that_are_refused_change_nothing(rig):
    before = rig.files.pids()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in (await rig.cli("up", "--port", port, code=1)).stderr
    assert "belongs to the host laptop" in (await rig.cli("up", "--host", "other", code=1)).stderr
    assert (await rig.json("up"))["node"] == before


async def test_foreground_runs_until_it_is_interrupted(cold):
    node = await cold.spawn("up", "--foreground", *ports())
    assert "natsbus is up" in await line(node)
    assert (await cold.json("up"))["node"]["pid"] == node.pid
    node.send_signal(signal.SIGINT)
    assert (await finished(node)).returncode == 0
    assert not cold.files.server.held()


STUCK_IN_NATIVE_CODE = """
import time
from pydantic_core import SchemaValidator, core_schema

def never_end(_):
    print("importing", flush=True)
    while True:
        time.sleep(0.001)

SchemaValidator(core_schema.no_info_plain_validator_function(never_end)).validate_python(None)
"""


async def test_a_node_that_is_stopped_while_it_imports_its_tools_ends_well(cold, tmp_path):
    """A login service takes any other ending for a crash, and starts the node again."""
    (tmp_path / "fastmcp.py").write_text(STUCK_IN_NATIVE_CODE)
    node = await cold.spawn("up", "--foreground", *ports(), env={"PYTHONPATH": str(tmp_path)})
    assert "natsbus is up" in await line(node)
    assert "importing" in await line(node)
    node.terminate()
    assert (await finished(node)).returncode == 0


async def test_a_frozen_server_fails_a_send_with_the_key_to_repeat_it(rig, alita, kai):
    await alita.send(kai.address, "first")
    freeze(rig.files.server.pid())
    with pytest.raises(Unreachable, match="may have been stored") as failure:
        await alita.send(kai.address, "doubtful")
    rig.files.server.signal(signal.SIGCONT)
    await alita.send(kai.address, "doubtful", key=failure.value.key)
    assert await texts(kai) == ["first", "doubtful"]


async def test_a_store_of_a_newer_format_is_refused(rig, alita):
    await alita.session.host.store.state.update("store", lambda meta: meta | {"format": 99}, {})
    assert "Upgrade natsbus" in (await rig.cli("inbox", code=1)).stderr
    await rig.down()
    assert "format 99" in (await rig.cli("up", code=1)).stderr


async def test_someone_elses_server(cold, tmp_path):
    port = free_port()
    theirs = {"NATSBUS_URL": f"nats://me:s3cret@127.0.0.1:{port}"}
    refusal = (await cold.cli("up", *ports(), env=theirs, code=3)).stderr
    assert str(port) in refusal and "s3cret" not in refusal
    options = ("-a", "127.0.0.1", "-p", port, "-js", "-sd", tmp_path / "theirs", "--user", "me", "--pass", "s3cret")
    server = await cold.spawn(*options, program=[os.environ["NATSBUS_SERVER"]])
    await server.stderr.readuntil(b"Server is ready")
    assert "natsbus up" in (await cold.cli("inbox", env=theirs, code=3)).stderr
    assert (await cold.json("up", env=theirs))["node"]["server_pid"] is None
    await cold.cli("send", "--to", "kai", "hello", env=theirs)
    await cold.cli("down")
    assert (await cold.json("inbox", "--as", "kai/x", env=theirs))["count"] == 1


async def test_an_old_server_is_refused_with_the_reason(cold, tmp_path):
    old = {"NATSBUS_SERVER": str(stand_in(tmp_path / "old", "2.10.27"))}
    assert "2.10.27; natsbus needs 2.15" in (await cold.cli("up", *ports(), env=old, code=1)).stderr


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A local copy of a release page, and a PATH with only an old server on it."""
    folder = tmp_path / "releases" / binary.RELEASE
    folder.mkdir(parents=True)
    archive = folder / f"{binary.release_name()}.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(stand_in(tmp_path / "new", "2.15.1"), f"{binary.release_name()}/nats-server")
    (folder / "SHA256SUMS").write_text(f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("NATSBUS_RELEASES_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("PATH", str(stand_in(tmp_path / "bin" / "nats-server", "2.9.10").parent))
        monkeypatch.delenv("NATSBUS_SERVER")
        yield archive
        http.shutdown()


def test_the_server_is_fetched_once_into_the_cache(release, scratch_home):
    said = []
    fetched = binary.find_server(this_process(), said.append)
    assert fetched.is_relative_to(scratch_home) and binary.version_of(fetched) == (2, 15, 1)
    assert "2.9.10" in said[0] and "Fetching" in said[1]
    release.unlink()
    assert binary.find_server(this_process(), said.append) == fetched


def test_a_download_that_fails_its_checksum_is_not_kept(release, scratch_home):
    release.write_bytes(release.read_bytes() + b"!")
    with pytest.raises(Refused, match="SHA256SUMS"):
        binary.find_server(this_process(), print)
    assert not list(scratch_home.rglob("nats-server"))


@pytest.mark.parametrize("response", [b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\nhalf", b"no HTTP\r\n", b""])
async def test_a_download_that_is_cut_says_what_to_do(cold, scratch_home, response):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(response)
        writer.close()

    port = free_port()
    variables = {"NATSBUS_RELEASES_URL": f"http://127.0.0.1:{port}", "NATSBUS_SERVER": "", "PATH": "/nowhere"}
    async with await asyncio.start_server(answer, "127.0.0.1", port):
        done = await cold.cli("up", *ports(), env=variables, code=1)
    assert "the download broke off" in done.stderr and "run `natsbus up` again" in done.stderr
    assert not list(scratch_home.rglob("nats-server"))

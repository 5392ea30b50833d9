"""What macOS needs, as far as it can be shown on any system."""

import fcntl
import os
import plistlib
import re
import resource
import socket
import ssl
import sys
import threading
import tomllib
import unicodedata
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import natsbus
from natsbus.bus.host import Host
from natsbus.cli.clients import doctor_checks as doctor
from natsbus.core.address import Address
from natsbus.core.presence import Client
from natsbus.home.folder import write_file
from natsbus.home.machine import this_machine
from natsbus.ipc.protocol import ShortPath
from natsbus.links.certificates import issue
from natsbus.node import login_unit
from natsbus.server import binary
from tests.mac import Mac
from tests.parents import Parent
from tests.repositories import git, repository
from tests.rig import finished, free_port, frozen, session_of
from tests.test_ipc import TRACING


@pytest.fixture
def https(tmp_path):
    """The address of a file on an HTTPS server, and the file of that server's CA."""
    credentials = issue("releases", "127.0.0.1")
    (tmp_path / "ca.pem").write_text(credentials.ca)
    (tmp_path / "own.pem").write_text(credentials.certificate + credentials.key)
    (tmp_path / "file").write_text("content")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"https://127.0.0.1:{server.server_port}/file", tmp_path / "ca.pem"
        server.shutdown()


def test_the_download_is_verified_without_pythons_own_root_certificates(https, monkeypatch):
    url, ca_file = https
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)  # as in python.org's build
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        binary._download(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))
    assert binary._download(url) == b"content"


async def test_the_login_service_succeeds_when_a_node_already_runs(rig):
    before = rig.files.pids()
    done = await rig.cli(*login_unit.ARGUMENTS, program=[sys.executable])
    assert "already up" in done.stdout
    other_port = await rig.cli("up", "--foreground", "--port", free_port(), code=1)
    assert "natsbus down" in other_port.stderr
    assert rig.files.pids() == before


def test_the_launch_agent_keeps_a_log_in_the_home(cold, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        job = plistlib.loads(login_unit.unit(cold.home).text.encode())
    assert Path(job["StandardErrorPath"]) == Path(job["StandardOutPath"]) == cold.home.node_dir / "service.log"
    assert job["KeepAlive"] == {"SuccessfulExit": False}
    assert job["ProcessType"] == "Interactive"


@pytest.mark.parametrize(("exit_code", "domain", "session"), [(0, "gui", None), (113, "user", "Background")])
def test_the_launch_agent_goes_where_the_mac_has_a_place_for_it(cold, monkeypatch, exit_code, domain, session):
    launchctl = cold.cwd / "launchctl"
    launchctl.write_text(f"#!/bin/sh\nexit {exit_code}\n")
    launchctl.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(cold.cwd))
        patch.setattr(sys, "platform", "darwin")
        unit = login_unit.unit(cold.home)
    assert unit.start.startswith(f"launchctl bootstrap {domain}/{os.getuid()} ")
    assert plistlib.loads(unit.text.encode()).get("LimitLoadToSessionType") == session


async def test_the_bus_does_not_stay_down_if_the_service_manager_refuses_the_unit(rig):
    for refusing in ("launchctl", "systemctl"):
        (rig.cwd / refusing).symlink_to("/bin/false")
    (rig.cwd / "natsbus").write_text(f'#!/bin/sh\nexec {sys.executable} -P -m natsbus "$@"\n')
    (rig.cwd / "natsbus").chmod(0o755)
    before = rig.files.node.pid()
    printed = (await rig.cli("service", "install")).stdout.splitlines()[-1]
    await rig.cli("-c", printed, program=["/bin/sh"], env={"PATH": str(rig.cwd)})
    assert rig.files.node.pid() not in (None, before)


async def test_two_clients_keep_their_sessions_when_the_clock_is_corrected(cold, monkeypatch):
    mac = Mac(cold, monkeypatch)
    monkeypatch.setenv("NATSBUS_TEST_PSUTIL", "as on macOS")
    rig = await cold.up()
    shop = repository(rig.cwd / "shop")
    one, two = [await Parent.start(rig, "claude", shop) for _ in range(2)]
    assert [await one.greeted_as(), await two.greeted_as()] == ["shop/shop", "shop/shop-b"]
    mac.jump(1)
    task = await rig.json("send", "--as", "alita/hub", "--to", "shop/shop", "--type", "request", "work")
    assert task["id"] not in await two.hook("prompt")
    assert task["id"] in await one.hook("prompt")


async def test_a_client_does_not_live_on_in_a_later_process_with_its_pid(rig, kai, alita):
    watch = await rig.watch(kai)

    def with_an_earlier_start(presence):
        earlier = [one._replace(started=one.started - 1) if one.pid == watch.pid else one for one in presence.clients]
        return presence._replace(clients=tuple(earlier))

    with frozen(watch.pid), frozen(rig.files.node.pid()):
        assert (await session_of(alita, kai.address)).listening
        await kai.session.beat(with_an_earlier_start)
        assert not (await session_of(alita, kai.address)).listening


async def test_a_folder_that_the_node_may_not_read_is_judged_by_its_caller(cold, monkeypatch):
    mac = Mac(cold, monkeypatch)
    rig = await cold.up()
    shop = repository(rig.cwd / "Documents/shop")
    for name in ("shop-fix", "shop-hook", "shop-tool"):
        git(shop, "worktree", "add", "--quiet", f"../{name}")
    mac.keep_from_the_node(shop.parent)

    sent = await rig.json("send", "--to", "alita/hub", "hello", cwd=shop.with_name("shop-fix"))
    assert (await rig.json("read", sent["id"], "--as", "alita/hub"))["reply_to"] == "shop/shop-fix"
    git(shop, "worktree", "add", "--quiet", str(rig.cwd / "shop-outside"))  # Only its repository is kept from the node.
    assert "asyncio" in (await rig.cli("inbox", cwd=rig.cwd / "shop-outside", program=TRACING)).stderr
    assert await (await Parent.start(rig, "claude", shop.with_name("shop-hook"))).greeted_as() == "shop/shop-hook"
    async with rig.mcp(cwd=shop.with_name("shop-tool")) as tools:
        assert (await tools.bus_status())["me"] == "shop/shop-tool"

    assert f"may not read {shop}" in (await rig.cli("doctor", cwd=shop, code=None)).stdout
    assert "may not read" not in (await rig.cli("doctor", code=None)).stdout


async def test_a_project_matches_in_another_letter_case_and_unicode_form(cold):
    folder = cold.cwd / unicodedata.normalize("NFD", "Café")
    (folder / "src").mkdir(parents=True)
    (cold.cwd / "SRC").mkdir()
    (cold.cwd / "src").mkdir()
    rules = [{"pattern": str(cold.cwd / "café"), "agent": "menu"}, {"pattern": str(cold.cwd / "SRC"), "agent": "upper"}]
    cold.roster({"rules": rules})
    assert (await cold.json("whoami", cwd=folder / "src"))["address"] == "menu/src"
    assert (await cold.json("whoami", cwd=cold.cwd / "src"))["address"] == "src/src", "Here these are two folders."
    await cold.cli("register", "bar", folder)
    assert [rule.agent for rule in cold.home.roster().rules] == ["upper", "bar"]


def test_a_file_is_synced_through_the_drives_cache_where_that_takes_more(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    write_file(tmp_path / "file", "text")
    assert asked == [51]


def test_all_that_is_imported_is_declared_and_has_a_wheel_for_intel_macs():
    package = Path(natsbus.__file__).parent
    requirements = tomllib.loads(package.with_name("pyproject.toml").read_text())["project"]["dependencies"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = set()
    for file in package.rglob("*.py"):
        imported.update(re.findall(r"^ *(?:import (\w+)[\w.]*$|from (\w+)[\w.]* import )", file.read_text(), re.M))
    providers = packages_distributions()
    for module in {"".join(groups) for groups in imported} - sys.stdlib_module_names - {"natsbus"}:
        assert declared & {name.lower().removesuffix("-slim") for name in providers[module]}, module
    assert any(line.startswith("cryptography<49;") and "x86_64" in line for line in requirements)


@pytest.mark.parametrize("hard", [4096, 256])
async def test_a_node_with_a_low_limit_of_open_files_serves_many_sessions(cold, hard):
    await cold.up()
    await cold.down()  # The home now has its name and its ports.
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, hard))
    await finished(await cold.spawn("up", preexec_fn=limit))
    with ExitStack() as stack:
        for _ in range(260):  # Each stands for a listener or a relay.
            caller = stack.enter_context(socket.socket(socket.AF_UNIX))
            with ShortPath(str(cold.home.node_dir)) as path:
                caller.connect(path)
        sent = await cold.cli("send", "--to", "kai/x", "x", "--as", "alita/x", program=TRACING)
    assert ("natsbus.bus.mail.sending" in sent.stderr) == (hard == 256), "It runs in the node if there is room."


async def test_a_killed_client_is_noticed_after_the_host_name_has_changed(rig, kai, monkeypatch):
    watch = await rig.watch(kai)
    monkeypatch.setattr(socket, "gethostname", lambda: "dhcp-17.hotel.example")
    async with Host.open(rig.home) as host:
        assert (await host.presences.get(kai.session.me)).listener
        watch.kill()
        await watch.wait()
        assert not (await host.presences.get(kai.session.me)).listener


async def test_a_pid_is_looked_up_only_for_a_client_of_this_machine(rig, alita):
    ended = await rig.spawn("-c", "", program=[sys.executable])
    await ended.wait()
    host = alita.session.host
    now = (await alita.session.beat()).seen
    here = this_machine(rig.home)
    clients = (
        Client("no id, here", "mcp", ended.pid, here.name, now),
        Client("no id, elsewhere", "mcp", ended.pid, "other", now),
        Client("renamed", "mcp", ended.pid, "other", now, here.id),
        Client("elsewhere", "mcp", ended.pid, "other", now, "another id"),
    )
    session = Address("kai", "x")
    await host.presences.update(session, lambda presence: presence._replace(seen=now, clients=clients))
    kept = (await host.presences.get(session)).clients
    assert [client.id for client in kept] == ["no id, elsewhere", "elsewhere"]


async def test_doctor_explains_local_network_access_to_a_mac_that_dials(pair, monkeypatch):
    await pair.cut()

    async def advice(rig, platform):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            checks = await doctor.examine(rig.home, "kai/x")
        return next(check.fix for check in checks if check.name == "links")

    assert "Privacy & Security > Local Network" in await advice(pair.hub, "darwin")
    assert "Local Network" not in await advice(pair.hub, "linux")
    assert "If laptop is a Mac" in await advice(pair.mini, "linux")

"""Upgrading a host whose older programs are still running. `test_released.py` checks what the migration keeps."""

import json
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import natsbus
from natsbus.bus.host import Host
from natsbus.core.errors import Unreachable
from natsbus.home import runs
from natsbus.home.folder import write_file
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.store import layout
from natsbus.store.migration import home_files
from natsbus.store.store import FORMAT
from tests.old_releases import FIRST, LAST_OF_FORMAT_1, SECOND, running, source_of
from tests.repositories import git, repository
from tests.rig import PATIENCE, Rig, finished, free_port, line, texts, until, woken
from tests.tasks import delegate, status_of

# It stays connected, and runs each line that it is given.
_LIBRARY_USER = """
import asyncio, sys
from natsbus import Bus, BusError

async def main():
    async with Bus.connect("kai/desk") as bus:
        while call := await asyncio.to_thread(sys.stdin.readline):
            try:
                print("gave", repr(await eval(call)), flush=True)
            except BusError as error:
                print("refused", error, flush=True)

asyncio.run(main())
"""


async def up(rig, variables):
    await rig.cli("up", "--host", rig.host, "--port", free_port(), "--http-port", free_port(), env=variables)
    rig.configure()  # It reads the ports.


async def library_user(rig, variables):
    process = await rig.spawn("-c", _LIBRARY_USER, program=[sys.executable, "-P"], env=variables)

    async def call(text):
        process.stdin.write(f"{text}\n".encode())
        return await line(process)

    assert (await call("bus.send('vera/desk', 'before')")).startswith("gave")
    return call


async def contents(store):
    """Everything about mail and tasks."""
    streams = (store.mail, store.marks.stream, store.waits.stream)
    return [stored for stream in streams async for stored in stream.scan(">")]


@pytest.mark.parametrize("commit", [FIRST, SECOND])
async def test_an_upgrade_migrates_the_store_and_older_programs_are_refused_it(cold, commit):
    old = running(commit)
    await up(cold, old)
    old_library = await library_user(cold, old)
    old_listener = await cold.spawn("watch", "--as", "kai/desk", env=old)

    async def listens():
        return "listener=''" not in await old_library("bus.session.host.presences.get(bus.session.me)")

    await until(listens)
    for command in ("inbox", "up"):
        assert "Run `natsbus up --renew`" in (await cold.cli(command, code=3)).stderr

    await cold.cli("up", "--renew")
    alita, kai, vera = [await cold.bus(f"{agent}/desk") for agent in ("alita", "kai", "vera")]
    first = await delegate(alita, kai, "first")
    held = await delegate(alita, kai, "held", after=[first.task_id])

    assert "Upgrade natsbus" in await old_library(f"bus.reply({first.id!r}, 'done')")
    assert "Upgrade natsbus" in (await finished(old_listener)).stderr
    await cold.down()
    assert "Upgrade natsbus" in (await cold.cli("up", env=old, code=1)).stderr

    await cold.up()
    assert (await texts(vera), await woken(kai), await status_of(alita, held)) == (["before"], [first.id], "held")


@pytest.fixture(params=[FIRST, SECOND])
async def still_connected(cold, tmp_path, monkeypatch, request):
    """An older program whose connection to somebody else's server has lasted through the migration."""
    url, _ = await cold.bare_server(tmp_path / "theirs")
    monkeypatch.setenv("NATSBUS_URL", url)
    old = running(request.param)
    await up(cold, old)
    call = await library_user(cold, old)
    await cold.cli("up", "--renew")
    return call


async def test_an_older_program_that_stays_connected_writes_nothing(cold, still_connected):
    alita = await cold.bus("alita/desk")
    task = await delegate(alita, "kai/desk")
    before = await contents(alita.session.host.store)
    for call in ("bus.send('vera/desk', 'after')", f"bus.close({task.id!r})"):
        assert (await still_connected(call)).startswith("refused")
    assert await contents(alita.session.host.store) == before

    store = alita.session.host.store
    assert "BYPASS_laptop" not in await layout.stream_names(store.connection)
    assert [source["name"] for source in (await store.mail.info())["sources"]] == ["PLAIN_laptop"]
    await cold.publish("bus.vera.desk", b"the server's mapping still holds")
    assert await texts(await cold.bus("vera/desk")) == ["before", "the server's mapping still holds"]


async def test_an_older_program_that_stays_connected_sees_no_held_task_to_delete(cold, still_connected):
    """No setting of a stream turns away only its deletions. An older node deletes the waits that it takes for stray."""
    alita = await cold.bus("alita/desk")
    first = await delegate(alita, "kai/desk")
    await delegate(alita, "kai/desk", after=[first.task_id])
    assert await still_connected("bus.session.host.store.waits.all()") == "gave []\n"


def upgrade(installed):
    shutil.copytree(Path(natsbus.__file__).parent, installed.with_name("new"))
    (installed / "natsbus").rename(installed.with_name("old"))
    installed.with_name("new").rename(installed / "natsbus")


async def stored_format(rig):
    with suppress(Unreachable):
        async with Host.open(rig.home) as host:
            return host.store.meta.format


async def test_a_node_that_renews_itself_migrates_the_store(cold, tmp_path):
    installed = shutil.copytree(source_of(LAST_OF_FORMAT_1), tmp_path / "installed")
    variables = {"PYTHONPATH": str(installed)}
    await up(cold, variables)
    await cold.cli("send", "--to", "kai/desk", "before", env=variables)
    pid = cold.files.node.pid()

    upgrade(installed)
    assert await until(partial(stored_format, cold)) == FORMAT
    assert (await texts(await cold.bus("kai/desk")), cold.files.node.pid()) == (["before"], pid)


async def test_a_dispatcher_that_renews_itself_goes_on_with_a_job_whose_test_is_running(cold, tmp_path):
    installed = shutil.copytree(source_of(LAST_OF_FORMAT_1), tmp_path / "installed")
    old = {"PYTHONPATH": str(installed)}
    await up(cold, old)
    project = repository(cold.cwd / "depot")
    with cold.home.config_file.open("a") as config:
        config.write('\n[dispatch.models]\nquick = ["sh", "-c", "cat > /dev/null; echo ran >> runs; echo Fixed"]\n')
    await cold.cli("register", "depot", project, env=old)
    await cold.cli("dispatch", "allow", "depot", "--from", "alita", "--test", "sh", "--worktree", env=old)
    await cold.cli("dispatch", "start", env=old)
    test = "sh -c 'cd $NATSBUS_HOME; echo ran >> tests; until test -e go; do sleep 0.05; done'"
    words = ["--to", "depot", "--type", "bug", "--model", "quick", "--test", test, "--as", "alita/desk", "fix it"]
    job = await cold.json("send", *words, env=old)
    await until((cold.home.path / "tests").exists)
    pid = cold.home.dispatcher.pid()

    upgrade(installed)
    await until(lambda: runs.find(cold.home, runs.JOB, job["id"]))
    await until(partial(stored_format, cold))
    (cold.home.path / "go").touch()
    alita = await cold.bus("alita/desk")
    (row,) = (await alita.wait([job["task_id"]], timeout=PATIENCE)).messages
    result = await alita.read(row.id)
    assert result.summary.endswith("Fixed") and result.details["verified"]
    assert git(project, "show", f"{result.details['branch']}:runs") == "ran"
    assert ((cold.home.path / "tests").read_text(), cold.home.dispatcher.pid()) == ("ran\n", pid)
    assert not list(DispatchFiles(cold.home).worktrees.iterdir())


async def test_a_job_that_an_older_dispatcher_began_is_finished_by_a_new_one(cold, tmp_path):
    installed = tmp_path / "installed"  # The next dispatcher is started with the variables of this one.
    installed.symlink_to(source_of(SECOND))
    old = {"PYTHONPATH": str(installed)}
    await up(cold, old)
    project = cold.cwd / "depot"
    project.mkdir()
    script = "cat > /dev/null; touch begun; until test -e go; do sleep 0.05; done; echo Fixed"
    with cold.home.config_file.open("a") as config:
        config.write(f"\n[dispatch.models]\nslow = {json.dumps(['sh', '-c', script])}\n")
    await cold.cli("register", "depot", project, env=old)
    await cold.cli("dispatch", "allow", "depot", "--from", "alita", env=old)
    await cold.cli("dispatch", "start", env=old)
    words = ["--to", "depot", "--type", "bug", "--model", "slow", "--as", "alita/desk", "fix it"]
    job = await cold.json("send", *words, env=old)
    await until((project / "begun").exists)

    installed.unlink()
    await cold.cli("up", "--renew")
    (project / "go").touch()
    waited = await (await cold.bus("alita/desk")).wait([job["task_id"]], timeout=PATIENCE)
    assert (waited.outcome, len(waited.messages)) == ("done", 1)


def test_a_dispatcher_that_the_first_release_wanted_keeps_the_nodes_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("EDITOR", "ed")
    home = Rig(tmp_path).home
    wanted = DispatchFiles(home).wanted
    write_file(wanted, json.dumps({"PATH": "/chosen"}))
    home_files.migrate(home)
    variables = json.loads(wanted.read_text())
    assert (variables["PATH"], variables["EDITOR"], wanted.stat().st_mode & 0o777) == ("/chosen", "ed", 0o600)


def test_a_job_between_two_attempts_keeps_its_failure_and_gains_no_attempt(tmp_path):
    home = Rig(tmp_path).home
    failure = "`pytest` exited with 1:\n2 failed"
    checkpoint = {"folder": "/shop", "attempt": 3, "failure": failure, "agents_note": None, "ending": None}
    write_file(DispatchFiles(home).jobs / "7k2m9qx4ab.checkpoint", json.dumps(checkpoint))
    home_files.migrate_jobs(home)
    state = runs.find(home, runs.JOB, "7k2m9qx4ab").finishing
    assert (state.step, state.feedback, state.returns) == ("back", failure, ("test", "test"))


def test_a_damaged_checkpoint_is_left_and_stops_no_dispatcher(tmp_path):
    home = Rig(tmp_path).home
    file = DispatchFiles(home).jobs / "7k2m9qx4ab.checkpoint"
    write_file(file, json.dumps({"attempt": "two"}))
    home_files.migrate_jobs(home)
    assert file.exists() and runs.recorded(home, runs.JOB) == []

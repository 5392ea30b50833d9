"""Stores and backups that released versions wrote. `python -m tests.test_released N` makes those of format N."""

import asyncio
import shutil
import sys
import tarfile
import tempfile
from contextlib import aclosing, suppress
from itertools import count
from pathlib import Path

import pytest

from natsbus import Attachment, Unreachable
from natsbus.store import layout
from natsbus.store.store import FORMAT, Store
from tests import linked_scene
from tests.hosts import until_contact
from tests.repositories import git
from tests.rig import Rig, texts, until, woken

RELEASED = Path(__file__).parent / "released"
FORMATS = sorted(path.stem.removeprefix("backup-") for path in RELEASED.glob("backup-*.zip"))
LINKED = sorted(path.name.removeprefix("linked-").partition(".")[0] for path in RELEASED.glob("linked-*.tar.gz"))
FILE = Attachment(name="trace.txt", content="KeyError: è\n")


async def fill(rig):
    alita, kai = await rig.bus("alita/hub"), await rig.bus("kai/calendar")
    for number in range(40):  # enough for a snapshot
        await kai.close((await alita.send(kai.address, f"closed {number}")).id, note="seen")
    ended = await alita.send(kai.address, "finished work", type="request", task_id="ended")
    await alita.close((await kai.reply(ended.id, "its result")).id)
    task = await alita.send(
        kai.address, "open work", type="bug", task_id="open", details={"a": [1]}, files=[FILE], key="k"
    )
    await kai.reply(task.id, "a question", type="question")
    await woken(alita)
    await alita.send("kai", "shared work", type="request", task_id="shared")
    await rig.publish("bus.kai.calendar", b"plain text")
    await asyncio.gather(alita.join("#auth", topic="login"), kai.join("#auth"))
    await kai.read((await alita.send("#auth", "read post")).id)
    await alita.send("#auth", "@kai unread post")
    await kai.inbox()


class Crash(Exception):
    pass


def crash_after(connection, changes):
    """Let the server carry out that many changes. The answer to the last one is lost, with the connection."""
    request = connection.request
    left = changes

    async def counted(subject, *arguments, **options):
        nonlocal left
        if left <= 0:
            raise Crash
        is_change = not any(verb in subject for verb in (".GET.", ".INFO.", ".NAMES"))
        left -= is_change
        replies = await request(subject, *arguments, **options)
        if left <= 0:
            raise Crash
        return replies

    connection.request = counted


async def migrate_through_crashes(rig):
    """Crash after the first change, then after the second and so on. No client is served until one try ends."""
    url, server = await rig.bare_server(rig.files.store)
    for changes in count(1):
        node, client = Store(lambda: url), Store(lambda: url)
        async with aclosing(node.connection), aclosing(client.connection):
            meta = await client.read_meta()
            if meta.format == FORMAT and not meta.migrating:
                break
            with pytest.raises(Unreachable, match="natsbus up"):
                await client.ready()
            crash_after(node.connection, changes)
            with suppress(Crash):
                await layout.reopen(node)
    server.kill()
    await server.wait()


def samples(names):
    """Each sample in each form. A store of the present format has no migration to interrupt."""
    for name in names:
        yield name, "store"
        yield name, "backup"
        if not name.startswith(str(FORMAT)):
            yield name, "interrupted store"


@pytest.mark.parametrize(("number", "form"), list(samples(FORMATS)))
async def test_what_a_release_stored_still_opens_whole(cold, number, form):
    cold.configure(retention_days=1e6, wait_quiet_hours=1e6)
    if form != "backup":
        with tarfile.open(RELEASED / f"store-{number}.tar.gz") as archive:
            archive.extractall(cold.home.path, filter="data")
    else:
        await cold.cli("restore", RELEASED / f"backup-{number}.zip")
    if form == "interrupted store":
        await migrate_through_crashes(cold)
    await cold.up()
    alita, kai = await cold.bus("alita/hub"), await cold.bus("kai/calendar")

    assert await texts(kai) == ["open work", None, "plain text", "@kai unread post"]
    assert (await texts(alita), await woken(alita)) == (["a question"], [])
    waits = {wait.task_id: wait for wait in (await alita.waits(include_closed=True)).waits}
    progress_at_the_end = "closed" if number == "1" else "result"  # That sample's wait does not name its result.
    assert {task: (wait.state, wait.progress) for task, wait in waits.items()} == {
        "ended": ("closed", progress_at_the_end),
        "open": ("open", "asked"),
        "shared": ("open", "delivered"),
    }
    assert [entry.summary for entry in (await kai.thread(waits["ended"].message_id)).entries] == [
        "finished work",
        "its result",
    ]
    task = await kai.read(waits["open"].message_id)
    assert (task.details, task.files) == ({"a": [1]}, [FILE])
    assert (await alita.send(kai.address, "open work", type="bug", task_id="open", key="k")).duplicate
    assert (await cold.json("list", "--status", "done"))["count"] == 42
    assert (await kai.status()).channels[0].topic == "login"
    assert (await alita.close((await kai.reply(task.id, "done")).id)).wait == "closed"


@pytest.mark.parametrize(("name", "form"), list(samples(LINKED)))
async def test_two_linked_hosts_go_on_with_the_work_that_a_release_stored(cold, tmp_path, name, form):
    laptop, mini = cold, Rig(tmp_path, "mini")
    laptop.stack.push_async_callback(mini.close)
    linked_scene.unpack(name, tmp_path)
    if form == "backup":
        for rig in (laptop, mini):
            shutil.rmtree(rig.files.store)
            await rig.cli("restore", RELEASED / f"linked-{name}-{rig.host}.zip")
    linked_scene.settle(laptop, mini)
    if form == "interrupted store":
        await asyncio.gather(migrate_through_crashes(laptop), migrate_through_crashes(mini))
    await asyncio.gather(laptop.up(), mini.up())
    await until_contact(laptop, "mini")
    alita, crew, owner = await laptop.bus("alita/hub"), await mini.bus("kai/crew"), await laptop.bus("owner")

    async def tasks():
        waits = (await alita.waits(include_closed=True)).waits
        return {(wait.description, wait.delegated_to): wait.status for wait in waits}

    # `down` handed the job back after the backup was made, and while the link was cut.
    status_of_the_job = "in_progress" if form == "backup" else "sent"

    async def knows_of_the_job():
        return (await tasks())["job-running work", "depot@mini"] == status_of_the_job

    await until(knows_of_the_job)
    assert await tasks() == {
        ("unread work", "vera/docs"): "stalled",
        ("first work", "kai@mini/crew"): "in_progress",
        ("held work", "kai@mini/crew"): "held",
        ("passed-on work", "kai/calendar"): "sent",
        ("moved work", "kai@mini/crew"): "sent",
        ("cancelled work", "kai@mini/crew"): "cancelled",
        ("failed work", "kai@mini/crew"): "failed",
        ("asked work", "kai@mini/crew"): "asked",
        ("done work", "kai@mini/crew"): "done",
        ("gathered work", "kai/calendar"): "done",
        ("gathered work", "kai@mini/crew"): "sent",
        ("withdrawn work", "kai@mini/crew"): "cancelled",
        ("queued work", "kai@mini/crew"): "sent",
        ("job-done work", "depot@mini"): "done",
        ("job-failed work", "depot@mini"): "failed",
        ("job-running work", "depot@mini"): status_of_the_job,
        ("job-cancelled work", "depot@mini"): "cancelled",
        ("job-queued work", "depot@mini"): "sent",
        ("worker's work", "alita/claude-1"): "in_progress",
    }
    assert sorted(await texts(owner)) == ["Delete the old tables?", "The release is out"]

    async def has_crossed():
        on_the_mini = await texts(crew)
        is_told = "sent while the link was down" in await texts(alita)
        return is_told and "queued work" in on_the_mini and "withdrawn work" not in on_the_mini

    await until(has_crossed)
    await crew.update_status("first", "done", "The first is done")

    async def is_released():
        return any(text.startswith("held work") for text in await texts(crew))

    await until(is_released)

    (mini.home.path / "go").touch()
    await mini.cli("dispatch", "start")
    results = await alita.wait(["job-running", "job-queued"], timeout=60)
    result = next(row for row in results.messages if row.task_id == "job-running")
    branch = (await alita.read(result.id)).details["branch"]
    assert (results.outcome, git(mini.cwd / "depot", "show", f"{branch}:slow.txt")) == ("done", "begun\nbegun")
    assert "draft.txt" in (await alita.dismiss("alita/claude-1")).kept_because


async def make(number):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        try:
            await fill(await rig.up())
            await rig.stack.aclose()
            rig.home.config_file.write_text("retention_days = 1e6\nwait_quiet_hours = 1e6\n")
            for secret in ("token", "http-token"):  # a repository is no place for them
                (rig.files.folder / secret).unlink(missing_ok=True)
            await rig.cli("backup", RELEASED / f"backup-{number}.zip")
        finally:
            await rig.close()
        with tarfile.open(RELEASED / f"store-{number}.tar.gz", "x:gz") as archive:
            archive.add(rig.files.store, "store")


if __name__ == "__main__":
    asyncio.run(make(sys.argv[1]))

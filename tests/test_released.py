"""Stores and backups that released versions wrote. `python -m tests.test_released N` makes those of format N."""

import asyncio
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from natsbus import Attachment
from natsbus.store.store import FORMAT
from tests.rig import Rig, texts, woken

RELEASED = Path(__file__).parent / "released"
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
    await (await rig.plain()).request("bus.kai.calendar", b"plain text")
    await asyncio.gather(alita.join("#auth", topic="login"), kai.join("#auth"))
    await kai.read((await alita.send("#auth", "read post")).id)
    await alita.send("#auth", "@kai unread post")
    await kai.inbox()


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
@pytest.mark.parametrize("form", ["store", "backup"])
async def test_what_a_release_stored_still_opens_whole(cold, number, form):
    cold.configure(retention_days=1e6, wait_quiet_hours=1e6)
    if form == "store":
        with tarfile.open(RELEASED / f"store-{number}.tar.gz") as archive:
            archive.extractall(cold.home.path, filter="data")
    else:
        await cold.cli("restore", RELEASED / f"backup-{number}.zip")
    await cold.up()
    alita, kai = await cold.bus("alita/hub"), await cold.bus("kai/calendar")

    assert await texts(kai) == ["open work", None, "plain text", "@kai unread post"]
    assert (await texts(alita), await woken(alita)) == (["a question"], [])
    waits = {wait.task_id: wait for wait in (await alita.waits(include_closed=True)).waits}
    assert {task: (wait.state, wait.progress) for task, wait in waits.items()} == {
        "ended": ("closed", "closed"),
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

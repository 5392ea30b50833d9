"""What retention remembers of the mail that it removes, and what it must not leave behind."""

import shutil

import pytest

from natsbus import Refused
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.triage import decisions
from natsbus.search import Index
from tests.rig import SAMPLES, texts, until
from tests.test_import import bring
from tests.test_upkeep import stored, sweep


async def remembered(bus):
    return {document.key.removeprefix("removed.") for document in await bus.session.host.store.state.all("removed.*")}


async def test_a_key_outlives_its_message(alita, kai):
    task = await alita.send(kai.address, "work", type="request", key="work")
    member = await alita.send(kai.address, "more", thread_id=task.id)
    places = [{}, {"thread_id": "a name"}, {"thread_id": member.id}, {"task_id": task.task_id}]
    firsts = [await alita.send(kai.address, "x", key=f"k{number}", **place) for number, place in enumerate(places)]
    await alita.close((await kai.close(task.id)).result_id)
    await alita.send([kai.address, alita.address], "to several, with no key")
    for bus in (alita, kai):
        await bus.close(notices=True)
    await sweep(alita)
    assert await stored(alita) == []
    assert await remembered(alita) == {sent.id for sent in (task, *firsts)}

    await sweep(alita)
    repeats = [await alita.send(kai.address, "x", key=f"k{number}", **place) for number, place in enumerate(places)]
    repeats.append(await alita.send(kai.address, "work", type="request", key="work"))
    for first, repeat in zip([*firsts, task], repeats, strict=True):
        assert repeat.duplicate
        assert (repeat.id, repeat.thread_id, repeat.task_id) == (first.id, first.thread_id, first.task_id)
    with pytest.raises(Refused, match="used for another message"):
        await alita.send(kai.address, "a notice", key="work")
    assert await stored(alita) == []
    assert (await alita.waits()).count == 0


async def test_an_import_after_retention_reopens_nothing(kai, tmp_path):
    team = shutil.copytree(SAMPLES / "agent-team-os", tmp_path / "team")
    await bring(kai, team)
    await kai.close("msg-typed-by-hand")
    await sweep(kai)
    before = await stored(kai)
    assert "Draft is ready." not in before

    report = await bring(kai, team)
    assert (report.open, report.filed, report.known) == (0, 0, 3)
    assert await stored(kai) == before
    assert "Draft is ready." not in await texts(kai)


async def test_the_words_of_removed_mail_leave_the_logs_and_the_index(cold):
    cold.configure(retention_days=1 / 86400)
    await cold.up()
    alita = await cold.bus("alita/x")
    kai = await cold.bus("kai/x")
    files = DispatchFiles(cold.home)
    files.create()
    index = Index(kai.session.host)
    removed = await alita.send(kai.address, "quokka")
    kept = await alita.send(kai.address, "wombat")
    for sent in (removed, kept):
        files.job_log(sent.id).write(b"output")
        files.state_file(sent.id).write_text("{}")
    await decisions.record(cold.home, {"severity": "low"}, "quokka", removed.id)
    await index.catch_up()
    assert b"quokka" in index.path.read_bytes()

    await kai.close(removed.id)
    await until(lambda: b"quokka" not in index.path.read_bytes())
    await until(lambda: files.job_ids() == {kept.id})
    assert decisions.recorded(cold.home) == []
    assert [message.id for message in (await index.search("wombat")).messages] == [kept.id]

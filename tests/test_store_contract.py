"""What the bus counts on from a store. nats-server and the simulation's store in memory both have to do it."""

import time
from collections import defaultdict
from types import SimpleNamespace

import pytest

from natsbus.core.task import Task
from tests.simulation.memory import Log, MemoryStore

A = "mail.kai.one.laptop.t.a"
B = "mail.kai.two.laptop.t.b"
C = "mail.vera.one.laptop.u.c"


async def at_once():
    pass


@pytest.fixture(params=["nats-server", "memory"])
async def store(request, cold):
    if request.param == "memory":
        process = SimpleNamespace(turn=at_once, has_written=lambda: None)
        return MemoryStore("laptop", "laptop", defaultdict(lambda: Log(time.time)), process)
    await cold.up()
    return (await cold.bus("alita/hub")).session.host.store


async def scanned(stream, *query):
    return [stored.data async for stored in stream.scan(*query)]


async def test_mail_is_stored_once_and_found_by_sequence_subject_and_pattern(store):
    mail = store.mail
    assert (await mail.last_seq(), await mail.last("mail.>"), await mail.latest("mail.>")) == (0, None, [])
    assert [await mail.append_once(*one) for one in ((A, b"a"), (B, b"b"), (A, b"again"), (C, b"c"))] == [1, 2, None, 3]
    assert ((await mail.get(2)).subject, await mail.get(4), (await mail.last("mail.kai.>")).data) == (B, None, b"b")
    assert await scanned(mail, "mail.>") == [b"a", b"b", b"c"]
    assert (await scanned(mail, "mail.*.one.>", 1), await scanned(mail, "mail.>", 0, 2)) == ([b"c"], [b"a", b"b"])
    assert (await scanned(mail, "mail.kai.*"), await scanned(mail, "mail.>", 3)) == ([], [])
    assert [stored.seq for stored in await mail.latest("mail.*.*.*.t.*")] == [1, 2]
    assert [await mail.count(pattern) for pattern in ("mail.>", "mail.vera.>", "mail.otto.>")] == [3, 1, 0]
    assert (await mail.seq_before(time.time() - 3600), await mail.seq_before(time.time() + 3600)) == (0, 3)

    assert [await mail.delete(3), await mail.delete(3), await mail.last_seq()] == [True, False, 3]
    assert await mail.append_copy(C, b"c") is None, "the id of a deleted message is remembered"
    assert await mail.append_once(C, b"c") == 4
    await mail.purge("mail.kai.>")
    assert await scanned(mail, "mail.>") == [b"c"]


async def test_a_document_changes_by_compare_and_set_and_only_its_last_revision_stays(store):
    bucket = store.state
    start = await bucket.stream.last_seq()
    first = await bucket.put("test.a", {"n": 1}, 0)
    assert (first, await bucket.put("test.a", {"n": 2}, 0)) == (start + 1, None)
    other = await bucket.put("test.b", {"n": 1})
    assert await bucket.put("test.a", {"n": 2}, other) is None
    second = await bucket.put("test.a", {"n": 2}, first)
    assert [(one.key, one.revision) for one in await bucket.since("test.*", 0)] == [
        ("test.b", other),
        ("test.a", second),
    ]
    assert await bucket.all("test.*") == await bucket.since("test.*", 0)
    assert await bucket.update("test.a", lambda old: {"n": old["n"] + 1}, {}, probably_absent=True) == {"n": 3}

    assert await bucket.delete(await bucket.find("test.*"))
    assert (await bucket.get("test.a"), await bucket.get("test.*")) == (None, {"n": 1})
    assert await bucket.put("test.a", {"n": 1}, 0)


async def test_a_compare_and_set_can_span_the_keys_of_a_pattern(store):
    bucket = store.waits
    task = Task("t", "kai/one", "work", 1, 1)
    opened = await bucket.put("x.open.t", task, 0, among="x.*.t")
    await bucket.put("x.open.other", task)
    assert await bucket.put("x.ended.t", task, 0, among="x.*.t") is None
    ended = await bucket.put("x.ended.t", task, opened, among="x.*.t")
    assert await bucket.put("x.open.t", task, opened, among="x.*.t") is None
    assert [one.key for one in await bucket.all("x.*.t")] == ["x.open.t", "x.ended.t"]
    assert await bucket.put("x.open.t", task, ended, among="x.*.t")

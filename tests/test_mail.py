"""Mail through the library, on a real server."""

import asyncio
import json

import pytest

from natsbus import Attachment, Bus, NotFound, Refused
from tests.rig import PATIENCE, session_of, subscribed, texts, until, woken

pytestmark = pytest.mark.any_server


async def test_mail_reaches_only_the_session_that_it_names(alita, kai, kai2):
    await alita.send("@Kai/Noi-Calendar@laptop", "for the calendar")
    await alita.send("kai", "for all")
    await kai.send("kai", "from the calendar")
    assert await texts(kai) == ["for the calendar", "for all"]
    assert await texts(kai2) == ["for all", "from the calendar"]
    assert await texts(kai2, all_sessions=True) == ["for the calendar", "for all", "from the calendar"]
    assert await texts(alita) == []


async def test_only_its_recipient_files_a_message_by_answering(rig, alita, kai):
    vera = await rig.bus("vera/bystander")
    task = await alita.send(kai.address, "work", type="request")
    question = await kai.reply(task.id, "Which branch?", type="question")
    answer = await vera.reply(question.id, "main, I think")
    assert (await kai.read(answer.id)).status is None  # It is no result.
    finished = await alita.send(kai.address, "more work", type="request")
    others = [await kai.send(alita.address, "hello", type="chat"), await kai.reply(finished.id, "done")]
    for message in (question, *others):
        await vera.send(kai.address, "a remark", type="chat", in_reply_to=message.id)
        await vera.reply(message.id, "a reply")

    inbox = await alita.inbox(unread_only=True)
    assert [row.id for row in inbox.messages] == await woken(alita) == [one.id for one in (question, *others)]
    assert [wait.state for wait in inbox.waits] == ["open", "open"]
    await alita.send(kai.address, "thanks", type="chat", in_reply_to=others[1].id)
    assert await texts(alita) == ["Which branch?", "hello"]


async def test_a_message_keeps_all_its_fields_and_stays_until_closed(alita, kai):
    file = Attachment(name="trace.txt", content="KeyError: è\n")
    sent = await alita.send(
        kai.address,
        "look",
        priority="critical",
        intent="fyi",
        details={"a": [1, None]},
        context_refs=["x"],
        files=[file],
    )
    assert await texts(kai, unread_only=True) == ["look"]
    message = await kai.read(sent.id[:4].upper())
    assert (message.sender, message.reply_to, message.priority) == ("alita", "alita/work-hub", "urgent")
    assert (message.details, message.context_refs, message.files) == ({"a": [1, None]}, ["x"], [file])
    assert (await texts(kai), await texts(kai, unread_only=True)) == (["look"], [])
    assert (await kai.close(sent.id)).remaining == (await kai.close(sent.id, outcome="letto")).remaining == 0
    assert (await kai.read(sent.id)).outcome == "done"
    await kai.reply(sent.id, "late answer")
    assert await texts(alita) == ["late answer"]


async def test_a_look_from_another_folder_leaves_the_message_unread(alita, kai):
    sent = await alita.send(kai.address, "hello")
    assert (await alita.read(sent.id)).summary == "hello"
    assert await texts(kai, unread_only=True) == ["hello"]


async def test_reading_a_chat_message_is_enough(alita, kai):
    await kai.read((await alita.send(kai.address, "hi", type="chat")).id)
    assert await texts(kai) == []


async def test_mail_waits_for_a_session_that_has_never_run(rig, alita, kai):
    (warning,) = (await alita.send("kai/later", "kept")).warnings
    assert "never run" in warning and kai.address in warning
    assert (await session_of(alita, "kai/later")).pending == 1
    assert await texts(await rig.bus("kai/later")) == ["kept"]


async def test_an_unknown_name_is_refused_with_the_nearest(rig, alita):
    with pytest.raises(NotFound, match="Did you mean kai"):
        await alita.send("kia", "x")
    with pytest.raises(NotFound, match="Did you mean laptop"):
        await alita.send("kai@labtop", "x")
    await alita.send("newcomer", "early", allow_unknown=True)
    newcomer = await rig.bus("newcomer/x")
    await alita.send("newcomer", "known once seen")
    assert await texts(newcomer) == ["early", "known once seen"]


@pytest.mark.parametrize(
    "rule",
    [
        {"routing_rules": {"alita": {"deny": ["kai"], "reason": "ask vera"}}},
        {"routing": {"blocked_pairs": [{"from": "alita", "to": "kai"}]}},
        {"routing": {"blocked_pairs": [["Alita", "kai"]]}},
    ],
)
async def test_the_roster_can_forbid_a_route_but_not_a_result(rig, alita, kai, rule):
    rig.roster(rule)
    with pytest.raises(Refused, match="does not let alita write to kai"):
        await alita.send(kai.address, "x")
    await alita.reply((await kai.send(alita.address, "work", type="request")).id, "result")
    assert await texts(kai) == ["result"]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


async def test_bad_input_is_refused_and_stores_nothing(alita, kai):
    for cause, text, options in [
        ("empty", " \n", {}),
        ("message type", "x", {"type": "memo"}),
        ("priority", "x", {"priority": "asap"}),
        ("contradicts", "x", {"kind": "notice", "expect_result": True}),
        ("not a date", "x", {"response_by": "whenever"}),
        ("No message", "x", {"in_reply_to": "nonesuch"}),
        ("task id", "x", {"task_id": "a\nb"}),
        ("32 levels", "x", {"details": nested(33)}),
        ("must be JSON", "x", {"details": {"a": float("nan")}}),
        ("not text", "\udcff", {}),
        ("4 MiB", "x" * 2**21, {"files": [Attachment(name="f", content="y" * 2**21 + "!")]}),
    ]:
        with pytest.raises(Refused, match=cause):
            await alita.send(kai.address, text, **{"type": "request", **options})
    assert (await kai.inbox()).count == (await alita.waits()).count == 0


async def test_a_message_at_the_limits_arrives_whole_and_is_cut_in_lists(alita, kai):
    text = "line\n" * (2**22 // 5 - 100)
    sent = await alita.send(kai.address, text, details=nested(32))
    listing = await kai.inbox()
    assert len(listing.messages[0].summary) + listing.messages[0].cut == len(text) and "cut" in listing.note
    message = await kai.read(sent.id)
    assert (message.summary, message.details) == (text, nested(32))


@pytest.mark.own_server
async def test_sends_with_one_key_are_stored_once(rig, alita, kai, kai2):
    sends = await asyncio.gather(*(alita.send(kai.address, "once", key="k") for _ in range(5)))
    await rig.kill_server()
    again = await alita.send(kai.address, "once", key="k")
    assert {sent.id for sent in sends} == {again.id} and again.duplicate
    await alita.send(kai2.address, "another recipient", key="k")
    assert (await texts(kai), await texts(kai2)) == (["once"], ["another recipient"])


async def test_a_thread_is_found_by_any_of_its_ids(alita, kai):
    first = await alita.send(kai.address, "one", thread_id="Release plan")
    second = await kai.reply(first.id, "two")
    await alita.send(kai.address, "three", thread_id=second.id)
    await alita.send(kai.address, "unrelated")
    for name in ("Release plan", first.id, second.id):
        assert [entry.summary for entry in (await kai.thread(name)).entries] == ["one", "two", "three"]


async def test_a_limit_shows_the_unread_first(alita, kai):
    for number in range(4):
        sent = await alita.send(kai.address, str(number))
        if number < 3:
            await kai.read(sent.id)
    assert await texts(kai, limit=2) == ["0", "3"]
    assert (await kai.inbox(limit=2)).count == 4


async def test_a_shared_delegation_goes_to_exactly_one_reader(alita, kai, kai2):
    sent = await alita.send("kai", "secret work", type="request")
    assert await texts(kai) == [None] == [entry.summary for entry in (await kai.thread(sent.id)).entries]
    first, second = await asyncio.gather(kai.read(sent.id), kai2.read(sent.id))
    assert first.claimed_by == second.claimed_by
    holder, other = (kai, kai2) if first.claimed_by == kai.address else (kai2, kai)
    assert (await other.inbox()).messages[0].claimed_by == holder.address
    with pytest.raises(Refused, match="has claimed"):
        await other.close(sent.id)
    await holder.close(sent.id)
    assert await texts(other) == []


async def test_a_claim_lapses_when_its_session_is_gone(rig, alita, kai):
    sent = await alita.send("kai", "work", type="request")
    async with rig.mcp("--as", "kai/brief") as tools:
        await tools.bus_read(message_id=sent.id)
        assert await kai.watch(0) == []
        watching = asyncio.create_task(kai.watch(PATIENCE))
    assert [row.id for row in await watching] == [sent.id]
    assert (await kai.read(sent.id)).claimed_by == kai.address


async def test_plain_clients_see_mail_and_can_send_it(rig, alita, kai):
    plain = await rig.plain()
    seen = await subscribed(plain, "bus.kai.*")
    await alita.send(kai.address, "from the library")
    assert json.loads((await seen.next_msg(PATIENCE)).data)["summary"] == "from the library"
    request = {"summary": "fix it", "type": "bug", "kind": "delega", "from": "alita"}
    for payload in (b"just text", b"\xff\x00{", b"[" * 100_000, b"", json.dumps(request).encode()):
        await plain.request("bus.kai.noi-calendar", payload, timeout=PATIENCE)
        assert (await seen.next_msg(PATIENCE)).data == payload
    rows = (await kai.inbox()).messages[1:]
    assert [(row.sender, row.kind) for row in rows] == [("external", "notice")] * 4 + [("external", "delegation")]
    assert (await kai.read(rows[0].id)).summary == "just text"
    answers = await subscribed(plain, "bus.external._all")
    await kai.reply(rows[-1].id, "fixed")
    assert json.loads((await answers.next_msg(PATIENCE)).data)["summary"] == "fixed"
    assert [entry.summary for entry in (await kai.thread(rows[-1].id)).entries] == ["fix it", "fixed"]


async def test_a_blocked_inbox_counts_as_listening_and_returns_on_mail(alita, kai):
    blocked = asyncio.create_task(kai.inbox(wait_sec=PATIENCE))

    async def listening():
        return (await session_of(alita, kai.address)).listening

    await until(listening)
    assert (await alita.send(kai.address, "now", type="question")).warnings == []
    assert (await blocked).count == 1
    assert "not listening" in (await alita.send(kai.address, "later", type="question")).warnings[0]


async def test_a_new_process_sees_the_same_inbox_from_a_snapshot(rig, alita, kai):
    sends = [await alita.send(kai.address if n % 2 else "kai", str(n)) for n in range(120)]
    for sent in sends[:70]:
        await kai.close(sent.id)
    assert await kai.session.host.store.inboxes.get("kai.noi-calendar")
    async with Bus.connect(kai.address, home=rig.home.path) as fresh:
        assert await texts(fresh) == [str(n) for n in range(70, 120)]

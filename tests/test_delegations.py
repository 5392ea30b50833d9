"""Delegations and their waits."""

import asyncio
import shlex
import time

import pytest

from natsbus import NotFound, Refused
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import Opened
from natsbus.core.task import Task
from tests.rig import PATIENCE, session_of, texts, until, woken

pytestmark = pytest.mark.any_server


@pytest.fixture
async def task(alita, kai):
    return await alita.send(kai.address, "fix the clock", type="request")


async def wait_of(bus, **options):
    (wait,) = (await bus.waits(**options)).waits
    return wait


async def test_question_answer_and_result(alita, kai, task):
    assert await woken(kai) == [task.id]
    question = await kai.reply(task.id, "UTC?", type="question")
    assert question.task_id == task.task_id
    assert await texts(kai) == ["fix the clock"]
    assert (await session_of(alita, kai.address)).waiting_agent == alita.address
    wait = await wait_of(alita)
    assert (wait.progress, wait.waiting_on_you) == ("asked", [question.id]) and "no listener" in wait.postponed
    assert await woken(alita) == [question.id]

    answer = await alita.reply(question.id, "UTC")
    assert await woken(kai) == [answer.id]
    assert (await session_of(alita, kai.address)).waiting_agent == alita.address
    await kai.read(answer.id)
    assert (await session_of(alita, kai.address)).waiting_agent is None
    await kai.close(answer.id)

    result = await kai.reply(task.id, "fixed")
    assert await texts(kai) == []
    assert await woken(alita) == [result.id]
    assert (await wait_of(alita)).unhandled_returns == [result.id]
    assert (await alita.close(result.id)).wait == "closed"
    assert (await alita.waits()).count == 0
    assert (await wait_of(alita, include_closed=True)).state == "closed"


async def test_closing_an_unanswered_delegation_sends_one_result(rig, alita, kai, task):
    twin = await rig.bus(kai.address)
    await asyncio.gather(kai.close(task.id, note="all good"), twin.close(task.id, note="all good"))
    await kai.close(task.id)
    await kai.close((await alita.send(kai.address, "more", type="bug")).id)
    assert await texts(alita) == ["all good", "closed"]


async def test_a_result_sent_by_task_id_files_the_delegation_and_joins_its_thread(alita, kai, task):
    result = await kai.send(alita.address, "done", type="response", task_id=task.task_id)
    assert result.thread_id == task.thread_id
    await kai.close(task.id)
    assert await texts(alita) == ["done"]


@pytest.mark.parametrize(
    ("reply", "options"), [("response", {"outcome": "riarma"}), ("response", {"keep_wait": True}), ("question", {})]
)
async def test_what_keeps_a_wait_open(alita, kai, task, reply, options):
    await alita.close((await kai.reply(task.id, "x", type=reply)).id, **options)
    assert (await texts(alita), (await wait_of(alita)).state) == ([], "open")


async def test_a_message_without_the_task_id_is_no_return(alita, kai, task):
    stray = await kai.send(alita.address, "done, I think", type="response", thread_id=task.thread_id)
    assert await woken(alita) == (await wait_of(alita)).unhandled_returns == []
    assert (await alita.close(stray.id, task_id=task.task_id)).wait == "closed"


async def test_only_the_owners_agent_closes_a_wait_by_its_task_id(rig, alita, kai, task):
    with pytest.raises(NotFound, match="reply to that message"):
        await kai.close(task_id=task.task_id)
    sibling = await rig.bus("alita/other")
    assert (await sibling.waits()).count == 0
    assert (await wait_of(sibling, all_sessions=True)).owner == alita.address
    assert (
        (await sibling.close(task_id=task.task_id)).wait == (await alita.close(task_id=task.task_id)).wait == "closed"
    )


async def test_closing_an_answer_does_not_end_a_siblings_wait(kai, kai2):
    task = await kai.send(kai2.address, "work", type="request")
    answer = await kai.reply((await kai2.reply(task.id, "how?", type="question")).id, "so")
    await kai2.close(answer.id)
    assert (await wait_of(kai)).state == "open"


async def test_a_delegator_can_withdraw(alita, kai, task):
    await alita.close(task.id)
    assert (await texts(kai), await texts(alita), (await alita.waits()).count) == ([], [], 0)


async def test_a_repeated_delegation_does_not_reopen_its_wait(alita, kai):
    first = await alita.send(kai.address, "x", type="request", key="k")
    await alita.close(task_id=first.task_id)
    assert (await alita.send(kai.address, "x", type="request", key="k")).task_id == first.task_id
    assert (await alita.waits()).count == 0


async def test_progress_shows_on_the_wait(alita, kai, task):
    await kai.update_status(task.id, "In-Progress", "half way")
    wait = await wait_of(alita)
    assert (wait.progress, wait.note) == ("in_progress", "half way")
    await kai.update_status(task.id, "failed", "no disk")
    assert await texts(alita) == ["failed: no disk"]
    with pytest.raises(Refused, match="closed as failed"):
        await kai.update_status(task.id, "pending")


async def test_the_prompt_line_of_expect_really_reports_back(rig, alita):
    expected = await alita.expect("review the PR", delegated_to="a web session")
    await rig.cli(*shlex.split(expected.prompt_line.partition("natsbus ")[2]))
    (row,) = await alita.watch(0)
    assert (await alita.close(row.id)).wait == "closed"


async def test_a_send_can_block_for_its_answer(rig, alita, kai):
    sending = asyncio.create_task(alita.send(kai.address, "work", type="request", wait_sec=PATIENCE))
    (row,) = (await kai.inbox(wait_sec=PATIENCE)).messages
    await kai.reply(row.id, "result")
    assert [row.summary for row in (await sending).unread] == ["result"]


async def test_a_wait_expires_at_its_deadline_with_one_notice(alita, kai):
    met = await alita.send(kai.address, "quick", type="request", response_by="3s")
    await kai.reply(met.id, "in time")
    late = await alita.send(kai.address, "slow", type="request", response_by="3s")

    async def expired():
        return (await alita.waits()).count == 1

    await until(expired)
    states = {wait.task_id: wait.state for wait in (await alita.waits(include_closed=True)).waits}
    assert states == {met.task_id: "open", late.task_id: "expired"}
    _, notice = (await alita.inbox()).messages
    assert notice.task_id == late.task_id and "deadline passed" in notice.summary


async def test_a_quiet_wait_expires(alita):
    host, then = alita.session.host, time.time()
    for task_id, hours in (("recent", 71), ("forgotten", 73)):
        await host.judge.apply(
            alita.session.me, task_id, Opened(Task(task_id, alita.address, "x", 0, then - hours * 3600))
        )
    (notice,) = (await alita.inbox(wait_sec=PATIENCE)).messages
    assert notice.task_id == "forgotten" and "quiet for 72 hours" in notice.summary


async def test_a_delegation_whose_sender_died_before_it_recorded_the_task_gets_its_wait(alita, task):
    mail = alita.session.host.mail
    await mail.append((await mail.find(task.id))._replace(id="abcdefghjk", task_id="t-orphan"))

    async def recorded():
        return [wait.task_id for wait in (await alita.waits()).waits] == [task.task_id, "t-orphan"]

    await until(recorded)


async def test_a_crash_between_a_reply_and_its_close_ends_right(alita, kai, task):
    mail = kai.session.host.mail
    entry = Entry.of(await mail.find(task.id))
    await mail.mark(entry, lambda mark: mark._replace(closing=("abcdefghjk", "replied")))
    assert await texts(kai) == ["fix the clock"], "the reply was never stored"
    stored = await kai.send(alita.address, "the reply")
    await mail.mark(entry, lambda mark: mark._replace(closing=(stored.id, "replied")))
    assert await texts(kai) == []


async def test_a_reply_to_the_answer_is_the_one_result_and_goes_to_the_waits_owner(rig, alita, kai, task):
    sibling = await rig.bus("alita/other")
    answer = await sibling.reply((await kai.reply(task.id, "how?", type="question")).id, "so")
    assert "--result" in (await kai.reply(answer.id, "and which branch?", type=None)).note
    await kai.reply(answer.id, "all finished")
    assert await texts(kai) == await texts(sibling) == []
    await kai.close(task.id)
    assert await texts(alita) == ["all finished"]


async def test_a_key_cannot_be_reused_for_another_kind_of_message(alita, kai, task):
    await kai.reply(task.id, "?", type="question", key="k")
    with pytest.raises(Refused, match="Choose a new key"):
        await kai.reply(task.id, "result", key="k")
    assert await texts(kai) == ["fix the clock"]


async def test_a_result_finds_the_waits_owner_or_says_that_there_is_none(rig, alita, kai, task):
    sibling = await rig.bus("alita/other")
    assert (await kai.send("alita", "done", type="response", task_id=task.task_id)).to == alita.address
    for to, task_id, hint in [(alita, "typo", "check the task id"), (sibling, task.task_id, alita.address)]:
        assert hint in (await kai.send(to.address, "x", type="response", task_id=task_id)).warnings[0]


async def test_a_follow_up_that_is_not_stored_leaves_the_wait_as_it_was(rig, alita, kai, task):
    jetstream = (await rig.plain()).jetstream()
    await jetstream.update_stream((await jetstream.stream_info("BUS_laptop")).config.evolve(max_msgs=1, discard="new"))
    with pytest.raises(Refused):
        await alita.send(kai.address, "more", type="request", task_id=task.task_id)
    assert (await wait_of(alita)).message_id == task.id


async def test_a_claim_holds_against_outsiders_and_its_holder_hears_of_a_withdrawal(rig, alita, kai):
    task = await alita.send("kai", "work", type="request")
    await kai.read(task.id)
    with pytest.raises(Refused, match="has claimed"):
        await (await rig.bus("vera/x")).close(task.id)
    assert (await alita.close(task.id)).wait == "closed"
    assert [row.summary for row in await kai.watch(0)] == [f"Stop work on {task.id}: it is withdrawn."]

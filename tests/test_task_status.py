"""A task's status is true, and the same in every face. The simulation tries the orders, and this the wiring."""

import asyncio
import itertools

import pytest

from natsbus import Refused, Unreachable
from tests.rig import texts, until, woken
from tests.tasks import arrived, delegate, emptied, reaches, rows, status_of, stop_hook, wait_of, wake
from tests.yard import Yard


async def test_talk_with_the_owner_in_a_tasks_thread_ends_nothing(rig, alita, kai):
    owner = await rig.bus("owner")
    task = await delegate(alita, kai)
    await kai.read(task.id)
    for party, kind in itertools.product((alita, kai), ("question", "chat", "info")):
        asked = await owner.send(party.address, "How is it going?", type=kind, in_reply_to=task.id)
        answer = await party.reply(asked.id, "Well")
        thanks = await owner.reply(answer.id, "OK, thanks")
        welcome = await party.reply(thanks.id, "You are welcome")
        for remark in (answer, thanks, welcome):
            assert (remark.task_id, (await owner.read(remark.id)).status) == (task.task_id, None)
    assert (await status_of(alita, task), await texts(kai)) == ("in_progress", ["work"])
    await kai.reply(task.id, "the real result")
    assert (await wake(alita)).summary == "the real result"


async def test_what_a_replaced_executor_reports_across_a_cut_link_is_a_notice(pair, alita, kai, kai2):
    crew = await pair.mini.bus("kai/crew")
    task = await delegate(alita, crew)
    following = await delegate(alita, kai2, after=[task.task_id])
    await crew.read((await arrived(crew, task)).id)
    await pair.cut()
    moved = await alita.reply(task.task_id, "the mini is away", hand_to=f"{kai.address}@laptop")
    late = await crew.reply(task.id, "no disk", status="failed")
    await pair.mend()

    notice = await arrived(alita, task)
    assert (notice.id, notice.type, notice.status) == (late.id, "info", None)
    assert "handed over" in notice.summary and notice.summary.endswith("failed: no disk")
    assert (await alita.read(late.id)).summary == notice.summary and await woken(alita) == []
    await alita.close(late.id)
    assert (await status_of(alita, task), await status_of(alita, following)) == ("sent", "held")
    await kai.reply(moved.id, "there")
    assert (await texts(kai), (await wake(kai2)).id) == ([], following.id)


async def test_delivered_work_stays_done_through_a_rearm(alita, kai):
    task = await delegate(alita, kai)
    await alita.close((await kai.reply(task.id, "first")).id, outcome="rearm")
    wait = await wait_of(alita, task)
    assert (wait.state, wait.status, wait.progress) == ("open", "in_progress", "in_progress")
    second = await kai.reply(task.id, "second")
    assert (await wake(alita)).id == second.id and await status_of(alita, task) == "done"

    await alita.close(second.id, outcome="rearm")
    with pytest.raises(Refused, match="ended as done"):
        await alita.cancel(task.task_id)
    closed = await alita.close(task_id=task.task_id)
    assert (closed.outcome, closed.status, closed.wait) == ("done", "done", "closed")


async def test_a_job_shows_one_status_wherever_it_is_sent_run_and_cancelled(pair, alita):
    rigs = {"laptop": pair.hub, "mini": pair.mini}
    yards = {"laptop": Yard(pair.hub, alita), "mini": Yard(pair.mini, await pair.mini.bus("alita/far"))}
    owners = {name: await rig.bus("owner") for name, rig in rigs.items()}
    for yard in yards.values():
        yard.set("allow", "scillm", to={"from": ["alita@laptop", "alita@mini"]})
        pair.hub.stack.push_async_callback(yard.stop)
    await asyncio.gather(*(yard.start() for yard in yards.values()))

    async def shown(bus, job, wanted):
        async def is_shown():
            return [(row.status, row.step) for row in (await bus.tasks(jobs=True)).tasks if row.id == job] == [wanted]

        await until(is_shown)

    for sender, executor, canceller in itertools.product(rigs, repeat=3):
        job = await yards[sender].send(to=f"scillm@{executor}")
        await until(lambda job=job, executor=executor: job in yards[executor].started())
        await shown(owners[canceller], job, ("in_progress", "in_progress"))
        await owners[canceller].cancel(job)
        for owner in owners.values():
            await shown(owner, job, ("cancelled", "cancelled"))
        assert (await wake(yards[sender].sender)).status == "cancelled"
        assert not yards[executor].alive(job)
    for rig in rigs.values():
        listed = await rig.json("tasks", "--limit", "3")
        assert (listed["count"], listed["left_out"], {row["progress"] for row in listed["tasks"]}) == (8, 5, {50})
        assert [row["status"] for row in (await rig.json("list", "--status", "cancelled"))["messages"]] == [
            "cancelled"
        ] * 4
    assert "Not shown: 5 tasks" in (await pair.hub.cli("tasks", "--limit", "3")).stderr


async def test_a_job_belongs_to_its_dispatcher_until_that_refuses_it_or_stops(yard, kai):
    desk = await yard.rig.bus("scillm/desk")
    await yard.start()
    listening = asyncio.create_task(wake(desk))
    running, queued = [await yard.send(test="sh -c false") for _ in range(2)]
    assert "dispatcher" in (await desk.read(queued)).note and await stop_hook(desk) == []
    with pytest.raises(Refused, match="runs it as a job"):
        await desk.reply(queued, "done, untested")
    refused = await delegate(kai, "scillm")
    assert (await listening).id == refused.id
    assert [row.job for row in (await desk.tasks()).tasks] == [True] * 3

    await yard.stop()
    assert sorted(await woken(desk)) == sorted([running, queued])


async def test_mail_that_the_dispatcher_has_passed_over_stays_the_sessions_when_jobs_are_allowed(yard, kai):
    await yard.start()
    earlier = await delegate(yard.sender, "kai")
    await yard.finish(await yard.send())
    yard.set("allow", "kai", to={"from": ["alita"]})
    assert (await kai.read(earlier.id)).claimed_by == kai.address


async def test_a_stall_that_has_passed_leaves_the_inbox_and_the_owners_hand_over_is_told(cold):
    cold.configure(stall_min=0.005)
    rig = await cold.up()
    alita, kai, owner = [await rig.bus(name) for name in ("alita/hub", "kai/one", "owner")]
    task = await delegate(alita, kai)
    await reaches(alita, task, "stalled: unread")
    await kai.read(task.id)
    await emptied(alita)

    vera = await rig.bus("vera/one")
    await kai.reply(task.id, "how?", type="question")
    await owner.reply(task.id, "Vera knows this", hand_to=vera.address)
    await vera.read((delegation := await wake(vera)).id)
    (notice,) = await rows(alita)
    assert not delegation.from_person and "handed over to vera/one by the owner" in notice.summary


@pytest.mark.parametrize("claimed", [False, True])
async def test_an_executor_that_hands_over_to_its_own_agent_is_replaced_too(alita, kai, kai2, claimed):
    task = await delegate(alita, kai)
    answer = await alita.reply((await kai.reply(task.id, "Which?", type="question")).id, "This")
    moved = await kai.reply(task.id, "for one of you", hand_to="kai")
    if claimed:
        await kai2.read(moved.id)
    await kai.reply(answer.id, "Thanks, I have passed it on")
    late = await kai.send(alita.address, "my part", type="response", task_id=task.task_id)
    assert "is no result" in late.warnings[0]
    with pytest.raises(Refused, match="no longer yours"):
        await kai.reply(task.id, "again", hand_to="vera")
    assert await status_of(alita, task) == ("in_progress" if claimed else "sent")
    assert [row.id for row in await rows(kai2)] == [moved.id]


async def test_closing_what_is_no_result_ends_nothing_even_with_the_tasks_id(cold):
    cold.configure(stall_min=0.005)
    await cold.up()
    alita, kai, vera = [await cold.bus(name) for name in ("alita/hub", "kai/a", "vera/v")]
    task = await delegate(alita, kai)
    stall = await wake(alita)
    assert (await alita.close(stall.id, task_id=task.task_id)).wait == "open"
    assert (await alita.close(stall.id, outcome="rearm")).wait == "open"
    assert await status_of(alita, task) == "stalled: unread"  # If it had ended, it would be told again at once.

    await vera.read((await alita.reply(task.task_id, "yours", hand_to=vera.address)).id)
    late = await kai.reply(task.id, "I could not")
    assert (await alita.close(late.id, task_id=task.task_id)).wait == "open"
    assert await status_of(alita, task) == "in_progress"


async def test_a_rearmed_task_ends_by_a_status_too_and_stays_with_its_executor(rig, alita, kai, kai2):
    task = await delegate(alita, kai)
    await alita.close((await kai.reply(task.id, "first")).id, outcome="rearm")
    with pytest.raises(Refused, match="closed as done"):
        await alita.reply(task.task_id, "yours", hand_to=kai2.address)
    await rig.cli("update-status", task.id, "done", "--note", "second", "--as", kai.address)
    assert ((await wake(alita)).summary, await status_of(alita, task)) == ("second", "done")


async def test_rearming_a_question_of_a_task_that_has_ended_changes_nothing(alita, kai):
    task = await delegate(alita, kai)
    question = await kai.reply(task.id, "Which?", type="question")
    await kai.reply(task.id, "I took the first")
    await alita.close(question.id, outcome="rearm")
    assert await status_of(alita, task) == "done"


async def test_good_news_after_a_failure_is_not_called_a_failure(alita, kai):
    task = await delegate(alita, kai)
    await kai.reply(task.id, "no disk", status="failed")
    later = await kai.reply(task.id, "It works after all")
    assert "is no result" in later.warnings[0]
    assert [(row.type, row.status) for row in await rows(alita)] == [("response", "failed"), ("info", None)]


async def test_a_task_keeps_its_executor_when_the_id_of_its_expired_wait_is_used_again(alita, kai, kai2):
    earlier = await delegate(alita, kai2)
    task = await delegate(alita, kai, response_by="1s")
    held = await delegate(alita, kai2, after=[earlier.task_id], response_by="1s")
    for overdue in (task, held):
        assert (await alita.wait([overdue.task_id], timeout=20)).outcome == "attention"
    assert await status_of(alita, held) == "held"

    with pytest.raises(Refused, match="is open already"):
        await delegate(alita, kai, task_id=task.task_id, after=[earlier.task_id])
    await alita.expect("still wanted", task_id=task.task_id)
    await kai.reply(task.id, "the result")
    assert (await status_of(alita, task), await texts(kai)) == ("done", [])


async def test_a_result_is_not_reported_as_sent_while_its_delegation_is_still_open(alita, kai):
    task = await delegate(alita, kai)
    await kai.read(task.id)
    connection = kai.session.host.store.connection
    writes = itertools.count()

    def fail_after_the_message():
        if next(writes):
            raise Unreachable("The bus stopped answering.")

    connection.before_write = fail_after_the_message
    with pytest.raises(Unreachable, match="may have been stored") as raised:
        await kai.reply(task.id, "the result")
    connection.before_write = lambda: None
    await kai.reply(task.id, "the result", key=raised.value.key)
    assert (await texts(kai), await texts(alita)) == ([], ["the result"])


async def test_a_gathered_result_wakes_nobody_while_it_is_being_closed(alita, kai, kai2):
    first, _ = (await alita.send([kai.address, kai2.address], "work", type="request", gather=True)).sent
    await kai.reply(first.id, "one of two")
    await alita.close(task_id=first.task_id)
    assert await woken(alita) == []

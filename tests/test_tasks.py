"""What executors and delegators can do with a task on one host."""

import asyncio

import pytest

from natsbus import NotFound, Refused
from natsbus.bus.session import Session
from natsbus.bus.waking.turns import Turns
from natsbus.core.address import Address
from tests.rig import PATIENCE, texts, woken
from tests.tasks import (
    arrived,
    delegate,
    emptied,
    monitor_has_looked,
    reaches,
    rows,
    status_of,
    stop_hook,
    wait_of,
    wake,
)

pytestmark = pytest.mark.any_server


async def test_a_task_shows_each_status_and_only_questions_and_endings_wake(alita, kai):
    task = await delegate(alita, kai, response_by="2h")
    assert await status_of(alita, task) == "sent"
    (row,) = await rows(kai)
    assert row.deadline == (await wait_of(alita, task)).deadline and row.age_sec is not None
    await kai.read(task.id)
    assert await status_of(alita, task) == "in_progress"

    await kai.reply(task.id, "On it, about 20 minutes", status="in_progress")
    assert (await wait_of(alita, task)).note == "On it, about 20 minutes"
    assert await woken(alita) == await texts(alita) == []

    question = await kai.reply(task.id, "which branch?", type="question")
    assert (await status_of(alita, task), await woken(alita)) == ("asked", [question.id])
    await alita.reply(question.id, "main")
    assert await status_of(alita, task) == "in_progress"

    result = await kai.reply(task.task_id, "merged")
    assert [(row.id, row.status) for row in await alita.watch(0)] == [(result.id, "done")]
    await alita.close(result.id)
    assert await status_of(alita, task) == "done"


async def test_failing_and_declining_end_a_task_for_good(alita, kai):
    for status in ("failed", "declined"):
        for report in (lambda id, status: kai.reply(id, "no disk", status=status), kai.update_status):
            task = await delegate(alita, kai)
            await report(task.id, status)
            row = await wake(alita)
            assert (row.status, await status_of(alita, task)) == (status, status) and row.summary.startswith(status)
            for late in ("in_progress", "done"):
                with pytest.raises(Refused, match=f"closed as {status}"):
                    await report(task.id, late)
            await alita.close(row.id)
            assert (await texts(alita), await texts(kai), await status_of(alita, task)) == ([], [], status)
    with pytest.raises(Refused, match="Only the result of a task"):
        await kai.reply((await alita.send(kai.address, "news")).id, "x", status="failed")


async def test_a_task_has_one_result_however_many_finish_it_at_once(rig, alita, kai, kai2):
    twin = await rig.bus(kai.address)
    for round_ in range(20):
        task = await delegate(alita, "kai")
        finishes = [
            bus.close(task.id, note="closed") if (round_ >> place) % 2 else bus.reply(task.id, "replied")
            for place, bus in enumerate((kai, kai2, twin))
        ]
        for outcome in await asyncio.gather(*finishes, return_exceptions=True):
            assert not isinstance(outcome, Exception) or isinstance(outcome, Refused)
        (result,) = await rows(alita)
        await alita.close(result.id)
    with pytest.raises(Refused, match="closed as done"):
        await (await rig.bus("kai/late")).reply(task.id, "me too")
    assert await texts(alita) == []


async def test_an_executor_is_told_when_somebody_else_finishes_its_task(rig, alita, kai):
    vera = await rig.bus("vera/x")
    by_reply = await delegate(alita, kai)
    by_task_id = await delegate(alita, kai)
    for task in (by_reply, by_task_id):
        await kai.read(task.id)
    await vera.reply(by_reply.id, "I did it")
    await vera.send(alita.address, "and that", type="response", task_id=by_task_id.task_id)
    await monitor_has_looked(rig)
    assert [(row.summary, row.priority) for row in await rows(kai)] == [
        (f"Stop work on {task.id}: vera/x has ended it as done.", "urgent") for task in (by_reply, by_task_id)
    ]
    assert await texts(alita) == ["I did it", "and that"]


async def test_cancelling_tells_an_executor_that_has_begun_and_no_other(alita, kai):
    unread = await delegate(alita, kai)
    begun = await delegate(alita, kai)
    await kai.read(begun.id)
    await kai.reply(begun.id, "how?", type="question")
    for _ in range(2):
        assert (await alita.cancel(unread.id)).status == (await alita.cancel(begun.task_id, "no need")).status
    stop = await wake(kai)
    assert stop.summary == f"Stop work on {begun.id}: cancelled by {alita.address}: no need"
    assert (stop.priority, await texts(kai)) == ("urgent", [stop.summary])
    assert (await status_of(alita, begun), await texts(alita), (await alita.waits()).count) == ("cancelled", [], 0)

    with pytest.raises(Refused, match="closed as cancelled"):
        await kai.reply(begun.id, "there", status="done")
    for late in (begun.id, stop.id):
        assert "is no result" in (await kai.reply(late, "I had finished")).warnings[0]
    assert (await woken(alita), await status_of(alita, begun)) == ([], "cancelled")


async def test_closing_the_wait_of_an_unfinished_task_tells_its_executor(alita, kai):
    task = await delegate(alita, kai)
    await kai.read(task.id)
    assert (await alita.close(task_id=task.task_id, note="stop")).status == "cancelled"
    assert await texts(kai) == [f"Stop work on {task.id}: it is withdrawn. stop"]


async def test_a_delegator_that_ends_its_own_task_withdraws_it(alita, kai):
    task = await delegate(alita, kai)
    await kai.read(task.id)
    await alita.update_status(task.id, "failed", "wrong repository")
    assert await texts(kai) == [f"Stop work on {task.id}: it is withdrawn. wrong repository"]
    assert (await texts(alita), (await alita.waits()).count) == ([], 0)


async def test_who_may_cancel_what(rig, alita, kai):
    task = await delegate(alita, kai)
    with pytest.raises(Refused, match="status declined"):
        await kai.cancel(task.id)
    with pytest.raises(NotFound, match="No task"):
        await alita.cancel("t-nothing")
    await (await rig.bus("alita/other")).cancel(task.task_id)
    assert (await wake(alita)).status == "cancelled"
    finished = await delegate(alita, kai)
    await kai.reply(finished.id, "there")
    with pytest.raises(Refused, match="ended as done"):
        await alita.cancel(finished.task_id)


async def test_a_cancellation_and_a_result_at_once_end_as_one_of_them(alita, kai):
    for _ in range(15):
        task = await delegate(alita, kai)
        cancelled, result = await asyncio.gather(
            alita.cancel(task.task_id), kai.reply(task.id, "there", status="done"), return_exceptions=True
        )
        assert isinstance(cancelled, Refused) != isinstance(result, Refused), (cancelled, result)
        done = isinstance(cancelled, Refused)
        assert await status_of(alita, task) == ("done" if done else "cancelled")
        assert sum(row.task_id == task.task_id for row in await rows(alita)) == done


async def test_an_executor_hands_over_and_the_result_goes_to_the_delegator(rig, alita, kai):
    vera = await rig.bus("vera/x")
    task = await delegate(alita, kai, "fix the clock", response_by="2h")
    handed = await kai.reply(task.id, "you know clocks", hand_to=vera.address)
    assert (await kai.reply(task.id, "you know clocks", hand_to=vera.address)).id == handed.id
    assert (handed.task_id, handed.thread_id) == (task.task_id, task.thread_id)
    row = await wake(vera)
    assert row.summary == f"fix the clock\n\nHanded over by {kai.address}: you know clocks"
    assert row.reply_to == alita.address and row.deadline
    wait = await wait_of(alita, task)
    assert (wait.delegated_to, wait.status, await texts(kai), await texts(alita)) == (vera.address, "sent", [], [])

    with pytest.raises(Refused, match="handed over"):
        await kai.update_status(task.id, "done")
    with pytest.raises(Refused, match="no longer yours"):
        await kai.close(handed.id)
    await alita.reply((await vera.reply(row.id, "UTC?", type="question")).id, "UTC")
    await vera.reply(row.id, "fixed")
    assert (await wake(alita)).summary == "fixed"
    assert (await status_of(alita, task), await texts(kai), await texts(vera)) == ("done", [], [])


async def test_a_delegator_moves_a_task_and_its_first_executor_stops(alita, kai, kai2):
    task = await delegate(alita, kai)
    await kai.read(task.id)
    moved = await alita.reply(task.task_id, "kai is busy", hand_to=kai2.address)
    (stop,) = await rows(kai)
    assert stop.summary == f"Stop work on {task.id}: it has gone to another executor."
    await kai.reply(stop.id, "stopped")
    assert await status_of(alita, task) == "sent"
    await kai2.reply(moved.id, "there")
    assert await status_of(alita, task) == "done"


async def test_a_hand_over_is_judged_by_the_rights_of_whoever_hands_over(rig, alita, kai):
    rig.roster({"agents": {"alita": {}, "kai": {}, "vera": {}}, "routing_rules": {"kai": {"deny": ["vera"]}}})
    task = await delegate(alita, kai)
    refusals = {"vera/x": "does not let kai", kai.address: "to yourself", alita.address: "decline", "#all": "channel"}
    for to, refusal in refusals.items():
        with pytest.raises(Refused, match=refusal):
            await kai.reply(task.id, "yours", hand_to=to)
    with pytest.raises(Refused, match="Only its executor or its delegator"):
        await (await rig.bus("vera/x")).reply(task.id, "yours", hand_to="kai/other")
    assert await texts(kai) == ["work"]


async def test_several_recipients_each_get_a_task_and_one_wrong_address_stops_all(rig, alita, kai, kai2):
    with pytest.raises(NotFound, match="Unknown agent"):
        await delegate(alita, [kai.address, "nobody"])
    with pytest.raises(Refused, match="at most 50"):
        await delegate(alita, [f"kai/s{number}" for number in range(51)])
    with pytest.raises(NotFound, match="no other live session"):
        await delegate(alita, "alita/*")
    assert (await texts(kai), (await alita.waits()).count) == ([], 0)

    for _ in range(2):
        sent = await delegate(alita, [kai.address, "kai/*"], key="once")
    assert [one.to for one in sent.sent] == [kai.address, kai2.address] and sent.id == sent.sent[0].id
    assert (await texts(kai), await texts(kai2), (await alita.waits()).count) == (["work"], ["work"], 2)
    assert [one.to for one in (await kai.send("kai/*", "hello")).sent] == [kai2.address]


async def test_gathered_results_wake_once_at_the_last_and_a_failure_at_once(rig, alita, kai, kai2):
    vera = await rig.bus("vera/x")
    first, second, third = (await delegate(alita, [kai.address, kai2.address, vera.address], gather=True)).sent
    await kai.reply(first.id, "one")
    assert await woken(alita) == await stop_hook(alita) == []
    await kai2.reply(second.id, "two", status="failed")
    assert (await wake(alita)).status == "failed"
    listening = asyncio.create_task(alita.watch(PATIENCE))
    await vera.reply(third.id, "three")
    assert [row.summary for row in await listening] == ["one", "three"]


async def test_cancelling_the_last_of_a_group_lets_its_results_wake(rig, alita, kai, kai2):
    first, second = (await delegate(alita, [kai.address, kai2.address], gather=True)).sent
    await kai.reply(first.id, "one")
    watch = await rig.watch(alita)
    await alita.cancel(second.task_id)
    assert (await asyncio.wait_for(watch.stdout.readline(), 8)).endswith(b": one\n")


async def test_a_task_is_held_until_earlier_ones_are_done_and_gets_their_results(rig, alita, kai, kai2):
    schema = await delegate(alita, kai, "schema")
    api = await delegate(alita, kai, "api")
    for _ in range(2):
        tests = await delegate(alita, kai2, "tests", after=[schema.task_id, api.id], key="once")
    assert (await wait_of(alita, tests)).after == [schema.task_id, api.task_id]
    await alita.close((await kai.reply(schema.id, "two tables")).id)
    await rig.down()
    await rig.up()
    await monitor_has_looked(rig)
    assert (await status_of(alita, tests), await texts(kai2)) == ("held", [])

    await kai.reply(api.id, "three routes")
    row = await wake(kai2)
    assert row.id == tests.id and row.summary == (
        f"tests\n\nResult of {schema.task_id}, from {kai.address}:\ntwo tables"
        f"\n\nResult of {api.task_id}, from {kai.address}:\nthree routes"
    )
    at_once = await delegate(alita, kai2, "docs", after=[api.task_id])
    assert (at_once.status, len(await rows(kai2))) == ("sent", 2)


async def test_a_failure_cancels_what_comes_after_it_and_wakes_the_delegator(alita, kai, kai2):
    first = await delegate(alita, kai)
    second = await delegate(alita, kai2, after=[first.task_id])
    third = await delegate(alita, kai2, after=[second.task_id])
    withdrawn = await delegate(alita, kai2, after=[first.task_id])
    await alita.cancel(withdrawn.id)
    await kai.update_status(first.id, "declined")
    await arrived(alita, third)
    assert [(row.task_id, row.status) for row in await alita.watch(0)] == [
        (first.task_id, "declined"),
        (second.task_id, "cancelled"),
        (third.task_id, "cancelled"),
    ]
    assert await texts(kai2) == []


async def test_what_after_refuses(alita, kai):
    await delegate(alita, kai, task_id="a")
    await delegate(alita, kai, task_id="b", after=["a"])
    for options, error, cause in [
        ({"after": ["nothing"]}, NotFound, "No task"),
        ({"task_id": "c", "after": ["c"]}, Refused, "cycle"),
        ({"task_id": "a", "after": ["b"]}, Refused, "cycle"),
        ({"task_id": "b", "after": ["a"]}, Refused, "open already"),
        ({"after": ["a"] * 51}, Refused, "at most 50"),
        ({"after": ["a"], "kind": "notice"}, Refused, "Only a task"),
    ]:
        with pytest.raises(error, match=cause):
            await delegate(alita, kai, **options)
    assert ((await alita.waits()).count, await texts(kai)) == (2, ["work"])


async def test_waiting_ends_with_its_tasks_and_takes_no_wake(alita, kai):
    first = await delegate(alita, kai)
    second = await delegate(alita, kai)
    both = asyncio.create_task(alita.wait([first.task_id, second.task_id], timeout=PATIENCE))
    either = asyncio.create_task(alita.wait([first.task_id, second.task_id], any=True))
    await kai.send(alita.address, "other mail", priority="urgent")
    await kai.reply(first.id, "one")
    assert ((await either).outcome, both.done()) == ("done", False)
    await kai.reply(second.id, "two", status="failed")
    waited = await both
    assert (waited.outcome, [row.summary for row in waited.messages]) == ("failed", ["one", "failed: two"])
    assert len(await woken(alita)) == 3


async def test_an_answer_wakes_whoever_asked(rig, alita, kai):
    question = await alita.send(kai.address, "which port?", type="question")
    answer = await kai.reply(question.id, "9422")
    assert await woken(alita) == [answer.id]

    task = await delegate(alita, kai)
    nudge = await alita.reply(task.id, "how far are you?", type="question")
    answer = await kai.reply(nudge.id, "half way")
    assert (await woken(alita), await texts(kai)) == ([answer.id], ["work"])
    assert await status_of(alita, task) in ("sent", "in_progress")


async def test_a_session_that_waits_itself_is_not_held_for_the_task_it_works_on(rig, alita, kai, kai2):
    task = await delegate(alita, kai)
    await kai.read(task.id)
    part = await delegate(kai, kai2)
    assert await stop_hook(kai) == []
    new = await delegate(alita, kai)
    assert await stop_hook(kai) == [new.id]
    await alita.cancel(new.id)
    await kai.close((await kai2.reply(part.id, "my part")).id, notices=True)
    assert await stop_hook(kai) == [task.id]

    question = await kai.send(kai2.address, "is it safe?", type="question")
    assert await stop_hook(kai) == []
    await kai.read((await kai2.reply(question.id, "yes")).id)
    assert await stop_hook(kai) == [task.id]


async def test_a_limit_never_cuts_what_needs_action_and_notices_close_together(alita, kai):
    notices = [await alita.send(kai.address, f"notice {number}") for number in range(20)]
    task = await delegate(alita, kai, priority="urgent")
    await kai.read(task.id)
    assert (await kai.inbox(limit=20)).messages[-1].id == task.id

    with pytest.raises(NotFound):
        await kai.close([notices[0].id, "nothing"])
    assert (await kai.close([one.id for one in notices[:2]])).remaining == 19
    closed = await kai.close(notices=True)
    assert (len(closed.closed), await texts(kai), await texts(alita)) == (18, ["work"], [])


async def test_a_prompt_ends_the_idleness_of_a_task(rig, alita, kai):
    task = await delegate(alita, kai)
    await kai.read(task.id)
    assert [await stop_hook(kai) for _ in range(4)] == [[task.id]] * 3 + [[]]
    stall = await wake(alita)
    assert (stall.type, stall.status, stall.reason) == ("event", "stalled", "idle")
    assert await stop_hook(kai) == []
    await Turns(Session(kai.session.host, Address.parse(kai.address))).prompt()
    await reaches(alita, task, "in_progress")
    await emptied(alita)

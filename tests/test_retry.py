"""A retry sends a task again as it was, and the tasks that fell with it."""

import json

import pytest

from natsbus.core.errors import Refused
from natsbus.core.views import Attachment
from tests.landing import Shop, result_of
from tests.rig import until


async def statuses(bus):
    return {wait.task_id: wait.status for wait in (await bus.waits(include_closed=True)).waits}


async def test_a_retry_keeps_the_task_and_brings_back_those_that_fell_with_it_in_order(rig, alita, kai, kai2):
    async def send(name, *after, **more):
        await alita.send(str(kai.session.me), f"{name} " * 100, type="request", task_id=name, after=after, **more)

    await send("first", priority="high", details={"a": 1}, files=[Attachment(name="f.txt", content="text")])
    await send("other")
    await send("second", "first")
    await send("third", "second", "first")
    await send("both", "first", "other")
    await send("withdrawn", "first")
    await alita.cancel("withdrawn")
    with pytest.raises(Refused, match="first is sent"):
        await alita.retry("first")
    await kai.update_status("first", "failed", "no luck")
    await kai.update_status("other", "declined")

    async def have(**wanted):
        return (await statuses(alita)).items() >= wanted.items()

    await until(lambda: have(third="cancelled", both="cancelled"))
    with pytest.raises(Refused, match="comes after first"):
        await alita.retry("second")
    with pytest.raises(Refused):
        await kai.retry("first")

    retried = await alita.retry("first", to=str(kai2.session.me))
    assert [(one.task_id, one.status) for one in retried.sent] == [
        ("first", None),
        ("second", "held"),
        ("third", "held"),
    ]
    assert "comes after other" in retried.refused["both"]
    assert await have(first="sent", withdrawn="cancelled")
    assert "first" not in [row.task_id for row in await alita.watch(0)]
    again = await kai2.read(retried.sent[0].id)
    assert (again.summary.strip(), again.priority) == (("first " * 100).strip(), "high")
    assert (again.details, again.files[0].content) == ({"a": 1}, "text")

    await kai2.reply(again.id, "It works now.")
    await until(lambda: have(first="done", second="sent", third="held"))
    second = await kai2.read(retried.sent[1].id)
    assert second.summary.count("second") == 100 and "It works now." in second.summary

    printed = await rig.cli("retry", "--failed", "--json", "--as", "owner")
    assert {one["task_id"] for one in json.loads(printed.stdout)["sent"]} == {"other", "both", "withdrawn"}
    assert await have(other="sent", both="held", withdrawn="sent")
    assert not (await alita.retry(failed=True)).sent


async def test_a_job_is_retried_with_another_model_and_keeps_its_test_its_review_and_its_branch(yard):
    shop = Shop(yard)
    await yard.start()
    sent = await shop.send("exit 3", review="critic", onto="night")
    assert (await result_of(yard.sender, sent)).status == "failed"
    yard.set("models", "better", to=["sh", "-c", "echo new > a.txt"])
    await yard.sender.retry(sent.task_id, model="better")
    result = await result_of(yard.sender, sent)
    assert (result.status, result.details["verified"], result.details["landed"]) == ("done", True, "night")
    assert shop.files("night") == {"a.txt"} and (shop.outside / "review-prompt").exists()
    assert "a.txt" in (await yard.rig.cli("dispatch", "log", sent.task_id)).stdout

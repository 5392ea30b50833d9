"""The owner's address, the choices of a question, and the list of what needs the owner."""

import shlex

import pytest

from natsbus import NotFound, Refused
from natsbus.bus.waking.activity import Activity
from natsbus.cli.host.needs import _ways
from tests.rig import texts, until
from tests.tasks import delegate, emptied, reaches, rows, status_of, wake


async def needs(bus, kind=None):
    return [need for need in (await bus.attention()).items if kind in (None, need.kind)]


async def the_need(bus, kind):
    (need,) = await until(lambda: needs(bus, kind))
    return need


async def nothing_is_needed(bus):
    async def is_empty():
        return not await needs(bus)

    await until(is_empty)


async def paste(rig, need, label, **words):
    """Run the first command that `status` shows under a label, with the given words for its placeholders."""
    command = next(command for shown, command in _ways(need, rig.host) if shown == label)
    return await rig.cli(*(words.get(word, word) for word in shlex.split(command, comments=True)[1:]))


async def test_a_fresh_bus_knows_its_owner_who_answers_with_a_choice(rig, alita, kai):
    for name in ("owner", "human", "user"):
        sent = await kai.send(name, f"for the {name}")
        assert (sent.to, sent.warnings) == ("owner", [])
    await kai.send("owner/page", "as it used to be")
    listed = await rig.json("inbox", "--as", "owner")
    assert listed["count"] == (await rig.json("inbox", "--as", "human"))["count"] == 4
    assert await needs(kai) == []
    assert (await rig.json("close", "--notices", "--as", "owner"))["remaining"] == 0

    await rig.bus("user/api")
    assert (await kai.send("user", "x")).to == "user"
    with pytest.raises(NotFound, match="Did you mean owner"):
        await kai.send("ownr", "x")

    for choices, complaint in (
        ("abcd", "at most 3"),
        ("aa", "the same"),
        ([" "], "not a valid"),
        (["a\nb"], "one line"),
    ):
        with pytest.raises(Refused, match=complaint):
            await kai.send("owner", "?", choices=list(choices))
    with pytest.raises(Refused, match="Only a question"):
        await kai.send("owner", "?", type="bug", choices=["a"])

    task = await delegate(kai, alita)
    hostile = "-$(rm x); it's 🚀"
    ask = ("send", "--to", "owner", "Ship?", f"--choice={hostile}", "--choice", "no", "--task-id", task.task_id)
    await rig.cli(*ask, "--as", kai.address)
    assert f"Ship? [{hostile} | no]" in (await rig.cli("inbox", "--as", "owner")).stdout
    (item,) = (await rig.json("status"))["attention"]["items"]
    assert (item["kind"], item["session"], item["choices"]) == ("question", kai.address, [hostile, "no"])
    await paste(rig, await the_need(kai, "question"), "answer")
    answer = await wake(kai)
    assert (answer.summary, answer.from_person) == (hostile, True)
    assert await status_of(kai, task) == "sent"
    assert await needs(kai) == []

    await alita.reply(task.id, "Which?", choices=["this", "that"])
    assert (await wake(kai)).choices == ["this", "that"]

    chore = await delegate(alita, "owner", "Renew the certificate")
    need = await the_need(kai, "task")
    assert need.text == "Renew the certificate"
    await paste(rig, need, "answer", TEXT="renewed")
    await reaches(alita, chore, "done")


async def test_each_trouble_is_listed_with_commands_that_end_it(cold):
    cold.configure(stall_min=0.005)
    rig = await cold.up()
    alita = await rig.bus("alita/hub")
    kai = await rig.bus("kai/one")

    for label, status in (("cancel", "cancelled"), ("finish", "done"), ("hand over", "in_progress")):
        task = await delegate(alita, "kai/away")
        stall = await the_need(kai, "stall")
        assert (stall.reason, stall.task_id, stall.attended) == ("unread", task.task_id, False)
        await paste(rig, stall, label, ADDRESS=kai.address)
        if label == "hand over":
            await kai.read((await wake(kai)).id)
        await reaches(alita, task, status)
        assert await needs(kai) == []

    await kai.update_status(task.task_id, "failed", "no disk")
    failure = await the_need(kai, "failure")
    assert (failure.text, failure.attended) == ("failed: no disk", False)
    await alita.read(failure.message_id)
    assert (await the_need(kai, "failure")).attended
    await paste(rig, failure, "close")

    await kai.read((await delegate(alita, kai)).id)
    await alita.read((await delegate(kai, alita)).id)
    circle = await the_need(kai, "circle")
    assert circle.sessions == [alita.address, kai.address]
    await paste(rig, circle, "cancel")
    await alita.cancel((await alita.waits()).waits[-1].task_id)
    await nothing_is_needed(kai)

    (rig.cwd / ".git").mkdir()
    await rig.cli("reserve", "src", "--as", kai.address)
    await Activity(kai.session, "claude", None).report("blocked")
    blocked = await the_need(kai, "blocked")
    await paste(rig, blocked, "release")
    assert await needs(kai) == [blocked.model_copy(update={"actions": [], "reserved_in": []})]


async def test_a_stall_that_begins_while_the_list_is_read_is_not_taken_for_known(cold, monkeypatch):
    cold.configure(stall_min=0.005)
    rig = await cold.up()
    alita = await rig.bus("alita/hub")
    kai = await rig.bus("kai/one")
    tasks = kai.session.host.tasks
    unfinished = tasks.unfinished

    async def once_it_has_stalled():
        return [wait for wait in await unfinished() if wait.reason and not wait.owed]

    async def stall_first():
        monkeypatch.setattr(tasks, "unfinished", unfinished)
        await delegate(alita, "kai/away")
        return await until(once_it_has_stalled)

    monkeypatch.setattr(tasks, "unfinished", stall_first)
    (stall,) = await needs(kai, "stall")
    assert (stall.attended, stall.notifies) == (False, True)


async def test_the_owner_has_one_inbox_on_two_hosts_even_while_the_link_is_cut(pair, alita):
    crew = await pair.mini.bus("kai/crew")
    on_hub = await pair.hub.bus("owner")
    on_mini = await pair.mini.bus("owner")

    async def both_list(*expected):
        async def listed():
            return await texts(on_hub) == await texts(on_mini) == list(expected)

        await until(listed)

    from_hub = await alita.send("owner", "one?", choices=["a"])
    await both_list("one?")
    assert await needs(on_mini) == await needs(on_hub)
    await on_mini.reply(from_hub.id[:6], "a")
    assert await texts(on_mini) == []
    assert (await wake(alita)).summary == "a"
    await emptied(on_hub)

    await pair.cut()
    from_mini = await crew.send("human", "two?", type="question")
    assert (from_mini.to, from_mini.warnings) == ("owner", [])
    await on_mini.reply((await the_need(on_mini, "question")).message_id, "b")
    assert (await wake(crew)).summary == "b"
    await pair.mend()

    # The owner delegates on one host, and deals with what comes back on the other.
    task = await delegate(on_mini, crew)
    await crew.reply(task.id, "three?", type="question")
    await both_list("three?")
    await on_hub.reply((await rows(on_hub))[0].id, "c")
    await until(lambda: crew.watch(0))
    await crew.update_status(task.id, "failed", "no")
    await both_list("failed: no")
    assert (await the_need(on_hub, "failure")).host == "mini"
    await on_hub.close((await rows(on_hub))[0].id)

    async def wait_is_closed():
        return not (await on_mini.waits()).waits

    await until(wait_is_closed)
    await nothing_is_needed(on_hub)
    assert (await alita.trace(from_mini.id)).state == "closed"
    await emptied(on_mini)

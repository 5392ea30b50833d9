"""Steering from the page, on a desktop and on a phone. After each action, the agents' inboxes and wakes are checked.

Starting a browser and two hosts costs more than any check, so each test plays several scenes on them.
"""

import asyncio
import re
from datetime import datetime, timedelta
from itertools import combinations
from typing import NamedTuple
from zoneinfo import ZoneInfo

import psutil
import pytest
from playwright.async_api import expect

from natsbus import Attachment, Bus
from natsbus.bus.waking.activity import Activity
from natsbus.home import projects
from natsbus.runners.jobs import config, control
from natsbus.web.queries import ROWS
from tests.browser import CHROMIUM, SCREENS, browser, enter, message, press, press_by_key, visit, watched_page
from tests.rig import texts, until, woken
from tests.tasks import arrived, delegate, reaches, rows, status_of, wake

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH"), pytest.mark.long]

WAKE_CAP = 8
ZONES = {"desktop": "Pacific/Kiritimati", "phone": "Etc/GMT+12"}
"""At any time, one of them has another date than the node."""


class Team(NamedTuple):
    alita: Bus
    kai: Bus
    vera: Bus

    @classmethod
    async def on(cls, rig, slug):
        return cls(*[await rig.bus(f"{agent}/{slug}") for agent in cls._fields])

    async def woken(self):
        """The texts that would wake each session now, for those that any would."""
        found = {bus.session.me.agent: [row.summary for row in await bus.watch(0)] for bus in self}
        return {agent: summaries for agent, summaries in found.items() if summaries}

    async def tidy(self):
        for bus in self:
            for row in await rows(bus):
                await bus.close(row.id, outcome="read")


async def send(form, text=None):
    """Send a form's text, and give the node's receipt as the page shows it."""
    if text:
        await form.locator("textarea").fill(text)
    await press(form, "Send")
    await expect(form.locator(".receipt")).to_contain_text("Sent to")
    return await form.locator(".receipt").inner_text()


async def top_of(locator):
    box = await locator.bounding_box()
    return round(box["y"])


async def test_reading_and_writing_go_where_the_owner_meant(cold):
    cold.configure(wake_cap=WAKE_CAP)
    rig = await cold.up()
    talker = await rig.bus("vera/talker")
    needle = await talker.send("alita/archive", "the pangolin")
    for number in range(2 * ROWS):
        await talker.send("alita/archive", f"hay {number}", thread_id=needle.thread_id)

    async with browser() as chromium:
        for screen in SCREENS:
            team = await Team.on(rig, screen)
            async with watched_page(chromium, screen, timezone_id=ZONES[screen]) as page:
                await enter(page, rig)
                await a_thread_holds_still_and_each_answer_finds_its_question(page, team)
                await a_remark_leaves_a_result_to_its_recipient(page, team)
                await drafts_stay_in_their_places(page, team)
                await what_will_not_be_seen_is_said(page, team, f"#{screen}")
                await traffic_holds_still_under_a_reader(page, talker, screen)
                await everything_can_be_reached(page, talker, needle, ZONES[screen])


async def a_thread_holds_still_and_each_answer_finds_its_question(page, team):
    alita, kai, vera = team
    long_text = "\n\n".join(f"Paragraph {number}." for number in range(80))
    first = await kai.send(alita.address, f"Which branch?\n\n{long_text}", type="question")
    second = await kai.send(alita.address, "Which database?", type="question", thread_id=first.thread_id)
    await visit(page, thread=first.id)
    await expect(page.locator("#thread").get_by_text("Which branch?")).to_be_in_viewport()
    form = page.locator("#reply")
    await press(message(page, "Which branch?", "#thread"), "Answer")
    await expect(form.locator("textarea")).to_be_focused()
    await form.locator("textarea").fill("Use main.")
    await page.evaluate("thread.scrollTop = 500")
    line = page.locator("#thread").get_by_text("Paragraph 20.")
    place = await top_of(line)

    for count, kind in ((3, "question"), (4, "chat")):
        await vera.send(alita.address, f"A {kind} of mine", type=kind, thread_id=first.thread_id)
        await expect(page.locator("#panel-heading")).to_contain_text(f"{count} messages")
        assert await top_of(line) == place
        await expect(form.locator("textarea")).to_have_value("Use main.")
        await expect(form.locator("textarea")).to_be_focused()
        await expect(form.locator("option:checked")).to_contain_text(f"Answer {kai.address}: “Which branch?")

    await send(form)
    await expect(form.locator("option:checked")).to_have_text(f"Write to {kai.address}")
    await press(message(page, "Which database?", "#thread"), "Answer")
    await expect(form.locator("option:checked")).to_contain_text("Which database?")
    await send(form, "Postgres.")
    answers = [await kai.read(id) for id in await woken(kai)]
    assert [(one.summary, one.in_reply_to) for one in answers] == [("Use main.", first.id), ("Postgres.", second.id)]
    assert await team.woken() == {"alita": ["A question of mine", "A chat of mine"]}
    await team.tidy()


async def a_remark_leaves_a_result_to_its_recipient(page, team):
    alita, kai, _ = team
    task = await delegate(alita, kai, "Count the rows")
    result = await kai.reply(task.id, "There are 42.")
    await visit(page, thread=result.id)
    await expect(page.locator("#reply option:checked")).to_have_text(f"Write to {kai.address}")
    await expect(message(page, "There are 42.", "#thread")).to_be_visible()
    await send(page.locator("#reply"), "Well done.")

    await press(message(page, "There are 42.", "#thread"), "Close")
    await expect(page.locator("#confirm")).to_contain_text(f"{alita.address} has not read it")
    await press(page, "Keep it")
    assert await texts(alita, unread_only=True) == ["There are 42."]
    assert await team.woken() == {"alita": ["There are 42."], "kai": ["Well done."]}
    assert (await alita.waits()).count == 1

    await press(message(page, "There are 42.", "#thread"), "Close")
    await press_by_key(page, "Close it")
    await expect(page.locator("#toast")).to_contain_text("Closed.")
    assert (await texts(alita), (await alita.waits()).count, await team.woken()) == ([], 0, {})
    await team.tidy()


async def drafts_stay_in_their_places(page, team):
    alita, kai, vera = team
    one = await alita.send(kai.address, "One thread")
    other = await vera.send(kai.address, "Another thread")
    places = [
        ({"thread": one.id}, "#reply", "#thread", "One thread"),
        ({"thread": other.id}, "#reply", "#thread", "Another thread"),
        ({"view": "session", "name": alita.address}, "#write", "#heading", alita.address),
        ({"view": "session", "name": vera.address}, "#write", "#heading", vera.address),
    ]
    for place, form, shown, title in places:
        await visit(page, **place)
        await expect(page.locator(shown)).to_contain_text(title)
        await expect(page.locator(f"{form} textarea")).to_be_empty()
        await page.locator(f"{form} textarea").fill(f"For {title}")
        if title == "Another thread":
            await page.get_by_label("How to reply").select_option(label=f"Write to {kai.address}")

    await page.reload()
    for place, form, _, title in places:
        await visit(page, **place)
        await expect(page.locator(f"{form} textarea")).to_have_value(f"For {title}")
        await send(page.locator(form))
    assert await team.woken() == {
        "alita": ["For One thread", f"For {alita.address}"],
        "kai": ["For Another thread"],
        "vera": [f"For {vera.address}"],
    }
    await team.tidy()


async def what_will_not_be_seen_is_said(page, team, channel):
    _, kai, vera = team
    await kai.join([channel])
    await visit(page, view="channel", name=f"{channel}x")
    form = page.locator("#write")
    await expect(form.get_by_label("To")).to_have_value(f"{channel}x")
    await form.locator("textarea").fill("@vera and @kai, please look")
    await press(form, "Send")
    await expect(form.locator(".fault")).to_contain_text(f"Did you mean {channel}")
    await form.get_by_label("To").fill(channel)
    assert "not told: @vera. " in await send(form)
    (post,) = await woken(kai)

    await visit(page, view="session", name=vera.address)
    await expect(form.get_by_label("To")).to_have_value(vera.address)
    for number in range(WAKE_CAP):
        await vera.session.host.wakes.count(vera.session.me, ["owner/page"], datetime.now().timestamp() - number)
    receipt = await send(form, "Are you there?")
    assert "reached the wake cap" in receipt and "is not listening" in receipt
    assert (await texts(vera), await team.woken()) == (["Are you there?"], {})

    await visit(page, view="needs")
    await kai.send(channel, "@all, not the owner", type="chat")
    await kai.send(channel, "I have looked.", type="chat", in_reply_to=post)
    await kai.send(channel, "@owner one more thing", type="chat")
    await expect(page.locator("#content .message .prose")).to_have_text(["I have looked.", "@owner one more thing"])
    badge = page.locator("#places a", has=page.get_by_text(channel[1:], exact=True)).locator(".count")
    await expect(badge).to_have_text("2")
    await visit(page, view="channel", name=channel)
    await expect(badge).to_have_count(0)


async def traffic_holds_still_under_a_reader(page, talker, screen):
    await visit(page, view="traffic")
    await expect(page.locator("#content article")).to_have_count(ROWS)
    await page.evaluate("content.scrollTop = 60")
    oldest = page.locator("#content article").first
    before = [await oldest.get_attribute("data-key"), await top_of(oldest)]
    await talker.send("alita/archive", f"News for the {screen}")
    await expect(page.get_by_role("button", name="New messages")).to_be_in_viewport()
    assert [await oldest.get_attribute("data-key"), await top_of(oldest)] == before
    await press(page, "New messages")
    await expect(message(page, f"News for the {screen}")).to_be_in_viewport()


async def everything_can_be_reached(page, talker, needle, zone):
    sent_at = datetime.fromisoformat((await talker.read(needle.id)).ts)
    day = sent_at.astimezone(ZoneInfo(zone)).date()
    await visit(page, view="search", query="pangolin", since=str(day + timedelta(days=1)))
    await expect(page.get_by_text("No message has all of these words")).to_be_visible()
    await visit(page, view="search", query="pangolin", since=str(day), until=str(day))
    await page.locator("#content mark").click()
    await expect(message(page, "the pangolin", "#thread")).to_be_in_viewport()
    await press(page, "Later messages")
    await expect(message(page, f"hay {ROWS - 1}", "#thread")).to_be_in_viewport()

    files = [Attachment(name=f"{number}.txt", content=f"File {number}") for number in range(1, 22)]
    heavy = await talker.send("alita/archive", "Attached", details={"log": "x " * 7000 + "the end"}, files=files)
    await visit(page, thread=heavy.id)
    await press(page.locator("figure", has_text="details"), "Show all of it")
    await expect(page.locator("#reader pre")).to_contain_text("the end")
    await press(page.locator("#reader"), "Close")
    await page.get_by_role("link", name="Next attachments").click()
    await expect(page.locator("#thread figure").last).to_contain_text("File 21")
    assert await page.evaluate("[document.documentElement, thread].every(box => box.scrollWidth <= innerWidth)")


async def test_the_first_screen_settles_what_needs_the_owner_on_two_hosts(pair, monkeypatch):
    rig, mini, _ = pair
    monkeypatch.chdir(rig.cwd)
    projects.register(mini.home, "shop", mini.cwd)
    config.put(mini.home, ("allow", "shop"), lambda _: {"from": ["alita@laptop"]})
    config.put(mini.home, ("models", "slow"), lambda _: ["sh", "-c", "echo $$ > $NATSBUS_JOB.pid; exec sleep 600"])
    await asyncio.to_thread(control.start, mini.home)
    far = await mini.bus("kai/far")

    async with browser() as chromium:
        for screen in SCREENS:
            team = await Team.on(rig, screen)
            async with watched_page(chromium, screen) as page:
                await enter(page, rig)
                await questions_are_answered(page, team, far)
                await stalls_are_handed_over_finished_and_released(page, team, far)
                await a_job_is_cancelled_across_the_link(page, team, mini)
                await a_cancellation_that_comes_too_late_says_so(page, team)
                if screen == "phone":
                    await a_host_that_is_down_is_not_taken_for_up(page, team, pair, far)
                    await a_busy_picture_is_readable_and_true(page, rig)


def need(page, text):
    return page.locator(".need", has_text=text)


async def confirm(page, verb, outcome, **fields):
    dialog = page.locator("#confirm")
    for name, value in fields.items():
        await dialog.locator(f"[name={name}]").fill(value)
    await press_by_key(dialog, verb)
    await expect(dialog).to_be_hidden()
    await expect(page.locator("#toast")).to_contain_text(outcome)
    await page.evaluate("toast.querySelector('button')?.click()")  # It may have faded by now.


async def questions_are_answered(page, team, far):
    near = await team.kai.send("owner", "Which colour?", type="question")
    remote = await far.send("owner", "Deploy now?", choices=["Yes", "After lunch"])
    await expect(page).to_have_title(re.compile(r"^\(2\)"))
    choice = need(page, "Deploy now?").get_by_role("button", name="Yes")
    await choice.dispatch_event("click", {"detail": 2})  # The end of a double click that began on another question.
    await press(need(page, "Deploy now?"), "After lunch")
    answer = await far.read((await wake(far)).id)
    assert (answer.summary, answer.in_reply_to, answer.from_person) == ("After lunch", remote.id, True)
    await far.close(answer.id)
    await press(page, "Dismiss")  # Nothing listens for that session, and the page has said so.

    await press(need(page, "Which colour?"), "Answer")
    await expect(page.locator("#reply textarea")).to_be_focused()
    await send(page.locator("#reply"), "Green.")
    assert [(await team.kai.read(id)).in_reply_to for id in await woken(team.kai)] == [near.id]
    await press(page, "Close the panel")
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    await team.tidy()


async def stalls_are_handed_over_finished_and_released(page, team, far):
    alita, kai, vera = team
    await kai.reserve(["src/"])
    await Activity(kai.session, "claude", None).report("blocked")
    await press(need(page, "permission prompt"), "Release its files")
    await confirm(page, "Release", "Released src/**")
    assert ((await vera.reservations()).count, len(await texts(kai)), await team.woken()) == (0, 1, {})
    await Activity(kai.session, "claude", None).report("idle")
    await team.tidy()

    moved = await delegate(alita, kai, "Rotate the keys", response_by="1s")
    finished = await delegate(alita, far, "Renew the lease", response_by="1s")
    held = await alita.send(vera.address, "Announce it", after=[moved.task_id])
    await far.read((await arrived(far, finished)).id)
    for task in (moved, finished):
        await reaches(alita, task, "stalled: overdue")
    await alita.watch(0)

    await press(need(page, "Rotate the keys"), "Hand over")
    await confirm(page, "Hand it over", f"Sent to {vera.address}", to=vera.address, note="Kai is stuck.")
    (row,) = await vera.watch(0)
    assert (row.task_id, await texts(kai), await team.woken()) == (moved.task_id, [], {})

    await press(need(page, "Renew the lease"), "Finish")
    await confirm(page, "Send the result", f"Sent to {alita.address}", note="I did it myself.")
    assert await team.woken() == {"alita": ["I did it myself."]}
    assert await status_of(alita, finished) == "done"
    stop = await wake(far)
    assert stop.summary.startswith("Stop work") and await texts(far) == [stop.summary]
    await far.close(stop.id)
    await expect(page.locator(".need")).to_have_count(0)

    await visit(page, task=held.task_id)
    await expect(page.locator(".task .facts")).to_contain_text(
        re.compile("Statusheld.*Comes aftersent Rotate the keys")
    )
    await press(page.locator("#panel"), "Cancel")
    await confirm(page, "Cancel the work", "Cancelled.")
    assert await team.woken() == {"alita": ["cancelled by the owner"]}
    await vera.reply(row.id, "Rotated.")
    await page.locator(".earlier").click()
    await expect(page.locator(".history b")).to_contain_text(["sent", "stalled", "handed over", "woken", "done"])
    await alita.watch(0)
    await team.tidy()


async def a_job_is_cancelled_across_the_link(page, team, mini):
    job = await delegate(team.alita, "shop@mini", "A long job", job={"model": "slow"}, allow_unknown=True)
    pid_file = mini.cwd / f"{job.id}.pid"
    agent = psutil.Process(int(await until(lambda: pid_file.exists() and pid_file.read_text())))
    await visit(page, view="jobs")
    row = page.locator(f".job[data-key='{job.id}']")
    await press(row, "Cancel")
    await confirm(page, "Cancel the work", "on its way to mini", note="not now")
    await until(lambda: not agent.is_running())
    await expect(row).to_contain_text("cancelled by the owner: not now")
    assert await team.woken() == {"alita": ["cancelled by the owner: not now"]}
    await team.tidy()


async def a_cancellation_that_comes_too_late_says_so(page, team):
    task = await delegate(team.alita, team.kai, "Quick work")
    await visit(page, task=task.id)
    await press(page.locator("#panel"), "Cancel")
    await team.kai.reply(task.id, "Done already.")
    await press_by_key(page, "Cancel the work")
    await expect(page.locator("#confirm .fault")).to_contain_text("has ended as done")
    await press(page, "Keep it")
    assert await team.woken() == {"alita": ["Done already."]}
    await team.tidy()


async def a_host_that_is_down_is_not_taken_for_up(page, team, pair, far):
    task = await delegate(team.alita, far, "Far work")
    await arrived(far, task)
    await pair.cut()
    await visit(page, view="waits")
    await expect(page.locator(f".node[data-key='{far.address}'] circle")).to_have_class("unreachable")
    await expect(page.locator("#places a", has_text=far.address).locator(".presence.unreachable")).to_have_count(1)
    await press(message(page, "Far work"), "Cancel")
    await confirm(page, "Cancel the work", re.compile("has not been stopped.*mini is not reachable"))
    assert (await texts(far), list(await team.woken())) == (["Far work"], ["alita"])


async def a_busy_picture_is_readable_and_true(page, rig):
    crew = [await rig.bus(f"crew{number}/s") for number in range(12)]
    for number in range(2, 10):
        await delegate(crew[number], crew[number + 1])
        await delegate(crew[number // 2], crew[number + 2])
    await delegate(crew[0], "crew1")
    await delegate(crew[1], "crew0")
    for deadline in (None, None, "200ms"):
        await delegate(crew[0], crew[11], response_by=deadline)
    await crew[11].reply((await delegate(crew[10], crew[11])).id, "no", status="failed")

    def label(waiter, on):
        return page.locator(f".arrow[data-key='{waiter} {on}'] text")

    await expect(label("crew0/s", "crew11/s")).to_have_text(["1 overdue", "2 waiting"])
    await expect(label("crew10/s", "crew11/s")).to_have_text("failed")
    await expect(label("crew0/s", "crew1")).to_have_text("circular")
    await expect(label("crew1/s", "crew0")).to_have_text("circular")
    shapes = page.locator(".graph :is(.label, .node) > rect")
    boxes = await shapes.evaluate_all("all => all.map(shape => shape.getBoundingClientRect().toJSON())")
    assert len(boxes) > 30
    for one, other in combinations(boxes, 2):
        side_by_side = one["right"] <= other["left"] or other["right"] <= one["left"]
        assert side_by_side or one["bottom"] <= other["top"] or other["bottom"] <= one["top"]
    assert await page.evaluate(ARROWS_OVER_WHAT_IS_NOT_THEIRS) == []


ARROWS_OVER_WHAT_IS_NOT_THEIRS = """() => {
  const shapes = [...document.querySelectorAll(".graph .label > rect, .graph .node > rect")];
  const frames = shapes.map((shape) => [shape.closest("a").dataset.key, shape.getBoundingClientRect()]);
  return [...document.querySelectorAll(".graph .edge")].flatMap((edge) => {
    const own = edge.closest("a").dataset.key;
    const crossed = new Set();
    for (let at = 4; at < edge.getTotalLength() - 4; at += 4) {
      const { x, y } = edge.getPointAtLength(at).matrixTransform(edge.getScreenCTM());
      for (const [key, { left, right, top, bottom }] of frames) {
        if (key !== own && left < x && x < right && top < y && y < bottom) crossed.add(`${own} over ${key}`);
      }
    }
    return [...crossed];
  });
}"""

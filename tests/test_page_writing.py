"""Reading and writing on the page, on a desktop and on a phone. Starting a browser costs most, so scenes share one."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from natsbus import Attachment
from natsbus.web.queries import ROWS
from tests.browser import CHROMIUM, SCREENS, browser, enter, message, press, press_by_key, visit, watched_page
from tests.page_team import Team, send
from tests.rig import texts, woken
from tests.tasks import delegate

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH"), pytest.mark.long]

WAKE_CAP = 8
ZONES = {"desktop": "Pacific/Kiritimati", "phone": "Etc/GMT+12"}
"""At any time, one of them has another date than the node."""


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
    await expect(page.locator("#reader .pieces")).to_contain_text("the end")
    await press(page.locator("#reader"), "Close")
    await page.get_by_role("link", name="Next attachments").click()
    await expect(page.locator("#thread figure").last).to_contain_text("File 21")
    assert await page.evaluate("[document.documentElement, thread].every(box => box.scrollWidth <= innerWidth)")

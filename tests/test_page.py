"""The page, in a real browser."""

import re
import signal

import pytest
from playwright.async_api import expect

from natsbus import Attachment
from natsbus.web import access
from natsbus.web.queries import ROWS
from tests.browser import CHROMIUM, browser, message, press, watched_page
from tests.rig import finished, line, until

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")


@pytest.fixture
async def page():
    async with browser() as chromium, watched_page(chromium, "desktop") as page:
        yield page


async def from_person(bus):
    return [row for row in (await bus.inbox()).messages if row.from_person]


async def test_the_owner_follows_a_delegation_and_steps_in_across_a_restart(rig, alita, kai, page):
    await page.goto((await rig.json("ui"))["url"])
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    await page.get_by_role("link", name="Traffic").click()
    await expect(page.get_by_text("Nothing has been said yet")).to_be_visible()
    assert "code" not in page.url

    task = await alita.send(kai.address, "Fix the **clock**\n```python\nreturn utc\n```", type="request")
    row = message(page, "Fix the clock")
    await expect(row.locator("strong")).to_have_text("clock")
    await expect(row.locator("pre .t-k")).to_have_text("return")
    await row.get_by_text("Fix the").click()
    await expect(page.locator(".trace li")).to_have_text([re.compile("^stored"), re.compile("^delivered")])
    assert (await kai.inbox(unread_only=True)).count == 1

    await kai.update_status(task.id, "in_progress")
    await expect(row).to_contain_text("in progress")
    await kai.reply(task.id, "UTC or local?", type="question")
    await expect(row).to_contain_text("asked a question")
    await message(page, "UTC or local?", "#thread").hover()
    await press(message(page, "UTC or local?", "#thread"), "Answer")
    await expect(page.locator("#reply option:checked")).to_have_text("Answer kai/noi-calendar: “UTC or local?”")
    reply = page.get_by_label("Reply", exact=True)
    await reply.fill("UTC, please.")

    await rig.down()
    await expect(page.locator("#offline")).to_contain_text("natsbus up")
    await reply.press("Enter")
    await expect(page.locator("#reply .fault")).to_contain_text("does not answer")
    await rig.up()
    await expect(page.locator("#offline")).to_be_hidden()
    await expect(page.locator("#reply .fault")).to_be_empty()
    await reply.press("Enter")
    (answer,) = await until(lambda: from_person(kai))
    assert (answer.summary, answer.reply_to, answer.task_id) == ("UTC, please.", "owner/page", task.task_id)
    await expect(message(page, "UTC, please.", "#thread")).to_contain_text("person")
    await expect(message(page, "UTC or local?").locator(".state")).to_have_text("closed")

    await kai.reply(task.id, "Fixed.")
    await expect(row.locator(".state")).to_have_text("closed")
    await message(page, "Fixed.").hover()
    await message(page, "Fixed.").get_by_role("button", name="Close").click()
    await press(page.locator("#confirm"), "Close it")
    await expect(message(page, "Fixed.").locator(".state")).to_have_text("closed")
    assert (await alita.waits()).count == 0

    await page.reload()
    await expect(row).to_be_visible()
    assert "Traceback" not in rig.files.node_log.read_text()


async def test_text_stays_text_and_a_link_works_once(rig, alita, kai, page):
    text = (
        "<script>window.ran = 1</script> <img src=x onerror='window.ran = 1'> [one](javascript:window.ran=1) "
        "<javascript:window.ran=1> [two](data:text/html,x) ![three](https://example.org/x.png)"
    )
    files = [Attachment(name="<b>a</b>.html", content=text)]
    sent = await alita.send(kai.address, text, type="request", details={"<i>": text}, files=files)
    await page.goto(link := f"{access.link(rig.home)}&view=traffic")
    await expect(message(page, "<script>window.ran = 1</script>")).to_be_visible()
    for place in ("view=traffic", "view=search&query=onerror", "view=waits"):
        await page.goto(f"{link.partition('#')[0]}#{place}&thread={sent.id}")
        await expect(page.locator("#thread figcaption")).to_have_text(["details", "<b>a</b>.html"])
        await expect(page.locator("h1:visible")).to_have_text(re.compile(place[5:9], re.IGNORECASE))
        await expect(page.locator("article :is(script, img)")).to_have_count(0)
        targets = await page.locator("article a:not([href^='#'])").evaluate_all("all => all.map(a => a.href)")
        assert set(targets) == {"https://example.org/x.png"}
    assert await page.evaluate("window.ran") is None

    await page.evaluate("localStorage.clear()")
    await page.goto(link)
    await expect(page.locator("#locked")).to_contain_text("used before")
    await expect(page.locator("#app")).to_be_hidden()


async def test_a_long_history_is_paged_by_keyboard_and_fits_a_phone(rig, alita, kai, page):
    for n in range(ROWS + 5):
        await alita.send(kai.address, f"note {n}: {'wide' * 60 if n == ROWS else 'città'}")
    await page.goto(f"{access.link(rig.home)}&view=traffic")
    rows = page.locator("#content article")
    await expect(rows).to_have_count(ROWS)
    for key in ("k", "Enter"):
        await page.keyboard.press(key)
    await expect(message(page, f"note {ROWS + 4}", "#thread")).to_be_visible()
    await page.keyboard.press("Escape")
    await expect(rows.last).to_be_focused()
    await page.get_by_role("link", name="Earlier messages").click()
    await expect(rows).to_have_count(5)
    await page.keyboard.press("/")
    await page.keyboard.type("citta 17\n")
    await expect(rows.locator("mark")).to_have_text(["17", "città"])

    await page.set_viewport_size({"width": 375, "height": 700})
    await page.get_by_role("button", name="Menu").click()
    await page.locator("#places").get_by_role("link", name="kai/noi-calendar").click()
    await page.get_by_label("Message", exact=True).fill("From my phone")
    await page.locator("#write").get_by_role("button", name="Send").click()
    await expect(message(page, "From my phone")).to_be_in_viewport()
    await expect(rows).to_have_count(ROWS)
    assert await page.evaluate("[document.documentElement, content].every(box => box.scrollWidth <= 375)")


async def test_the_demo_shows_every_kind_of_trouble_and_a_job_can_be_cancelled(cold, page, tmp_path):
    (scratch := tmp_path / "demo").mkdir()
    demo = await cold.spawn("demo", "--ui", env={"TMPDIR": str(scratch), "BROWSER": "true"}, warm=True)
    try:
        await page.goto(await line(demo))
        await expect(page.locator("#hosts")).to_contain_text("minilinked")
        for chip in ("question", "blocked", "circle", "stalled"):
            await expect(page.locator(".need .chip", has_text=chip)).to_have_count(1)
        kai = page.locator(".session", has_text="kai/calendar")
        await expect(kai).to_contain_text(re.compile("idle.*claude.*code/calendar.*clock-change.*Events slip"))
        await page.get_by_role("link", name="Jobs").click()
        job = page.locator(".job").last
        await job.get_by_role("link", name="Open").click()
        await expect(page.locator(".steps .log")).to_contain_text("Reading the report")
        await expect(job).to_contain_text("50%")
        await expect(job).not_to_contain_text("dispatch start")
        await job.get_by_role("button", name="Cancel").click()
        await page.get_by_label("Note").fill("not now")
        await page.keyboard.press("Enter")
        await expect(job).to_contain_text("cancelled by the owner: not now")
        await expect(page.locator(".steps .log")).to_contain_text("stopped")

        await page.get_by_role("link", name=re.compile("^Waits")).click()
        for kind, count in (("circular", 2), ("overdue", 1), ("question", 2)):
            await expect(page.locator(f".graph .edge.{kind}")).to_have_count(count)

        await page.locator("#places").get_by_role("link", name="release").click()
        await expect(page.locator("#content table")).to_contain_text("940 ms")
        await page.get_by_label("Message", exact=True).fill("@vera hold the release")
        await page.keyboard.press("Enter")
        await expect(message(page, "A scripted agent")).to_contain_text("vera/storefront")
    finally:
        demo.send_signal(signal.SIGINT)
        done = await finished(demo)
    assert "Traceback" not in done.stderr and list(scratch.glob("natsbus-demo-*")) == []

"""The morning on a phone: the report, and what is awkward to show. Scenes share one browser, which costs most."""

import re
import shutil
import time

import pytest
from playwright.async_api import expect

from natsbus.bus.waking.activity import Activity
from natsbus.core import ids
from natsbus.core.setback import Cause, Setback
from natsbus.web.queries import ROWS
from tests.browser import CHROMIUM, browser, enter, message, press, visit, watched_page
from tests.landing import Shop
from tests.night import night
from tests.page_team import confirm, need, send
from tests.spawning import Workshop
from tests.tasks import delegate

pytestmark = pytest.mark.skipif(not (CHROMIUM and shutil.which("tmux")), reason="these need chromium and tmux")

ABLE = """
if grep -q 'Say more'; then echo more; else echo some; fi > new.txt
echo 'natsbus-tokens: {"model": "able", "input": 30, "output": 7}' >&2
"""


async def test_a_phone_shows_the_night_and_all_of_what_was_written(rig, alita, kai):
    _, sent = await night(rig, alita, kai)
    async with browser() as chromium, watched_page(chromium, "phone") as page:
        await enter(page, rig)
        await one_screen_tells_of_the_night(page, kai, sent)
        await a_task_shows_its_steps_tokens_and_code(page, sent)
        await tasks_that_failed_alike_are_retried_together(page, alita, sent)
        await a_question_to_the_owner_is_listed_once_and_no_toast_covers_it(page, rig, kai)
        await a_limited_session_says_until_when(page, kai)
        await a_worker_at_a_first_dialog_shows_as_starting(page, rig, kai)
        await tables_and_long_texts_are_shown_whole(page, alita, kai)
        await a_search_takes_an_id_or_a_filter_and_marks_what_it_found(page, alita, kai)
        await a_channel_shows_its_topic_and_each_post(page, kai)
        await a_chat_to_the_owner_can_be_answered_without_a_warning(page, kai)


async def one_screen_tells_of_the_night(page, kai, sent):
    line = page.locator(".digest")
    await expect(line.locator(".chip")).to_have_text(["1 landed", "1 ready", "1 done", "3 failed"])
    await line.click()
    await expect(page.locator("#heading h1")).to_have_text("Report")
    for text in ("Failed: pytest still fails", "Landed on night", "The task that is landed"):
        await expect(page.get_by_text(text)).to_be_in_viewport()
    await expect(page.locator(".totals .cost")).to_have_text("51.5K tokens · $0.25 or more")

    await visit(page, view="needs")
    await expect(need(page, "has failed")).to_have_count(2)
    await expect(line).to_have_count(0)
    await kai.reply(sent["open"].id, "No time.", status="declined")
    await expect(line).to_have_text(re.compile(r"^Since you looked, .*:1 failed$"))


async def a_task_shows_its_steps_tokens_and_code(page, sent):
    await visit(page, task=sent["landed"].task_id)
    await expect(page.locator(".task .facts")).to_contain_text("big: 1,200 in, 50,000 cached, 300 out · $0.25")
    await expect(page.locator(".steps b")).to_have_text(["work", "test", "test", "landing"])
    await page.locator(".steps button", has_text="failed").click()
    await expect(page.locator(".steps .log")).to_have_text("1 failed <b>")
    await expect(page.locator(".lines .added")).to_have_text(["PREFIX = 1", 'print("<img src=x onerror=1>")'])
    await expect(page.locator(".lines .t-nb")).to_have_text("print")

    await visit(page, task=sent["ready"].task_id)  # Its diff is large.
    await expect(page.locator(".diff .path")).to_have_text("notes.md")
    await expect(page.locator(".lines")).to_have_count(0)
    await page.locator(".diff button").click()
    await expect(page.locator(".lines .added")).to_have_count(400)
    await visit(page, view="needs")


async def tasks_that_failed_alike_are_retried_together(page, alita, sent):
    await visit(page, view="report")
    await press(page, "Retry all 2")
    await confirm(page, "Send again", "Sent 3 tasks again")
    statuses = {wait.task_id: wait.status for wait in (await alita.waits()).waits}
    assert [statuses[sent[name].task_id] for name in ("failed", "failed too", "after")] == ["sent", "sent", "held"]
    await visit(page, view="needs")


async def a_question_to_the_owner_is_listed_once_and_no_toast_covers_it(page, rig, kai):
    await delegate(await rig.bus("owner"), kai, "Paint it")
    for text in ("Which colour?", "Which brush?"):
        await kai.send("owner", text, choices=["This one"])
    await need(page, "Which colour?").get_by_role("button", name="This one").press("Enter")
    await expect(need(page, "Which colour?")).to_have_count(0)
    await expect(need(page, "Which brush?")).to_have_count(1)
    await expect(need(page, "wait for each other")).to_have_count(0)
    content, toast = [await page.locator(name).bounding_box() for name in ("#content", "#toast")]
    assert toast["height"] > 0 and toast["y"] >= content["y"] + content["height"] - 1
    heights = await page.locator("#main :is(button, a.small):visible").evaluate_all(
        "all => all.map(b => b.offsetHeight)"
    )
    assert min(heights) >= 44
    await press(page, "Dismiss")


async def a_limited_session_says_until_when(page, kai):
    now = time.time()
    await Activity(kai.session, "claude", None).set_back(Setback(Cause.LIMIT, "No more", now + 3600, now))
    await expect(page.locator(".session .hindrance")).to_have_text(re.compile(r"^Limited until .*\d\d:\d\d$"))


async def a_worker_at_a_first_dialog_shows_as_starting(page, rig, kai):
    shop = Workshop(rig)
    words = ["claude", "Do it", "--name", "asking", "--as", kai.address]
    worker = await rig.json("spawn", *words, cwd=shop.project, env=shop.variables)
    row = page.locator(".session", has_text=worker["address"])
    await expect(row.locator(".activity")).to_have_text("starting")
    await expect(row.locator(".hindrance")).to_contain_text(worker["attach"])


async def tables_and_long_texts_are_shown_whole(page, alita, kai):
    table = f"| File | Took | Result |\n|---|---|---|\n| src/{'a_long_folder/' * 5}sync.py | 940 ms | too slow |"
    sent = await alita.send(kai.address, f"{table}\n\n" + "A **strong** sentence.\n\n" * 600 + "The *end*.")
    await visit(page, thread=sent.id)
    await expect(page.locator("#thread td").last).to_be_in_viewport(ratio=0.9)
    await expect(page.locator("#thread .prose p").last).to_have_text("A strong sentence.")
    await press(page.locator("#thread"), "Show all of it")
    await expect(page.locator("#reader em")).to_have_text("end")
    await press(page.locator("#reader"), "Close")


async def a_search_takes_an_id_or_a_filter_and_marks_what_it_found(page, alita, kai):
    vera = await alita.send("vera/desk", "Ask Søren first")
    for search in ({"query": "soren"}, {"query": vera.id}, {"sender": "alita"}):
        await visit(page, view="search", **search)
        await expect(page.locator("#content mark")).to_have_text(["Søren"] if search.get("query") == "soren" else [])
        await expect(message(page, "Ask Søren first")).to_be_visible()


async def a_channel_shows_its_topic_and_each_post(page, kai):
    topic = "Everything about the release of version 2.4, from the first build to the announcement"
    await kai.join(["#release"], topic=topic)
    await visit(page, view="needs")
    await kai.send("#release", "@owner an old one", type="chat")
    await expect(message(page, "an old one")).to_be_visible()
    for number in range(ROWS):
        await kai.send("#release", f"post {number}", type="chat")
    await visit(page, view="channel", name="#release")
    await expect(page.locator("#places a[href*=release] .count")).to_have_count(0)
    assert await page.get_by_text(topic).evaluate("text => text.scrollWidth <= text.clientWidth")
    await page.get_by_role("link", name="Earlier messages").click()
    await expect(message(page, "an old one")).to_be_visible()
    await send(page.locator("#write"), "Seen.")
    await expect(message(page, "Seen.")).to_be_in_viewport()


async def a_chat_to_the_owner_can_be_answered_without_a_warning(page, kai):
    chat = await kai.send("owner", "All is well", type="chat")
    await visit(page, thread=chat.id)
    await expect(message(page, "All is well", "#thread").locator(".state")).to_have_text("closed")
    await expect(page.locator("#reply .effect")).to_have_text("A remark, which closes nothing.")


async def test_the_owner_retries_a_job_with_another_model_sends_it_back_and_lands_it(yard):
    shop = Shop(yard)
    yard.set("allow", "shop", to={"from": ["alita"], "test": ["sh"], "worktree": True})
    yard.set("models", "able", to=["sh", "-c", ABLE])
    await yard.start()
    sent = await shop.send("exit 3", text="Write the news")
    async with browser() as chromium, watched_page(chromium, "desktop") as page:
        await enter(page, yard.rig)
        await expect(need(page, "has failed")).to_be_visible()
        await visit(page, view="needs", task=sent.task_id)
        await expect(page.locator(".task .facts")).to_contain_text(f"shop/{ids.job_slug(sent.id)}")
        await press(need(page, "has failed"), "Retry")
        await confirm(page, "Send again", "Sent 1 task again", note="able")

        await visit(page, view="report", task=sent.task_id)
        await expect(page.locator(".lines .added")).to_have_text("some")
        await expect(page.locator(".steps b")).to_have_text(["work", "test"])
        await press(page.locator("#panel"), "Send back")
        await confirm(page, "Send it back", "Sent back", note="Say more")
        await expect(page.locator(".lines .added")).to_have_text("more")

        await press(page.locator("#panel"), "Land")
        await confirm(page, "Land it", "Landed on main: sh check.sh passed")
        await expect(page.locator(".account h2")).to_contain_text(["Landed on main"])
        await expect(page.locator(".task .facts")).to_contain_text("able: 60 in, 0 cached, 14 out")
    assert (shop.root / "new.txt").read_text() == "more\n"

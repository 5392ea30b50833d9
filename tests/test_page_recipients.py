"""The page sends only what the owner chose, and only to whom the owner chose."""

import asyncio
import time

import pytest
from playwright.async_api import expect

from tests.browser import CHROMIUM, browser, enter, message, press, visit, watched_page
from tests.rig import texts, until
from tests.tasks import delegate

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")


@pytest.fixture
async def nora(rig):
    return await rig.bus("nora/docs")


@pytest.fixture
async def page(rig):
    async with browser() as chromium, watched_page(chromium, "desktop") as page:
        await enter(page, rig)
        yield page


@pytest.fixture
async def phone(rig):
    """A page whose clock moves only when the test moves it, so that a busy machine cannot make a tap late."""
    async with browser() as chromium, watched_page(chromium, "phone") as page:
        await page.clock.install()
        await enter(page, rig)
        await page.clock.pause_at(time.time() + 600)
        yield page


def way(page):
    return page.locator("#reply option:checked")


async def open_message(page, text):
    """Click a message of the open thread, and wait until its trace shows."""
    row = message(page, text, "#thread")
    await row.locator(".prose").click()
    await expect(row.locator(".trace")).to_be_visible()


async def send(page, form, text):
    await page.locator(f"{form} textarea").fill(text)
    await press(page.locator(form), "Send")
    await expect(page.locator(f"{form} .receipt")).to_contain_text("Sent to")


async def hold_calls(page, name):
    """Keep the page's calls of this name from the node, until the event that is returned is set."""
    released = asyncio.Event()

    async def hold(route):
        await released.wait()
        await route.continue_()

    await page.route(f"**/api/{name}*", hold)
    return released


async def test_a_question_that_arrives_in_a_thread_does_not_become_the_recipient(page, alita, kai, nora):
    first = await nora.send(alita.address, "May I publish?", type="chat")
    await alita.send(nora.address, "Ask the owner.", type="chat", thread_id=first.thread_id)
    await visit(page, thread=first.id)
    await expect(way(page)).to_have_text("Write to nora/docs")

    await kai.send(alita.address, "Drop the table?", type="question", thread_id=first.thread_id)
    await expect(message(page, "Drop the table?", "#thread")).to_be_visible()
    await expect(way(page)).to_have_text("Write to nora/docs")

    # Without a pick, the form follows the clicks. It suggests no answer in an agent's place.
    await open_message(page, "Drop the table?")
    await expect(way(page)).to_have_text(f"Write to {kai.address}")

    await page.get_by_label("How to reply").select_option(label="Write to nora/docs")
    await kai.send("owner", "Drop the index?", type="question", thread_id=first.thread_id)
    for text in ("Drop the index?", "Ask the owner.", "May I publish?"):
        await open_message(page, text)
        await expect(way(page)).to_have_text("Write to nora/docs")
    await send(page, "#reply", "Yes, go ahead")
    assert (await texts(nora), await texts(kai)) == (["Ask the owner.", "Yes, go ahead"], [])
    assert "Drop the table?" in await texts(alita)

    # A question to the owner is answered from that question, and from no other message.
    await open_message(page, "Drop the index?")
    await expect(way(page)).to_have_text(f"Answer {kai.address}: “Drop the index?”")
    await open_message(page, "May I publish?")
    await expect(way(page)).to_have_text("Write to nora/docs")


async def test_the_lists_of_recipients_hold_still_while_the_owner_picks(page, rig, alita, kai):
    first = await kai.send(alita.address, "Hello", type="chat")
    await visit(page, view="traffic", thread=first.id)
    menu = page.get_by_label("How to reply")
    remarks = [f"Write to {kai.address}", f"Write to {alita.address}"]
    await expect(menu.locator("option")).to_have_text(remarks)
    await menu.focus()
    await kai.send(alita.address, "Which one?", type="question", thread_id=first.thread_id)
    await expect(message(page, "Which one?", "#thread")).to_be_visible()
    await expect(menu.locator("option")).to_have_text(remarks)
    await menu.click()
    await expect(menu.locator("option", has_text="Which one?")).to_have_count(1)
    await page.keyboard.press("Escape")

    await page.locator("#write").get_by_label("To").focus()
    suggestions = await page.locator("#addresses").inner_html()
    newcomer = await rig.bus("abel/new")
    await newcomer.send(alita.address, "I am new here", type="chat")
    await expect(page.locator("#places")).to_contain_text(newcomer.address)
    assert await page.locator("#addresses").inner_html() == suggestions


async def test_answer_leads_to_the_asker_or_nowhere(page, alita, kai, nora):
    other = await nora.send(alita.address, "May I publish?", type="question")
    asked = await kai.send(alita.address, "Drop the table?", type="question", thread_id=other.thread_id)
    await visit(page, thread=other.id)
    await press(message(page, "May I publish?", "#thread"), "Answer")
    await expect(way(page)).to_contain_text("Answer nora/docs")

    # The question is closed before the page has fetched it. Until then, nothing can be typed for nora.
    released = await hold_calls(page, "thread")
    await press(message(page, "Drop the table?", "#thread"), "Answer")
    await expect(page.locator("#reply")).to_have_attribute("inert", "")
    await alita.close(asked.id)
    released.set()
    await expect(way(page)).to_have_text(f"Write to {kai.address}")

    # An Answer that the owner has walked away from is forgotten.
    released.clear()
    await press(message(page, "May I publish?", "#thread"), "Answer")
    await press(page, "Close the panel")
    released.set()
    await expect(page.locator("#panel")).to_be_hidden()
    await visit(page, thread=other.id)
    await expect(way(page)).to_have_text("Write to nora/docs")


async def test_a_click_during_an_outage_takes_effect_at_once_and_not_at_the_reconnect(page, rig, kai, nora):
    await kai.send("owner", "Drop the table?", type="question")
    await nora.send(kai.address, "Hello", type="chat")
    await page.locator("#places a", has_text=kai.address).click()
    await expect(page.locator("#heading h1")).to_have_text(kai.address)

    await rig.down()
    await expect(page.locator("#offline")).to_be_visible()
    await page.locator("#places a", has_text=nora.address).click()
    await expect(page.locator("#heading h1")).to_have_text(nora.address)
    await page.locator("#write textarea").click()
    await page.keyboard.type("Publish the docs, ")
    await rig.up()
    await expect(message(page, "Hello")).to_be_visible()
    await page.keyboard.type("and then rest.\n")
    await expect(page.locator("#write .receipt")).to_contain_text("Sent to nora/docs")
    assert (await texts(nora), await texts(kai)) == (["Publish the docs, and then rest."], ["Hello"])


async def test_a_thread_that_comes_late_does_not_take_the_rest_of_a_sentence(page, kai, nora):
    await kai.send(nora.address, "Drop the table?", type="question")
    await visit(page, view="session", name=nora.address)
    released = await hold_calls(page, "thread")
    await press(message(page, "Drop the table?"), "Answer")
    await page.locator("#write textarea").click()
    await page.keyboard.type("Publish the docs, ")
    released.set()
    await expect(way(page)).to_contain_text("Drop the table?")
    await page.keyboard.type("and then rest.\n")
    await expect(message(page, "and then rest.")).to_be_visible()
    assert (await texts(nora), await texts(kai)) == (["Drop the table?", "Publish the docs, and then rest."], [])


async def test_a_kind_lasts_for_one_message_and_a_changed_recipient_for_one_visit(page, alita, kai, nora):
    await visit(page, view="session", name=nora.address)
    to = page.locator("#write").get_by_label("To")
    kind = page.get_by_label("Kind of message")
    await kind.select_option(label="Delegation")
    await send(page, "#write", "Write the guide")
    await expect(kind).to_have_value("chat")

    await to.fill(kai.address)
    await visit(page, view="needs")
    await expect(to).to_be_hidden()
    await visit(page, view="session", name=nora.address)
    await expect(to).to_have_value(nora.address)

    # The result of a task that was handed over goes to its delegator, and so does an afterthought.
    task = await delegate(alita, kai, "Sign the release")
    await kai.reply(task.id, "Only you can.", hand_to="owner")
    await visit(page, view="needs")
    await press(page.locator(".need"), "Answer")
    await expect(way(page)).to_contain_text(f"Send {alita.address} the result")
    await send(page, "#reply", "Signed.")
    await expect(way(page)).to_have_text(f"Write to {alita.address}")


async def test_choices_stand_only_under_a_question_that_is_shown_whole(page, kai):
    steps = "".join(f"Step {number}\n" for number in range(12))
    await kai.send("owner", f"Tidy up?\n{steps}This deletes the backups.", choices=["yes, delete", "no"])
    long = await kai.send("owner", f"Migrate? {'Some detail. ' * 150}This is final.", choices=["yes, migrate"])
    shown = message(page, "Tidy up?").locator("p")
    await expect(shown).to_contain_text("This deletes the backups.")
    assert await shown.evaluate("text => text.scrollHeight <= text.clientHeight")

    await expect(message(page, "Migrate?")).to_be_visible()
    await expect(page.locator("#content .choice")).to_have_text(["yes, delete", "no"])
    await message(page, "Migrate?").get_by_role("link", name="Read all of it").click()
    await expect(message(page, "This is final.", "#thread").locator(".choice")).to_have_text("yes, migrate")

    for place in ({"view": "inbox"}, {"view": "search", "query": "migrate"}):
        await visit(page, **place)
        await expect(page.locator("#heading")).to_contain_text(place["view"], ignore_case=True)
        await expect(page.locator(f"#content .message[data-key='{long.id}']")).to_be_visible()
        await expect(message(page, "Migrate?").locator(".choice")).to_have_count(0)


async def run_clock_until(page, locator, count):
    async def is_drawn():
        await page.clock.run_for(50)
        return await locator.count() == count

    await until(is_drawn)


async def tap(page, button):
    """Tap where a button is, as a finger does, whether or not it is ready. Gives the calls that this made."""
    calls = []

    def note(request):
        if request.method == "POST":
            calls.append(request.url.rpartition("/")[2])

    box = await button.bounding_box()
    page.on("request", note)
    # The browser would count quick touches as a double tap, whatever the page's clock says.
    await page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    # The browser reports requests in order, so any that the tap made come before this one.
    async with page.expect_request("**/icon.svg?last"):
        await page.evaluate("fetch('/static/icon.svg?last').then(() => {})")
    page.remove_listener("request", note)
    return calls


async def test_a_button_that_has_just_come_under_the_finger_ignores_the_tap(phone, rig, kai):
    owner = await rig.bus("owner/page")
    asked = []
    for thing in ("cache", "logs", "backups", "tables", "keys"):
        asked.append(await kai.send("owner", f"Delete the {thing}?", choices=["yes, delete"]))
    asked.append(await kai.send("owner", "Delete these?" + "\nA file" * 40, choices=["yes, delete"]))
    choices = phone.locator(".choice")
    await run_clock_until(phone, choices, 6)
    await phone.clock.run_for(1000)

    # The next question slides into the place of one that is answered.
    assert await tap(phone, choices.nth(3)) == ["answer"]
    await run_clock_until(phone, choices, 5)
    await phone.clock.run_for(600)
    assert await tap(phone, choices.nth(3)) == []

    await press(phone, "Dismiss")

    # A question that is settled elsewhere makes way too.
    await phone.clock.run_for(1000)
    await owner.close(asked[0].id)
    await run_clock_until(phone, choices, 4)
    await phone.clock.run_for(600)
    assert await tap(phone, choices.first) == []

    # A dialog puts its button under the finger, and uncovers others as it closes.
    await press(message(phone, "backups"), "Close")
    assert await tap(phone, phone.get_by_role("button", name="Close it")) == []
    await phone.clock.run_for(1000)
    await press(phone, "Keep it")
    assert await tap(phone, choices.first) == []

    # The owner's own scrolling delays nothing.
    await phone.clock.run_for(1000)
    await choices.last.evaluate(SCROLL_TO_IT)
    await phone.locator("#theme").dispatch_event("click")  # Any change makes the page look at its buttons again.
    assert await tap(phone, choices.last) == ["answer"]
    await run_clock_until(phone, choices, 3)
    answered = [(await kai.read(row.id)).in_reply_to for row in (await kai.inbox()).messages]
    assert answered == [asked[3].id, asked[5].id]


SCROLL_TO_IT = """button => new Promise((resolve) => {
  content.addEventListener("scroll", () => resolve());
  button.scrollIntoView();
})"""

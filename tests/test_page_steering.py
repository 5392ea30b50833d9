"""Steering from the page, on a desktop and on a phone. After each action, the agents' inboxes and wakes are checked.

Starting a browser and two hosts costs more than any check, so each test plays several scenes on them.
"""

import asyncio
import re
from itertools import combinations

import psutil
import pytest
from playwright.async_api import expect

from natsbus.bus.waking.activity import Activity
from natsbus.home import projects
from natsbus.runners.jobs import config, control
from tests.browser import CHROMIUM, SCREENS, browser, enter, message, press, press_by_key, visit, watched_page
from tests.page_team import Team, confirm, need, send
from tests.rig import texts, until, woken
from tests.tasks import arrived, delegate, reaches, status_of, wake

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH"), pytest.mark.long]

SLOW = r"printf 'half\r\033[32mall read\033[0m\n'; echo $$ > $NATSBUS_JOB.pid; exec sleep 600"


async def test_the_first_screen_settles_what_needs_the_owner_on_two_hosts(pair, monkeypatch):
    rig, mini, _ = pair
    monkeypatch.chdir(rig.cwd)
    projects.register(mini.home, "shop", mini.cwd)
    config.put(mini.home, ("allow", "shop"), lambda _: {"from": ["alita@laptop"]})
    config.put(mini.home, ("models", "slow"), lambda _: ["sh", "-c", SLOW])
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
                    await another_hosts_stall_names_its_executor(page, team, far)
                    await a_host_that_is_down_is_not_taken_for_up(page, team, pair, far)
                    await a_busy_picture_is_readable_and_true(page, rig)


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
    await press(need(page, "permission prompt"), f"Release the files of {kai.address}")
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
    await row.get_by_role("link", name="Open").click()
    await expect(page.locator(".steps .log")).to_contain_text("\nall read")
    await press(page, "Close the panel")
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


async def another_hosts_stall_names_its_executor(page, team, far):
    await far.reserve(["docs/"])
    await delegate(far, team.kai, "Proofread it", response_by="1s")
    await visit(page, view="needs")
    stall = need(page, "Proofread it")
    await expect(stall.locator(".hint")).to_have_text(
        f"It is with {team.kai.address}. The page on mini can do more about it."
    )
    await expect(stall.get_by_role("button")).to_have_text(["Cancel"])
    await press(stall, "Cancel")
    await confirm(page, "Cancel the work", "Cancelled.")
    await expect(stall).to_have_count(0)
    await far.close((await wake(far)).id)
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
    await expect(page.locator("#outages")).to_contain_text("mini is out of reach. Its part is missing from")
    await expect(page.locator("#outages")).to_be_in_viewport()
    await visit(page, thread=task.id)
    await expect(message(page, "Far work", "#thread").locator(".state")).to_have_text("closed")
    await expect(page.locator("#thread").get_by_role("button", name="Cancel")).to_have_count(0)
    await visit(page, view="waits")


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

"""On the host that slept, the time asleep counts towards nothing but a deadline."""

from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from natsbus.core.sleep import Checkpoint, time_asleep
from tests.hosts import another_host, link
from tests.mac import Mac
from tests.rig import finished, frozen, line, session_of, until

HOUR = 3600


@pytest.mark.long
@pytest.mark.parametrize("stopped", [True, False], ids=["stopped too", "the clock alone"])
async def test_after_a_long_sleep_all_is_as_it_was_but_for_a_deadline(cold, monkeypatch, stopped):
    mac = Mac(cold, monkeypatch)
    rig = await cold.up()

    def delegate(to, *options):
        return rig.json("send", "--as", "alita/hub", "--to", to, "--type", "request", "work", *options)

    watch = await rig.spawn("watch", "--as", "kai/one", "--follow")
    shared = await delegate("kai")
    assert shared["id"] in await line(watch)
    waiting = await rig.spawn("wait", shared["task_id"], "--timeout", "10m", "--as", "alita/hub")
    await rig.cli("read", shared["id"], "--as", "kai/one")
    await rig.cli("reserve", "app.py", "--as", "kai/one")
    due = await delegate("vera/docs", "--by", "1h")

    with ExitStack() as asleep:
        for pid in (watch.pid, waiting.pid, *rig.files.pids().values()) if stopped else ():
            asleep.enter_context(frozen(pid))
        mac.jump(73 * HOUR)

    assert "kai/one has claimed" in (await rig.cli("read", shared["id"], "--as", "kai/two")).stdout
    assert "kai/one has reserved" in (await rig.cli("reserve", "app.py", "--as", "kai/two", code=None)).stderr

    async def waits_once_one_expired():
        waits = (await rig.json("waits", "--closed", "--as", "alita/hub"))["waits"]
        found = {wait["task_id"]: (wait["state"], wait["status"]) for wait in waits}
        return found[due["task_id"]][0] == "expired" and found

    assert (await until(waits_once_one_expired))[shared["task_id"]] == ("open", "in_progress")
    assert (await delegate("kai/one"))["id"] in await line(watch)
    await rig.cli("reply", shared["id"], "Done", "--result", "--as", "kai/one")
    assert (await finished(waiting)).returncode == 0


async def test_a_listener_that_was_frozen_until_it_counted_as_dead_listens_again(rig, kai, alita):
    watch = await rig.watch(kai, "--follow")
    with frozen(watch.pid):
        await kai.session.beat(lambda presence: presence._replace(listener=""))
    for _ in range(2):
        assert (await alita.send(kai.address, "work", type="request")).id in await line(watch)


async def test_another_host_does_not_take_the_sleepers_sessions_for_gone(cold, monkeypatch):
    mac = Mac(cold, monkeypatch)
    laptop = await cold.up()
    pair = await link(laptop, await another_host(laptop, "mini"))
    crew = await pair.mini.bus("kai/crew")
    await laptop.cli("hook", "prompt", "--as", "alita/hub")
    before = await until(lambda: session_of(crew, "alita/hub"))
    mac.jump(8 * HOUR)

    async def knows_the_new_time():
        session = await session_of(crew, "alita/hub")
        return session.last_seen[:13] != before.last_seen[:13] and session

    assert (await until(knows_the_new_time)).state == "online"


@given(st.lists(st.tuples(st.integers(61, HOUR), st.integers(0, 100 * HOUR)), max_size=20))
def test_the_time_awake_is_what_the_monotonic_clock_has_counted(days):
    checkpoint = start = Checkpoint(wall=1e9, monotonic=5)
    for awake_sec, asleep_sec in days:
        wall = checkpoint.wall + awake_sec + asleep_sec
        checkpoint = checkpoint.advanced(wall, checkpoint.monotonic + awake_sec)
    counted = checkpoint.monotonic - start.monotonic
    asleep = time_asleep(checkpoint.sleeps, start.wall, checkpoint.wall)
    assert checkpoint.wall - start.wall - asleep == pytest.approx(counted, abs=2 * len(days))


def test_the_time_in_which_the_machine_was_off_is_a_sleep():
    restarted = Checkpoint(wall=1000, monotonic=900).advanced(wall=1000 + 5 * HOUR, monotonic=30)
    assert time_asleep(restarted.sleeps, 1000, restarted.wall) == 5 * HOUR - 30

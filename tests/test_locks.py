"""Whoever holds a lock of the home, the node goes on serving."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psutil

from natsbus.home.folder import kept_token
from natsbus.home.links import read_links, write_links
from natsbus.runners.jobs.triage import decisions
from tests.hosts import another_host, link
from tests.rig import until
from tests.test_ipc import imports_of


async def test_the_log_of_triage_is_waited_for_without_holding_up_the_loop(cold):
    with cold.home.locked("triage"):
        writing = asyncio.create_task(decisions.record(cold.home, {"severity": "low"}, "A typo"))
        sweeping = asyncio.create_task(decisions.forget_older(cold.home, 0))
        await asyncio.sleep(0)  # Both get as far as the lock.
        assert not writing.done() and not sweeping.done()
    await asyncio.gather(writing, sweeping)
    assert [decision["text"] for decision in decisions.recorded(cold.home)] == ["A typo"]


async def test_a_node_that_waits_to_record_a_pairing_holds_up_nobody_else(cold):
    await cold.up()
    pair = await link(cold, await another_host(cold, "mini"))
    await cold.down()
    links = read_links(cold.home)
    write_links(cold.home, links.with_link(links.to("mini")._replace(pairing="")))
    with cold.home.locked("links"):
        await cold.up()
        node = psutil.Process(cold.files.node.pid())
        await until(lambda: any(file.path.endswith("links.lock") for file in node.open_files()))
        # A command that gives up on the node does the work itself, and imports asyncio for that.
        assert "asyncio" not in await imports_of(cold, "send", "--to", "kai/desk", "meanwhile")
    await pair.until(reachable=True)
    assert read_links(cold.home).to("mini").pairing == links.to("mini").pairing


def test_callers_that_race_for_a_token_get_the_same_one(tmp_path):
    file = tmp_path / "tokens" / "token"
    with ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(kept_token, [file] * 8, "abcdefgh"))
    assert tokens == {file.read_text()} and list(file.parent.iterdir()) == [file]
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("\n")
    assert kept_token(file, "new") == "new"

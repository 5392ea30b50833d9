"""Linked hosts that are upgraded one after the other."""

import asyncio
import json
import signal
from itertools import permutations

import nats
import pytest

from natsbus.store.store import FORMAT
from tests.old_releases import FIRST, SECOND, running
from tests.rig import PATIENCE, Rig, free_port, until

pytestmark = pytest.mark.long

HUB = "laptop"


class Host(Rig):
    """A host whose programs are those of an older release, until it is upgraded."""

    def __init__(self, folder, host, commit):
        super().__init__(folder, host)
        self.old = running(commit)

    def env(self, **more):
        return super().env(**self.old, **more)

    async def upgrade(self):
        self.old = {}
        await self.cli("up", "--renew")

    async def mail(self):
        return [row["summary"] for row in (await self.json("inbox", "--as", "kai/desk"))["messages"]]

    async def view_of(self, other):
        views = (await self.json("link", "status"))["hosts"]
        return next((view for view in views if view["name"] == other.host), {})


async def three_linked_hosts(cold, folder, commit):
    """The hub dials `mini`, and `third` dials the hub."""
    folder.mkdir()
    hosts = {name: Host(folder, name, commit) for name in (HUB, "mini", "third")}
    for one in hosts.values():
        cold.stack.push_async_callback(one.close)
    await asyncio.gather(
        *(
            one.cli("up", "--host", one.host, "--port", free_port(), "--http-port", free_port())
            for one in hosts.values()
        )
    )
    for name, way in (("mini", "--dial"), ("third", "--accept")):
        address, invite = f"127.0.0.1:{free_port()}", folder / f"{name}.invite"
        await hosts[HUB].cli("link", "add", name, way, address, "--out", invite)
        listen = ("--listen", address) if way == "--dial" else ()
        await hosts[name].cli("link", "join", invite, *listen)
    return hosts


async def send_all_round(hosts, stage):
    async def send(sender, recipient):
        to = f"kai@{recipient.host}/desk"
        await sender.cli("send", "--as", "alita/desk", "--to", to, f"{sender.host} {stage}")

    await asyncio.gather(*(send(*two) for two in permutations(hosts.values(), 2)))


async def has_exactly(recipient, hosts, stages):
    """Each other host's mail of these stages, once and in order."""
    expected = [f"{name} {stage}" for name in sorted(hosts) if name != recipient.host for stage in stages]

    async def arrived():
        mail = await recipient.mail()
        return set(mail) >= set(expected) and mail

    assert sorted(await until(arrived), key=lambda text: text.split()[0]) == expected


async def says_so(viewer, other, words):
    async def shown():
        view = await viewer.view_of(other)
        return not view["reachable"] and words in (view.get("note") or "")

    await until(shown)


async def cannot_copy(old, new):
    """The request that the old host's server makes for each of its sources."""
    config = {"name": "copy", "filter_subject": "mail.>", "deliver_subject": "feed.x", "ack_policy": "none"}
    request = json.dumps({"stream_name": f"BUS_{new.host}", "config": config}).encode()
    leaf = new.host if old.host == HUB else old.host
    client = await old.plain()
    subject = f"$JS.{new.host}.API.CONSUMER.CREATE.BUS_{new.host}.copy.mail.>"
    await client.publish(subject, request, reply=f"link.r.{old.host}.x")
    # A link keeps the order of requests, so by the answer to this one the new host has had the other.
    replies = await client.subscribe(f"link.r.{old.host}.greeted")
    await client.publish(f"link.ping.{leaf}.{new.host}", reply=replies.subject)
    assert json.loads((await replies.next_msg(PATIENCE)).data)["format"] == FORMAT
    with pytest.raises(nats.js.errors.NotFoundError):
        await (await new.plain()).jetstream().consumer_info(f"BUS_{new.host}", "copy")


@pytest.mark.parametrize(
    ("commit", "order"), [(SECOND, (HUB, "third", "mini")), (FIRST, ("mini", "third", HUB))], ids=["hub", "leaves"]
)
async def test_hosts_of_different_formats_say_so_and_their_mail_waits_for_the_upgrade(cold, tmp_path, commit, order):
    hosts = await three_linked_hosts(cold, tmp_path / "hosts", commit)
    first, second, last = (hosts[name] for name in order)
    await send_all_round(hosts, "before")
    await asyncio.gather(*(has_exactly(one, hosts, ["before"]) for one in hosts.values()))
    await first.cli("doctor", code=None)  # Its test message is now the newest, and the next run deletes it.

    await first.upgrade()
    neighbours = [second, last] if first.host == HUB else [last]
    for old in neighbours:
        mismatch = f"{old.host} has store format 1 and {first.host} has {FORMAT}"
        await says_so(first, old, mismatch)
        await says_so(old, first, f"upgrade natsbus on {old.host}" if first.host == HUB else "")
        await cannot_copy(old, first)
    assert mismatch in (await first.cli("status")).stdout
    assert mismatch in (await first.cli("doctor", code=1)).stdout
    assert mismatch in (await first.json("send", "--as", "alita/desk", "--to", f"vera@{last.host}", "x"))["warnings"][0]
    first.files.server.signal(signal.SIGHUP)  # A busy link makes the server reload, which sets its mappings anew.
    await until(lambda: "Reloaded server configuration" in first.files.server_log.read_text())
    await cannot_copy(last, first)
    await send_all_round(hosts, "between")

    await second.upgrade()
    await says_so(second, last, f"upgrade natsbus on {last.host}")
    await cannot_copy(last, hosts[HUB] if first.host == HUB else second)
    if first.host == HUB:  # These two need not wait for the other leaf.
        await until(lambda: has_mail(second, f"{first.host} between"))
    assert f"{first.host} between" not in await last.mail()
    assert f"{last.host} between" not in await first.mail()

    await last.upgrade()
    await send_all_round(hosts, "after")
    await asyncio.gather(*(has_exactly(one, hosts, ["before", "between", "after"]) for one in hosts.values()))
    assert [view.get("note") for view in (await first.json("link", "status"))["hosts"]] == [None] * 3


async def has_mail(host, text):
    return text in await host.mail()

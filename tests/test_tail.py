import json

from natsbus.search import Filter, traffic
from tests.rig import line


async def test_tail_follows_one_agent_across_a_crash_and_keeps_text_as_text(rig, alita, kai):
    await alita.send(kai.address, "before")
    await alita.send("vera", "not for this tail")
    tail = await rig.spawn("tail", "--agent", "kai")
    assert "alita/work-hub → kai/noi-calendar  info" in await line(tail)
    assert await line(tail) == "    before\n"

    await rig.kill_server()
    await rig.up()
    await alita.send("vera", "nor this")
    sent = await kai.send(alita.address, "\x1b]0;title\x07\rfake\nheading", type="bug")
    assert (await line(tail)).endswith(f"bug delegation  {sent.id}\n")
    assert [await line(tail), await line(tail)] == ["    \\x1b]0;title\\x07\\rfake\n", "    heading\n"]
    assert (await kai.inbox(unread_only=True)).count == 1

    reply = await alita.reply(sent.id, "seen")
    out = (await rig.cli("tail", "--thread", reply.id, "--no-follow", "--json")).stdout
    assert [json.loads(row)["id"] for row in out.splitlines()] == [sent.id, reply.id]


async def test_recent_steps_back_over_deleted_messages(alita, kai):
    host = kai.session.host
    for n in range(1, 31):
        await alita.send(kai.address, str(n))
    for seq in range(5, 29):
        await host.store.mail.delete(seq)
    for where in (Filter(), Filter.of(sender="alita")):
        assert [message.summary for message in await traffic.recent(host, where, 4)] == ["3", "4", "29", "30"]
        assert [message.summary for message in await traffic.recent(host, where, 4, before=3)] == ["1", "2"]

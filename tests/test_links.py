"""Two hosts and more."""

import asyncio
import json
import shutil
import signal
import ssl
import stat
import time

import nats
import pytest

from natsbus import Attachment, NotFound, Refused
from natsbus.home.links import read_links
from natsbus.links import pairing
from natsbus.links.certificates import issue
from natsbus.store.sources import copy_subject
from tests.hosts import another_host, link, until_contact, up
from tests.rig import PATIENCE, free_port, kill_unnoticed, line, session_of, texts, until, woken


async def has(bus, *expected):
    async def arrived():
        return len(await texts(bus)) >= len(expected)

    await until(arrived)
    assert await texts(bus) == list(expected)


async def traced(bus, sent, state):
    async def there():
        return (await bus.trace(sent.id)).state == state

    await until(there)


async def test_two_commands_pair_a_host_that_ran_alone_and_it_keeps_its_mail(rig, kai, tmp_path):
    alone = await another_host(rig, "studio")
    vera, worker = await alone.bus("vera/x"), await alone.bus(kai.address)
    task = await vera.send(kai.address, "from before", type="request")
    await worker.close((await vera.send(kai.address, "closed before")).id)
    await worker.session.host.store.mail.delete(2)
    await worker.close((await vera.send(kai.address, "closed too")).id)
    await alone.publish("bus.kai._all", b"plain")
    ids = [row.id for row in (await worker.inbox()).messages]
    assert (await vera.send("alita@laptop", "queued for the hub", allow_unknown=True)).queued
    node = alone.files.node.pid()

    invite, address = tmp_path / "mini.invite", f"127.0.0.1:{free_port()}"
    await rig.cli("link", "add", "Mini", "--dial", address, "--out", invite)
    assert stat.S_IMODE(invite.stat().st_mode) == 0o600
    invite.write_bytes(b"\xef\xbb\xbf" + invite.read_bytes().replace(b"\n", b"\r\n"))
    assert "mini, a leaf of laptop" in (await alone.cli("link", "join", invite, "--listen", address)).stdout
    assert "PRIVATE KEY" not in invite.read_text() and alone.files.node.pid() == node

    await has(await rig.bus("alita/x"), "queued for the hub")
    assert await texts(kai) == []
    assert [row.id for row in (await worker.inbox()).messages] == ids
    assert worker.address == "kai@mini/noi-calendar"
    assert (await vera.close((await worker.reply(task.id, "done")).id)).wait == "closed"
    assert (await alone.json("whoami", "--as", "kai/x"))["address"] == "kai@mini/x"
    assert [host["reachable"] for host in (await rig.json("link", "status"))["hosts"]] == [True, True]


@pytest.mark.parametrize("leaf_dials", [False, True])
async def test_everything_crosses(rig, leaf_dials):
    hub, mini, _ = await link(rig, await another_host(rig, "mini"), leaf_dials)
    alita, kai, crew = await hub.bus("alita/hub"), await hub.bus("kai/crewmoor"), await mini.bus("kai/crewmoor")
    subscribers = [await (await one.plain()).subscribe("bus.kai@mini.*") for one in (hub, mini)]
    watch = await mini.watch(crew, "--follow")
    await until(lambda: session_of(alita, crew.address))

    file = Attachment(name="big.txt", content="x" * 3_000_000)
    task = await alita.send("kai/crewmoor@mini", "work", type="request", files=[file])
    assert not task.queued and (await line(watch)).startswith(task.id)
    await traced(alita, task, "woken")
    message = await crew.read(task.id)
    assert (message.files, message.reply_to) == ([file], "alita@laptop/hub")
    question = await crew.reply(task.id, "how?", type="question")
    assert [(row.id, row.reply_to) for row in await alita.watch(PATIENCE)] == [(question.id, "kai@mini/crewmoor")]

    async def seen_waiting():
        return (await session_of(alita, crew.address)).waiting_agent == alita.address

    await until(seen_waiting)
    answer = await alita.reply(question.id, "so")
    assert (await line(watch)).startswith(answer.id)
    await crew.close(answer.id)
    await crew.reply(task.id, "done")
    (result,) = await alita.watch(PATIENCE)
    assert (await alita.close(result.id)).wait == "closed"
    await traced(alita, task, "closed")
    assert len((await crew.thread(task.id)).entries) == 4
    with pytest.raises(Refused, match="Close it on mini"):
        await kai.close(task.id)

    await crew.send("alita", "bare, to the hub")
    await alita.send("kai@mini", "shared on the mini")
    await alita.send("kai/crewmoor", "known on both, so the hub's")
    await has(alita, "bare, to the hub")
    await has(crew, "shared on the mini")
    await has(kai, "known on both, so the hub's")
    for subscriber in subscribers:
        seen = [json.loads((await subscriber.next_msg(PATIENCE)).data)["summary"] for _ in range(3)]
        assert seen == ["work", "so", "shared on the mini"]


async def test_a_name_without_a_host_goes_where_it_is_known(pair, alita):
    await asyncio.to_thread(pair.mini.roster, {"rules": [{"pattern": "/srv/shop", "agent": "shop"}]})
    first = await alita.send("vera/letters", "once", key="k")
    await pair.mini.bus("vera/letters")

    async def known():
        try:
            return await alita.send("shop", "x", dry_run=True) and await session_of(alita, "vera@mini/letters")
        except NotFound:
            return False

    await until(known)
    assert (await alita.send("vera/letters", "once", key="k")).to == first.to == "vera/letters"
    pair.hub.roster({"agents": {"nora": {"host": "mini"}, "kai": {}}})
    for typed, to in [("shop", "shop@mini"), ("vera/new", "vera@mini/new"), ("nora", "nora@mini"), ("kai", "kai")]:
        assert (await alita.send(typed, "x")).to == to


async def test_with_the_link_down_mail_queues_and_the_last_known_state_stays(pair, alita):
    crew = await pair.mini.bus("kai/crewmoor")
    await traced(alita, await alita.send(crew.address, "before"), "delivered")
    await pair.cut()
    task = await alita.send(crew.address, "during", type="request")
    assert task.queued and "not reachable" in task.warnings[0]
    assert (await crew.send(alita.address, "back")).queued
    assert (await pair.hub.json("trace", task.id))["state"] == (await alita.waits()).waits[0].progress == "queued"
    status = await pair.hub.json("status")
    assert [(host["name"], host["reachable"], host["queued"]) for host in status["hosts"]][1] == ("mini", False, 1)
    known = await session_of(alita, crew.address)
    assert (known.state, known.pending, known.reachable) == ("online", 1, False)
    await pair.mend()
    await has(crew, "before", "during")
    await has(alita, "back")
    await traced(alita, task, "delivered")


async def test_a_host_whose_node_is_frozen_does_not_vouch_for_its_links(pair, alita):
    crew = await pair.mini.bus("kai/crewmoor")
    pair.mini.files.node.signal(signal.SIGSTOP)
    stopped = time.monotonic()
    pair.relay.cut()
    await asyncio.sleep(stopped + 4.5 - time.monotonic())  # The promise is about the time that has passed.
    hub = (await crew.status()).hosts[1]
    assert not hub.reachable and hub.age_sec >= 4 and "natsbus up" in hub.note
    sent = await crew.send(alita.address, "anybody there?")
    assert sent.queued and "natsbus up" in sent.warnings[0]

    pair.mini.files.node.signal(signal.SIGCONT)
    await pair.mini.up()
    await pair.mend()
    await has(alita, "anybody there?")
    assert (await crew.status()).hosts[1].note is None


async def test_who_does_not_show_a_session_as_online_while_its_link_is_down(pair):
    await pair.mini.bus("kai/crewmoor")

    async def shown_as(state):
        return f"kai@mini/crewmoor\t{state}" in (await pair.hub.cli("who")).stdout

    await until(lambda: shown_as("online"))
    await pair.cut()
    assert await shown_as("unreachable")
    await pair.mend()
    assert await shown_as("online")


async def test_presence_does_not_trust_the_other_clock(rig, alita, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import time\nreal = time.time\ntime.time = lambda: real() - 30_000\n")
    skewed = {"PYTHONPATH": str(tmp_path)}
    pair = await link(rig, await another_host(rig, "mini"))
    await pair.mini.down()
    await pair.mini.cli("up", env=skewed)
    await pair.mini.cli("inbox", "--as", "kai/slow", env=skewed)

    async def online():
        session = await session_of(alita, "kai@mini/slow")
        return session and (session.state, session.reachable) == ("online", None)

    await until(online)


async def test_a_third_host_talks_to_the_mini_through_the_hub(pair):
    third = await link(pair.hub, await another_host(pair.hub, "third"), leaf_dials=True)
    vera, crew = await third.mini.bus("vera/x"), await pair.mini.bus("kai/crewmoor")
    await until_contact(third.mini, "mini")
    await until(lambda: session_of(vera, crew.address))
    task = await vera.send("kai/crewmoor", "relayed", type="request")
    assert [row.id for row in await crew.watch(PATIENCE)] == [task.id]
    await pair.cut()
    await crew.reply(task.id, "relayed back")
    await until_contact(third.mini, "mini", reachable=False)
    await pair.mend()
    await has(vera, "relayed back")
    await traced(vera, task, "closed")
    with pytest.raises((nats.errors.NoRespondersError, TimeoutError)):
        await (await third.mini.plain()).request("$JS.mini.API.STREAM.DELETE.BUS_mini", timeout=0.5)
    assert (await crew.read(task.id)).summary == "relayed"


async def test_a_wiped_mini_pairs_again_with_no_mail_lost_and_none_revived(pair, alita):
    hub, mini, relay = pair
    crew = await mini.bus("kai/crewmoor")
    for number in range(20):
        await crew.send(alita.address, f"old {number}")
        last = await alita.send(crew.address, "finished", type="question")
        await until(lambda: texts(crew))
        await crew.close(last.id)
    await traced(alita, last, "closed")
    await traced(alita, await alita.send(crew.address, "still open"), "delivered")
    await mini.close()
    relay.cut()
    shutil.rmtree(mini.home.path)
    mini.cwd.rmdir()
    task = await alita.send("kai@mini/crewmoor", "while it was gone", type="request")

    mini = await another_host(hub, "mini")
    crew = await mini.bus("kai/crewmoor")
    await crew.send("alita@laptop/work-hub", "new, before pairing", allow_unknown=True)
    await asyncio.to_thread(pairing.remove, hub.home, up, "mini")
    await link(hub, mini)
    await has(crew, "still open", "while it was gone")
    assert await woken(crew) == [task.id]
    await crew.send(alita.address, "new, after")
    await has(alita, *(f"old {number}" for number in range(20)), "new, before pairing", "new, after")
    await traced(alita, task, "woken")


async def test_a_removed_host_is_shut_out(rig, alita):
    listen = free_port()
    kept, removed = [await link(rig, await another_host(rig, name), True, listen) for name in ("kept", "removed")]
    await rig.cli("link", "remove", "removed")
    await until_contact(removed.mini, "laptop", reachable=False)
    await (await removed.mini.bus("kai/x")).send("alita@laptop", "let me in")
    await until(lambda: "certificate" in rig.files.server_log.read_text())
    await (await kept.mini.bus("kai/x")).send("alita@laptop", "still here")
    await has(alita, "still here")
    assert [host.name for host in (await alita.status()).hosts] == ["laptop", "kept"]


async def test_a_dialler_needs_this_pairs_certificate(pair, tmp_path):
    ours = read_links(pair.hub.home).to("mini")

    async def admitted(certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=ours.peer_ca)
        if certificate:
            (tmp_path / "own.pem").write_text(certificate.certificate + certificate.key)
            context.load_cert_chain(tmp_path / "own.pem")
        reader, writer = await asyncio.open_connection("127.0.0.1", pair.relay.port)
        try:
            await reader.readline()
            await writer.start_tls(context, server_hostname="127.0.0.1")
            writer.write(b"PING\r\n")
            return bool(await reader.readline())
        except OSError:
            return False
        finally:
            writer.close()

    assert [await admitted(certificate) for certificate in (ours, None, issue("laptop"))] == [True, False, False]


@pytest.mark.parametrize("leaf_dials", [False, True])
@pytest.mark.parametrize("was_busy", [False, True])
async def test_a_leaf_cannot_manage_the_hub_or_write_as_it(rig, kai, leaf_dials, was_busy):
    pair = await link(rig, await another_host(rig, "mini"), leaf_dials)
    # Both connect first, because a reload turns away a client that is just connecting.
    leaf = await pair.mini.plain()
    jetstream = (await rig.plain()).jetstream()
    if was_busy:  # A busy link makes both servers reload their configuration, permissions included.
        for one in (rig, pair.mini):
            one.files.server.signal(signal.SIGHUP)
            await until(lambda one=one: "Reloaded server configuration" in one.files.server_log.read_text())
    await kai.watch(0)
    store = kai.session.host.store
    consumer = store.consumer_name(kai.session.me)
    spy = json.dumps({"stream_name": "KV_bus_state", "config": {"name": "spy", "filter_subject": "$KV.>"}}).encode()
    forged = b'{"summary": "forged", "reply_to": "alita/work-hub"}'
    attempts = [
        *((f"$JS.laptop.API.STREAM.{verb}.BUS_laptop", b"") for verb in ("DELETE", "PURGE", "UPDATE", "MSG.DELETE")),
        *((f"$JS.laptop.API.CONSUMER.{verb}.BUS_laptop", b"") for verb in ("NAMES", "LIST", f"DELETE.{consumer}")),
        (f"$JS.laptop.API.CONSUMER.DELETE.BUS_laptop.{consumer}", b""),
        ("$JS.laptop.API.STREAM.DELETE.KV_bus_waits", b""),
        ("$JS.laptop.API.$KV.v2.bus_state.planted", b"{}"),
        ("$KV.v2.bus_state.planted", b"{}"),
        ("$KV.v2.bus_presence.laptop.planted.x", b"{}"),
        ("$JS.laptop.API.CONSUMER.CREATE.KV_bus_state.spy.$KV.bus_state.store", spy),
        (f"{copy_subject('laptop')}.KV_bus_state.spy.$KV.bus_state.store", spy),
        (f"{copy_subject('laptop')}.KV_bus_state.spy", spy),
        (f"{copy_subject('laptop')}.KV_bus_state", spy),
        ("mail.v2.kai.noi-calendar.laptop.abcdefghjk.abcdefghjk", forged),
        ("mail.kai.noi-calendar.laptop._._", forged),
        ("$JS.laptop.API.STREAM.DELETE.PLAIN_laptop", b""),
    ]
    await store.mail.append("mail.kai.x.laptop._._", b"must survive")
    for subject, data in attempts:
        await leaf.publish(subject, data, reply="link.r.mini.x")
    await leaf.request("mail.v2.kai.noi-calendar.mini.abcdefghjm.abcdefghjm", forged, timeout=PATIENCE)
    await has(kai, "forged")
    assert (await kai.inbox()).messages[0].reply_to == "alita@mini/work-hub"
    assert await jetstream.consumer_info("BUS_laptop", consumer) and not await jetstream.consumers_info("KV_bus_state")
    assert await store.mail.last("mail.kai.x.>") and await jetstream.stream_info("KV_bus_waits")
    assert await store.state.get("planted") is await store.presence.get("laptop.planted.x") is None


async def test_bad_pairing_input_leaves_the_nodes_as_they_were(rig, tmp_path):
    mini, invite, address = await another_host(rig, "mini"), tmp_path / "invite", f"127.0.0.1:{free_port()}"

    async def refused(cause, call, host, *arguments):
        before = host.files.pids(), read_links(host.home)
        with pytest.raises(Refused, match=cause):
            await asyncio.to_thread(call, host.home, up, *arguments)
        assert (host.files.pids(), read_links(host.home)) == before

    for bad in ("mini", "mini:0", "a b:1", "300.1.1.1:7422", 'x":1'):
        await refused("not ADDR:PORT", pairing.add, rig, "mini", bad, None, invite)
    await asyncio.to_thread(pairing.add, rig.home, up, "mini", address, None, invite)
    for taken in ("laptop", "mini"):
        await refused("is taken", pairing.add, rig, taken, "127.0.0.1:1", None, tmp_path / "other")
    await refused("no link", pairing.remove, rig, "nobody")
    whole, damaged = invite.read_text(), tmp_path / "damaged"
    for text in (whole[:-50], whole.replace('"mini"', '"maxi"'), "[]"):
        damaged.write_text(text)
        await refused("damaged", pairing.join, mini, damaged, address)
    await refused("Cannot listen", pairing.join, mini, invite, f"127.0.0.1:{mini.home.settings.port}")
    await refused("This home is the hub", pairing.join, rig, invite, address)

    await asyncio.to_thread(pairing.join, mini.home, up, invite, address)
    await until_contact(rig, "mini")
    damaged.write_text(whole)
    for copy in (invite, damaged):
        await refused("already used", pairing.join, mini, copy, address)
    await mini.down()
    thief = await another_host(rig, "thief")
    done = await thief.cli("link", "join", damaged, "--listen", address, code=None)

    async def told():
        return "already used" in done.stderr + (await thief.cli("link", "status")).stdout

    await until(told)


async def test_copying_leaves_out_no_mail_on_a_host_whose_oldest_mail_is_gone(pair, alita):
    crew = await pair.mini.bus("kai/crewmoor")
    await pair.cut()
    await crew.send("alita@laptop/work-hub", "the first from there")
    await alita.send(alita.address, "removed")
    await alita.send(alita.address, "later, from here")
    await alita.session.host.store.mail.delete(1)
    await pair.hub.kill_server()
    await pair.mend()
    await has(alita, "later, from here", "the first from there")


async def test_a_link_comes_back_although_its_server_has_given_up_dialling_and_a_new_node_keeps_that_server(
    pair, alita
):
    """The server gives up for good if a connection is reset just as its TLS handshake ends."""
    crew = await pair.mini.bus("kai/crewmoor")
    await pair.cut()
    files = pair.hub.files
    config = files.server_config.read_text()
    files.server_config.write_text(config.replace("url:", "disabled: true, url:"))
    files.server.signal(signal.SIGHUP)
    await until(lambda: "Reloaded server configuration" in files.server_log.read_text())
    files.server_config.write_text(config)
    server = files.server.pid()
    await alita.send("kai@mini/crewmoor", "queued")
    await pair.mend()
    await has(crew, "queued")
    assert files.server.pid() == server

    # The next node takes the server as it is, and does not even make it reload.
    reloads = files.server_log.read_text().count("Reloaded server configuration")
    await kill_unnoticed(files.node)
    await pair.hub.up()
    await alita.send("kai@mini/crewmoor", "after the restart")
    await has(crew, "queued", "after the restart")
    await pair.until(reachable=True)
    assert files.server.pid() == server
    assert files.server_log.read_text().count("Reloaded server configuration") == reloads

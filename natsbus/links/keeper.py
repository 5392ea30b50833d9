"""Keeping the links. No event says that one is up, so each node pings its neighbours."""

import asyncio
import json
import logging
import time
from contextlib import aclosing, closing
from functools import partial
from typing import NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.core import records
from natsbus.core.link_state import Status, tuning
from natsbus.core.links import CONTACT_SEC, Contact, format_mismatch
from natsbus.core.mark import Mark
from natsbus.core.sleep import Sleep
from natsbus.home.async_lock import locked
from natsbus.home.folder import read_text
from natsbus.home.links import Link, closed_before_file, read_links, write_links
from natsbus.links.copying import Copying
from natsbus.links.neighbour import ANSWER_SEC, Neighbour
from natsbus.links.resuming import ResumePoint, start_after
from natsbus.server.config import tls_paths
from natsbus.server.process import Server
from natsbus.store.connection import Connection
from natsbus.store.sources import greeting_subject, request_subject
from natsbus.store.store import FORMAT

log = logging.getLogger(__name__)

_PING_SEC = 0.5
_RETRY_SEC = 0.15
_DRIFT_SEC = 2
_SLEEPS_TOLD = 16
_USED = "its invite was already used by another home; on the hub, remove the link and add it again"


class Pong(NamedTuple):
    """A neighbour's answer to a ping."""

    time: float
    start: str
    """Changes when that host's server or node restarts, which may have broken what was being copied."""
    stream: str
    """The name of its mail stream, which changes when its store is replaced."""
    pairing: str = ""
    """The token that the leaf chose when it used its invite. It tells that home from any other with a copy."""
    contacts: tuple[Contact, ...] = ()
    """From the hub, what it knows of its leaves."""
    sleeps: tuple[Sleep, ...] = ()


class LinkKeeper:
    def __init__(self, host: Host, server: Server | None) -> None:
        self._host = host
        self._server = server
        self._site = host.site
        self._links = read_links(host.home)
        self._connection = Connection(host.home.url, f"link.r.{self._site.host}")
        self._neighbours = {link.peer: self._neighbour(link) for link in self._links.links}
        self._began = time.time()
        self._serving = 0
        """The generation of the connection on which this host answers its neighbours."""
        self._contacts: dict[str, Contact] = {}
        self._saved_contacts: dict[str, Contact] = {}
        self._starts: dict[str, str] = {}
        """For each neighbour, the `Pong.start` for which the copying was last set up."""
        self._copying = Copying(host)
        self._changing = asyncio.Lock()

    def _neighbour(self, link: Link) -> Neighbour:
        # Starting the count afresh would change the server's configuration, and so drop a link that works.
        redials = self._server.tuning.redials.get(link.peer, 0) if self._server else 0
        tls = tls_paths(link, self._host.home.node_dir)
        own_pong = partial(self._pong_for, link.peer)
        return Neighbour(link, self._links.leaf_of(link), tls, self._connection, own_pong, redials)

    async def run(self) -> None:
        """Take up where the last keeper stopped, and then ping each neighbour until cancelled."""
        async with aclosing(self._connection), asyncio.TaskGroup() as group:
            known = await self._host.peers.contacts()
            self._contacts = self._first_contacts(known)
            await self._host.peers.save_contacts(self._contacts.values())
            group.create_task(self._host.peers.keep_vouching())
            await self._copying.resume(self._contacts)
            await self._forget_removed(known.keys() - self._contacts.keys())
            await self._restore_closed()
            for neighbour in self._neighbours.values():
                group.create_task(self._keep_pinging(neighbour))
            await asyncio.Future()

    def _first_contacts(self, known: dict[str, Contact]) -> dict[str, Contact]:
        """Every host counts as unreachable until it answers. A leaf also remembers the hub's other leaves."""
        names = [link.peer for link in self._links.links]
        if self._links.leaf and names:
            names = [*known, *names]
        return {name: known.get(name, Contact(name))._replace(reachable=False, unwatched=False) for name in names}

    async def _forget_removed(self, names: set[str]) -> None:
        store = self._host.store
        for name in names:
            await store.presence.purge(f"{name}.>")
            await store.reports.purge(f"{name}.>")
            await store.members.purge(f"{name}.member.>")

    async def _restore_closed(self) -> None:
        """A wiped host gets its peers' old mail again. What it had closed must not come back as new."""
        path = closed_before_file(self._host.home)
        keys = (read_text(path) or "").split()
        await each(self._close_ahead_of_arrival, keys)
        path.unlink(missing_ok=True)

    async def _close_ahead_of_arrival(self, key: str) -> None:
        message_id = key.rpartition(".")[2]
        mark = Mark(awaited=message_id).with_close("done", time.time())
        await self._host.store.marks.put(key, mark, revision=0)

    # Answering the neighbours.

    async def _serve(self) -> None:
        """Answer the neighbours' questions. A new connection needs new subscriptions, and the copying set up again."""
        await self._connection.ready()
        if self._serving != self._connection.generation:
            self._serving = self._connection.generation
            self._starts = {}
            for neighbour in self._neighbours.values():
                await neighbour.feeds.learn()
            await self._connection.answer(request_subject("ping", "*", self._site.host), self._answer_ping)
            await self._connection.answer(request_subject("start", "*", self._site.host), self._answer_start)
            await self._connection.answer(greeting_subject("*", self._site.host), self._answer_greeting)

    def _asker(self, subject: str) -> str:
        return self._site.hub if self._links.leaf else subject.split(".")[2]

    async def _answer_greeting(self, subject: str, _: bytes) -> bytes:
        """Give this host's format. An asker that ignores it takes the answer for a pong, and finds no stream to copy.

        It then counts this host as unreachable: a hub because the pairing is missing, and a leaf because the
        contacts say so. The leaf also shows why.
        """
        pong = Pong(time=time.time(), start="", stream="")
        link = self._links.to(self._asker(subject))
        if link and not self._links.leaf:
            name = self._site.host
            fault = f"{name} has store format {FORMAT}, so mail to and from it waits; upgrade natsbus on {link.peer}"
            this_host = Contact(name, last_seen=self._contacts[link.peer].last_seen, fault=fault)
            leaves = [leaf._replace(reachable=False) for leaf in self._contacts.values()]
            pong = pong._replace(pairing=link.pairing, contacts=(this_host, *leaves))
        return json.dumps(records.dump(pong) | {"format": FORMAT}).encode()

    async def _answer_ping(self, subject: str, their_pong: bytes) -> bytes:
        asker = self._asker(subject)
        if their_pong and asker in self._neighbours:
            self._neighbours[asker].hear_probe(their_pong)
        return self._pong_for(asker)

    def _pong_for(self, asker: str) -> bytes:
        pong = Pong(time=time.time(), start=f"{self._began} {self._serving}", stream=self._host.store.mail.name)
        pong = pong._replace(sleeps=self._host.clock.sleeps()[-_SLEEPS_TOLD:])
        if not self._links.leaf:
            pong = pong._replace(contacts=tuple(self._contacts.values()))
        link = self._links.to(asker)
        if link:
            pong = pong._replace(pairing=link.pairing)
        return json.dumps(records.dump(pong)).encode()

    async def _answer_start(self, _: str, question: bytes) -> bytes:
        theirs = ResumePoint(*json.loads(question))
        after = await start_after(self._host, theirs)
        return json.dumps(after).encode()

    # Asking the neighbours.

    async def _keep_pinging(self, neighbour: Neighbour) -> None:
        peer = neighbour.name
        with closing(neighbour):
            while True:
                await self._serve()
                sent = time.time()
                answer = await neighbour.ping()
                self._tune_server()
                fault = ""
                if not neighbour.state.served:  # The link is lost, and not just slow, so the copying must start again.
                    self._starts.pop(peer, None)
                    their_format = await neighbour.store_format() or FORMAT
                    fault = format_mismatch({self._site.host: FORMAT, peer: their_format})
                pong = records.load(Pong, json.loads(answer), contacts=Contact) if answer else None
                async with self._changing:
                    await self._note(peer, pong, sent, fault)
                await asyncio.sleep(_PING_SEC if pong or fault else _RETRY_SEC)

    def _tune_server(self) -> None:
        if self._server:
            states = {peer: neighbour.state for peer, neighbour in self._neighbours.items()}
            self._server.tune(tuning(states, time.monotonic()))

    async def _note(self, peer: str, pong: Pong | None, sent: float, fault: str) -> None:
        """Act on a neighbour's answer to a ping, or on the lack of one. The copying on a busy link is left alone."""
        now = time.time()
        before = self._contacts[peer]
        link = self._links.to(peer)
        if not pong or not pong.pairing or not link:
            self._lose_contact(peer, now, fault)
        elif not await self._accept_pairing(link, pong.pairing):
            self._contacts[peer] = before._replace(reachable=False, fault=_USED)
        else:
            offset = before.offset
            if now - sent < ANSWER_SEC:  # A slow answer, as across a sleep, says little about the other clock.
                offset = (sent + now) / 2 - pong.time
            contact = Contact(peer, reachable=True, last_seen=now, offset=offset, sleeps=pong.sleeps)
            self._contacts[peer] = contact
            if self._links.leaf:
                await self._learn_other_leaves(contact, pong)
            if self._neighbours[peer].state.status is Status.UP:
                await self._tend_copying(peer, pong, just_back=not before.reachable)
        if before.reachable != self._contacts[peer].reachable:
            log.info("link %s peer=%s", "down" if before.reachable else "up", peer)
        await self._save_contacts()

    def _lose_contact(self, peer: str, now: float, fault: str) -> None:
        """A leaf that loses its hub loses every other host with it."""
        lost = list(self._contacts) if self._links.leaf else [peer]
        for name in lost:
            self._contacts[name] = self._contacts[name].lost(now, fault)

    async def _accept_pairing(self, link: Link, pairing: str) -> bool:
        """Whether the neighbour is the home that this link belongs to. The first one to answer becomes that home."""
        if link.pairing:
            return pairing == link.pairing
        home = self._host.home
        async with locked(home, "links"):
            self._links = read_links(home)
            if self._links.to(link.peer) == link:
                self._links = self._links.with_link(link._replace(pairing=pairing))
                write_links(home, self._links)
        return True

    async def _learn_other_leaves(self, hub: Contact, pong: Pong) -> None:
        others = [other.through(hub) for other in pong.contacts if other.name != self._site.host]
        contacts = {contact.name: contact for contact in (hub, *others)}
        await self._forget_removed(self._contacts.keys() - contacts.keys())
        self._contacts = contacts

    async def _save_contacts(self) -> None:
        """Store the contacts if they say something new, or are due for renewal."""
        contacts = self._contacts
        saved = self._saved_contacts
        if contacts.keys() == saved.keys() and all(_still_holds(saved[name], contacts[name]) for name in contacts):
            return
        await self._host.peers.save_contacts(contacts.values())
        self._saved_contacts = dict(contacts)

    async def _tend_copying(self, peer: str, pong: Pong, just_back: bool) -> None:
        """Keep the copying from a neighbour going, and restart it if it has broken.

        A late ping alone does not restart the copying. On a slow link pings are often late, and each restart would
        throw away the transfer in progress.
        """
        link_is_new = self._starts.get(peer) != pong.start
        restart = link_is_new or await self._copying.is_stalled(peer, at_once=just_back)
        await self._copying.tend(self._neighbours[peer], pong.stream, self._contacts, restart)
        self._starts[peer] = pong.start


def _still_holds(saved: Contact, current: Contact) -> bool:
    is_recent = abs(current.last_seen - saved.last_seen) < CONTACT_SEC
    same_clock = abs(saved.offset - current.offset) < _DRIFT_SEC
    same_facts = (saved.reachable, saved.fault, saved.sleeps) == (current.reachable, current.fault, current.sleeps)
    return is_recent and same_clock and same_facts

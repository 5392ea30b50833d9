"""What a process knows of each session's mail. Calls as the same session share it, so that few need the server."""

from natsbus.bus.records.inboxes import Admit, InboxReader
from natsbus.bus.records.memberships import Memberships
from natsbus.bus.records.messages import Mail
from natsbus.core import wire
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.presence import BEAT_SEC
from natsbus.core.wire import Stored
from natsbus.store.cache import Cached
from natsbus.store.store import Store

_KEPT = 256
_LATELY = 10_000
"""How many writes of marks may have come between two attempts at a call."""


class Mailbox:
    """One session's inbox and channels."""

    def __init__(
        self, store: Store, mail: Mail, admit: Admit, retention_sec: float, address: Address, job: str | None
    ) -> None:
        """`job` is the message that the session works on, if it is a job's agent."""
        self._store = store
        self._mail = mail
        self._address = address
        self._job = job
        self.inbox = InboxReader(store, mail, admit, retention_sec, lambda: self.me, self.sees)
        self.memberships = Memberships(store, mail, lambda: self.me)
        keep_sec = min(BEAT_SEC, retention_sec / 2)
        self._posts = Cached(store.connection, self.memberships.unread, self._channel_subjects, lambda _: keep_sec)

    @property
    def me(self) -> Address:
        return self._store.site.here(self._address)

    def sees(self, entry: Entry) -> bool:
        """Of the shared box a job's agent sees only its job: the rest is the live sessions' mail."""
        if self._job and entry.box.shared and entry.id != self._job:
            return False
        return entry.visible_to(self.me)

    def subjects(self) -> list[str]:
        """New mail, the end of a transit, new posts and a change of channels are each announced on one of these."""
        mail = map(wire.public_subject, (self.me, self.me.shared_box))
        return [*mail, *self.transit_subjects(), *self._channel_subjects()]

    def transit_subjects(self) -> list[str]:
        return [self._store.marks.changed(self._store.shared_key(self.me, "*"))]

    def _channel_subjects(self) -> list[str]:
        return [*map(wire.public_subject, self.memberships.channels), self._store.members.changed(self.memberships.key)]

    async def everything(self, plain_after: float = 0) -> list[Entry]:
        """The open mail and the unread posts, oldest first. `plain_after` is as for `Inbox.entries`."""
        entries = (await self.inbox.catch_up()).entries(plain_after)
        return _merged(entries, await self.memberships.unread(self.inbox.cursor))

    async def glance(self, plain_after: float = 0, *, just_asked: bool = False) -> list[Entry]:
        """`everything`, for which it asks the server only about what has been announced since the last glance.

        `just_asked` says that the caller has just had a reply from the server, which saves one round trip.
        """
        mail = self._store.mail
        if mail.announces_in_time and not just_asked and not self._posts.would_ask:
            await mail.touch()
        if not mail.announces_in_time:
            return await self.everything(plain_after)
        posts = await self._posts.get()
        entries = (await self.inbox.current()).entries(plain_after)
        if self.memberships.channels and not self._posts.current:  # The posts would be older than the mail.
            return await self.everything(plain_after)
        return _merged(entries, posts)

    async def up_to_now(self, plain_after: float = 0) -> tuple[list[Entry], int]:
        """`everything`, and a sequence up to which that is complete and beyond which it has nothing."""
        if not self.memberships.channels:
            entries = await self.glance(plain_after)
            if not self.memberships.channels:  # The glance may have found that the session has joined one.
                return entries, self.inbox.cursor
        mail = (await self.inbox.catch_up()).entries(plain_after)
        cursor = self.inbox.cursor
        posts = await self.memberships.unread(cursor)
        return _merged(mail, [post for post in posts if post.seq <= cursor]), cursor

    async def lately_taken(self, start_of_id: str) -> Envelope | None:
        """The newest message with such an id that has just left the inbox, as it may have in an earlier attempt."""
        store = self._store
        recently = max(await store.marks.stream.last_seq() - _LATELY, 0)
        found = []
        for box in (self.me, self.me.shared_box):
            for document in await store.marks.since(store.shared_key(box, "*"), recently):
                if document.value.outcome and document.key.rpartition(".")[2].startswith(start_of_id):
                    found.append(document.value.seq)

        def seq_if_meant(stored: Stored) -> int | None:
            return stored.seq if self._mail.decode(stored).id.startswith(start_of_id) else None

        end = await store.mail.last_seq()
        for channel in self.memberships.channels:
            found += await store.mail.tail(wire.box_filter(channel), 1, end, seq_if_meant)
        return await self._mail.at(max(found)) if found else None

    def expect(self, entry: Entry) -> None:
        """Say that a message is stored, although its announcement may still be on its way."""
        if entry.post:
            self._posts.doubt()
        else:
            self.inbox.doubt_mail()

    def doubt(self) -> None:
        """Have the next glance ask for new mail and new posts, whatever has been announced."""
        self._posts.doubt()
        self.inbox.doubt_mail()

    async def forget(self) -> None:
        """Stop listening, for a mailbox that is let go while its connection lives on."""
        await self._posts.forget()
        await self.inbox.forget()


def _merged(entries: list[Entry], posts: list[Entry]) -> list[Entry]:
    return sorted(entries + posts) if posts else entries


class Mailboxes:
    """The mailboxes that were used last. One that is dropped goes on working for whoever still holds it."""

    def __init__(self, store: Store, mail: Mail, admit: Admit, retention_sec: float) -> None:
        self._admit = admit
        self._store = store
        self._mail = mail
        self._retention_sec = retention_sec
        self._by_last_use: dict[tuple[Address, str | None], Mailbox] = {}

    def of(self, address: Address, job: str | None) -> Mailbox:
        key = (address, job)
        # Taking it out and putting it back moves it to the end.
        mailbox = self._by_last_use.pop(key, None)
        self._by_last_use[key] = mailbox or Mailbox(
            self._store, self._mail, self._admit, self._retention_sec, address, job
        )
        if len(self._by_last_use) > _KEPT:
            oldest = self._by_last_use.pop(next(iter(self._by_last_use)))
            self._store.connection.in_background(oldest.forget())
        return self._by_last_use[key]

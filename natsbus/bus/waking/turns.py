"""A session's mail in the course of a turn: what is pending, what is new, what interrupts, and what holds it open."""

import math
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple

from natsbus.bus.mail import given
from natsbus.bus.mail.given import Given
from natsbus.bus.mail.rows import PREVIEW
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing, gathering
from natsbus.bus.waking import letters
from natsbus.bus.waking.letters import Letter, Size
from natsbus.bus.waking.recorder import record_wakes
from natsbus.core import records
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.turn import Turn, holds, needs_nothing
from natsbus.core.wake import due, interrupts, wakes
from natsbus.home import bookmarks

SHOWN = 20
"""The most messages of which one hook tells."""


class Digest(NamedTuple):
    letters: list[Letter]
    more: int
    """How many did not fit."""

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [letter.row for letter in self.letters]

    @property
    def entries(self) -> list[Entry]:
        return [letter.entry for letter in self.letters]

    @property
    def whole(self) -> list[Entry]:
        return [letter.entry for letter in self.letters if letter.whole]


Tell = Callable[[Digest], Awaitable[None]]
"""Puts mail before the model. Only once it has returned is that mail recorded as told."""


async def _nobody(_: Digest) -> None:
    pass


class Turns:
    def __init__(self, session: Session, size: Size = len) -> None:
        self._session = session
        self._size = size
        self._host = session.host
        self._live_claims: set[str] = set()
        self._in_greeting = Digest([], 0)
        self.cursor = 0
        """How far into the stream the last look went. The session's other calls move the inbox's own cursor on."""

    async def begin_conversation(self, *, is_new_client: bool) -> None:
        """What was given to the last conversation is unknown to this one. If that client died, it wakes this one."""
        earlier = await given.load(self._session)
        if earlier == Given():
            return
        if is_new_client:
            ids = set(earlier.ids)
            await given.mark_unread(self._session, [entry for entry in await self._open() if entry.id in ids])
        await given.drop(self._session, earlier.ids + earlier.doubtful)

    async def pending(self) -> Digest:
        """All that is open, for a greeting."""
        self._in_greeting = await self._digest(await self._open())
        return self._in_greeting

    async def greeted(self, *, running: bool) -> None:
        """Record that the model has the greeting. Unless it is `running`, its mail is unread and must still wake it."""
        cursor = self.cursor
        greeting = self._in_greeting
        if running:
            await self._change(lambda turn: turn.prompted().having_told(cursor))
            await self._set_idle(greeting.entries, idle=False)
            await self._record(self._due(greeting.entries))
            await self._has_read(greeting.whole)
            return
        await self._change(lambda turn: turn.having_told(cursor))
        if greeting.whole:
            await given.add(self._session, [entry.id for entry in greeting.whole])
        slug = self._session.me.slug
        for entry in greeting.whole:
            if entry.delegation:  # If it is cancelled before the first turn, the model must hear of that.
                await self._host.mail.mark(entry, lambda mark: mark.with_telling(slug))

    async def greeting_was_dropped(self) -> None:
        await self._change(lambda turn: turn._replace(ungreeted=True))

    async def owes_greeting(self) -> bool:
        return (await self._turn()).ungreeted

    async def wake(self, ids: Collection[str], room: int) -> Digest:
        """The mail with which a listener starts a turn."""
        return await self._digest([entry for entry in await self._open(math.inf) if entry.id in ids], room=room)

    async def woken_with(self, whole: list[Entry]) -> None:
        """In mid-turn the model may be writing its result, so only the next hook counts an amendment as read."""
        in_turn = bool(bookmarks.touched(self._host.home, self._session.me))
        await given.add(self._session, [entry.id for entry in whole])
        await given.mark_read(self._session, [entry for entry in whole if not (in_turn and entry.amendment)])

    async def prompt(self, tell: Tell = _nobody, *, after_hold: bool = False) -> Digest:
        """The unread mail that the model has not been told of. `after_hold` is as for `Turn.prompted`."""
        turn = await self._change(lambda turn: turn.prompted(after_hold=after_hold))
        entries, earlier = await self._open_and_given(plain_after=turn.told)
        await self._set_idle(entries, idle=False)
        new = [entry for entry in entries if entry.id in earlier.doubtful or self._untold([entry], turn)]
        digest = await self._tell(new, tell)
        if earlier.doubtful:
            await given.drop(self._session, earlier.doubtful)
        if new:
            await self._change(lambda turn: turn.having_told(new[-1].seq))
            await self._record(self._due(digest.entries))
            await self._has_read(digest.whole)
        return digest

    async def tool(self, tell: Tell = _nobody, listed: Collection[str] = ()) -> Digest:
        """The untold mail that changes the work in hand. A tool has just `listed` the rows with these ids."""
        entries, _ = await self._open_and_given(0 if listed else math.inf)
        entries = [entry for entry in entries if await self._mine(entry)]
        in_rows = await self._whole_in_rows([entry for entry in entries if entry.id in listed])
        pressing = [entry for entry in entries if interrupts(entry) and entry not in in_rows]
        new = self._untold(pressing, await self._turn()) if pressing else []
        digest = await self._tell(new, tell)
        await self._record(in_rows + digest.entries)
        await self._has_read(in_rows + digest.whole)
        return digest

    async def stop(self, tell: Tell = _nobody) -> Digest:
        """The mail that holds this stop. The hold is counted first, so that no failure can start a loop."""
        entries, earlier = await self._open_and_given(math.inf)
        known = earlier.ids
        mine = [entry for entry in entries if await self._mine(entry)]
        finished = [entry for entry in mine if entry.id in known and needs_nothing(entry)]
        candidates = [entry for entry in mine if holds(entry, self._session.me) and entry not in finished]
        excused = await self._waiting_for_others(candidates, entries)
        excused |= await gathering.withheld(self._session, candidates)
        holding = [entry for entry in candidates if entry.id not in excused]
        turn = await self._change(lambda turn: turn.stopped([entry.seq for entry in holding]))
        await self._set_idle([entry for entry in entries if entry not in holding], idle=False)
        if not turn.held:
            await self._set_idle(holding, idle=True)
            if known:
                await given.close(self._session, finished)
                await given.drop(self._session, known)
            return Digest([], 0)
        digest = await self._tell(holding, tell, known)
        unrecorded = self._due(digest.entries) + self._untold(digest.entries, turn)
        await self._record([entry for entry in digest.entries if entry in unrecorded])
        await self._has_read(digest.whole)
        return digest

    async def interrupted(self) -> None:
        """The turn was cut short. The next prompt gives its mail again, which starts no turn in a later client."""
        await given.cut_short(self._session)

    async def _has_read(self, entries: list[Entry]) -> None:
        """A running model has been given these messages whole."""
        if entries:
            await given.add(self._session, [entry.id for entry in entries])
            await given.mark_read(self._session, entries)

    async def _open_and_given(self, plain_after: float) -> tuple[list[Entry], Given]:
        """The open mail, and what the model has been given. A turn runs, so it has read all that by now."""
        earlier = await given.load(self._session)
        entries = await self._open(plain_after)
        if earlier == Given():
            return entries, earlier
        known = self._session.inbox.with_ids({*earlier.ids, *earlier.doubtful})
        listed = {entry.id for entry in entries}
        entries = entries + [entry for entry in known if entry.plain and entry.id not in listed]
        ids = set(earlier.ids)
        read = await given.mark_read(self._session, [entry for entry in entries if entry.id in ids])
        return sorted(read + [entry for entry in entries if entry.id not in ids]), earlier

    async def _whole_in_rows(self, entries: list[Entry]) -> list[Entry]:
        """The unread ones of which a row of a list shows everything."""
        unread = [entry for entry in entries if entry.unread(self._session.me.slug) and not entry.claimable]
        previews = await self._host.mail.previews(unread, PREVIEW)
        return [entry for entry, message in previews if not any(message.left_out)]

    async def _open(self, plain_after: float = 0) -> list[Entry]:
        """The open mail and the unread posts, less what another session has claimed, or amends another's task."""
        entries, self.cursor = await self._session.mailbox.up_to_now(plain_after)
        self._live_claims = await self._host.presences.live_claims(entries)
        me = str(self._session.me)
        claimed = {entry.task_id for entry in entries if entry.holder == me}
        entries = [entry for entry in entries if not entry.amends_unclaimed or entry.task_id in claimed]
        return [entry for entry in entries if entry.id not in self._live_claims or entry.holder == me]

    async def _mine(self, entry: Entry) -> bool:
        """A return in the shared box belongs to the session that waits for it."""
        if not (entry.returning and entry.box.shared):
            return True
        task = await self._host.tasks.awaited(entry.box, str(entry.task_id))
        return task is None or task.answer_to == self._session.me

    def _executes(self, entry: Entry) -> bool:
        return entry.delegation and (not entry.claimable or entry.id in self._live_claims)

    async def _waiting_for_others(self, candidates: list[Entry], inbox: list[Entry]) -> set[str]:
        """The ids of the started tasks that the session may leave lying, because it waits for somebody itself."""
        me = self._session.me
        started = [entry for entry in candidates if self._executes(entry) and entry.mark.read]
        if not started:
            return set()
        asked_on_a_task = any(entry.mark.asked_by == me.slug for entry in inbox)
        if asked_on_a_task or await self._has_unfinished_wait():
            return {entry.id for entry in started}
        asked_at = await self._last_open_question()
        return {entry.id for entry in started if entry.mark.read_at <= asked_at}

    async def _has_unfinished_wait(self) -> bool:
        me = self._session.me
        return any(not task.ending and task.delegated_to != str(me) for task in await self._host.tasks.of(me))

    async def _last_open_question(self) -> float:
        """When the session last asked a question that is still open, or zero."""
        for question in reversed(await self._host.questions.of(self._session.me)):
            mark = await self._host.mail.peek_mark(Address.exact(question.to), question.id)
            if not (mark.outcome or mark.closing):
                return question.asked_at
        return 0

    async def _set_idle(self, entries: list[Entry], *, idle: bool) -> None:
        """Let the delegators' hosts see whether the session has left their tasks lying."""
        for entry in entries:
            if self._executes(entry) and entry.mark.idle != idle:
                await executing.set_idle(self._host, entry, idle)

    @property
    def _key(self) -> str:
        return f"turn.{self._session.me.key}"

    async def _turn(self) -> Turn:
        return records.load(Turn, await self._host.store.state.get(self._key) or {})

    async def _change(self, change: Callable[[Turn], Turn]) -> Turn:
        def apply(document: dict[str, Any]) -> Any:
            return records.dump(change(records.load(Turn, document)))

        return records.load(Turn, await self._host.store.state.update(self._key, apply, {}))

    def _untold(self, entries: list[Entry], turn: Turn) -> list[Entry]:
        slug = self._session.me.slug
        unread = [entry for entry in entries if entry.unread(slug) and slug not in entry.mark.told]
        return [entry for entry in unread if entry.seq > turn.told or entry.amends_unclaimed]

    def _due(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if due(entry, self._session.me, self._live_claims)]

    async def _digest(self, entries: list[Entry], known: Collection[str] = (), room: int = letters.TOTAL) -> Digest:
        """What fits of the most pressing, in the order of arrival. The model has had those that are `known`."""
        ranked = sorted(entries, key=lambda entry: (not wakes(entry, mentions_only=True), -entry.seq))
        loaded = []
        for letter in await letters.load(self._host, ranked[:SHOWN], self._session.me):
            if not await self._mine(letter.entry):
                loaded.append(letter.announced("Another session waits for this"))
            elif letter.entry.id in known:
                loaded.append(letter.brief("You have had the whole text"))
            else:
                loaded.append(letter)
        fitting = sorted(letters.fit(loaded, self._size, room), key=lambda letter: letter.entry.seq)
        return Digest(fitting, len(entries) - len(fitting))

    async def _tell(self, entries: list[Entry], tell: Tell, known: Collection[str] = ()) -> Digest:
        digest = await self._digest(entries, known)
        if digest.letters:
            await tell(digest)
        return digest

    async def _record(self, entries: list[Entry]) -> None:
        """What a running model has been told needs no wake."""
        await record_wakes(self._session, entries, told=True)

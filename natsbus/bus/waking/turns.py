"""A session's mail in the course of a turn: what is pending, what is new, what interrupts, and what holds it open."""

import math
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from natsbus.bus.mail.rows import rows
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing, gathering
from natsbus.bus.waking.recorder import record_wakes
from natsbus.core import records
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.turn import Turn, holds
from natsbus.core.wake import due, interrupts, wakes

SHOWN = 10
"""Clients cut a hook's output at about 10,000 characters."""


class Digest(NamedTuple):
    rows: list[dict[str, Any]]
    more: int
    """How many did not fit."""


Tell = Callable[[Digest], Awaitable[None]]
"""Puts mail before the model. Only once it has returned is that mail recorded as told."""


async def _nobody(_: Digest) -> None:
    pass


class Turns:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._host = session.host
        self._key = f"turn.{session.me.key}"
        self._live_claims: set[str] = set()
        self._in_greeting: list[Entry] = []
        self.cursor = 0
        """How far into the stream the last look went. The session's other calls move the inbox's own cursor on."""

    async def pending(self) -> Digest:
        """All that is open, for a greeting."""
        entries = await self._open()
        self._in_greeting = _most_pressing(entries)
        return await self._digest(entries)

    async def greeted(self, *, running: bool) -> None:
        """Record that the model has the greeting. Unless it is `running`, its pending mail must still wake it."""
        cursor = self.cursor
        if running:
            await self._change(lambda turn: turn.prompted().having_told(cursor))
            await self._set_idle(self._in_greeting, idle=False)
            await self._record(self._due(self._in_greeting))
        else:
            await self._change(lambda turn: turn.having_told(cursor))

    async def greeting_was_dropped(self) -> None:
        await self._change(lambda turn: turn._replace(ungreeted=True))

    async def owes_greeting(self) -> bool:
        return (await self._turn()).ungreeted

    async def prompt(self, tell: Tell = _nobody, *, after_hold: bool = False) -> Digest:
        """The unread mail that the model has not been told of. `after_hold` is as for `Turn.prompted`."""
        turn = await self._change(lambda turn: turn.prompted(after_hold=after_hold))
        entries = await self._open(plain_after=turn.told)
        await self._set_idle(entries, idle=False)
        new = self._untold(entries, turn)
        digest = await self._tell(new, tell)
        if new:
            await self._change(lambda turn: turn.having_told(new[-1].seq))
            await self._record(self._due(_most_pressing(new)))
        return digest

    async def tool(self, tell: Tell = _nobody, results: str = "") -> Digest:
        """The untold mail that changes the work in hand. The model has just seen whatever `results` names."""
        entries = [entry for entry in await self._open(math.inf) if interrupts(entry) and await self._mine(entry)]
        untold = self._untold(entries, await self._turn()) if entries else []
        listed = [entry for entry in untold if entry.id in results]
        new = [entry for entry in untold if entry not in listed]
        digest = await self._tell(new, tell)
        await self._record(listed + _most_pressing(new))
        return digest

    async def stop(self, tell: Tell = _nobody) -> Digest:
        """The mail that holds this stop. The hold is counted first, so that no failure can start a loop."""
        entries = await self._open(math.inf)
        candidates = [entry for entry in entries if holds(entry, self._session.me) and await self._mine(entry)]
        excused = await self._waiting_for_others(candidates, entries)
        excused |= await gathering.withheld(self._session, candidates)
        holding = [entry for entry in candidates if entry.id not in excused]
        turn = await self._change(lambda turn: turn.stopped([entry.seq for entry in holding]))
        await self._set_idle([entry for entry in entries if entry not in holding], idle=False)
        if not turn.held:
            await self._set_idle(holding, idle=True)
            return Digest([], 0)
        digest = await self._tell(holding, tell)
        shown = _most_pressing(holding)
        unrecorded = self._due(shown) + self._untold(shown, turn)
        await self._record([entry for entry in shown if entry in unrecorded])
        return digest

    async def _open(self, plain_after: float = 0) -> list[Entry]:
        """The open mail and the unread posts, less what another session has claimed."""
        entries, self.cursor = await self._session.mailbox.up_to_now(plain_after)
        self._live_claims = await self._host.presences.live_claims(entries)
        me = str(self._session.me)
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

    async def _turn(self) -> Turn:
        return records.load(Turn, await self._host.store.state.get(self._key) or {})

    async def _change(self, change: Callable[[Turn], Turn]) -> Turn:
        def apply(document: dict[str, Any]) -> Any:
            return records.dump(change(records.load(Turn, document)))

        return records.load(Turn, await self._host.store.state.update(self._key, apply, {}))

    def _untold(self, entries: list[Entry], turn: Turn) -> list[Entry]:
        slug = self._session.me.slug
        unread = [entry for entry in entries if entry.unread(slug)]
        return [entry for entry in unread if entry.seq > turn.told and slug not in entry.mark.told]

    def _due(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if due(entry, self._session.me, self._live_claims)]

    async def _digest(self, entries: list[Entry]) -> Digest:
        shown = _most_pressing(entries)
        return Digest(await rows(self._host, shown, self._session.me), len(entries) - len(shown))

    async def _tell(self, entries: list[Entry], tell: Tell) -> Digest:
        digest = await self._digest(entries)
        if digest.rows:
            await tell(digest)
        return digest

    async def _record(self, entries: list[Entry]) -> None:
        """What a running model has been told needs no wake."""
        await record_wakes(self._session, entries, told=True)


def _most_pressing(entries: list[Entry]) -> list[Entry]:
    """Those that fit in a hook's output, in the order of arrival."""
    ranked = sorted(entries, key=lambda entry: (not wakes(entry, mentions_only=True), -entry.seq))
    return sorted(ranked[:SHOWN])

"""Changing a task: load its record, let `lifecycle` decide, and commit.

The delegator's host is the judge, and any of its processes acts for it. A change is stored together with its effects,
which are then carried out. Every host keeps its own delegations in line with the record, or with its copy of it.
If a process dies halfway, the task monitor does the rest.
"""

from collections.abc import Callable
from contextlib import suppress

from natsbus.bus.effects import Effects
from natsbus.bus.records.messages import Mail
from natsbus.bus.records.tasks import TaskStore
from natsbus.core import ids, lifecycle, rounds
from natsbus.core.address import Address
from natsbus.core.errors import StoreFull
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import Ended, Event, HandedOver, NotNow, Opened
from natsbus.core.message import Envelope
from natsbus.core.task import DESCRIPTION, Task
from natsbus.home.clock import Clock
from natsbus.store.bucket import Document
from natsbus.store.store import Store

Decide = Callable[[Task], Task]


class Judge:
    def __init__(self, store: Store, mail: Mail, tasks: TaskStore, clock: Clock, retention_sec: float) -> None:
        self.effects = Effects(store, mail, tasks, clock)
        self._store = store
        self._mail = mail
        self._tasks = tasks
        self._clock = clock
        self._retention_sec = retention_sec

    async def apply(self, delegator: Address, task_id: str, event: Event) -> Task | None:
        """Give the task after an event, or None if this host has no such task to judge."""
        first = event.task if isinstance(event, Opened) else None
        return await self._change(delegator, task_id, lambda task: self._step(task, event), first)

    async def apply_as_seen(self, seen: Document[Task], event: Event) -> None:
        """Apply an event that follows from how a task stood, unless the task has changed since."""
        await self._commit(seen, self._step(seen.value, event))

    async def hear(self, message: Envelope, *, just_sent: bool = False) -> Task | None:
        """Let a stored message count for its task. Gives the task, if this host judges it. It is safe to repeat."""
        event = lifecycle.event_of(message, self._clock.now())
        if event is None or not message.task_id or await self._mail.in_transit(message):
            return None
        delegator = message.answer_to if message.delegation else message.to
        if self._judges(delegator) and not just_sent and (known := await self._having_heard(delegator, message)):
            return (await self._pay(known)).value
        task = await self._judge(delegator, message)
        named_round = "" if isinstance(event, Opened) else event.round
        is_early = task is None or message.id not in task.heard
        if named_round and self._judges(delegator) and (is_early or isinstance(event, HandedOver)):
            await self._hear_delegations(delegator, message.task_id, named_round)
            task = await self._judge(delegator, message)
        if task is None:
            await self._act_alone(delegator, message, event)
        return task

    async def admit(self, entry: Entry, message: Envelope) -> Entry:
        """Hear a message as it comes into an inbox, so that no reader sees a result that the judge has not."""
        if message.imported:  # The older tool may have dealt with it. The import has the open ones heard.
            return entry
        try:
            task = await self.hear(message)
        except StoreFull:  # Reading must go on. The task monitor hears it when there is room.
            return entry
        if task and entry.result and (task.result_id != entry.id or task.amendments):
            mark = await self._mail.peek_mark(entry.box, entry.id)
            return entry.with_mark(mark) if mark.overruled or mark.crossed else entry
        return entry

    async def settle(self, delegator: Address, task_id: str) -> None:
        """Do all that is left to do for a task on this host."""
        stored = await self._tasks.load(delegator, task_id)
        if stored is None:
            return
        if self._store.site.holds(delegator):
            stored = await self._pay(stored)
        await self.effects.follow(stored.value)
        if stored.value.finished and not stored.value.owed:
            await self._tasks.shelve(stored)

    async def standing(self, task: Task) -> Task:
        """A task as far as this host knows it. While a link is down, that may be further than its copy shows.

        The judge first does what the task owes, so that nobody hears of a message that is not stored yet.
        """
        if self._judges(task.answer_to):
            if task.owed:
                with suppress(StoreFull):  # Reading must go on.
                    await self.settle(task.answer_to, task.task_id)
            return task
        if task.ending or not task.rounds:
            return task
        ahead = await self._with_mark(task)
        if ahead.rounds[-1].ending:
            return await self._with_mark(await self._mail.after_hand_overs(task))
        return ahead

    async def record_of(self, delegation: Envelope) -> Task | None:
        """The stored task that a delegation belongs to. Its copy may be on its way, and a plain client's has none."""
        if not delegation.task_id or delegation.answer_to.shared:
            return None
        task = await self._tasks.find(delegation.answer_to, delegation.task_id)
        return task if task and task.round(delegation.id) else None

    async def task_of(self, delegation: Envelope) -> Task:
        """`standing`, for the task of a delegation. Without a record, the delegation and its mark tell."""
        if task := await self.record_of(delegation):
            return await self.standing(task)
        return await self._with_mark(Task.of(delegation))

    async def _with_mark(self, task: Task) -> Task:
        mark = await self._mail.peek_mark(task.box, task.message_id)
        return rounds.ahead_of_the_judge(task, mark, self._clock.now())

    def _judges(self, delegator: Address) -> bool:
        return self._store.site.holds(delegator)

    async def _having_heard(self, delegator: Address, message: Envelope) -> Document[Task] | None:
        """The task, if the message has counted for it already. Its sender has usually seen to that."""
        stored = self._tasks.last_seen(delegator, str(message.task_id))
        if stored is None or message.id not in stored.value.heard:
            stored = await self._tasks.load(delegator, str(message.task_id))
        return stored if stored and message.id in stored.value.heard else None

    def _step(self, task: Task, event: Event) -> Task:
        return lifecycle.step(task, event, self._clock.now())

    async def _judge(self, delegator: Address, message: Envelope) -> Task | None:
        now = self._clock.now()
        first = lifecycle.task_started_by(message, now, self._retention_sec)
        if message.delegation and not (first or message.delegator):
            return None
        task_id = str(message.task_id)
        return await self._change(delegator, task_id, lambda task: lifecycle.hear(task, message, now), first)

    async def _hear_delegations(self, delegator: Address, task_id: str, one_of_them: str) -> None:
        """Mail from different hosts may overtake, so each of a task's rounds is judged once the one before it is."""
        thread = await self._mail.thread(ids.thread_of(one_of_them), DESCRIPTION + 1)
        unheard = [one for one in thread if one.delegation and (one.answer_to, one.task_id) == (delegator, task_id)]
        task = await self._tasks.find(delegator, task_id)
        for _ in range(len(unheard)):
            unheard = [one for one in unheard if not task or one.id not in task.heard]
            for delegation in unheard:
                task = await self._judge(delegator, delegation) or task

    async def _act_alone(self, delegator: Address, message: Envelope, event: Event) -> None:
        """Without the judge, a host ends a round of its own at any sign that it is over. The judge would too."""
        if isinstance(event, Ended | HandedOver) and event.round:
            await self.effects.end_round(delegator, event.round, event.ending)
        if message.delegation and self._store.site.keeps(message.to):  # Its task's copy may have come first.
            if copy := await self.record_of(message):
                await self.effects.follow(copy)

    async def _change(self, delegator: Address, task_id: str, decide: Decide, first: Task | None) -> Task | None:
        """`first` is what to store if there is no such task yet."""
        if not self._judges(delegator):
            return None
        # If what this process last saw is still right, that saves the read. If not, the server refuses the write.
        guess = self._tasks.last_seen(delegator, task_id)
        with suppress(NotNow):
            after = decide(guess.value) if guess else first
            if after and (committed := await self._commit(guess, after)):
                return committed
        while True:
            stored = await self._tasks.load(delegator, task_id)
            after = decide(stored.value) if stored else first
            if after is None:
                return None
            if stored and after == stored.value:
                return (await self._pay(stored)).value
            if committed := await self._commit(stored, after):
                return committed

    async def _commit(self, before: Document[Task] | None, after: Task) -> Task | None:
        """None if nothing has changed, or somebody else has written the task first."""
        if before and before.value == after:
            return None
        stored = await self._tasks.put(after, before.revision if before else 0)
        if stored is None:
            return None
        await self._pay(stored)
        if before and (before.value.ending, before.value.rounds) != (after.ending, after.rounds):
            await self.effects.follow(after)
        return after

    async def _pay(self, stored: Document[Task]) -> Document[Task]:
        """Carry out the effects that a task owes. If somebody else writes it meanwhile, the rest is up to them."""
        task = stored.value
        if not task.owed:
            return stored
        for effect in task.owed:
            await self.effects.carry_out(task, effect)
        return await self._tasks.put(task._replace(owed=()), stored.revision) or stored

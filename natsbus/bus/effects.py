"""Doing what follows from a task's record. Each message has a fixed id, so a repeat stores nothing."""

from collections.abc import Sequence

from natsbus.bus.records.messages import Mail
from natsbus.bus.records.tasks import TaskStore
from natsbus.core import rounds, times
from natsbus.core.address import SYSTEM, Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.task import Earlier, Effect, Ending, Kind, Task
from natsbus.home.clock import Clock
from natsbus.store.store import Store

RESULT_QUOTE = 4000
"""How many characters of each earlier task's result travel with a task that comes after it."""


class Effects:
    def __init__(self, store: Store, mail: Mail, tasks: TaskStore, clock: Clock) -> None:
        self._store = store
        self._mail = mail
        self._tasks = tasks
        self._clock = clock

    async def carry_out(self, task: Task, effect: Effect) -> None:
        match effect.kind:
            case Kind.RELEASE:
                await self._release(task, effect.message_id)
            case Kind.DISCARD:
                await self._mail.discard_held(effect.message_id)
            case Kind.TELL:
                await self._tell(task, effect)
            case Kind.CLOSE:
                if message := await self._mail.find(effect.message_id):
                    await self._mail.close_unread(Entry.of(message))
            case Kind.OVERRULE:
                if message := await self._mail.find(effect.message_id):
                    await self._mail.mark(Entry.of(message), lambda mark: mark._replace(overruled=effect.text))
            case Kind.NOTE:
                if message := await self._mail.find(effect.message_id):
                    await self._mail.mark(Entry.of(message), lambda mark: mark._replace(crossed=effect.text))

    async def follow(self, task: Task) -> None:
        """Close this host's delegations whose rounds have ended, as the judge says that they have."""
        for one in task.rounds:
            ending = task.ending_of(one)
            if ending is None or not self._store.site.keeps(one.box):
                continue
            if not task.rearms and await self._mail.has_verdict(one.box, one.id, ending.status):
                continue
            if delegation := await self._own_delegation(task.answer_to, one.id):
                await self._close_delegation(delegation, ending, task)

    async def end_round(self, delegator: Address, round_id: str, ending: Ending) -> None:
        """Close a delegation of this host ahead of its judge, unless its round has ended."""
        if delegation := await self._own_delegation(delegator, round_id):
            await self._close_delegation(delegation, ending, None)

    async def _own_delegation(self, delegator: Address, message_id: str) -> Envelope | None:
        message = self._mail.remembered(message_id) or await self._mail.find(message_id)
        if message and message.delegation and message.answer_to == delegator and self._store.site.keeps(message.to):
            return message
        return None

    async def _close_delegation(self, delegation: Envelope, ending: Ending, judged: Task | None) -> None:
        """Only an ending from a `judged` task replaces another.

        The executor is told first, so that a crash in between leaves the delegation open and repeats this.
        """
        now = self._clock.now()
        told: set[str] = set()

        def notice(mark: Mark) -> Envelope | None:
            stop = rounds.stop_notice(delegation, mark, ending, self._store.site, now)
            return stop if stop and stop.id not in told else None

        def close(mark: Mark) -> Mark:
            stands = mark.has_ended and (judged is None or judged.rearms < mark.rearms)
            if notice(mark) or stands:
                return mark
            return rounds.ended(mark, ending, now)._replace(rearms=judged.rearms if judged else 0)

        # Another session may claim it in between, and then has to be told too.
        while stop := notice(await self._mail.mark(Entry.of(delegation), close, probably_first=not told)):
            await self._mail.append(stop)
            told.add(stop.id)

    async def _release(self, task: Task, message_id: str) -> None:
        held_round = task.round(message_id)
        message = await self._mail.held(message_id, held_round.box) if held_round else None
        if message:
            earlier_tasks = () if message.delegator else task.after  # A hand-over has their results already.
            await self.deliver_held(task, message, earlier_tasks)
        await self._mail.discard_held(message_id)

    async def deliver_held(self, task: Task, message: Envelope, earlier_tasks: Sequence[Earlier]) -> None:
        """Store a delegation that was held, with the results of the tasks that it came after."""
        results = [await self._quote_result(task, earlier) for earlier in earlier_tasks]
        summary = "\n\n".join([message.summary, *results])
        if with_commits := [one for earlier in earlier_tasks for one in await self._with_commits(task, earlier)]:
            message = message._replace(code={**(message.code or {}), "after": " ".join(dict.fromkeys(with_commits))})
        await self._mail.append(message._replace(summary=summary, ts=times.stamp(self._clock.now())))

    async def _with_commits(self, task: Task, earlier: Earlier) -> list[str]:
        """The id of an earlier task's result. One that has no commits passes on those that it started from."""
        done = await self._tasks.find(task.answer_to._replace(slug=earlier.slug), earlier.task_id)
        result = await self._mail.result_of(done) if done else None
        if result and result.commit:
            return [result.id]
        delegation = await self._mail.find(done.message_id) if done else None
        return delegation.options.after.split() if delegation else []

    async def _quote_result(self, task: Task, earlier: Earlier) -> str:
        done = await self._tasks.find(task.answer_to._replace(slug=earlier.slug), earlier.task_id)
        result = await self._mail.result_of(done) if done else None
        if result is None:
            remark = done.note if done else ""
            return f"Task {earlier.task_id} is done. {remark}".strip()
        quote = f"Result of {earlier.task_id}, from {result.sender}:\n{result.summary[:RESULT_QUOTE]}"
        if len(result.summary) > RESULT_QUOTE or result.details or result.files:
            quote += f"\n(The whole result is the message {result.id}.)"
        return quote

    async def _tell(self, task: Task, effect: Effect) -> None:
        """A notice from the bus is an event. One in the name of whoever cancelled the task is its result."""
        delegation = await self._mail.find(task.message_id)
        notice = Envelope(
            id=effect.message_id,
            sender=Address.exact(effect.by) if effect.by else SYSTEM,
            to=task.answer_to,
            summary=effect.text,
            ts=times.stamp(self._clock.now()),
            thread_id=task.thread_id or effect.message_id,
            type="response" if effect.by else "event",
            in_reply_to=delegation.id if delegation else None,
            task_id=task.task_id,
            from_person=effect.person,
            status=effect.status or None,
            reason=effect.reason or None,
        )
        await self._mail.append(notice)

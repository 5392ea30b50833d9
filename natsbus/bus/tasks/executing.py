"""Taking a message, and reporting on it. A shared delegation goes to the first session that reads it."""

from collections.abc import Callable
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core import notices
from natsbus.core.errors import Refused, StoreFull, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.lifecycle import DealtWith, NotNow, Reported
from natsbus.core.mark import NO_RESULT, Mark
from natsbus.core.presence import Presence
from natsbus.core.task import AMENDMENTS_KEPT, NOTE, Ending
from natsbus.core.text import cut, printable
from natsbus.home import projects, runs

Change = Callable[[Mark], Mark]

CHECK_OUTPUT = 4000
"""How many characters of a step's output its mark keeps."""
_CHECKS_KEPT = 20


class Held(Refused):
    """Another session has claimed the delegation, or a runner is going to."""


class AlreadyEnded(NotNow):
    """The round has ended, by another result or in another way."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(notices.refusal(ending))
        self.ending = ending

    @classmethod
    def as_marked(cls, mark: Mark) -> "AlreadyEnded":
        return cls(Ending(mark.state, mark.finisher, outcome=mark.outcome, note=mark.note))


async def take(session: Session, entry: Entry, then: Change = lambda mark: mark, *, ends_it: bool = False) -> Mark:
    """Mark a message of this host as the caller's and apply `then`, in one write. A closed one stays as it is.

    A caller that it was not sent to leaves no read mark, which would cost the recipient its wake.
    """
    host = session.host
    me = session.me
    mine = session.sees(entry)
    before = entry._replace(mark=await host.mail.mark_of(entry)) if entry.claimable else entry
    is_free = not await host.presences.live_claims([before], for_runner=bool(session.runner))
    life = (await host.presences.get(me) or Presence()).life if mine and entry.claimable else 0
    tested = mine and await _gets_projects_test(session, entry)

    def held_by_another(mark: Mark) -> bool:
        if not entry.claimable or entry._replace(mark=mark).holder == str(me):
            return False
        return not is_free or mark.claim != before.mark.claim

    def change(mark: Mark) -> Mark:
        if mark.outcome:
            return mark
        if held_by_another(mark):
            if mine or (ends_it and not _overrules(session, entry, mark)):
                raise Held(_whose(entry._replace(mark=mark)))
        elif mine:
            if entry.claimable:
                mark = mark.with_claim(me.slug, life, session.runner)
            if entry.delegation:
                mark = mark.with_sign_of_life(host.clock.now())
            mark = mark.with_read(me.slug, host.clock.now())._replace(tested=mark.tested or tested)
        return then(mark)

    return await _report(host, entry, change)


async def _gets_projects_test(session: Session, entry: Entry) -> bool:
    home = session.host.home
    if not (entry.delegation and runs.worker_at(home, session.me) and projects.commands(home, session.me.agent).test):
        return False
    delegation = await session.host.mail.find(entry.id)
    return delegation is not None and not delegation.options.no_test


async def require_right_to_end(session: Session, delegation: Entry, *, stops_runner: bool = False) -> None:
    """Refuse if another session has claimed it. Only a caller that `stops_runner` may end what a runner has."""
    if not delegation.claimable:
        return
    if stops_runner:
        mark = await session.host.mail.mark_of(delegation)
        if mark.runner or not mark.claimed_by:
            return
    await take(session, delegation, ends_it=True)


def _whose(entry: Entry) -> str:
    if entry.holder:
        return f"{entry.holder} has claimed this delegation. Leave it to that session, or write to it."
    return "The dispatcher has claimed this delegation, and runs it as a job. Leave it."


def _overrules(session: Session, entry: Entry, mark: Mark) -> bool:
    """The delegator and the owner may end a task that somebody has claimed, and anybody may stop a runner."""
    return entry.answer_to == session.me or session.person or not mark.claimed_by or bool(mark.runner)


async def _report(host: Host, entry: Entry, change: Change) -> Mark:
    """Change a mark, and tell the task's judge at once if that is this host."""
    mark = await host.mail.mark(entry, change, probably_first=True)
    if entry.delegation and entry.task_id and not entry.answer_to.shared and not mark.has_ended:
        with suppress(StoreFull, Unreachable):  # The task monitor follows the marks too.
            await host.judge.apply(entry.answer_to, entry.task_id, Reported(entry.id, mark))
    return mark


async def report(session: Session, entry: Entry, step: str, remark: str, also: Change = lambda mark: mark) -> None:
    """Record progress, which ends nothing and wakes nobody."""

    def change(mark: Mark) -> Mark:
        now = session.host.clock.now()
        return also(mark).with_sign_of_life(now).with_status(step, cut(remark, NOTE), now)

    mark = await take(session, entry, change)
    if mark.outcome:
        raise AlreadyEnded.as_marked(mark)


async def show_step(host: Host, entry: Entry, step: str, remark: str = "") -> None:
    """Show what natsbus does with the work that a session calls done. With no step, the session has it again."""

    def change(mark: Mark) -> Mark:
        if mark.has_ended or mark.step == step:
            return mark
        now = host.clock.now()
        status = "needs_verification" if step else "in_progress"
        return mark.with_sign_of_life(now).with_status(status, cut(remark, NOTE), now)._replace(step=step, asked_by="")

    mark = await _report(host, entry, change)
    if mark.has_ended:
        raise AlreadyEnded.as_marked(mark)


async def note_check(host: Host, entry: Entry, step: str, passed: bool, output: str) -> None:
    """Keep the outcome of a step where every host can read it. No reviewer's limit holds the task up then."""
    shown = printable(output)[-CHECK_OUTPUT:]
    check = {"step": str(step), "passed": passed, "at": host.clock.now(), "output": shown}
    await host.mail.mark(entry, lambda mark: mark._replace(checks=(*mark.checks, check)[-_CHECKS_KEPT:], setback=None))


async def ask(session: Session, entry: Entry) -> None:
    """Record that the caller waits for the answer to a question about its task."""
    await take(session, entry, lambda mark: mark._replace(asked_by=session.me.slug))


async def hear_answer(session: Session, answer: Entry) -> None:
    """An executor that has seen the answer no longer waits for it, and its result will know of an amendment."""
    if not (answer.task_id and answer.answer):
        return
    host = session.host

    def answered(mark: Mark) -> Mark:
        return mark.with_sign_of_life(host.clock.now())._replace(asked_by="") if mark.asked_by else mark

    def amended(mark: Mark) -> Mark:
        if mark.finishing:  # The work that is being checked was done without it.
            return mark
        return mark._replace(amendments=tuple(dict.fromkeys([*mark.amendments, answer.id]))[-AMENDMENTS_KEPT:])

    for entry in await session.inbox.on_task(answer.task_id):
        executes = entry.delegation and (not entry.claimable or entry.holder == str(session.me))
        if answer.amendment and executes:
            await host.mail.mark(entry, amended)
        if entry.mark.asked_by == session.me.slug and not (await host.mail.mark_of(answer)).read:
            await _report(host, entry, answered)


async def set_idle(host: Host, entry: Entry, idle: bool) -> None:
    """Let the delegator's host see whether the executor has left its task lying."""
    await host.mail.mark(entry, lambda mark: mark if mark.outcome else mark._replace(idle=idle))


async def close(session: Session, entry: Entry, outcome: str, remark: str = "", step: str = "") -> Mark:
    """Close a message without a reply. A delegation's task does not end by that."""

    def close(mark: Mark) -> Mark:
        now = session.host.clock.now()
        if step:
            mark = mark.with_status(step, "", now)
        mark = mark._replace(note=cut(remark, NOTE) or mark.note).with_close(outcome, now)
        return mark._replace(verdict=NO_RESULT) if entry.delegation else mark

    mark = await take(session, entry, close, ends_it=True)
    await note_closed(session.host, entry)
    return mark


async def note_closed(host: Host, entry: Entry) -> None:
    """Tell a task that its question or its result has left the inbox."""
    if not (entry.returning and entry.task_id):
        return
    known = host.tasks.last_seen(entry.box, entry.task_id)
    if not (entry.result and known and entry.id in known.value.heard):
        with suppress(StoreFull, Unreachable):  # The task monitor sees that too.
            await host.judge.apply(entry.box, entry.task_id, DealtWith(entry.id))


async def adopt(host: Host, entry: Entry, step: str, remark: str, outcome: str) -> None:
    """Give an imported message the status, the note and the outcome that it had in the older tool."""

    def as_filed(mark: Mark) -> Mark:
        now = host.clock.now()
        if entry.delegation and step not in ("", "pending") and not mark.status:
            mark = mark.with_sign_of_life(now)
        mark = mark._replace(status=mark.status or step, note=mark.note or cut(remark, NOTE))
        if not outcome or mark.outcome:
            return mark
        return mark.with_close(outcome, now)._replace(imported_closed=True)

    await _report(host, entry, as_filed)

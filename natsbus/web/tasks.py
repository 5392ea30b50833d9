"""One task as the page shows it: where it stands, what it comes after, its steps, and its history."""

import asyncio
from functools import partial
from typing import Any

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import lookup
from natsbus.bus.tasks.lookup import Found
from natsbus.core import ids, times
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.task import ENDED, Earlier, Status, Task
from natsbus.core.text import as_on_screen, printable
from natsbus.report import account, facts
from natsbus.report.clones import Clones
from natsbus.report.facts import Facts
from natsbus.web.cards import IN_QUOTE, quote
from natsbus.web.shapes import EarlierTask, Happening, TaskReport, TaskStep

_MESSAGES = 100
"""How many of a task's messages its history has, the newest."""


async def find(owner: Session, typed: str, waiter: str) -> Found:
    """The task with this id, or this message's. Two sessions may give tasks one name, and `waiter` says whose."""
    if waiter:
        return await lookup.of_delegator(owner.host, Address.parse(waiter), typed)
    found = await lookup.find(owner, typed)
    # After a hand-over, the message that was named is no longer the task's delegation.
    return found._replace(delegation=await owner.host.mail.find(found.task.message_id))


async def facts_of(owner: Session, typed: str, waiter: str) -> Facts:
    task = (await find(owner, typed, waiter)).task
    return await facts.of(owner.host, task, task.touched)


async def report(host: Host, found: Found) -> TaskReport:
    task, delegation, judged_here = found
    one = await facts.of(host, task, await facts.time_of(host, task, {}))
    is_job = bool(one.marks and one.marks[-1].run)
    return TaskReport(
        task_id=task.task_id,
        message_id=delegation.id if delegation else "",
        text=quote(task.description),
        waiter=task.delegator,
        local=judged_here,
        status=task.status,
        reason=task.reason or None,
        deadline=times.stamp(task.deadline) if task.deadline else None,
        note=quote(task.latest_note),
        after=await each(partial(_earlier_task, host, task), task.after),
        history=await _history(host, task, delegation),
        account=await asyncio.to_thread(account.item, one, Clones(host)),
        group=one.group,
        steps=_steps(one),
        tokens=account.model_tokens(one.usage),
        job_id=task.message_id if is_job else "",
        host=host.site.host_of(task.box if task.rounds else task.answer_to),
    )


def _steps(one: Facts) -> list[TaskStep]:
    """The work, and then what natsbus has done with it in the present round."""
    task = one.task
    mark = one.marks[-1] if one.marks else Mark()
    if not (task.begun or mark.active_at or task.result_id):
        return []
    checks = [
        TaskStep(
            name=quote(str(check.get("step"))),
            state="passed" if check.get("passed") else "failed",
            at=times.stamp(check["at"]) if isinstance(check.get("at"), float | int) else None,
            output=as_on_screen(str(check.get("output", ""))),
        )
        for check in mark.checks
    ]
    if mark.step and not task.ending:
        checks.append(TaskStep(name=quote(mark.step), state="running", at=None, output=""))

    state: Any = "passed" if mark.step or task.status is Status.DONE else "running"
    if task.ending and task.status is not Status.DONE:
        state = "passed" if checks and checks[-1].state == "failed" else "failed"
    began = times.stamp(mark.read_at) if mark.read_at else None
    return [TaskStep(name="work", state=state, at=began, output=printable(one.said)), *checks]


async def _earlier_task(host: Host, task: Task, earlier: Earlier) -> EarlierTask:
    waiter = task.answer_to._replace(slug=earlier.slug)
    found = await host.tasks.find(waiter, earlier.task_id)
    if found is None:
        return EarlierTask(task_id=earlier.task_id, waiter=str(waiter), text=earlier.task_id, status="deleted")
    return EarlierTask(task_id=found.task_id, waiter=str(waiter), text=quote(found.description), status=found.status)


async def _history(host: Host, task: Task, delegation: Envelope | None) -> list[Happening]:
    """Nothing stores a history. It is put together from the task's record, its messages and their marks."""
    happenings = _of_record(task)
    if delegation:
        thread = await host.mail.thread(ids.thread_of(delegation.id), IN_QUOTE + 1)
        on_task = [message for message in thread if message.task_id == delegation.task_id]
        for message in on_task[-_MESSAGES:]:
            happenings.append(await _of_message(host, message))
            if message.delegation:
                happenings += await _of_executor(host, message)
    return sorted(happenings, key=lambda happening: happening.at)


def _of_record(task: Task) -> list[Happening]:
    happenings = []
    if task.after or not task.rounds:
        what = "held" if task.after else "expected"
        happenings.append(Happening(at=times.stamp(task.created), what=what, who=task.delegator))
    if task.closed_at:
        was_cancelled = task.status is Status.CANCELLED and not task.result_id
        what = "cancelled" if was_cancelled else f"wait {task.state}"
        happenings.append(Happening(at=times.stamp(task.closed_at), what=what, text=quote(task.note)))
    return happenings


async def _of_message(host: Host, message: Envelope) -> Happening:
    entry = Entry.of(message)
    if entry.result:
        entry = entry.with_mark(await host.mail.peek_mark(entry.box, entry.id))
    who = f"{message.sender} → {message.to}"
    return Happening(at=message.ts, what=_deed(entry), who=who, text=quote(message.summary), message_id=message.id)


def _deed(entry: Entry) -> str:
    if entry.delegation:
        return "handed over" if entry.delegator else "sent"
    if entry.alert:
        return entry.status or "stalled"
    if entry.result:
        return "told" if entry.status == Status.CANCELLED else entry.status or "done"
    if entry.answer:
        return "answered"
    return "asked" if entry.type == "question" else "wrote"


async def _of_executor(host: Host, delegation: Envelope) -> list[Happening]:
    """What the executor's mark records, on this host's clock."""
    mark = await host.mail.peek_mark(delegation.to, delegation.id)
    executor = Entry.of(delegation)._replace(mark=mark).holder or str(delegation.to)
    contact = (await host.peers.contacts()).get(host.site.host_of(delegation.to))
    offset = contact.offset if contact else 0
    progress = [(stage, at) for stage, at in mark.steps if stage not in ENDED]  # The result tells those.
    steps = [("woken", mark.woken_at), ("read", mark.read_at), *progress]
    return [Happening(at=times.stamp(at + offset), what=what, who=executor) for what, at in steps if at]
